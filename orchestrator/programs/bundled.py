"""The workflows that come with resumebench, which every subject implements."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

from resumebench.analysis.history import Due, State
from resumebench.analysis.measures import Check
from resumebench.analysis.schedule import Moment
from resumebench.orchestrator.lab import Arm, Lab, Trial
from resumebench.orchestrator.workflow.discovery import discover
from resumebench.orchestrator.workflow.interface import Place, Workflow, WorkflowMap
from resumebench.scenarios.subjects.interface import APPROVED_STEP, STEPS_BEFORE_QUESTION

APPROVE, REJECT = True, False


@dataclass(frozen=True)
class Bundled(Workflow):
    steps: Sequence[str] = STEPS_BEFORE_QUESTION["approval"]  # those behind no question
    # The other steps, each with the answers that its question is given.
    answered: Mapping[str, Sequence[bool]] = field(
        default_factory=lambda: {APPROVED_STEP: [APPROVE]}
    )
    rejected: Collection[str] = ()  # questions; a client approves all others

    has_exact_orders = True

    @classmethod
    def of(cls, steps: Sequence[str]) -> Self:
        """As a user's subject declares it: "?" marks a step that waits for an answer."""
        answered = {step[:-1]: [APPROVE] for step in steps if step.endswith("?")}
        return cls([step for step in steps if not step.endswith("?")], answered)

    def contested(self) -> Self:
        """Its first question gets a yes and a no."""
        first = dict.fromkeys(list(self.answered)[:1], (APPROVE, REJECT))
        return replace(self, answered={**self.answered, **first})

    @property
    def answers(self) -> list[bool]:
        return [given[0] for given in self.answered.values()]

    def dues(self, run: str) -> list[Due]:
        return [
            *(Due(run=run, step=step) for step in self.steps),
            *(Due(run=run, step=s, answers=tuple(given)) for s, given in self.answered.items()),
        ]

    def answer(self, state: State, number: int) -> bool:
        return REJECT if state.questions[0] in self.rejected else APPROVE

    def place_of(self, moment: Moment) -> Place:
        sides = {Moment.BEFORE: "before", Moment.AFTER: "after"}
        step = next(iter(self.answered), APPROVED_STEP)
        return Place(1, f"{sides[moment]} {step}" if moment in sides else "answer accepted")

    def discover(self, lab: Lab, arm: Arm) -> WorkflowMap:
        return discover(lab, arm, self, _name)


def _name(place: Place) -> str:
    if place.point is None:
        return "parked" + (f" #{place.request + 1}" if place.request else "")
    return f"{place.point} in resume" + (f" {place.request}" if place.request > 1 else "")


class _TwoApprovals(Bundled):
    """The answers differ, so that one which reaches the other question shows."""

    def answer(self, state: State, number: int) -> bool:
        return REJECT if APPROVED_STEP in state.answers else APPROVE


class _Pausing(Bundled):
    def prepare(self, trial: Trial) -> None:
        """What follows a breakpoint does not show who passed it, so the answers are counted."""
        trial.note(Check(questions=len(self.answered)))


APPROVAL = Bundled()
CONTESTED = APPROVAL.contested()
TWO_ANSWERS = {APPROVED_STEP: [APPROVE], "ship": [REJECT]}


def workflow_for(options: Mapping[str, Any]) -> Bundled:
    """The one that a subject runs when it is told these."""
    if options["workflow"] == "two_approvals":
        return _TwoApprovals(answered=TWO_ANSWERS)
    if options["workflow"] == "pausing":
        return _Pausing(answered={APPROVED_STEP: [APPROVE], "ship": [APPROVE]})
    steps = STEPS_BEFORE_QUESTION.get(options["workflow"], APPROVAL.steps)
    return Bundled(steps) if options.get("question", True) else Bundled(steps, {})
