"""A run as `Approvals` has it stored, and as the core sees it.

The framework keeps the run's state, so the only steps that the gate knows are its questions. To the
core each is a replay-safe task, which ends when the block of its answer has ended well.
"""

from __future__ import annotations

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from resumegate.approvals.questions import Question
from resumegate.engine import reading as engine
from resumegate.engine.questions import Asked
from resumegate.engine.status import Status
from resumegate.engine.store.records import Logged, Receipt

POSITION = 1
"""The one checkpoint that a run has, for the core."""


class Progress(NamedTuple):
    unfinished: Sequence[str] = ()
    """The questions whose answers were accepted, and have not been carried out."""
    turns: Sequence[str] = ()
    """The block of a new message, until it has ended well."""
    error: str | None = None
    failures: int = 0

    @classmethod
    def loads(cls, text: str | None) -> Progress:
        return cls(*json.loads(text or "[]"))

    def without(self, *tickets: str) -> Progress:
        left = [each for each in self.unfinished if each not in tickets]
        return self._replace(unfinished=left) if left else Progress((), self.turns)

    def columns(self) -> dict[str, Any]:
        return {"progress": json.dumps(self), "watch": bool(self.unfinished)}


class Reading(engine.Reading):
    progress: Progress
    asked: list[Question]
    """The run's rows in the table of questions, and any other that the request answers."""
    unsaved: Sequence[Receipt] = ()
    """The calls that were made in a block which has not ended well. They count as unseen, because
    the framework may not have saved their results."""

    def take_calls(self, receipts: Sequence[Receipt]) -> None:
        blocks = set(self.open_blocks())
        unsaved = {
            receipt.key: receipt._replace(state="unseen")
            for receipt in receipts
            if receipt.state == "done" and blocks & {receipt.place, receipt.ticket}
            if not (self.leased and receipt.token == self.row.thread.token)
        }
        self.unsaved = list(unsaved.values())
        self.receipts = [unsaved.get(r.key, r) for r in receipts if not self._is_outdated(r)]

    def open_blocks(self) -> list[str]:
        """The names of the blocks that have not ended well, and the tickets of their answers."""
        rows = (row for ticket in self.progress.unfinished for row in self.answers_with(ticket))
        return [*(row.ticket for row in rows), *self.progress.turns]

    def _is_outdated(self, receipt: Receipt) -> bool:
        """It was declined under a yes that was given back, and so has not used the present one."""
        answer = self.log.get(receipt.ticket or "")
        return bool(answer and receipt.state == "void" and (receipt.token or 0) < answer.token)

    def acted(self, task: engine.Task) -> bool:
        """An answer's call may have been made in the block of a later answer."""
        tickets = {row.ticket for q in task.waits_on for row in self.answers_with(q.ticket)}
        return any(r.may_have_happened and tickets & {r.place, r.ticket} for r in self.receipts)

    def lay_out(self) -> None:
        """Make the tasks, once all is read."""
        waiting = [each for each in self.asked if not (each.answered or each.ticket in self.log)]
        self.tasks = [engine.Task(waits_on=[question]) for question in waiting] + [
            engine.Task(
                waits_on=[Asked(ticket=ticket, asked_ms=0)],
                receipts=[receipt for receipt in self.receipts if receipt.place == ticket],
            )
            for ticket in self.progress.unfinished
        ]
        self.position = POSITION if self.row.thread.revision or self.tasks else None
        if waiting:  # A cancel closes the questions that it finds, so these have come since.
            self.row = self.row._replace(thread=self.row.thread._replace(cancelled_at=None))

    def answers_with(self, ticket: str) -> list[Logged]:
        """An answer, and those that were sent together with it."""
        return [row for row in self.log.values() if ticket in (row.ticket, row.checkpoint_id)]

    @property
    def stop(self) -> engine.Stop:
        return engine.Stop(self.progress.error, self.progress.failures)

    def token_of(self, logged: Logged) -> int:
        return self.row.thread.token * (logged.ticket in self.progress.unfinished)

    def is_blocked(self) -> bool:
        return any(receipt.state == "twin" for receipt in self.receipts)

    def left_open(self) -> list[Receipt]:
        """A framework may never come back to a call, so an idempotent one is listed too."""
        return [receipt for receipt in self.receipts if receipt.state in ("open", "twin")]

    def _renamed(self) -> list[Question]:
        waiting = self.open_questions()
        return [q for q in self.asked if q in waiting and q.framework_id not in (None, q.ticket)]

    def is_stalled(self) -> bool:
        return super().is_stalled() or bool(self._renamed())

    def remark(self) -> str | None:
        for question in self._renamed():
            return (
                f"the framework has asked again under the id {question.framework_id!r}, so a late "
                f"answer to the first question could pass for this one's. Answer it as "
                f"{question.ticket!r}"
            )
        return None

    def status(self) -> Status:
        status = replace(super().status(), next=tuple(self.progress.unfinished))
        # Its calls may be all that the gate knows of this run.
        is_held = status.doubts and status.state == "finished"
        return replace(status, state="in_doubt") if is_held else status
