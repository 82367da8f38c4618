"""The steps of a workflow behind the gate: each is a function under its framework's `effect`."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from resumebench.scenarios.subjects.gating import Gate
from resumebench.scenarios.subjects.interface import Probe
from resumebench.scenarios.subjects.plans import Effects


@dataclass(frozen=True, kw_only=True)
class GuardedEffects(Effects):
    gate: Gate
    effect: Callable[..., Any]  # the adapter's decorator

    def perform(
        self, step: str, answer: Any = None, node_ms: float | None = None, key: str | None = None
    ) -> None:
        @self.effect(self.gate.approvals, name=step, idempotent=self.gate.idempotent)  # type: ignore[untyped-decorator]
        def perform(answer: Any) -> None:
            self.gate.perform(Effects(self.probe, self.run, self.branch), step, answer)

        perform(answer)


def effects_for(probe: Probe, gate: Gate | None, adapter: str) -> Callable[[str], Effects]:
    """Gives the effects of a run."""
    if gate is None:
        return lambda run: Effects(probe, run)
    effect = importlib.import_module(f"resumegate.adapters.{adapter}").effect
    return lambda run: GuardedEffects(probe, run, gate=gate, effect=effect)
