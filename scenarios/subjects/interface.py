"""What a subject is: a framework and a workflow behind five calls.

A subject is a module with a function `open(setup, probe)` that returns a `Subject`. It imports its
framework at the top, or in an optional `preload()`, and must not use it before `open`: workers are
forked in between. It runs in the framework's environment, so it imports nothing else of ours.

The workflows, named by `setup.options["workflow"]`:

    approval    s1, then a question, then pay
    pipeline    s1, s2, then a question, then pay

Each step emits once under its own name. `pay` first calls `probe.work`, and carries the answer.
"""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

STEPS_BEFORE_QUESTION = {"approval": ("s1",), "pipeline": ("s1", "s2")}
APPROVED_STEP = "pay"
# A point of a subject that has the attribute `recovers_in_bulk`: its framework has listed the runs
# of a dead worker, and has taken up none yet.
RECOVERY_BEGUN = "recovery begun"
# What a deploy can change in a workflow, by `setup.options["edition"]`. The effects stay the same.
EDITIONS = ("steps_added", "step_renamed")


@dataclass(frozen=True)
class State:
    # "running" is any unfinished run that waits for no answer, with or without a live owner.
    status: Literal["unknown", "parked", "running", "in_doubt", "finished", "cancelled"]
    questions: Sequence[str] = ()  # ids of the questions that wait for an answer
    answers: Mapping[str, Any] = field(default_factory=dict)  # by step: the answer in the state
    done: Sequence[str] = ()  # steps whose results the store holds
    detail: Mapping[str, Any] = field(default_factory=dict)


class Refusal(Exception):
    """The framework or its gate turned a request away on purpose, which is not a failure."""

    reply_status = "refused"

    def __init__(self, cause: BaseException | str) -> None:
        super().__init__(str(cause))
        self.reply_type = "Refusal" if isinstance(cause, str) else type(cause).__name__


class Unsupported(Exception):
    """The subject cannot run as the cell is labelled. The message says why."""

    reply_status = "unsupported"


class Setup(Protocol):
    backend: str  # the sort of store: "sqlite", "postgres", "files", or what a store's file speaks
    address: str  # of the store, from this worker: a path or a connection string
    gate_address: str  # for a bundled gate that cannot use that store or a file beside it
    store_id: str  # the same in every worker of this store, and in no other store or run
    gate: str  # a subject is told only of one that binds inside its framework, and else "none"
    hooks: Any  # that gate as it was opened, or None
    # True in exactly one worker per store, which opens before any other and makes the tables.
    first: bool
    name: str  # this worker's, unique in the run
    options: Mapping[str, Any]  # `workflow`, `lease_s`, and what the kind adds


class Probe(Protocol):
    def emit(
        self,
        run: str,
        step: str,
        answer: Any = None,
        *,
        item: str = "",
        branch: str = "",
        key: str | None = None,
    ) -> None:
        """Fire an effect; returns once the ledger has it. `key` is its idempotency key.
        Passes the points "before STEP" and "after STEP"."""

    def point(self, run: str, name: str) -> None:
        """Pass a place where an experiment may pause, kill or fail this worker."""

    def tally(self, run: str, name: str) -> int:
        """Count one more of these in the run. Returns how many came before, in any worker."""

    def claim(self, name: str) -> bool:
        """Take a name until this process ends, which only a supervisor can tell for sure.
        False while a living worker has it, this one included."""

    def let_go(self, name: str, *, for_good: bool = False) -> None:
        """Give up a claim. With `for_good`, nobody can take the name again."""

    def work(self, run: str) -> None:
        """Spend the cell's node time."""

    def node_ms(self, run: str) -> float:
        """The node time, for a subject that must carry it to another worker."""

    def tracing(self, run: str) -> bool:
        """Whether points matter in this call. If not, `point` returns at once."""


class Subject(Protocol):
    """Each call blocks until the run parks or ends, as far as the framework lets it."""

    def start(self, run: str) -> State:
        """Send the workflow's input under this id, whether or not the id is new."""

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        """Answer a question. With None, name only the run, where the framework allows it."""

    def recover(self, run: str) -> State:
        """Ask the framework to go on with an unfinished run, with no new input."""

    def inspect(self, run: str) -> State:
        """Read the run from the store, and change nothing."""


@dataclass(frozen=True)
class Effect:
    """What a gate's `call` is given. It fires when it is called."""

    name: str  # tells it from the other effects of its run
    answer: Any  # that it carries
    fire: Callable[[], None]

    def __call__(self) -> None:
        self.fire()


class Gate(Protocol):
    """What `open(setup)` of a gate's module returns. Its `setup` has the `probe` too, and the
    module's own `KEYS` among the options. It has `answer`, `call` or both. Calls may come on
    several threads at once."""

    def answer(self, run: str, question: str | None, answer: Any) -> AbstractContextManager[Any]:
        """Surrounds each resume. Raises Refusal to turn it away."""

    def call(self, run: str, step: str, effect: Effect) -> None:
        """Surrounds each effect, which fires only if this calls it."""

    def doubts(self, run: str) -> Sequence[str]:
        """Optional. The names of the run's effects that wait for an operator."""

    def settle(self, run: str, name: str, fired: bool) -> None:
        """With `doubts`. An operator says whether that effect has fired."""


class Operable(Protocol):
    """A subject whose runs can be in doubt."""

    def release(self, run: str, fired: Sequence[str]) -> State:
        """Finish such a run as an operator would, who knows which steps' effects have fired."""
