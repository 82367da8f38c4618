"""Kind `chaos`: a search for the faults that break a subject together."""

from collections.abc import Callable

from resumebench.orchestrator.kinds.chaos.cell import ChaosCell
from resumebench.orchestrator.kinds.chaos.search import random_search
from resumebench.orchestrator.kinds.chaos.shrinking import refine
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab import Crew, Trial
from resumebench.scenarios.subjects.interface import Unsupported

# By the key `search`.
_SEARCHES: dict[str, Callable[[ChaosCell, Crew, Trial], None]] = {"random": random_search}


def chaos(cell: ChaosCell, crew: Crew, trial: Trial) -> None:
    if cell.search not in _SEARCHES:
        raise Unsupported(f"there is no {cell.search} search yet")
    _SEARCHES[cell.search](cell, crew, trial)


KIND = Kind(ChaosCell, chaos, default_reps=1, refine=refine)
