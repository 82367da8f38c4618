"""The steps of a workflow behind the gate: each is a function under its framework's `effect`."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from resumebench.scenarios.subjects.gating import Gate
from resumebench.scenarios.subjects.interface import Probe
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION, Effects


@dataclass(frozen=True, kw_only=True)
class GuardedEffects(Effects):
    gate: Gate
    adapter: Any

    def perform(
        self, step: str, answer: Any = None, node_ms: float | None = None, key: str | None = None
    ) -> None:
        # After a no, the step stands for what a workflow does about that, such as a mail.
        self._effect(step, needs_approval=step in BEHIND_QUESTION and bool(answer))(answer)

    def _effect(self, step: str, *, needs_approval: bool = True) -> Any:
        def perform(answer: Any) -> None:
            self.gate.perform(Effects(self.probe, self.run, self.branch), step, answer)

        options = {"needs_approval": needs_approval, "idempotent": self.gate.idempotent}
        return self.adapter.effect(self.gate.approvals, name=step, **options)(perform)


def name_the_call(effects: Effects, step: str) -> None:
    """Before the question about a step: tell the gate, if there is one, what a yes permits."""
    if isinstance(effects, GuardedEffects):
        effects.adapter.next_question(permits=effects.adapter.permit(effects._effect(step), True))


def effects_for(probe: Probe, gate: Gate | None, adapter: str) -> Callable[[str], Effects]:
    """Gives the effects of a run."""
    if gate is None:
        return lambda run: Effects(probe, run)
    module = importlib.import_module(f"resumegate.adapters.{adapter}")
    return lambda run: GuardedEffects(probe, run, gate=gate, adapter=module)
