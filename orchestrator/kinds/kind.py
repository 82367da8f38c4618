"""What a kind of experiment is made of, and the running of one of its trials."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Generic, TypeVar

from resumebench.analysis.history import TrialHistory
from resumebench.errors import InstrumentError
from resumebench.orchestrator.lab import Crew, Lab, Missed, Trial
from resumebench.orchestrator.lab.crew import open_crew
from resumebench.orchestrator.programs.cell import Cell
from resumebench.scenarios.subjects.interface import Unsupported

C = TypeVar("C", bound=Cell)
# One trial. It records; it neither judges nor draws.
Protocol = Callable[[C, Crew, Trial], None]


def settled(cells: Sequence[C], lab: Lab) -> list[C]:
    return list(dict.fromkeys(cell.settled(lab) for cell in cells))


@dataclass(frozen=True)
class Kind(Generic[C]):
    cell: type[C]
    protocol: Protocol[C]
    # Replaces the scenario's cells with those to run, where that takes a dry run.
    expand: Callable[[Sequence[C], Lab], Sequence[C]] = settled
    default_reps: int = 10
    # Tables of scenarios/paper/published/ that its report shows beside the measurements.
    cites: tuple[str, ...] = ()
    # Adds to a trial's history step by step, as shrinking does, and may write in the run folder.
    # The latest that it gave is recorded, even after Ctrl-C.
    refine: Callable[[C, TrialHistory, Lab, Path], Iterable[TrialHistory]] = lambda *_: ()
    # The protocol by which `replay` runs a recorded trial again, if it is not the same one.
    replay: Callable[[TrialHistory], Protocol[C] | None] = lambda trial: None


@dataclass(frozen=True)
class TrialResult:
    history: TrialHistory
    failure: InstrumentError | None = None


def run_trial(
    lab: Lab,
    protocol: Protocol[C],
    cell: C,
    index: int = 0,
    rep: int = 0,
    seed: int = 0,
    side_by_side: bool = False,
    machine: str = "",
) -> TrialResult:
    """Whatever goes wrong with the instrument becomes a void record."""
    trial = Trial(index, rep, seed, lab.ledger)
    ending: dict[str, Any] = {"side_by_side": side_by_side, "machine": machine}
    failure = None
    try:
        with open_crew(lab, cell.arm_in(lab), trial) as crew:
            protocol(cell, crew, trial)
    except Unsupported as lack:
        ending["unsupported"] = str(lack)
    except Missed as miss:
        ending["void"] = str(miss)
    except InstrumentError as error:
        ending["void"], failure = error.without_log(), error
    return TrialResult(trial.close(**ending), failure)
