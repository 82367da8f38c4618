"""Kind `fault`: one fault of a worker, a database or a link, then recovery by a new worker."""

from collections.abc import Sequence

from resumebench.analysis.kinds.fault.judge import CONTROL
from resumebench.orchestrator.faults.driver import follow
from resumebench.orchestrator.faults.named import EVERY_FAULT, FAULTS, FaultKeys, backends_for
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab import Crew, Lab, Trial
from resumebench.orchestrator.workflow.bundled import BundledKeys


class FaultCell(FaultKeys, BundledKeys):
    def unsupported(self) -> str | None:
        if self.workflow == "tasks":
            return "faults are aimed at the approved step, which this workflow lacks"
        if self.backend not in (backends := backends_for(self.fault)):
            return f"{self.fault} needs the backend {' or '.join(backends)}"
        return super().unsupported()


def fault(cell: FaultCell, crew: Crew, trial: Trial) -> None:
    if cell.fault == CONTROL:
        trial.measures["control"] = True
    follow(cell.schedule(), crew, cell.bundled(), cell.fault)


def expand(cells: Sequence[FaultCell], lab: Lab) -> list[FaultCell]:
    """Replace "all" by the faults that fit the backend, and give each arm its control."""
    expanded = [
        cell.model_copy(update={"fault": name})
        for cell in cells
        for name in FAULTS
        if name in (CONTROL, cell.fault)
        or (cell.fault == EVERY_FAULT and cell.backend in backends_for(name))
    ]
    return list(dict.fromkeys(expanded))


KIND = Kind(FaultCell, fault, expand, default_reps=3)
