"""`OnceMiddleware` on real agents: whatever goes wrong around a tool, it pays once."""

import asyncio
import itertools
import threading

import pytest
from gate_agents import (
    APPROVE,
    CatchAll,
    Model,
    agent,
    approved,
    ask_for,
    decide,
    fails_once,
    keys,
    layers,
    paid,
    refund_tool,
    reply,
)
from gate_rig import CONFIG, KILLED, die
from langchain.agents.middleware import (
    wrap_tool_call,
)
from langchain_core.tools import tool

from resumegate import AlreadyAnswered, InDoubt

every_order = pytest.mark.parametrize(
    "order", list(itertools.permutations(["once", "retry", "catch"])), ids="-".join
)


def test_a_second_click_is_refused_and_a_second_request_is_paid(saver_site):
    with saver_site.open(agent(refund_tool(saver_site))) as client:
        ticket = ask_for(client, 1)
        assert reply(decide(client, ticket, APPROVE)) == "refunded 1"
        with pytest.raises(AlreadyAnswered):
            decide(client, ticket, APPROVE)
        approved(client, 1)
    assert paid(saver_site) == [1, 1] and len(set(keys(saver_site))) == 2


@every_order
def test_a_lost_reply_stops_the_run_in_any_order(each_mode, order):
    site = each_mode
    refund = refund_tool(site, after=fails_once(site, TimeoutError("no reply")))
    with site.open(agent(refund, arrange=layers(order))) as client:
        with pytest.raises(InDoubt):
            approved(client, 1)
        [doubt] = client.stalled()["order-1"].doubts
        assert (doubt.once, doubt.details) == ("refund", {"order": 1})
        assert doubt.reason.startswith("TimeoutError at ")
        with pytest.raises(InDoubt):
            ask_for(client, 1)
        assert reply(client.resolve(CONFIG, {"id": "ré_1"})) == '{"id": "ré_1"}'
        assert client.stalled() == {}
    assert keys(site) == [doubt.key]


@every_order
def test_an_idempotent_tool_is_tried_again_under_its_key(each_mode, order):
    site = each_mode
    refund = refund_tool(site, after=fails_once(site, TimeoutError()))
    with site.open(agent(refund, arrange=layers(order), idempotent=[refund])) as client:
        if order.index("retry") > order.index("catch"):
            approved(client, 1)
        else:
            with pytest.raises(TimeoutError):
                approved(client, 1)
            assert client.sweep() == {}
        assert reply(client.get_state(CONFIG).values) == "refunded 1"
    assert len(keys(site)) == 2 and len(set(keys(site))) == 1


@every_order
def test_an_error_that_may_follow_the_effect_is_not_retried(sqlite, order):
    refund = refund_tool(sqlite, after=fails_once(sqlite, KeyError("id")))
    with sqlite.open(agent(refund, arrange=layers(order))) as client:
        with pytest.raises(InDoubt):
            approved(client, 1)
        assert reply(client.resolve(CONFIG, "found")) == "found"
    assert paid(sqlite) == [1]


def test_parallel_calls_run_together_and_each_has_its_own_doubt(saver_site):
    site, together = saver_site, threading.Barrier(3)

    def after(order):
        if site.first_time(f"call {order}"):
            together.wait(60)
            if order < 3:
                raise ConnectionResetError

    with site.open(agent(refund_tool(site, after=after))) as client:
        with pytest.raises(InDoubt):
            approved(client, 1, 2, 3)
        doubts = {doubt.details["order"]: doubt.key for doubt in client.status(CONFIG).doubts}
        assert sorted(doubts) == [1, 2]
        client.resolve(CONFIG, "found 1", key=doubts[1])
        assert reply(client.retry(CONFIG, key=doubts[2])) == "found 1 | refunded 2 | refunded 3"
    assert paid(site) == [1, 2, 2, 3]


def test_calls_that_share_an_id_are_told_apart(sqlite):
    with sqlite.open(agent(refund_tool(sqlite), model=Model(ids=""))) as client:
        assert reply(approved(client, 1, 2)) == "refunded 1 | refunded 2"


@pytest.mark.parametrize("idempotent", [(), ("refund",)])
def test_a_kill_in_the_tool(saver_site, idempotent):
    site = saver_site
    refund = refund_tool(site, after=lambda order: site.first_time("kill") and die())
    workflow = agent(refund, idempotent=idempotent)
    assert site.call(workflow, lambda client: approved(client, 1)) == KILLED
    site.expire_leases()
    left = site.call(workflow, lambda client: client.sweep())
    assert [doubt.details for status in left.values() for doubt in status.doubts] == (
        [] if idempotent else [{"order": 1}]
    )

    def look_up(client):
        return client.sweep(), reply(client.get_state(CONFIG).values)

    lookups = {"refund": lambda key: key in keys(site) and "found"}
    result = "refunded 1" if idempotent else "found"
    assert site.call(workflow, look_up, lookups=lookups) == ({}, result)
    assert keys(site) == keys(site)[:1] * (2 if idempotent else 1)


@pytest.mark.parametrize("once_first", [True, False])
def test_a_call_that_a_middleware_cuts_short_stops_the_run(make_site, once_first):
    site, began = make_site("sqlite-async"), asyncio.Event()

    @tool
    async def refund(order: int) -> str:
        """Refund an order."""
        began.set()
        await asyncio.sleep(60)

    @wrap_tool_call
    async def impatient(request, handler):
        if began.is_set():
            return await handler(request)
        call = asyncio.ensure_future(handler(request))
        await began.wait()
        return await asyncio.wait_for(call, 0)

    def arrange(approval, once):
        return [approval, CatchAll(), *([once, impatient] if once_first else [impatient, once])]

    with site.open(agent(refund, arrange=arrange)) as client:
        with pytest.raises(InDoubt):
            approved(client, 1)
        assert reply(client.resolve(CONFIG, "found")) == "found"
