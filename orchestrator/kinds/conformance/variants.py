"""Other ways to use a framework than its subject's usual one, which the paper has verdicts on."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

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
