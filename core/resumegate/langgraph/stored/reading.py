"""One look at a thread: all that the core needs for a decision, and what follows from it."""

from __future__ import annotations

import time
from collections.abc import Collection
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, cast

from langgraph.checkpoint.base import CheckpointTuple

from resumegate import _core
from resumegate.engine.calls import doubt_of
from resumegate.engine.receipts import Receipt
from resumegate.engine.status import Doubt, Question, State, Status, moment
from resumegate.engine.tables import FORK, Logged, Tables, ThreadRow
from resumegate.langgraph.stored.frontier import Frontier, Task
from resumegate.langgraph.stored.progress import Asked, as_packed

if TYPE_CHECKING:
    from resumegate._core import _View

_DIED = "its worker stopped without a word: it died, froze or lost the database"


class Doubted(NamedTuple):
    doubt: Doubt
    task: int | None
    """The position of the task that it holds up. None for a call that the run has left behind."""
    receipt: Receipt | None


def value_of(tables: Tables, text: str | None) -> Any:
    return None if text is None else tables.unpack(*as_packed(text))


def question_of(tables: Tables, asked: Asked) -> Question:
    value, due = value_of(tables, asked.value), asked.due_ms and moment(asked.due_ms)
    return Question(asked.ticket, value, asked.node, asked.interrupt_id is None, due or None)


@dataclass
class Reading:
    row: ThreadRow
    read_at: float
    """The monotonic time just before the row was read."""
    clock_at: float
    """And just after."""
    leased: bool
    log: dict[str, Logged]
    frontier: Frontier

    @property
    def head(self) -> CheckpointTuple | None:
        return self.frontier.heads.get("")

    @property
    def head_id(self) -> str:
        return self.head.checkpoint["id"] if self.head else ""

    def now_ms(self) -> int:
        """On the database's clock."""
        return self.row.now_ms + round((time.monotonic() - self.clock_at) * 1000)

    def view(self, differing: Collection[str] = (), forks: bool = False) -> _View:
        """Requests have the value 0, and so have all logged answers but the `differing` ones."""
        log = [
            (int(ticket, 16), int(ticket in differing), row.token)
            for ticket, row in self.log.items()
            if forks or row.place != FORK
        ]
        return (*self._view[:4], log, *self._view[5:])

    @cached_property
    def _view(self) -> _View:
        frontier, head_id = self.frontier, self.head_id
        tasks = [
            (
                [(int(q.ticket, 16), q.interrupt_id is None, q.due_ms) for q in task.waits_on],
                any(asked.opaque for asked in task.waits_on),
                task.safe,
                task.was_safe,
                len(task.open_intents),
                any(receipt.may_have_happened for receipt in task.receipts),
                self._acted(task),
            )
            for task in frontier.tasks
        ]
        open_calls = [receipt for receipt in frontier.receipts if receipt.state == "open"]
        own = {receipt.key for task in frontier.tasks for receipt in task.receipts}
        return (
            self.row.now_ms,
            self.row.thread,
            int(head_id.replace("-", ""), 16) if head_id else None,
            tasks,
            (),
            len(open_calls),
            self._step_has_calls(),
            any(
                call.name in frontier.progress.blocked
                and (call.needs_operator or call.key not in own)
                for call in open_calls
            ),
            frontier.misfit is not None,
        )

    def _step_has_calls(self) -> bool:
        """The gate cannot see a bare effect, and assumes one in what follows an answer."""
        approved = any(row.token >= self.row.thread.since for row in self.log.values())
        if approved and self.frontier.has_unsafe_output:
            return True
        begun = (receipt for receipt in self.frontier.receipts if receipt.may_have_happened)
        return any(receipt.checkpoint_id == self.head_id for receipt in begun)

    def _acted(self, task: Task) -> bool:
        tokens = [self.log[q.ticket].token for q in task.waits_on if q.ticket in self.log]
        if not tokens:
            return False
        begun = (receipt for receipt in task.receipts if receipt.may_have_happened)
        if any(receipt.token is None or receipt.token >= min(tokens) for receipt in begun):
            return True
        # The gate cannot see a bare effect. After an ordinary error, the operator's word will do.
        return not (task.was_safe or self.frontier.progress.raised)

    @cached_property
    def _judged(self) -> tuple[str, list[int], list[bool]]:
        return _core.state(self.view())

    @property
    def state(self) -> State:
        return cast(State, self._judged[0])

    def half_done(self) -> list[Task]:
        """The tasks that an earlier holder may have been in the middle of."""
        return [task for task, ran in zip(self.frontier.tasks, self._judged[2], strict=True) if ran]

    def doubts(self) -> list[Doubted]:
        tables, found = self.frontier.gate.tables, []
        if self.leased:
            return []
        for at in self._judged[1]:
            task = self.frontier.tasks[at]
            for intent in task.open_intents:
                found.append(Doubted(doubt_of(tables, intent, task.node), at, intent))
            if not task.open_intents:
                found.append(Doubted(Doubt(task.node, task.task_id), at, None))
        # An idempotent call is in no doubt while its task only waits to be run again.
        stopped_short = self.half_done() if self.state in ("interrupted", "in_doubt") else ()
        covered = {receipt.key for task in stopped_short for receipt in task.receipts}
        left = (r for r in self.frontier.receipts if r.state == "open" and r.key not in covered)
        return found + [Doubted(doubt_of(tables, receipt), None, receipt) for receipt in left]

    def open_questions(self) -> list[Asked]:
        if self.state in ("running", "cancelled"):
            return []
        return [q for ticket, q in self.frontier.questions().items() if ticket not in self.log]

    def status(self) -> Status:
        state, frontier = self.state, self.frontier
        if state == "running":
            return Status(state, lease_left_s=(self.row.thread.expires_ms - self.row.now_ms) / 1000)
        doubts = tuple(doubted.doubt for doubted in self.doubts())
        if state == "cancelled":
            return Status(state, doubts=doubts)
        error = None
        if state in ("interrupted", "in_doubt"):
            error = value_of(frontier.gate.tables, frontier.progress.error)
            error = _DIED if self.row.thread.phase == "running" else error
        return Status(
            state,
            tuple(question_of(frontier.gate.tables, asked) for asked in self.open_questions()),
            doubts,
            tuple(task.node for task in frontier.tasks if task.path),
            error=frontier.misfit or error,
        )
