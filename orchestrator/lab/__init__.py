"""What trials work with: workers, calls and the ledger."""

from resumebench.orchestrator.lab.calls import Pause, Pending, gather
from resumebench.orchestrator.lab.crew import Arm, Crew
from resumebench.orchestrator.lab.lab import Lab, SharedStore
from resumebench.orchestrator.lab.trial import Missed, Trial
from resumebench.orchestrator.lab.worker import Worker

__all__ = [
    "Arm",
    "Crew",
    "Lab",
    "Missed",
    "Pause",
    "Pending",
    "SharedStore",
    "Trial",
    "Worker",
    "gather",
]
