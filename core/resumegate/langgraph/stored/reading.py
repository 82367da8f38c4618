"""The engine's reading of a thread, made from its checkpoints."""

from __future__ import annotations

from typing import TYPE_CHECKING

from langgraph.checkpoint.base import CheckpointTuple

from resumegate.engine import reading as engine
from resumegate.langgraph.stored.frontier import Frontier

if TYPE_CHECKING:
    from resumegate.langgraph.gate import Gate


class Reading(engine.Reading):
    gate: Gate
    frontier: Frontier

    async def survey(self, head: CheckpointTuple | None) -> None:
        await self.frontier.survey(head)
        self.tasks, self.receipts = self.frontier.tasks, self.frontier.receipts
        self.misfit = self.frontier.misfit
        self.position = int(self.head_id.replace("-", ""), 16) if head else None

    @property
    def head(self) -> CheckpointTuple | None:
        return self.frontier.heads.get("")

    @property
    def head_id(self) -> str:
        return self.head.checkpoint["id"] if self.head else ""

    @property
    def stop(self) -> engine.Stop:
        progress = self.frontier.progress
        error = self.gate.values.from_text(progress.error)
        return engine.Stop(error, progress.failures, progress.blocked)

    def step_has_calls(self) -> bool:
        begun = (receipt for receipt in self.receipts if receipt.may_have_happened)
        return any(receipt.checkpoint_id == self.head_id for receipt in begun)

    def acted(self, task: engine.Task) -> bool:
        """The gate cannot see a bare effect. An operator may tell that the answer was misread."""
        answered = any(asked.ticket in self.log for asked in task.waits_on)
        unseen = answered and not (task.was_safe or self.frontier.progress.raised)
        return unseen or super().acted(task)
