"""An agent within another graph, or within another agent's tool."""

from contextlib import contextmanager

import pytest
from gate_agents import (
    APPROVE,
    CatchAll,
    Model,
    agent,
    calls,
    decide,
    delegating,
    fails_once,
    hand_built,
    layers,
    paid,
    refund_tool,
    refunds,
    reply,
)
from gate_rig import CONFIG, KILLED, die
from langchain.agents import create_agent
from langchain.agents.middleware import (
    AgentMiddleware,
)
from langchain_core.messages import ToolMessage
from langchain_core.tools import tool
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command

from resumegate import (
    InDoubt,
)
from resumegate.langchain import OnceMiddleware


def subagent(refund, *middleware, checkpointer=None):
    return create_agent(Model(), [refund], middleware=middleware, checkpointer=checkpointer)


def failing_to_report(site, fail):
    """The model's call after the tool fails, once."""

    class Failing(AgentMiddleware):
        def before_model(self, state, runtime):
            if isinstance(state["messages"][-1], ToolMessage) and site.first_time("report"):
                fail()

    return Failing()


def overloaded():
    raise ConnectionError


@pytest.mark.parametrize("nesting", ["subgraph", "tool"])
def test_an_agent_within_a_graph_that_lacks_the_middleware(each_mode, nesting):
    site = each_mode
    inner = agent(refund_tool(site, after=fails_once(site, TimeoutError())))()

    def workflow(saver):
        if nesting == "subgraph":
            builder = StateGraph(MessagesState).add_node("billing", inner)
            return builder.add_edge(START, "billing").compile(checkpointer=saver)
        return agent(delegating(inner), arrange=lambda *_: [CatchAll()])(saver)

    request = refunds(1) if nesting == "subgraph" else calls("billing", order=1)
    with site.open(workflow, replay_safe=nesting == "tool") as client:
        ticket = client.invoke(request, CONFIG)["__interrupt__"][0].id
        with pytest.raises(InDoubt):
            decide(client, ticket, APPROVE)
        assert reply(client.resolve(CONFIG, "found")) == "found"
    assert paid(site) == [1]


@pytest.mark.parametrize("read_only", [[], ["billing"]])
@pytest.mark.parametrize("kind", ["own middleware", "none", "hand-built"])
def test_a_subagents_tools_are_guarded(each_mode, kind, read_only):
    site = each_mode
    refund = refund_tool(site, after=fails_once(site, TimeoutError()))
    inner = {
        "own middleware": agent(refund),
        "none": agent(refund, arrange=lambda review, _: [review, CatchAll()]),
        "hand-built": hand_built(refund, handle_tool_errors=True),
    }[kind]()
    outer = agent(
        delegating(inner), arrange=layers(["catch", "retry", "once"]), read_only=read_only
    )
    with site.open(outer) as client:
        ticket = client.invoke(calls("billing", order=1), CONFIG)["__interrupt__"][0].id
        assert client.stalled() == {}
        with pytest.raises(InDoubt):
            decide(client, ticket, APPROVE)
        doubts = {doubt.once: doubt.key for doubt in client.sweep()["order-1"].doubts}
        output = client.resolve(CONFIG, "found", key=doubts.pop("refund"))
        if not read_only:  # It may have had an effect of its own.
            output = client.retry(CONFIG, key=doubts.pop("billing"))
        assert (reply(output), doubts) == ("found", {})
        assert "refund" in [call.name for call in client.answer_log(CONFIG)[0].calls]
    assert paid(site) == [1]


def test_a_subagent_has_the_options_of_the_agent_above(each_mode):
    billing = delegating(subagent(refund_tool(each_mode)))
    options = {"identity": {"refund": lambda args: args["order"]}, "later": ["refund"]}
    with each_mode.open(agent(billing, **options)) as client:
        for _ in range(2):
            client.invoke(calls("billing", order=1), CONFIG)
    assert paid(each_mode) == [1]


@pytest.mark.parametrize(
    "order", [["catch", "once"], ["retry", "once"], ["once", "retry", "catch"]]
)
def test_a_subagent_that_fails_after_its_effect_is_continued_and_not_begun_anew(each_mode, order):
    site = each_mode
    billing = delegating(subagent(refund_tool(site), failing_to_report(site, overloaded)))
    with site.open(agent(billing, arrange=layers(order), read_only=["billing"])) as client:
        with pytest.raises(ConnectionError):
            client.invoke(calls("billing", order=1), CONFIG)
        assert client.sweep() == {}
        assert reply(client.get_state(CONFIG).values) == "refunded 1"
    assert paid(site) == [1]


@pytest.mark.parametrize("checkpointer", [None, False])
def test_after_a_kill_only_a_subagent_with_checkpoints_goes_on_by_itself(site, checkpointer):
    inner = subagent(refund_tool(site), failing_to_report(site, die), checkpointer=checkpointer)
    workflow = agent(delegating(inner), read_only=["billing"])
    assert site.call(workflow, lambda c: c.invoke(calls("billing", order=1), CONFIG)) == KILLED
    site.expire_leases()
    left = site.call(workflow, lambda client: client.sweep())
    assert (bool(left), paid(site)) == (checkpointer is False, [1])


@pytest.mark.parametrize("killed", [False, True])
def test_a_subagent_that_hands_over_to_the_graph_above(sqlite, killed):
    @tool
    def refund(order: int):
        """Refund an order."""
        sqlite.emit(order)
        done = ToolMessage("handed over", tool_call_id="call_0")
        return Command(graph=Command.PARENT, update={"messages": [done]})

    @contextmanager
    def around_store(name):
        yield
        if killed and name == "receipt" and sqlite.first_time("kill"):
            die()

    inner = subagent(refund, OnceMiddleware(read_only=["refund"]))
    workflow = agent(delegating(inner))
    job = lambda client: client.invoke(calls("billing", order=1), CONFIG)  # noqa: E731
    assert (sqlite.call(workflow, job, around_store=around_store) == KILLED) == killed
    sqlite.expire_leases()
    left, state = sqlite.call(workflow, lambda c: (c.sweep(), c.get_state(CONFIG).values))
    assert (left, reply(state), paid(sqlite)) == ({}, "handed over", [1])
