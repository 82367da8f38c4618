"""One look at a thread: all that the core needs for a decision, and what follows from it."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, cast

from langgraph.checkpoint.base import CheckpointTuple

from resumegate import _core
from resumegate.frontier import Frontier, Task
from resumegate.status import Doubt, Question, State, Status
from resumegate.tables import FORK, Logged, ThreadRow

if TYPE_CHECKING:
    from resumegate._core import _View

ReplaySafe = Collection[str] | Literal[True]


@dataclass
class Reading:
    row: ThreadRow
    read_at: float
    """The monotonic time just before the row was read."""
    leased: bool
    log: Mapping[str, Logged]
    frontier: Frontier
    replay_safe: ReplaySafe

    @property
    def head(self) -> CheckpointTuple | None:
        return self.frontier.heads.get("")

    @property
    def head_id(self) -> str:
        return self.head.checkpoint["id"] if self.head else ""

    def _is_replay_safe(self, task: Task) -> bool:
        """A node is named by itself or by its path. A subgraph's name covers all within it."""
        safe, path = self.replay_safe, task.path
        if safe is True or not path:
            return True
        return any(path[at] in safe or "/".join(path[: at + 1]) in safe for at in range(len(path)))

    def view(self, differing: Collection[str] = (), forks: bool = False) -> _View:
        """Requests have the value 0, and so have all logged answers but the `differing` ones."""
        tasks = [
            (
                [(int(q.ticket, 16), q.interrupt is None) for q in task.waits_on],
                task.opaque,
                self._is_replay_safe(task),
                len(task.open_intents),
                bool(task.receipts),
            )
            for task in self.frontier.tasks
        ]
        log = [
            (int(ticket, 16), int(ticket in differing), row.token)
            for ticket, row in self.log.items()
            if forks or row.place != FORK
        ]
        head = int(self.head_id.replace("-", ""), 16) if self.head else None
        return self.row.now_ms, self.row.thread, head, tasks, log

    def doubts(self) -> list[tuple[Doubt, int]]:
        """Each doubt, with the position of its task."""
        found = []
        for at in _core.state(self.view())[1]:
            task = self.frontier.tasks[at]
            calls = [Doubt(task.node, intent.key, intent.name) for intent in task.open_intents]
            found += [(doubt, at) for doubt in calls or [Doubt(task.node, task.task_id)]]
        return found

    def status(self) -> Status:
        state = cast(State, _core.state(self.view())[0])
        if state == "running":
            return Status(state, lease_left_s=(self.row.thread.expires_ms - self.row.now_ms) / 1000)
        if state == "cancelled":
            return Status(state)
        questions = tuple(
            Question(ticket, asked.value, task.node, asked.interrupt is None)
            for ticket, (asked, task) in self.frontier.questions().items()
            if ticket not in self.log
        )
        doubts = tuple(doubt for doubt, _ in self.doubts())
        return Status(
            state, questions, doubts, tuple(t.node for t in self.frontier.tasks if t.path)
        )
