"""The workflows that come with resumebench, and the keys that choose among them."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from resumebench.analysis.history import Due, Emission, State
from resumebench.orchestrator.lab import Cell, Lab
from resumebench.orchestrator.workflow.discovery import discover
from resumebench.orchestrator.workflow.interface import Moment, Place, WorkflowMap
from resumebench.scenarios.subjects.interface import APPROVED_STEP, STEPS_BEFORE_QUESTION

APPROVE, REJECT = True, False
# The keys that bear on a workflow's points. Cells that agree on them share the dry runs.
_ARM = {"subject", "backend", "gate", "lease_s", "timeout_s", "workflow", "api", "durability"}


@dataclass(frozen=True)
class Bundled:
    steps: Sequence[str] = STEPS_BEFORE_QUESTION["approval"]  # those behind no question
    # The other steps, each with the answers that its question is given.
    answered: Mapping[str, Sequence[bool]] = field(
        default_factory=lambda: {APPROVED_STEP: [APPROVE]}
    )
    rejected: Collection[str] = ()  # questions; a client approves all others

    def dues(self, run: str) -> list[Due]:
        return [
            *(Due(run=run, step=step) for step in self.steps),
            *(Due(run=run, step=s, answers=tuple(given)) for s, given in self.answered.items()),
        ]

    def answer(self, state: State, number: int) -> bool:
        return REJECT if state.questions[0] in self.rejected else APPROVE

    def address(self, question: str, by_ticket: bool) -> dict[str, Any]:
        return {"question": question if by_ticket else None}

    def as_fired(self, emission: Emission) -> str:
        return emission.step

    def point_at(self, moment: Moment) -> str:
        return "answer accepted" if moment == "answered" else f"{moment} {APPROVED_STEP}"

    def discover(self, lab: Lab, cell: Cell) -> WorkflowMap:
        keys = {"workflow": "approval", **{key: value for key, value in cell if key in _ARM}}
        return discover(lab, CrashCell.model_construct(**keys), self, _name)


def _name(place: Place) -> str:
    if place.point is None:
        return "parked" + (f" #{place.request + 1}" if place.request else "")
    return f"{place.point} in resume" + (f" {place.request}" if place.request > 1 else "")


APPROVAL = Bundled()


class BundledKeys(Cell):
    # "tasks" is the pipeline without its question and payment, as in the paper's SIGKILL probes.
    workflow: Literal["approval", "pipeline", "tasks"] = "pipeline"
    api: Literal["graph", "functional"] = "graph"

    def options(self) -> dict[str, Any]:
        """A key at its default is left out, so that any subject can run the cell."""
        options = {**super().options(), "workflow": self.workflow}
        if self.workflow == "tasks":
            options |= {"workflow": "pipeline", "question": False}
        return options | ({"api": self.api} if self.api != "graph" else {})

    def bundled(self) -> Bundled:
        if self.workflow == "tasks":
            return Bundled(STEPS_BEFORE_QUESTION["pipeline"], {})
        return Bundled(STEPS_BEFORE_QUESTION[self.workflow])


class CrashKeys(Cell):
    """For any workflow that is killed or disturbed at its points."""

    durability: Literal["default", "sync", "async", "exit"] = "default"
    sink: Literal["plain", "idempotent"] = "plain"

    def options(self) -> dict[str, Any]:
        options = {**super().options(), "crashes": True}
        if self.durability != "default":
            options["durability"] = self.durability
        return options | ({"idempotent": True} if self.idempotent_sink() else {})

    def idempotent_sink(self) -> bool:
        return self.sink == "idempotent"

    def busy_ms(self) -> float:
        return 90


class CrashCell(CrashKeys, BundledKeys):
    pass
