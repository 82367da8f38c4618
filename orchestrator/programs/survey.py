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
from resumebench.orchestrator.programs.in_process import InProcess
from resumebench.scenarios.subjects.interface import Unsupported

REASONS = {
    "connects": "reached for the network",
    "writes": "tried to change something outside the project",
    "reads": "reached for the network before any answer, and is named like a read",
    "early": "reached for the network before any answer. If it only reads, it is a `stub`",
    "raised": "raised an error",
    "tool": "a tool that a question names",
    "unasked tool": "a tool that ran after an answer",
    "called": "called after an answer",
    "caller": "called after an answer, and calls another function of yours",
    "stores": "called after an answer, and writes to the program's store",
    "early tool": "a tool that ran before any answer",
}
_STOPPED = ("connects", "writes", "early")


class Asked(BaseModel):
    node: str
    text: str
    answer: Any


class Candidate(BaseModel):
    reference: str
    reason: str  # a key of REASONS
    lines: list[str]  # at which the kernel stopped it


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
        return [c for c in self.candidates if c.reason in (*_STOPPED, "raised", acts)]

    def stopped(self) -> list[str]:
        """The likely effects that the kernel stopped, so that the run could not go on."""
        return [c.reference for c in self.candidates if c.reason in _STOPPED]

    def stubs(self) -> list[str]:
        return [c.reference for c in self.candidates if c.reason == "reads"]


def survey(
    lab: Lab, arm: Arm, has_input: bool, answers: Sequence[Any], improvise: bool
) -> Surveyed:
    if not isinstance(program := arm.program, InProcess):
        raise BadInput(f"`init` is for a graph or a file of three functions. {program} is neither.")

    def protocol(crew: Crew) -> Surveyed:
        worker = program.open_worker(crew)
        if isinstance(program, Graph) and worker.call("describe").value()["gated"]:
            crew.arm = replace(crew.arm, gate="resumegate")
            worker = program.open_worker(crew)
        call = worker.call("survey", run=crew.trial.new_run(), has_input=has_input, answers=answers)
        if not call.ends_within(arm.timeout_s):
            raise BadInput(f"{program.description.target} has not ended in {arm.timeout_s:g} s.")
        return Surveyed(**call.value())

    try:
        # On an event loop, LangGraph runs nodes of either kind.
        return dry_run(lab, arm.told(survey=True, improvise=improvise, saver="async"), protocol)[1]
    except Unsupported as lack:
        raise BadInput(str(lack)) from None
