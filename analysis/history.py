"""The records of history.jsonl: what happened in each trial, with no judgement in it.

Every instant is in nanoseconds since the trial began, on the orchestrator's clock. A field added
later needs a default, so that older run folders keep opening.
"""

from collections import Counter
from collections.abc import Callable, Iterable
from enum import StrEnum
from typing import Any, Literal, NamedTuple, TypeVar

from pydantic import BaseModel, ConfigDict

_T = TypeVar("_T")
_K = TypeVar("_K")
CallStatus = Literal["ok", "refused", "failed", "unsupported", "died", "unanswered"]
RunStatus = Literal["unknown", "parked", "running", "in_doubt", "finished", "cancelled"]
# The methods by which an operator forks a run in a search, cancels one, and withdraws an answer.
FORK, CANCEL, WITHDRAW = "branch_off", "call_off", "withdraw"
MESSAGE = "message"  # the method that sends a finished run one more message of its user


class Role(StrEnum):
    """The parts in a protocol that judging looks for. Any other, such as "parker", is a label."""

    OWNER = "owner"  # takes the run forward until the fault
    RACER = "racer"  # answers at the same time as others
    LOSER = "loser"  # answers while the winner is known to be at work
    RIVAL = "rival"  # sends the opposite of the answer that the workflow calls for
    WITNESS = "witness"  # reads the store after a fault, before anything is done about it
    CLIENT = "client"  # finishes the run with documented calls
    OPERATOR = "operator"  # releases a run that is in doubt
    REPEAT = "repeat"  # sends a request again, or new input
    DECLINER = "decliner"  # says no, before a misuser's yes
    MISUSER = "misuser"  # sends a yes after a no, or with other arguments than were shown
    RESUMER = "resumer"  # answers under another release
    # These play in the conformance probes.
    APPROVER, DUPLICATE, STRANGER = "approver", "duplicate", "stranger"
    RECOVERER, FORKER, READER = "recoverer", "forker", "reader"


class Record(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)


class Effect(NamedTuple):
    """The side effect that must happen once."""

    run: str
    branch: str
    step: str
    item: str


class State(Record):
    """A run as a subject reported it; `scenarios.subjects.interface.State` explains the fields."""

    status: RunStatus
    questions: tuple[str, ...] = ()
    answers: dict[str, Any] = {}
    done: tuple[str, ...] = ()
    detail: dict[str, Any] = {}


class Call(Record):
    """One call on one worker."""

    id: int
    worker: str
    host: str
    method: str
    run: str = ""
    args: dict[str, Any] = {}
    role: str = ""  # the caller's part in the protocol: a Role, or a mere label
    due_ns: int | None = None
    began_ns: int
    ended_ns: int
    clock_error_ns: int = 0
    status: CallStatus
    state: State | None = None
    value: Any = None  # a result that is not a state
    error: str = ""

    @property
    def took_ms(self) -> float:
        return (self.ended_ns - self.began_ns) / 1e6

    @property
    def error_class(self) -> str:
        return self.error.partition(":")[0]


class _OfEffect(Record):
    run: str
    branch: str = ""
    step: str
    item: str = ""

    @property
    def effect(self) -> Effect:
        return Effect(self.run, self.branch, self.step, self.item)


class Emission(_OfEffect):
    """One firing of an effect. An idempotent sink applies only the first under each key."""

    answer: Any = None
    key: str | None = None
    worker: str
    host: str
    call: int | None = None
    at_ns: int
    applied: bool = True


class Due(_OfEffect):
    """An effect that the workflow calls for."""

    # The answers given to its question; None if it stands behind none.
    answers: tuple[Any, ...] | None = None
    required: bool = True


class Mark(Record):
    """A named point that a traced call passed."""

    name: str
    worker: str
    call: int | None = None
    at_ns: int


class Fault(Record):
    """Something done to the system on purpose, which was seen to land."""

    name: str
    target: str = ""  # a worker, a host or a server
    at_ns: int
    planned_ns: int | None = None
    detail: dict[str, Any] = {}


class TrialHistory(Record):
    cell: int
    rep: int
    runs: tuple[str, ...] = ()
    dues: tuple[Due, ...] = ()
    calls: tuple[Call, ...] = ()
    emissions: tuple[Emission, ...] = ()
    marks: tuple[Mark, ...] = ()
    faults: tuple[Fault, ...] = ()
    measures: dict[str, Any] = {}  # as stored. `measures.py` has their types.
    void: str | None = None  # how the instrument failed
    unsupported: str | None = None  # what the subject turned out to lack
    duration_ns: int = 0
    side_by_side: bool = False
    machine: str = ""  # that ran it, by its name among the manifest's `machines`

    @property
    def id(self) -> str:
        return trial_id(self.cell, self.rep)

    def hosts(self) -> set[str]:
        """Those that got a call, fired an effect or sent load."""
        senders = (generator["host"] for generator in self.measures.get("generators", ()))
        return {*(call.host for call in self.calls), *(e.host for e in self.emissions), *senders}

    def applied_per_effect(self) -> Counter[Effect]:
        return Counter(emission.effect for emission in self.emissions if emission.applied)

    def calls_to(self, *methods: str) -> list[Call]:
        return [call for call in self.calls if call.method in methods]

    def unhappy_calls(self) -> list[Call]:
        """Those whose caller was given an error."""
        return [call for call in self.calls if call.status in ("failed", "refused")]

    def calls_as(self, role: Role, run: str | None = None) -> list[Call]:
        """The calls made in that role, in order of arrival."""
        calls = [c for c in self.calls if c.role == role and run in (None, c.run)]
        return sorted(calls, key=lambda call: call.began_ns)

    def approved_emissions(self, run: str | None = None) -> list[Emission]:
        """The firings of steps that stand behind a question, in order of time."""
        approved = {due.effect for due in self.dues if due.answers is not None}
        found = [e for e in self.emissions if e.effect in approved and run in (None, e.run)]
        return sorted(found, key=lambda emission: emission.at_ns)

    def last_state(self, run: str | None = None) -> State | None:
        """What the last inspection found."""
        looks = [call for call in self.calls_to("inspect") if run in (None, call.run)]
        return looks[-1].state if looks else None

    def times_fired(self, step: str) -> int:
        return sum(emission.step == step for emission in self.emissions)

    def of_run(self, run: str) -> "TrialHistory":
        calls = tuple(call for call in self.calls if call.run == run)
        ids = {call.id for call in calls}
        own = {
            "dues": tuple(due for due in self.dues if due.run == run),
            "emissions": tuple(emission for emission in self.emissions if emission.run == run),
            "marks": tuple(mark for mark in self.marks if mark.call in ids),
            "faults": tuple(fault for fault in self.faults if fault.detail.get("run") == run),
        }
        return self.model_copy(update={"runs": (run,), "calls": calls, **own})


def trial_id(cell: int, rep: int) -> str:
    return f"c{cell}r{rep}"


def group_by(items: Iterable[_T], key: Callable[[_T], _K]) -> dict[_K, list[_T]]:
    groups: dict[_K, list[_T]] = {}
    for item in items:
        groups.setdefault(key(item), []).append(item)
    return groups
