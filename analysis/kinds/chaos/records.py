"""What a search keeps under a trial's `measures`: its schedule, and what that was shrunk to."""

from typing import Annotated, Any

from pydantic import Field

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.chaos.exhaustive import Searched
from resumebench.analysis.measures import Disturbances, Written
from resumebench.analysis.outcomes import Outcome

MOST_IN_FLIGHT = 256
MOST_WORKERS = 64

_Count = Annotated[int, Field(ge=0, le=1000)]


class Step(Written):
    """One request for a run, and a fault that lands while the request stands at a point."""

    request: _Count = 0  # first the run is taken as far as this one: 0 is the input, 1 an answer
    after_lease: bool = False  # and the lease of a worker that a fault has hit runs out
    send: str = ""  # how the client misbehaves; by default it sends what the run needs next
    host: _Count = 0
    at: str = ""
    fault: str = ""
    settings: dict[str, Any] = {}  # of the fault
    lasts: _Count = 0  # how many of the run's later steps it stays in force for


class Schedule(Written):
    """The steps of each run, in the order of the trial's `runs`. Many runs have none."""

    in_flight: Annotated[int, Field(ge=1, le=MOST_IN_FLIGHT)] = 1
    workers: Annotated[int, Field(ge=1, le=MOST_WORKERS)] = 1  # besides those that faults pause
    runs: tuple[tuple[Step, ...], ...]

    @property
    def steps(self) -> int:
        return sum(map(len, self.runs))


class Shrunk(Written):
    """The smallest schedule that was seen to fail as the trial did."""

    schedule: Schedule
    outcome: Outcome
    evidence: str
    sentences: tuple[str, ...]  # for a bug report, in order
    reproduced: int = 0
    tries: int = 0  # of this schedule, after it was chosen
    ended: str = ""  # why a smaller one may exist
    file: str = ""  # in the run folder, for `replay`
    trial: TrialHistory | None = None  # one in which it failed

    @property
    def how_often(self) -> str:
        return f", in {self.reproduced} of {self.tries} tries" if self.tries else ""


class Search(Disturbances):
    asked_for: list[str] = []  # the faults that were named
    points: list[str] = []
    left_out: dict[str, str] = {}  # the faults of "all" that do not fit, each with the reason
    stopped_at: str = ""  # the run that failed, or seemed stuck
    shrunk: Shrunk | None = None
    searched: Searched | None = None  # of an exhaustive search


def schedule_of(trial: TrialHistory) -> Schedule:
    return Schedule.model_validate(Disturbances.of(trial).schedule)
