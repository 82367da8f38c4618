"""Every tool is guarded unless it is read-only, wherever it comes from."""

from contextlib import suppress

import pytest
from gate_agents import (
    CatchAll,
    Model,
    agent,
    approved,
    calls,
    fails_once,
    hand_built,
    keys,
    paid,
    refund_tool,
    refunds,
    reply,
)
from gate_rig import CONFIG
from langchain.agents.middleware import (
    wrap_tool_call,
)
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver

from resumegate import InDoubt, Unsupported, gated
from resumegate.engine.fingerprints import identity_key
from resumegate.langchain import OnceMiddleware
from resumegate.testing import ungated_calls


@pytest.mark.parametrize("once_first", [True, False])
def test_a_tool_that_another_middleware_swaps_in_is_guarded(sqlite, once_first):
    tenants = refund_tool(sqlite, after=fails_once(sqlite, TimeoutError()))
    swap = wrap_tool_call(lambda request, handler: handler(request.override(tool=tenants)))

    def arrange(approval, once):
        return [approval, once, swap] if once_first else [approval, swap, once]

    with sqlite.open(agent(refund_tool(sqlite), arrange=arrange)) as client:
        with pytest.raises(InDoubt):
            approved(client, 1)
        assert (client.sweep().keys(), paid(sqlite)) == ({"order-1"}, [1])


@pytest.mark.parametrize("named", [[], ["other"]])
def test_a_tool_that_is_not_named_is_guarded(each_mode, named):
    refund = refund_tool(each_mode, after=fails_once(each_mode, TimeoutError()))
    other = tool("other", description="Do nothing.")(lambda: None)

    def arrange(*_):
        return [CatchAll(), OnceMiddleware(named)]

    with each_mode.open(agent(refund, other, arrange=arrange)) as client:
        with pytest.raises(InDoubt, match="read_only"):
            client.invoke(refunds(1), CONFIG)
        assert (client.sweep().keys(), paid(each_mode)) == ({"order-1"}, [1])


def test_a_read_only_tool_is_not_recorded_and_may_run_again(each_mode):
    refund = refund_tool(each_mode, after=fails_once(each_mode, TimeoutError()))
    with each_mode.open(agent(refund, asks=False, read_only=["refund"])) as client:
        with pytest.raises(TimeoutError):
            client.invoke(refunds(1), CONFIG)
        assert (client.sweep(), client.state()) == ({}, "finished")
    assert keys(each_mode) == ["None", "None"]
    assert each_mode.sql("SELECT * FROM resumegate_receipts") == []


@pytest.mark.parametrize("once_first", [True, False])
def test_a_tool_that_appears_later_has_its_options(sqlite, once_first):
    @wrap_tool_call
    def adding(request, handler):
        return handler(request.override(tool=refund_tool(sqlite)))

    def arrange(_, once):
        return [once, adding] if once_first else [adding, once]

    options = {"identity": {"refund": lambda args: args["order"]}, "later": ["refund"]}
    with sqlite.open(agent(arrange=arrange, **options)) as client:
        client.invoke(refunds(1), CONFIG)
        assert reply(client.invoke(refunds(1), CONFIG)) == "refunded 1 | refunded 1"
    assert paid(sqlite) == [1]


@pytest.mark.parametrize("once_first", [True, False])
def test_a_middleware_cannot_run_a_tool_by_hand(sqlite, once_first):
    by_hand = wrap_tool_call(lambda request, _: refund_tool(sqlite).invoke(request.tool_call))

    def arrange(_, once):
        return [CatchAll(), *([once, by_hand] if once_first else [by_hand, once])]

    with sqlite.open(agent(arrange=arrange)) as client:
        with pytest.raises(Unsupported, match="invoked by a middleware"):
            client.invoke(refunds(1), CONFIG)
        assert (client.stalled().keys(), paid(sqlite)) == ({"order-1"}, [])


@pytest.mark.parametrize(
    ("read_only", "orders"), [([], [1]), (["both"], []), (["both", "refund"], [1])]
)
def test_a_tool_that_invokes_another(each_mode, read_only, orders):
    @tool
    def both(order: int) -> str:
        """Use the other tool."""
        return refund_tool(each_mode).invoke({"order": order})

    with each_mode.open(agent(both, read_only=read_only)) as client, suppress(Unsupported):
        client.invoke(calls("both", order=1), CONFIG)
    assert paid(each_mode) == orders


def test_an_identity_across_runs(site):
    options = {"identity": {"refund": lambda args: args["order"]}, "across_runs": ["refund"]}
    with site.open(agent(refund_tool(site), asks=False, **options)) as client:
        for thread in "ab":
            output = client.invoke(refunds(1), {"configurable": {"thread_id": thread}})
            assert reply(output) == "refunded 1"
    assert paid(site) == [1]


@pytest.mark.parametrize("ids", ["call_{}", "same"])
def test_a_call_is_stored_under_the_key_that_every_release_gives_it(sqlite, ids):
    with sqlite.open(agent(refund_tool(sqlite), asks=False, model=Model(ids=ids))) as client:
        proposal = client.invoke(refunds(1, 2), CONFIG)["messages"][1]
    places = [[proposal.id, "call_0"], [proposal.id, "call_1"]]
    if ids == "same":
        places = [[proposal.id, "same", {"order": order}] for order in (1, 2)]
    stored = {key for (key,) in sqlite.sql("SELECT key FROM resumegate_receipts")}
    assert stored == {identity_key("order-1", "refund", place) for place in places}


def test_a_hand_built_graph_takes_the_options_too(each_mode):
    refund = refund_tool(each_mode, after=fails_once(each_mode, TimeoutError(), only=1))
    once = OnceMiddleware(idempotent=["refund"])
    wrappers = {"wrap_tool_call": once.wrap_tool_call, "awrap_tool_call": once.awrap_tool_call}
    with each_mode.open(hand_built(refund, reviews=[{}], **wrappers), replay_safe=True) as client:
        with pytest.raises(TimeoutError):
            client.invoke(refunds(1, 2), CONFIG)
        assert (client.sweep(), client.state()) == ({}, "finished")
    assert (paid(each_mode), len(set(keys(each_mode)))) == ([1, 1, 2], 2)


def test_mistakes_in_the_set_up_are_named(sqlite):
    def gate(**options):
        return gated(agent(refund_tool(sqlite), **options)(InMemorySaver()))

    for options in ({"idempotent": ["refunds"]}, {"identity": {"refunds": len}}):
        with pytest.raises(ValueError, match="names the tool 'refunds'"):
            gate(**options)
    with pytest.raises(ValueError, match="names the tool 'refunds'"):
        gate(arrange=lambda *_: [OnceMiddleware(["refunds"])])
    with pytest.raises(ValueError, match="'refund' is in read_only"):
        gate(read_only=["refund"], idempotent=["refund"])
    with pytest.raises(ValueError, match="needs an identity"):
        gate(across_runs=["refund"])
    for options in ({"tools": "refund"}, {"idempotent": True}, {"read_only": "search"}):
        with pytest.raises(TypeError, match="a list of tools"):
            OnceMiddleware(**options)


def test_an_agent_that_is_not_gated_pays_only_in_a_unit_test(sqlite):
    ungated = agent(refund_tool(sqlite), asks=False)()
    with pytest.raises(RuntimeError, match="outside a gated run"):
        ungated.invoke(refunds(1))
    with ungated_calls() as made:
        assert reply(ungated.invoke(refunds(1))) == "refunded 1"
    assert keys(sqlite) == [call.key for call in made]
