"""What a kind of experiment is made of."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from resumebench.analysis.history import TrialHistory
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
    # Adds to a trial's history step by step, as shrinking does, and may write in the run folder.
    # The latest that it gave is recorded, even after Ctrl-C.
    refine: Callable[[C, TrialHistory, Lab, Path], Iterable[TrialHistory]] = lambda *_: ()
    # The protocol by which `replay` runs a recorded trial again, if it is not the same one.
    replay: Callable[[TrialHistory], Callable[[C, Crew, Trial], None] | None] = lambda trial: None
    # For a scenario with these keys, if it is another than `cell`.
    other_cell: Callable[[Mapping[str, Any]], type[C] | None] = lambda keys: None

    def cell_for(self, keys: Mapping[str, Any]) -> type[C]:
        return self.other_cell(keys) or self.cell
