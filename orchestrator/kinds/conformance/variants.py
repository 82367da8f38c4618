"""Other ways to use a framework than its subject's usual one, which the paper has verdicts on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from resumebench.orchestrator.lab import Crew, Worker

USUAL, MEMORY = "usual", "memory"


@dataclass(frozen=True)
class Variant:
    subject: str
    probes: str  # those that mean something on it
    module: str | None = None  # that the workers hold, instead of the subject's own
    options: Mapping[str, Any] = field(default_factory=dict)


VARIANTS = {
    MEMORY: Variant(
        "langgraph",
        "error-prefix interrupt error-resubmit fork fork-same-checkpoint fork-three-answers "
        "fork-two-checkpoints invalid-write second-answer duplicate race-threads write-orders",
        options={"saver": "memory"},
    ),
    "two-steps": Variant(
        "llamaindex",
        "cold-restart interrupt fork unserialisable-state second-answer duplicate",
        "resumebench.scenarios.subjects.llamaindex.two_steps",
    ),
    "every-event": Variant(
        "crewai-checkpoint", "error-prefix", "resumebench.scenarios.subjects.crewai.every_event"
    ),
}


def runs_on(probe: str, variant: str) -> bool:
    return variant == USUAL or probe in VARIANTS[variant].probes.split()


class OneProcess(Crew):
    """One worker plays every role, since no other could reach a store that is in its memory."""

    _only: Worker | None = None

    def workers(self, role: str, count: int, first_host: int = 0, **how: Any) -> list[Worker]:
        self._only = self._only or super().workers("process", 1)[0]
        return [self._only.in_role(role) for _ in range(count)]
