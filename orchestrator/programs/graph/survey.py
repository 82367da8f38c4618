"""One run of a workflow whose effects are not known yet, and what it showed."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from resumebench.errors import BadInput
from resumebench.orchestrator.lab import Arm, Crew, Lab
from resumebench.orchestrator.lab.crew import dry_run
from resumebench.orchestrator.programs.contacts import Seen
from resumebench.orchestrator.programs.graph.program import Graph
from resumebench.scenarios.subjects.interface import Unsupported

REASONS = {
    "connects": "reached for the network",
    "raised": "raised an error",
    "tool": "a tool that a question names",
    "unasked tool": "a tool that ran after an answer",
    "called": "called after an answer",
    "early tool": "a tool that ran before any answer",
}


class Asked(BaseModel):
    node: str
    text: str
    answer: Any


class Candidate(BaseModel):
    reference: str
    reason: str  # a key of REASONS


class Surveyed(Seen):
    input: Any
    questions: list[Asked]
    candidates: list[Candidate]
    script: list[list[dict[str, Any]]]  # the model's, if it was asked anything
    failure: str

    def likeliest(self) -> list[Candidate]:
        """An agent acts through its tools, so there its other functions are left out."""
        seen = {candidate.reason for candidate in self.candidates}
        acts = next((reason for reason in ("tool", "unasked tool") if reason in seen), "called")
        return [c for c in self.candidates if c.reason in ("connects", "raised", acts)]


def survey(
    lab: Lab, arm: Arm, has_input: bool, answers: Sequence[Any], improvise: bool
) -> Surveyed:
    if not isinstance(graph := arm.program, Graph):
        raise BadInput(f"`init` is for a LangGraph workflow, and {graph} is none.")

    def protocol(crew: Crew) -> Surveyed:
        worker = graph.open_worker(crew)
        if worker.call("describe").value()["gated"]:
            crew.arm = replace(crew.arm, gate="resumegate")
            worker = graph.open_worker(crew)
        call = worker.call("survey", run=crew.trial.new_run(), has_input=has_input, answers=answers)
        if not call.ends_within(arm.timeout_s):
            raise BadInput(f"{graph.description.target} has not ended after {arm.timeout_s:g} s.")
        return Surveyed(**call.value())

    try:
        # On an event loop, LangGraph runs nodes of either kind.
        return dry_run(lab, arm.told(survey=True, improvise=improvise, saver="async"), protocol)[1]
    except Unsupported as lack:
        raise BadInput(str(lack)) from None
