"""Kind `fault`: one fault of a worker, a database or a link, then recovery by a new worker."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo

from resumebench.analysis.kinds.fault import CONTROL
from resumebench.orchestrator.faults.deploys import SAME, Deploy, other_release
from resumebench.orchestrator.faults.driver import follow
from resumebench.orchestrator.faults.named import (
    EVERY_FAULT,
    FAULTS,
    ONLY_BY_NAME,
    FaultKeys,
    backends_for,
)
from resumebench.orchestrator.faults.schedule import Step, Strike
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab import Crew, Lab, Trial
from resumebench.orchestrator.workflow.bundled import BundledKeys
from resumebench.scenarios.subjects.interface import EDITIONS


def _deploy_to(typed: str, info: ValidationInfo) -> str:
    if typed.strip().lower() in EDITIONS or "subject" not in info.data:
        return typed.strip().lower()
    try:
        release = other_release(typed, info)
    except ValueError as error:
        raise ValueError(f"{error} The changed workflows are {' and '.join(EDITIONS)}.") from None
    return info.data["subject"] if release == SAME else release


class FaultCell(FaultKeys, BundledKeys):
    deploy_to: Annotated[str, AfterValidator(_deploy_to)] = EDITIONS[0]

    def _as_chosen(self, step: Step) -> Step:
        if isinstance(step, Strike) and isinstance(step.fault, Deploy):
            return Strike(replace(step.fault, to=self.deploy_to))
        return super()._as_chosen(step)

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
        or (
            cell.fault == EVERY_FAULT
            and name not in ONLY_BY_NAME
            and cell.backend in backends_for(name)
        )
    ]
    return list(dict.fromkeys(expanded))


KIND = Kind(FaultCell, fault, expand, default_reps=3)
