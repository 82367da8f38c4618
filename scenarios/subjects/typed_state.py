"""A run's state as a pydantic model, for the frameworks that declare theirs so."""

from collections.abc import Mapping, Sequence
from typing import Any, cast

from pydantic import BaseModel, create_model

from resumebench.scenarios.subjects.abilities import ORDERS, SCHEMAS
from resumebench.scenarios.subjects.interface import APPROVED_STEP, Setup, State
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION, SPOILED_NOTES, Effects


class Progress(BaseModel):
    """Assignments are not validated, so that whatever refuses a bad write is the framework."""

    id: str = ""
    done: list[str] = []
    answers: dict[str, Any] = {}
    notes: list[str] = []


class Books:
    """What the steps of the open workflow write into the state."""

    def __init__(self, setup: Setup) -> None:
        schema = setup.options["schema"] if setup.options["workflow"] == "order" else None
        self._order = ORDERS[schema] if schema else {}
        defaults = SCHEMAS[schema] if schema else {}
        fields: dict[str, Any] = {name: (type(value), value) for name, value in defaults.items()}
        self.model = create_model("Order", __base__=Progress, __module__=__name__, **fields)
        globals()["Order"] = self.model  # LlamaIndex stores the class's name, and imports it

    def perform(self, effects: Effects, state: Progress, step: str, answer: Any = None) -> None:
        effects.perform(step, answer)
        if self._order and step == APPROVED_STEP:
            effects.perform("invoice", {name: getattr(state, name) for name in self._order})

    def enter(self, state: Progress, step: str, answer: Any = None) -> None:
        if step == "s1":
            for name, value in self._order.items():
                setattr(state, name, value)
        elif step == "spoil":
            state.notes = cast(list[str], list(SPOILED_NOTES))
        elif step in BEHIND_QUESTION:
            state.answers = {**state.answers, step: answer}
        state.done = list(dict.fromkeys([*state.done, step]))


def state_of(values: Mapping[str, Any], questions: Sequence[str], finished: bool) -> State:
    status: Any = "parked" if questions else "finished" if finished else "running"
    return State(status, questions, values.get("answers", {}), values.get("done", []))
