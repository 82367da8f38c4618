"""Kind `chaos`: a search for the faults that break a subject together."""

from resumebench.orchestrator.kinds.chaos.cell import ChaosCell
from resumebench.orchestrator.kinds.chaos.exhaustive.protocol import (
    exhaustive_search,
    only_its_order,
)
from resumebench.orchestrator.kinds.chaos.search import random_search
from resumebench.orchestrator.kinds.chaos.shrinking import refine
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab import Crew, Trial


def chaos(cell: ChaosCell, crew: Crew, trial: Trial) -> None:
    (random_search if cell.search == "random" else exhaustive_search)(cell, crew, trial)


KIND = Kind(ChaosCell, chaos, default_reps=1, refine=refine, replay=only_its_order)
