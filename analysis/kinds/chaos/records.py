"""What a search keeps under a trial's `measures`: "schedule", "taken" and "shrunk"."""

from typing import Annotated, Any

from pydantic import ConfigDict, Field

from resumebench.analysis.history import Record, TrialHistory
from resumebench.analysis.outcomes import Outcome

MOST_IN_FLIGHT = 256
MOST_WORKERS = 64
# The role of a client whose answer is the opposite of what the workflow calls for.
RIVAL = "rival"
# The methods by which an operator forks a run, and cancels one.
FORK, CANCEL = "branch_off", "call_off"
# The measure of a workflow that may catch errors: by run, how many were raised in it.
MAY_CATCH = "may_catch"

_Count = Annotated[int, Field(ge=0, le=1000)]


class _Written(Record):
    """People edit these, so a misspelt field is an error."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    def as_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", exclude_defaults=True)


class Step(_Written):
    """One request for a run, and a fault that lands while the request stands at a point."""

    request: _Count = 0  # first the run is taken as far as this one: 0 is the input, 1 an answer
    after_lease: bool = False  # and the lease of a worker that a fault has hit runs out
    send: str = ""  # how the client misbehaves; by default it sends what the run needs next
    host: _Count = 0
    at: str = ""
    fault: str = ""
    settings: dict[str, Any] = {}  # of the fault
    lasts: _Count = 0  # how many of the run's later steps it stays in force for


class Schedule(_Written):
    """The steps of each run, in the order of the trial's `runs`. Many runs have none."""

    in_flight: Annotated[int, Field(ge=1, le=MOST_IN_FLIGHT)] = 1
    workers: Annotated[int, Field(ge=1, le=MOST_WORKERS)] = 1  # besides those that faults hold
    runs: tuple[tuple[Step, ...], ...]

    @property
    def steps(self) -> int:
        return sum(map(len, self.runs))


class Taken(_Written):
    """What became of a step's fault, or of its client's misbehaviour."""

    run: str
    step: int  # its place among the run's steps
    name: str  # as the key `faults` has it
    at: str = ""
    worker: str = ""
    from_ns: int
    until_ns: int  # when it was healed
    missed: str = ""  # why it did not land. Otherwise the trial's `faults` have its proof.
    refused: bool = False  # the subject turned the misbehaviour away
    in_recovery: bool = False  # the request went on with a run that had been cut short
    ends_leases: bool = False  # a live worker may rightly lose its run meanwhile


class Shrunk(_Written):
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


def schedule_of(trial: TrialHistory) -> Schedule:
    return Schedule.model_validate(trial.measures["schedule"])


def taken_in(trial: TrialHistory) -> list[Taken]:
    return [Taken.model_validate(taken) for taken in trial.measures.get("taken", ())]


def shrunk_of(trial: TrialHistory) -> Shrunk | None:
    return Shrunk.model_validate(found) if (found := trial.measures.get("shrunk")) else None
