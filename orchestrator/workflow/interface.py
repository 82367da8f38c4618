"""What the harness knows of a workflow. Races, kills and faults work on any that has this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple, Protocol

from resumebench.analysis.history import Due, Emission, State
from resumebench.orchestrator.lab import Cell, Lab
from resumebench.orchestrator.workflow.cuts import RequestPoints

# Of the approved step: it has its answer and has done nothing yet, or is at its effect.
Moment = Literal["answered", "before", "after"]


class Place(NamedTuple):
    request: int  # counted from 0, which is the input
    point: str | None  # as the worker names it; None is after the reply


@dataclass(frozen=True)
class WorkflowMap:
    requests: Sequence[RequestPoints]
    places: Mapping[str, Place]  # by the name that users see, in the order of the run
    span_ms: float


class Workflow(Protocol):
    def dues(self, run: str) -> Sequence[Due]:
        """The effects that a run calls for."""

    def answer(self, state: State, number: int) -> Any:
        """The answer to a parked run's first open question, which is its `number`th from 0."""

    def address(self, question: str, by_ticket: bool) -> dict[str, Any]:
        """The arguments of `resume` that say which question an answer is for."""

    def as_fired(self, emission: Emission) -> str:
        """What an operator tells the subject's `release` of an effect that the ledger has."""

    def point_at(self, moment: Moment) -> str:
        """The point at which faults are aimed."""

    def discover(self, lab: Lab, cell: Cell) -> WorkflowMap:
        """Its points and their write orders, in the cell's arm. Found once in a lab."""
