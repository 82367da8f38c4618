"""A run as `Approvals` has it stored, and as the core sees it.

The framework keeps the run's state, so the only steps that the gate knows are the blocks of
answers. To the core each is a replay-safe task that waits on its question, until the block has
ended well.
"""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

from resumegate import _core
from resumegate.engine.calls import doubt_of
from resumegate.engine.fingerprints import key_of
from resumegate.engine.receipts import Receipt
from resumegate.engine.status import Status
from resumegate.engine.tables import Logged, Tables, ThreadRow

if TYPE_CHECKING:
    from resumegate._core import _Task, _View

_HEAD = 1
"""The one checkpoint that a run has, for the core."""


class Progress(NamedTuple):
    unfinished: tuple[str, ...] = ()
    """The questions whose answers were accepted, and whose blocks have not ended well."""
    held: tuple[str, ...] = ()
    """The keys of the calls that were refused as in doubt."""
    error: str | None = None
    failures: int = 0

    @classmethod
    def loads(cls, text: str | None) -> Progress:
        if not text:
            return cls()
        unfinished, held, *rest = json.loads(text)
        return cls(tuple(unfinished), tuple(held), *rest)

    def without(self, question_id: str | None) -> Progress:
        left = tuple(each for each in self.unfinished if each != question_id)
        return self._replace(unfinished=left) if left else Progress(held=self.held)

    def columns(self) -> dict[str, Any]:
        return {"progress": json.dumps(self), "watch": bool(self.unfinished or self.held)}


def ticket_of(question_id: str) -> int:
    return int(key_of(question_id), 16)


@dataclass
class Reading:
    tables: Tables
    run_id: str
    row: ThreadRow
    read_at: float
    progress: Progress
    log: dict[str, Logged]
    receipts: list[Receipt]
    """The unsettled calls, the held ones, and those of unfinished answers."""

    @property
    def leased(self) -> bool:
        return _core.is_leased(self.row.thread, self.row.now_ms)

    def calls_of(self, question_id: str) -> list[Receipt]:
        return [receipt for receipt in self.receipts if receipt.place == question_id]

    def doubts(self) -> list[Receipt]:
        def is_held(receipt: Receipt) -> bool:
            return receipt.place in self.progress.unfinished or receipt.key in self.progress.held

        return [r for r in self.receipts if r.state == "open" or (r.needs_operator and is_held(r))]

    def view(self, asking: str | None = None, differs: bool = False) -> _View:
        """`asking` is the question that is being answered, and `differs` compares the answers."""
        thread, questions = self.row.thread, self.progress.unfinished
        if asking is not None and asking not in self.log:
            # The gate learns of a question by its answer. It also ends a cancellation.
            thread, questions = thread._replace(cancelled_at=None), (*questions, asking)
        # A finished answer gets a token older than any stretch of work, so it takes nothing over.
        log = [
            (ticket_of(each), int(differs and each == asking), logged.token * (each in questions))
            for each, logged in self.log.items()
        ]
        head = _HEAD if thread.revision or questions else None
        open_calls = sum(receipt.state == "open" for receipt in self.receipts)
        tasks = list(map(self._task, questions))
        return self.row.now_ms, thread, head, tasks, log, open_calls, False, False, False

    def view_of_lease(self) -> _View:
        """For a call outside any block, which only its own receipts can hold up."""
        thread = self.row.thread._replace(cancelled_at=None)
        return self.row.now_ms, thread, _HEAD, [], [], 0, False, False, False

    def _task(self, question_id: str) -> _Task:
        calls = self.calls_of(question_id)
        held = sum(call.needs_operator for call in calls)
        acted = any(call.may_have_happened for call in calls)
        return [(ticket_of(question_id), False, None)], False, True, True, held, bool(calls), acted

    def status(self) -> Status:
        state: Any = _core.state(self.view())[0]
        if state == "running":
            left_ms = self.row.thread.expires_ms - self.row.now_ms
            return Status(state, lease_left_s=left_ms / 1000)
        doubts = self.doubts()
        if doubts and state == "finished":
            state = "in_doubt"  # Its calls may be all that the gate knows of this run.
        return Status(
            state,
            doubts=tuple(doubt_of(self.tables, receipt) for receipt in doubts),
            next=self.progress.unfinished,
            error=self.progress.error,
        )
