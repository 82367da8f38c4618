"""A chat in LangGraph: each turn waits for an approval, emits, and adds a message to the state."""

import base64
import operator
import random
from typing import Annotated, Any, TypedDict

from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt

from resumebench.scenarios.subjects.interface import APPROVED_STEP, Probe, Setup
from resumebench.scenarios.subjects.langgraph.adapter import LangGraph


class Chat(TypedDict, total=False):
    run: str
    messages: Annotated[list[str], operator.add]


def _message(turn: int, size: int) -> str:
    """Random, or Postgres would compress a long chat to nearly nothing."""
    return base64.b64encode(random.Random(turn).randbytes(size)).decode()[:size]


def build(setup: Setup, probe: Probe, saver: Any) -> Any:
    def take_turn(state: Chat) -> Chat:
        answer = interrupt("Approve this turn?")
        turn = len(state["messages"]) + 1
        probe.work(state["run"])
        probe.emit(state["run"], APPROVED_STEP, answer, item=str(turn))
        return {"messages": [_message(turn, setup.options["message_bytes"])]}

    def next_node(state: Chat) -> str:
        return APPROVED_STEP if len(state["messages"]) < setup.options["turns"] else END

    builder = StateGraph(Chat)
    builder.add_node(APPROVED_STEP, take_turn)
    builder.add_edge(START, APPROVED_STEP).add_conditional_edges(APPROVED_STEP, next_node)
    return builder.compile(checkpointer=saver)


def open(setup: Setup, probe: Probe) -> LangGraph:
    return LangGraph(setup, probe, build)
