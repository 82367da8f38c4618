"""One run of a workflow whose effects are not known yet, and what it showed."""

from collections.abc import Sequence
from typing import Any

from pydantic import BaseModel

from resumebench.errors import BadInput
from resumebench.orchestrator.kinds.check.cell import CheckCell
from resumebench.orchestrator.kinds.check.contacts import Seen
from resumebench.orchestrator.kinds.check.opening import open_worker
from resumebench.orchestrator.kinds.check.project import send_project
from resumebench.orchestrator.lab import Crew, Lab, Trial
from resumebench.orchestrator.lab.run_trial import run_or_raise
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
    lab: Lab, cell: CheckCell, has_input: bool, answers: Sequence[Any], improvise: bool
) -> Surveyed:
    def protocol(cell: CheckCell, crew: Crew, trial: Trial) -> None:
        crew.options = {"survey": True, "improvise": improvise}
        worker = open_worker(cell, crew)
        if worker.call("describe").value()["gated"]:
            worker = open_worker(cell, crew, gate="resumegate")
        call = worker.call("survey", run=trial.new_run(), has_input=has_input, answers=answers)
        if not call.ends_within(cell.timeout_s):
            raise BadInput(f"{cell.target} has not ended after {cell.timeout_s:g} s.")
        trial.measures["found"] = call.value()

    send_project(lab, cell)
    try:
        # On an event loop, LangGraph runs nodes of either kind.
        run = run_or_raise(lab, protocol, cell.model_copy(update={"saver": "async"}))
    except Unsupported as lack:
        raise BadInput(str(lack)) from None
    return Surveyed(**run.measures["found"])
