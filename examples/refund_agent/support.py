"""The half of the agent that talks: a model, its tool, and the state that they share."""

import json
import operator
import re
from collections.abc import Callable
from typing import Annotated, Any, TypedDict

from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Send

ORDERS = {"A-1041": {"kettle": 3900, "mug": 1200}}


class Conversation(MessagesState):
    refunds: Annotated[list[str], operator.add]


class Claim(TypedDict, total=False):
    order: str
    item: str
    cents: int
    approved: bool
    refunds: Annotated[list[str], operator.add]


class Settled(TypedDict):
    refunds: Annotated[list[str], operator.add]


@tool
def look_up_order(order: str) -> str:
    """The items of an order, with their prices in cents."""
    items = ORDERS[order].items()
    return json.dumps([{"order": order, "item": item, "cents": cents} for item, cents in items])


class ScriptedModel(BaseChatModel):
    """Stands in for a real model, so that a check is free and every run takes the same way."""

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(self, messages: list[BaseMessage], *args: Any, **kwargs: Any) -> ChatResult:
        if isinstance(messages[-1], ToolMessage):
            reply = AIMessage("I have asked a colleague to approve your refunds.")
        else:
            order = re.findall(r"[A-Z]-\d+", messages[-1].text)[0]
            call = {"name": "look_up_order", "args": {"order": order}, "id": "call_1"}
            reply = AIMessage("", tool_calls=[call])
        return ChatResult(generations=[ChatGeneration(message=reply)])


def assistant(state: Conversation) -> dict[str, Any]:
    return {"messages": [ScriptedModel().invoke(state["messages"])]}


def next_step(state: Conversation) -> str | list[Send]:
    """Once the order is known, each of its items becomes a claim, and all wait side by side."""
    if getattr(state["messages"][-1], "tool_calls", None):
        return "tools"
    return [Send("claim", claim) for claim in json.loads(state["messages"][-2].text)]


def agent_with(*claim_steps: Callable[..., Any]) -> StateGraph:
    claim = StateGraph(Claim, output_schema=Settled)
    claim.add_sequence(claim_steps).add_edge(START, claim_steps[0].__name__)
    builder = StateGraph(Conversation)
    builder.add_node(assistant)
    builder.add_node("tools", ToolNode([look_up_order]))
    builder.add_node("claim", claim.compile())
    builder.add_edge(START, "assistant")
    builder.add_conditional_edges("assistant", next_step, ["tools", "claim"])
    builder.add_edge("tools", "assistant")
    builder.add_edge("claim", END)
    return builder
