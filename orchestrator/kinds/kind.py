"""What a kind of experiment is made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Generic, TypeVar

from resumebench.orchestrator.lab import Cell, Crew, Lab, Trial

C = TypeVar("C", bound=Cell)


@dataclass(frozen=True)
class Kind(Generic[C]):
    cell: type[C]
    # One trial. It records; it neither judges nor draws.
    protocol: Callable[[C, Crew, Trial], None]
    # Replaces the scenario's cells with those to run, where that takes a dry run.
    expand: Callable[[Sequence[C], Lab], Sequence[C]] = lambda cells, lab: cells
    default_reps: int = 10
    # Tables of scenarios/paper/published/ that its report shows beside the measurements.
    cites: tuple[str, ...] = ()
