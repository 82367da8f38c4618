"""What the harness knows of a workflow. Races, kills and faults work on any that has this."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from resumebench.analysis.history import Due, Emission, State
from resumebench.analysis.schedule import Moment
from resumebench.orchestrator.lab import Arm, Lab, Trial
from resumebench.orchestrator.workflow.cuts import RequestPoints
from resumebench.scenarios.subjects.interface import Unsupported


class Place(NamedTuple):
    request: int  # counted from 0, which is the input
    point: str | None  # as the worker names it; None is after the reply


@dataclass(frozen=True)
class WorkflowMap:
    requests: Sequence[RequestPoints]
    places: Mapping[str, Place]  # by the name that users see, in the order of the run
    span_ms: float


class Workflow:
    # Parallel tasks pass like-named points in any order, so there a cut can only be come near.
    has_exact_orders = False
    why_not_at_once = ""  # why its effects cannot be told apart if runs overlap, if so

    @property
    def answers(self) -> Sequence[Any]:
        """Those of a plain run, one for each question."""
        raise NotImplementedError

    @property
    def counted_questions(self) -> int:
        """How many answers a finished run must have had. 0 if its effects show that anyway."""
        return 0

    def approved_request(self) -> int:
        """The answer that the first effect behind a question follows."""
        if not (request := self.place_of(Moment.BEFORE).request):
            raise Unsupported("no effect follows a question")
        return request

    def contested(self) -> "Workflow":
        """The same, in a race between a yes and a no."""
        raise Unsupported("it is not known what this workflow does after a no")

    def dues(self, run: str) -> Sequence[Due]:
        """The effects that a run calls for."""
        raise NotImplementedError

    def answer(self, state: State, number: int) -> Any:
        """The answer to a parked run's first open question, which is its `number`th from 0."""
        raise NotImplementedError

    def place_of(self, moment: Moment) -> Place:
        """Of the approved effect, at which faults are aimed."""
        raise NotImplementedError

    def discover(self, lab: Lab, arm: Arm) -> WorkflowMap:
        """Its points and their write orders. They are found once in a lab."""
        raise NotImplementedError

    def address(self, question: str, by_ticket: bool) -> dict[str, Any]:
        """The arguments of `resume` that say which question an answer is for."""
        return {"question": question if by_ticket else None}

    def as_fired(self, emission: Emission) -> str:
        """What an operator tells the subject's `release` of an effect that the ledger has."""
        return emission.step

    def prepare(self, trial: Trial) -> None:
        """Note what the rules have to know of this workflow."""

    def fit(self, arm: Arm) -> Arm:
        """The arm with what the workflow has turned out to need."""
        return arm

    def timed(self, arm: Arm) -> Arm:
        """The arm with none of our own work inside its calls. Raises Unsupported if it has none."""
        return arm
