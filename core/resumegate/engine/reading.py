"""One look at a thread: all that the core needs for a decision, and what follows from it."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from resumegate import _core
from resumegate.engine.calls.notes import doubt_of
from resumegate.engine.errors import upgrade_step
from resumegate.engine.questions import Asked
from resumegate.engine.status import Doubt, State, Status
from resumegate.engine.store.records import FORK, Logged, Receipt, ThreadRow

if TYPE_CHECKING:
    from resumegate._core import _View
    from resumegate.engine.gate import Gate

_DIED = "its worker stopped without a word: it died, froze or lost the database"


@dataclass
class Task:
    """A piece of the run that has not ended: a node, or the block of an answer."""

    node: str = ""
    task_id: str = ""
    was_safe: bool = True
    safe: bool = True
    """Whether the loaded code calls it replay-safe."""
    waits_on: Sequence[Asked] = ()
    receipts: list[Receipt] = field(default_factory=list)

    @property
    def open_intents(self) -> list[Receipt]:
        return [receipt for receipt in self.receipts if receipt.needs_operator]


class Doubted(NamedTuple):
    doubt: Doubt
    task: int | None
    """The position of the task that it holds up. None for a call that the run has left behind."""
    receipt: Receipt | None


class Stop(NamedTuple):
    """Why the last holder stopped short."""

    error: str | None = None
    failures: int = 0
    """How many leases in a row an error has stopped."""
    blocked: Collection[str] = ()
    """`Calls.blocked`."""


class Reading(ABC):
    """A gate reads the row first, so that if it is still unchanged later, so is all the rest."""

    tasks: Sequence[Task] = ()
    receipts: Sequence[Receipt] = ()
    """Those of the tasks, and any other that is not settled."""
    hung: Sequence[Receipt] = ()
    """Under a live lease: the calls that have been open for too long."""
    position: int | None = None
    """The core's `head`, which changes when a cancelled run begins anew. None if none is stored."""
    misfit: str | None = None
    """Why the loaded code cannot continue the run."""

    def __init__(
        self, gate: Gate[Any, Any], thread_id: str, row: ThreadRow, read_at: float
    ) -> None:
        """`read_at` is the monotonic time just before the row was read."""
        self.gate, self.thread_id, self.row, self.read_at = gate, thread_id, row, read_at
        self.leased = _core.is_leased(row.thread, row.now_ms)
        self.log: dict[str, Logged] = {}
        self._clock_at = time.monotonic()
        self._numbers: dict[str, int] = {}

    @property
    @abstractmethod
    def stop(self) -> Stop: ...

    def step_has_calls(self) -> bool:
        """Whether new input would lose track of an effect."""
        return False

    def acted(self, task: Task) -> bool:
        """Whether an effect may have begun since the task was given its answer."""
        tokens = [self.log[q.ticket].token for q in task.waits_on if q.ticket in self.log]
        begun = (receipt for receipt in task.receipts if receipt.may_have_happened)
        return bool(tokens) and any(r.token is None or r.token >= min(tokens) for r in begun)

    def token_of(self, logged: Logged) -> int:
        """To the core, an answer with a token of the current stretch is still to be carried out."""
        return logged.token

    def is_blocked(self) -> bool:
        """Whether a call is in doubt that keeps the run from going on, though it is no task's."""
        own, blocked = {r.key for task in self.tasks for r in task.receipts}, self.stop.blocked
        return any(
            call.key in blocked
            or (call.name in blocked and (call.needs_operator or call.key not in own))
            for call in self.receipts
            if call.state == "open"
        )

    def now_ms(self) -> int:
        """On the database's clock."""
        return self.row.now_ms + round((time.monotonic() - self._clock_at) * 1000)

    def number(self, ticket: str) -> int:
        """The core knows tickets by numbers."""
        return self._numbers.setdefault(ticket, len(self._numbers))

    def tickets(self, numbers: Sequence[int]) -> list[str]:
        known = list(self._numbers)
        return [known[number] for number in numbers]

    def view(self, differing: Collection[str] = (), forks: bool = False) -> _View:
        """Requests have the value 0, and so have all logged answers but the `differing` ones."""
        log = [
            (self.number(ticket), int(ticket in differing), self.token_of(row))
            for ticket, row in self.log.items()
            if forks or row.place != FORK
        ]
        return (*self._view[:4], log, *self._view[5:])

    @cached_property
    def _view(self) -> _View:
        tasks = [
            (
                [(self.number(q.ticket), q.is_breakpoint, q.due_ms) for q in task.waits_on],
                any(asked.opaque for asked in task.waits_on),
                task.safe,
                task.was_safe,
                len(task.open_intents),
                any(receipt.may_have_happened for receipt in task.receipts),
                self.acted(task),
            )
            for task in self.tasks
        ]
        return (
            self.row.now_ms,
            self.row.thread,
            self.position,
            tasks,
            (),
            sum(receipt.state == "open" for receipt in self.receipts),
            self.step_has_calls(),
            self.is_blocked(),
            self.misfit is not None,
        )

    @cached_property
    def _judged(self) -> tuple[str, list[int], list[bool]]:
        return _core.state(self.view())

    @property
    def state(self) -> State:
        return cast(State, self._judged[0])

    @property
    def stopped_short(self) -> bool:
        return self.state in ("interrupted", "in_doubt")

    def is_stalled(self) -> bool:
        return self.stopped_short or bool(self.doubts())

    def is_overdue(self) -> bool:
        due = (asked.due_ms for asked in self.open_questions())
        return any(due_ms is not None and due_ms <= self.row.now_ms for due_ms in due)

    def half_done(self) -> list[Task]:
        """The tasks that an earlier holder may have been in the middle of."""
        return [task for task, ran in zip(self.tasks, self._judged[2], strict=True) if ran]

    def doubts(self) -> list[Doubted]:
        values, found = self.gate.values, []
        if self.leased:
            reason = f"it has had no result for more than {self.gate.settings.hung_after_s:g} s"
            return [
                Doubted(replace(doubt_of(values, r), reason=reason), None, r) for r in self.hung
            ]
        for at in self._judged[1]:
            task = self.tasks[at]
            for intent in task.open_intents:
                found.append(Doubted(doubt_of(values, intent, task.node), at, intent))
            if not task.open_intents:
                found.append(Doubted(Doubt(task.node, task.task_id), at, None))
        named = {doubted.receipt.key for doubted in found if doubted.receipt}
        left = (receipt for receipt in self.left_open() if receipt.key not in named)
        return found + [Doubted(doubt_of(values, receipt), None, receipt) for receipt in left]

    def left_open(self) -> list[Receipt]:
        """An idempotent call is in no doubt while its task only waits to be run again."""
        waiting = self.half_done() if self.stopped_short else ()
        covered = {r.key for task in waiting for r in task.receipts} - {*self.stop.blocked}
        return [r for r in self.receipts if r.state == "open" and r.key not in covered]

    def questions(self) -> dict[str, Asked]:
        """Those that the tasks wait on, answered or not."""
        return {asked.ticket: asked for task in self.tasks for asked in task.waits_on}

    def open_questions(self) -> list[Asked]:
        if self.state in ("running", "cancelled"):
            return []
        return [asked for ticket, asked in self.questions().items() if ticket not in self.log]

    def remark(self) -> str | None:
        """What an operator should know about an open question."""
        for asked in (each for each in self.open_questions() if each.changed):
            return (
                f"the question {asked.ticket} was asked anew, because it no longer shows the "
                f"same. What differs: {in_words(asked.changed)}. If a field changes each time, "
                f"name it in gated(..., not_binding=[...]){upgrade_step('Questions that change')}"
            )
        return None

    def status(self) -> Status:
        state, doubts = self.state, tuple(doubted.doubt for doubted in self.doubts())
        if state == "running":
            left_ms = self.row.thread.expires_ms - self.row.now_ms
            return Status(state, doubts=doubts, lease_left_s=left_ms / 1000)
        if state == "cancelled":
            return Status(state, doubts=doubts)
        error = None
        if self.stopped_short:
            error = _DIED if self.row.thread.phase == "running" else self.stop.error
        return Status(
            state,
            tuple(asked.as_question(self.gate.values) for asked in self.open_questions()),
            doubts,
            tuple(task.node for task in self.tasks if task.node),
            error=self.misfit or error or self.remark(),
        )


def in_words(fields: Sequence[str]) -> str:
    return ", ".join(repr(field) if field else "the whole value" for field in fields)
