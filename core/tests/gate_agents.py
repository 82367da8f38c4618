"""Real `create_agent` agents around a scripted model, and a tool that writes to the ledger."""

import json

from gate_rig import CONFIG
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
    HumanInTheLoopMiddleware,
    ToolRetryMiddleware,
)
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.tools import tool
from langgraph.errors import GraphInterrupt
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode

from resumegate import current_call
from resumegate.langchain import OnceMiddleware

APPROVE, REJECT = {"type": "approve"}, {"type": "reject"}


class Model(BaseChatModel):
    """Makes the calls that the user lists as JSON, and then reports all results that it knows."""

    ids: str = "call_{}"  # Numbered afresh in each message, as some models do.

    @property
    def _llm_type(self):
        return "scripted"

    def bind_tools(self, tools, **_):
        return self

    def _generate(self, messages, stop=None, run_manager=None, **_):
        last = messages[-1]
        if isinstance(last, HumanMessage) and last.text.startswith("["):
            calls = [
                {"name": name, "args": args, "id": self.ids.format(at)}
                for at, (name, args) in enumerate(json.loads(last.text))
            ]
            reply = AIMessage("", tool_calls=calls)
        else:
            reply = AIMessage(" | ".join(m.text for m in messages if isinstance(m, ToolMessage)))
        return ChatResult(generations=[ChatGeneration(message=reply)])


class CatchAll(AgentMiddleware):
    def wrap_tool_call(self, request, handler):
        try:
            return handler(request)
        except Exception as error:
            return self.told(error, request)

    async def awrap_tool_call(self, request, handler):
        try:
            return await handler(request)
        except Exception as error:
            return self.told(error, request)

    def told(self, error, request):
        if isinstance(error, GraphInterrupt):
            raise error
        return ToolMessage(f"caught {error!r}", tool_call_id=request.tool_call["id"])


def refund_tool(site, before=lambda order: None, after=lambda order: None):
    @tool
    def refund(order: int, cents: int = 100) -> str:
        """Refund an order."""
        before(order)
        site.emit(f"{order} {cents} {current_call() and current_call().key}")
        after(order)
        return f"refunded {order}"

    return refund


def fails_once(site, error, only=None):
    def fail(order):
        if only in (None, order) and site.first_time(f"failure {order}"):
            raise error

    return fail


def paid(site):
    return sorted(int(line.split()[0]) for line in site.effects())


def keys(site):
    return [line.split()[-1] for line in site.effects()]


def agent(*tools, arrange=lambda *both: both, asks=True, model=None, review=None, **options):
    """A workflow for the rig. `arrange` gets the approval's middleware and the gate's."""

    def workflow(saver=None):
        approval = HumanInTheLoopMiddleware({"refund": asks}, **(review or {}))
        middleware = arrange(approval, OnceMiddleware(**options))
        return create_agent(model or Model(), tools, middleware=middleware, checkpointer=saver)

    return workflow


def layers(order):
    retry = ToolRetryMiddleware(initial_delay=0, jitter=False)
    return lambda approval, once: [
        approval,
        *({"once": once, "retry": retry, "catch": CatchAll()}[name] for name in order),
    ]


def hand_built(*tools, reviews=({"refund": True},), model=None, state=MessagesState, **options):
    """Each review is a node, and a plain `ToolNode` follows whatever they have decided."""

    def reviewing(asks):
        review = HumanInTheLoopMiddleware(asks)
        return lambda state, runtime: review.after_model(state, runtime)

    def think(state):
        return {"messages": [(model or Model()).invoke(state["messages"])]}

    def workflow(saver=None, **compiling):
        nodes = [(f"review{at}", reviewing(asks)) for at, asks in enumerate(reviews)]
        builder = StateGraph(state).add_node("model", think).add_edge(START, "model")
        builder.add_sequence([*nodes, ("tools", ToolNode(tools, **options))])
        builder.add_edge("tools", "model").add_conditional_edges(
            "model", lambda state: "review0" if state["messages"][-1].tool_calls else END
        )
        return builder.compile(checkpointer=saver, **compiling)

    return workflow


def delegating(inner):
    """A tool that has another agent refund the order."""

    @tool
    def billing(order: int) -> str:
        """Hand over to the billing agent."""
        return reply(inner.invoke(refunds(order)))

    async def hand_over(order):
        return reply(await inner.ainvoke(refunds(order)))

    billing.coroutine = hand_over
    return billing


def edit(name, **args):
    return {"type": "edit", "edited_action": {"name": name, "args": args}}


def calls(name, **args):
    return say(json.dumps([[name, args]]))


def say(text):
    return {"messages": [{"role": "user", "content": text}]}


def refunds(*orders):
    return say(json.dumps([["refund", {"order": order}] for order in orders]))


def ask_for(client, *orders):
    return client.invoke(refunds(*orders), CONFIG)["__interrupt__"][0].id


def decide(client, ticket, *decisions):
    return client.answer(ticket, {"decisions": list(decisions)})


def approved(client, *orders):
    return decide(client, ask_for(client, *orders), *[APPROVE] * len(orders))


def reply(output):
    return output["messages"][-1].text
