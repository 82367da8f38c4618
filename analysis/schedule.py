"""The one language of schedules. A race, a named fault, a probe and a search are all written in it,
and each trial's history has the schedule that it followed."""

from enum import StrEnum
from typing import Annotated, Any, Literal

from pydantic import Field

from resumebench.analysis.measures import Written

MOST_IN_FLIGHT, MOST_WORKERS, MOST_RACERS = 256, 64, 512
END = 1000  # as a step's `request`: the run is taken to its end
# As a step's `at`: once its request has had its reply; and before an answer reaches the program.
REPLIED, ANSWERING = "the reply", "answering"

WriteOrder = Literal["in_turn", "behind", "ahead"]
_Count = Annotated[int, Field(ge=0, le=END)]


class Moment(StrEnum):
    """As a step's `at`, these stand for a request and a point of any workflow's approved effect."""

    ANSWERED = "the answer"  # the step has it, and has done nothing yet
    BEFORE = "before the effect"
    AFTER = "after the effect"
    RECOVERY = "the recovery"  # it has listed its runs, or has come back to the step


class Racer(Written):
    after_ms: float = 0  # from the racers' common instant
    opposes: bool = False  # it gives the opposite answer


class Step(Written):
    """One request for a run, and a fault that lands while the request stands at a point."""

    request: _Count = 0  # first the run is taken as far as this one: 0 is the input, 1 an answer
    after_lease: bool = False  # and the lease of a worker that a fault has hit runs out
    send: str = ""  # one of SENDS; by default the client sends what the run needs next
    bare: bool = False  # an answer names only its run, where the program allows that
    host: _Count = 0
    racers: tuple[Racer, ...] = ()  # these send it at once. They meet `at` the point.
    threads: bool = False  # the racers share one process
    at: str = ""  # without one, the fault is in force from before the request until the next step's
    order: WriteOrder | None = None  # of the writes at that point; by default all that can land
    fault: str = ""
    settings: dict[str, Any] = {}  # of the fault, or else of what is sent
    at_ms: float | None = None  # the fault lands this long after the request begins
    stays: bool = False  # the request stays at its point until the fault is healed
    for_s: float | None = None  # the fault is healed by then, even if its request has not ended
    lasts: _Count = 0  # how many of the run's later steps it stays in force for


class Schedule(Written):
    """The steps of each run, in the order of the trial's `runs`. Many runs have none."""

    in_flight: Annotated[int, Field(ge=1, le=MOST_IN_FLIGHT)] = 1
    workers: Annotated[int, Field(ge=1, le=MOST_RACERS)] = 1  # that share the runs, or recover one
    runs: tuple[tuple[Step, ...], ...]
    # Who brings each run to its end: new workers, the one that had it last, or nobody.
    finish: Literal["anew", "in place", "never"] = "anew"

    @classmethod
    def of(cls, *steps: Step, **keys: Any) -> "Schedule":
        """That of one run."""
        return cls(runs=(steps,), **keys)

    @property
    def steps(self) -> int:
        return sum(map(len, self.runs))
