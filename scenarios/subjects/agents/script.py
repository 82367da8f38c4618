"""What the scripted model of every agent does, and what a stored conversation says of its run.

Each step is a tool. A framework never runs a rejected tool, so after a "no" the model calls the
step's twin, which emits the step with the answer False, as a rejected step does in any subject.
"""

import re
import uuid
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from resumebench.scenarios.subjects.interface import State
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION

PROMPT = "Handle the order."
DONE = "step performed"  # what every tool returns
LAST_WORD = "All done."

_TWIN = "skip_"
_REJECTED = re.compile("reject|denied|not approved|confirmation_failed", re.IGNORECASE)
_ASKING = "requires confirmation"  # ADK stores this as a first result of the call

# A tool's name, and what the framework told the model of its call.
Result = tuple[str, Any]


def step_of(tool: str) -> str:
    return tool.removeprefix(_TWIN)


def answer_of(tool: str) -> bool | None:
    """What a tool emits as its step's answer."""
    return tool in BEHIND_QUESTION if step_of(tool) in BEHIND_QUESTION else None


def new_call_id() -> str:
    """A real model does not give a call the same id twice, so the gate must not count on that."""
    return f"call_{uuid.uuid4().hex[:16]}"


@dataclass(frozen=True)
class Script:
    steps: Sequence[str]

    @property
    def tools(self) -> list[str]:
        return [*self.steps, *(_TWIN + step for step in self.steps if step in BEHIND_QUESTION)]

    def next_tool(self, results: Iterable[Result]) -> str | None:
        """None at the end. After an error it calls the tool again, as a model would."""
        told = {tool: str(result) for tool, result in results}
        done = {step_of(tool) for tool, text in told.items() if DONE in text}
        step = next((step for step in self.steps if step not in done), None)
        last = told.get(step or "", "")
        return f"{_TWIN}{step}" if _REJECTED.search(last) and _ASKING not in last else step

    def state(self, results: Iterable[Result], questions: Sequence[str], finished: bool) -> State:
        done = [tool for tool, result in results if DONE in str(result)]
        answers = {step_of(tool): answer_of(tool) for tool in done if answer_of(tool) is not None}
        status: Any = "parked" if questions else "finished" if finished else "running"
        return State(status, questions, answers, list(dict.fromkeys(map(step_of, done))))
