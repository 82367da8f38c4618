"""Kind `fault`: one fault of a worker, a database or a link, then recovery by a new worker."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, ValidationInfo

from resumebench.analysis.kinds.fault import CONTROL
from resumebench.analysis.measures import Disturbances
from resumebench.analysis.schedule import Schedule
from resumebench.orchestrator.faults.deploys import SAME, other_release
from resumebench.orchestrator.kinds.kind import Kind, settled
from resumebench.orchestrator.lab import Crew, Lab, Trial
from resumebench.orchestrator.programs.cell import BundledKeys
from resumebench.orchestrator.schedules.interpreter import follow
from resumebench.orchestrator.schedules.named import (
    EVERY_FAULT,
    NAMED_FAULTS,
    ONLY_BY_NAME,
    FaultKeys,
    lack_for,
)
from resumebench.scenarios.subjects.interface import EDITIONS


def _deploy_to(typed: str, info: ValidationInfo) -> str:
    if typed.strip().lower() in EDITIONS:
        return typed.strip().lower()
    try:
        release = other_release(typed, info)
    except ValueError as error:
        raise ValueError(f"{error} The changed workflows are {' and '.join(EDITIONS)}.") from None
    return info.data["program"].text if release == SAME else release


class FaultCell(FaultKeys, BundledKeys):
    deploy_to: Annotated[str, AfterValidator(_deploy_to)] = EDITIONS[0]

    def settings(self) -> Mapping[str, Mapping[str, Any]]:
        return {**super().settings(), "deploy": {"to": self.deploy_to}}

    def busy_workers(self) -> int | None:
        """An owner, its successor, and the process that holds their relay or lock."""
        return None if self.hits_other_trials() else 3

    def unsupported(self) -> str | None:
        if self.workflow == "tasks":
            return "faults are aimed at the approved step, which this workflow lacks"
        if reason := lack_for(self.arm(), NAMED_FAULTS.get(self.fault, ())):
            return f"{self.fault} {reason[3:]}" if reason.startswith("it ") else reason
        return super().unsupported()


def fault(cell: FaultCell, crew: Crew, trial: Trial) -> None:
    if cell.fault == CONTROL:
        trial.note(Disturbances(control=True))
    follow(Schedule.of(*cell.steps_for(crew)), crew, cell.workflow_in(crew.lab), cell.fault)


def expand(cells: Sequence[FaultCell], lab: Lab) -> list[FaultCell]:
    """Replace "all" by the faults that fit, and give each arm its control."""
    expanded = [
        cell.changed({"fault": name})
        for cell in settled(cells, lab)
        for name, steps in NAMED_FAULTS.items()
        if name in (CONTROL, cell.fault)
        or (
            cell.fault == EVERY_FAULT
            and name not in ONLY_BY_NAME
            and not lack_for(cell.arm(), steps)
        )
    ]
    return list(dict.fromkeys(expanded))


KIND = Kind(FaultCell, fault, expand, default_reps=3)
