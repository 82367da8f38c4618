"""What trials work with: cells, workers, calls and the ledger."""

from resumebench.orchestrator.lab.cell import Cell
from resumebench.orchestrator.lab.crew import Crew
from resumebench.orchestrator.lab.lab import Lab
from resumebench.orchestrator.lab.trial import Missed, Trial
from resumebench.orchestrator.lab.worker import Worker

__all__ = ["Cell", "Crew", "Lab", "Missed", "Trial", "Worker"]
