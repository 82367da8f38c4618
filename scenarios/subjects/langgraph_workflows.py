"""The bundled workflows, in LangGraph."""

import operator
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt

from resumebench.scenarios.subjects.interface import (
    APPROVED_STEP,
    STEPS_BEFORE_QUESTION,
    Probe,
    Setup,
)


class Order(TypedDict, total=False):
    run: str
    done: Annotated[list[str], operator.add]
    answers: dict[str, Any]


def build(setup: Setup, probe: Probe, saver: Any) -> Any:
    def step(name: str) -> Callable[..., Order]:
        def node(state: Order) -> Order:
            probe.emit(state["run"], name)
            return {"done": [name]}

        return node

    def pay(state: Order) -> Order:
        answer = interrupt("Approve the payment?")
        probe.point(state["run"], "answer accepted")
        probe.work(state["run"])
        probe.emit(state["run"], APPROVED_STEP, answer)
        return {"done": [APPROVED_STEP], "answers": {APPROVED_STEP: answer}}

    steps = STEPS_BEFORE_QUESTION[setup.options["workflow"]]
    builder = StateGraph(Order)
    builder.add_sequence([*((name, step(name)) for name in steps), (APPROVED_STEP, pay)])
    builder.add_edge(START, steps[0]).add_edge(APPROVED_STEP, END)
    return builder.compile(checkpointer=saver)
