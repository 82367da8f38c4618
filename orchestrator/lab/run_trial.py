"""Conducts one trial, and turns whatever goes wrong with the instrument into a void record."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

from resumebench.analysis.history import TrialHistory
from resumebench.errors import InstrumentError
from resumebench.orchestrator.lab.cell import Cell
from resumebench.orchestrator.lab.crew import Crew, open_crew
from resumebench.orchestrator.lab.lab import Lab
from resumebench.orchestrator.lab.trial import Missed, Trial
from resumebench.scenarios.subjects.interface import Unsupported

C = TypeVar("C", bound=Cell)


@dataclass(frozen=True)
class Conducted:
    history: TrialHistory
    failure: InstrumentError | None = None


def conduct(
    lab: Lab,
    protocol: Callable[[C, Crew, Trial], None],
    cell: C,
    index: int = 0,
    rep: int = 0,
    seed: int = 0,
    side_by_side: bool = False,
) -> Conducted:
    trial = Trial(index, rep, seed, lab.ledger, cell.idempotent_sink())
    ending: dict[str, Any] = {"side_by_side": side_by_side}
    failure = None
    try:
        with open_crew(lab, cell, trial) as crew:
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
    return Conducted(trial.close(**ending), failure)
