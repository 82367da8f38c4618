"""Runs one trial, and turns whatever goes wrong with the instrument into a void record."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from resumebench.analysis.history import TrialHistory
from resumebench.errors import InstrumentError
from resumebench.orchestrator.lab.cell import Cell
from resumebench.orchestrator.lab.crew import Crew, open_crew
from resumebench.orchestrator.lab.lab import Lab
from resumebench.orchestrator.lab.service.crew import ServiceCrew
from resumebench.orchestrator.lab.trial import Missed, Trial
from resumebench.scenarios.subjects.interface import Unsupported

C = TypeVar("C", bound=Cell)


@dataclass(frozen=True)
class TrialResult:
    history: TrialHistory
    failure: InstrumentError | None = None


def run_trial(
    lab: Lab,
    protocol: Callable[[C, Crew, Trial], None],
    cell: C,
    index: int = 0,
    rep: int = 0,
    seed: int = 0,
    side_by_side: bool = False,
) -> TrialResult:
    trial = Trial(index, rep, seed, lab.ledger, cell.idempotent_sink())
    ending: dict[str, Any] = {"side_by_side": side_by_side}
    failure = None
    try:
        with open_crew(lab, cell, trial, ServiceCrew if cell.is_service() else Crew) as crew:
            try:
                protocol(cell, crew, trial)
            finally:
                lab.fleet.raise_if_unsound()
    except Unsupported as lack:
        ending["unsupported"] = str(lack)
    except Missed as miss:
        ending["void"] = str(miss)
    except InstrumentError as error:
        ending["void"], failure = error.without_log(), error
    return TrialResult(trial.close(**ending), failure)


def run_or_raise(lab: Lab, protocol: Callable[[C, Crew, Trial], None], cell: C) -> TrialHistory:
    """A trial that belongs to no run folder, and that later trials depend on."""
    result = run_trial(lab, protocol, cell)
    if result.history.unsupported:
        raise Unsupported(result.history.unsupported)
    if result.history.void:
        raise result.failure or InstrumentError(result.history.void)
    return result.history
