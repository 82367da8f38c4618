"""A schedule is a tuple of steps, taken in turn on one run. It is data, and the history has it.

The owner is the worker that has the run while faults land. Its successor is on the next host.
"""

from dataclasses import dataclass, fields, is_dataclass
from typing import Any

from resumebench.analysis.history import Role
from resumebench.orchestrator.faults.fault import Fault
from resumebench.orchestrator.workflow.cuts import WriteOrder
from resumebench.orchestrator.workflow.interface import Moment


@dataclass(frozen=True)
class Send:
    """The owner makes the run's next requests, or all that are left."""

    count: int | None = None
    new_owner: bool = False


@dataclass(frozen=True)
class StopAt:
    """The owner goes as far as a moment of the approved step, with no write under way."""

    moment: Moment
    raced: bool = False  # two workers answer, and the first to come there is the owner
    effect: str = ""  # instead of the approved step's own


@dataclass(frozen=True)
class RunTo:
    """The owner goes as far as a place of the workflow's map."""

    place: str
    order: WriteOrder | None = None  # or else its other threads do all that they can
    # Parallel tasks pass like-named points in any order, so there a cut can only be come near.
    exact: bool = True


@dataclass(frozen=True)
class RecoverTo:
    """A new worker becomes the owner, and recovers the run as far as the first of these that it
    passes: the subject's point "recovery begun", or the moment of the approved step."""

    moment: Moment = "answered"


@dataclass(frozen=True)
class Strike:
    """The fault is in force until a step heals it."""

    fault: Fault
    at_ms: float | None = None  # after the first request begins, which is a later step


@dataclass(frozen=True)
class GoOn:
    """The owner goes on from where it stands, and the next step waits for its call to end."""

    at_most_s: float | None = None  # by default, a few leases


@dataclass(frozen=True)
class TakeOver:
    """A successor does what it can for longer than a lease, with the owner still alive."""


@dataclass(frozen=True)
class SendInput:
    """Another worker sends the input again, and finishes the new run if that is accepted."""


@dataclass(frozen=True)
class Heal:
    """Every fault that is in force ends, the latest first."""


@dataclass(frozen=True)
class Recover:
    """All is healed, the owner's call ends, and new workers finish the run."""

    role: Role | str = "successor"
    workers: int = 1
    resubmit: bool = False  # first send the input again, whatever is stored
    always: bool = False  # ask the framework to go on even with a finished run
    after_s: float = 0  # for a service to recover by itself, before any client acts


Step = Send | StopAt | RunTo | RecoverTo | Strike | GoOn | TakeOver | SendInput | Heal | Recover
Schedule = tuple[Step, ...]


def as_data(part: Any) -> Any:
    """A step or a fault as JSON: its class's name, and the fields that are not at their default."""
    if not is_dataclass(part):
        return part
    given = {f.name: value for f in fields(part) if (value := getattr(part, f.name)) != f.default}
    return {"is": type(part).__name__, **{name: as_data(value) for name, value in given.items()}}
