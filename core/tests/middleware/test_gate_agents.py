"""`OnceMiddleware` on real agents: whatever goes wrong around a tool, it pays once."""

import asyncio
import inspect
import itertools
import re
import threading

import pytest
from gate_agents import (
    APPROVE,
    REJECT,
    CatchAll,
    Model,
    agent,
    approved,
    ask_for,
    decide,
    fails_once,
    keys,
    paid,
    refund_tool,
    refunds,
    reply,
    say,
)
from gate_rig import CONFIG, KILLED, die
from langchain.agents import create_agent
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    ToolRetryMiddleware,
    wrap_tool_call,
)
from langchain_core.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import ValidationError

from resumegate import AlreadyAnswered, InDoubt, UnknownTicket, Unsupported, WrongState, gated
from resumegate.langchain import OnceMiddleware
from resumegate.testing import ungated_calls


def layers(order):
    retry = ToolRetryMiddleware(initial_delay=0, jitter=False)
    return lambda approval, once: [
        approval,
        *({"once": once, "retry": retry, "catch": CatchAll()}[name] for name in order),
    ]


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
        assert doubt.reason == "TimeoutError: no reply"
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
        if order.index("retry") > order.index("catch"):
            with pytest.raises(InDoubt):
                approved(client, 1)
            assert reply(client.resolve(CONFIG, "found")) == "found"
        else:
            assert "caught KeyError" in reply(approved(client, 1))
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


def test_edited_and_rejected_decisions(each_mode):
    site = each_mode

    @tool
    def voucher(order: int) -> str:
        """Send a voucher."""
        site.emit(f"{order} voucher")
        raise TimeoutError

    def edit(name, **args):
        return {"type": "edit", "edited_action": {"name": name, "args": args}}

    refund = refund_tool(site, after=fails_once(site, TimeoutError(), only=1))
    for arrange in (lambda *both: both, lambda *both: both[::-1]):
        with site.open(agent(refund, voucher, arrange=arrange)) as client:
            with pytest.raises(InDoubt):
                decide(client, ask_for(client, 2, 3), REJECT, edit("voucher", order=4))
            [doubt] = client.status(CONFIG).doubts
            assert (doubt.once, doubt.details) == ("voucher", {"order": 4})
            assert reply(client.resolve(CONFIG, "sent")).endswith("sent")
    with site.open(agent(refund, voucher)) as client, pytest.raises(InDoubt) as stop:
        decide(client, ask_for(client, 1), edit("refund", order=1, cents=5))
    assert stop.value.doubts[0].details == {"order": 1, "cents": 5}
    assert paid(site) == [1, 4, 4]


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


# Not a skip: the pinned LangChain has no such mode, and core/tests/newest.sh runs these.
if "interrupt_mode" in inspect.signature(HumanInTheLoopMiddleware).parameters:

    @pytest.mark.parametrize("arrange", [lambda *both: both, lambda *both: both[::-1]])
    def test_approval_per_call(each_mode, arrange):
        site = each_mode
        refund = refund_tool(site, after=fails_once(site, TimeoutError(), only=2))
        workflow = agent(refund, arrange=arrange, review={"interrupt_mode": "per_call"})
        with site.open(workflow) as client:
            asked = client.invoke(refunds(1, 2, 3), CONFIG)["__interrupt__"]
            tickets = {each.value["args"]["order"]: each.id for each in asked}
            with pytest.raises(ValidationError):
                client.answer(tickets[1], {"type": "yes"})
            client.answer(tickets[1], APPROVE)
            with pytest.raises(AlreadyAnswered):
                client.answer(tickets[1], APPROVE)
            with pytest.raises(InDoubt):
                client.answer(tickets[2], APPROVE)
            client.resolve(CONFIG, "found 2")
            assert reply(client.answer(tickets[3], REJECT)).startswith("refunded 1 | found 2 | ")
        assert paid(site) == [1, 2]

    def test_a_tool_whose_question_rejects_an_answer_is_in_no_doubt(each_mode):
        refund = refund_tool(each_mode, lambda order: interrupt("Sure?", response_schema=int))
        with each_mode.open(agent(refund, asks=False)) as client:
            ticket = ask_for(client, 1)
            with pytest.raises(ValidationError):
                client.answer(ticket, "many")
            assert reply(client.answer(ticket, 1)) == "refunded 1"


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


def test_new_input_while_parked_drops_the_question(each_mode):
    with each_mode.open(agent(refund_tool(each_mode))) as client:
        ticket = ask_for(client, 1)
        assert "has no result" in reply(client.invoke(say("Never mind."), CONFIG))
        with pytest.raises(UnknownTicket):
            decide(client, ticket, APPROVE)
        assert (client.pending(), paid(each_mode)) == ([], [])


@pytest.mark.parametrize("chunks", [1, 2, 3])
def test_new_input_after_a_dropped_stream(saver_site, chunks):
    with saver_site.open(agent(refund_tool(saver_site))) as client:
        answer = Command(resume={ask_for(client, 1): {"decisions": [APPROVE]}})
        if client.run:
            stream = client.graph.astream(answer, CONFIG)

            async def drop():
                for _ in range(chunks):
                    await anext(stream)
                await stream.aclose()

            client.run(drop())
        else:
            stream = client.graph.stream(answer, CONFIG)
            list(itertools.islice(stream, chunks))
            stream.close()
        try:
            output = client.invoke(say("Did it work?"), CONFIG)
        except WrongState:
            client.recover(CONFIG)
            output = client.invoke(say("Did it work?"), CONFIG)
        assert client.stalled() == {}
    assert ("refunded 1" in reply(output)) == bool(paid(saver_site))
    assert paid(saver_site) == [1] or (chunks, paid(saver_site)) == (1, [])


def test_after_a_cancel_the_model_hears_of_the_doubt_and_cannot_repeat_the_call(each_mode):
    site = each_mode
    refund = refund_tool(site, after=fails_once(site, TimeoutError()))
    with site.open(agent(refund, arrange=layers(["catch", "once"]))) as client:
        with pytest.raises(InDoubt) as stop:
            approved(client, 1)
        client.cancel(CONFIG)
        assert "not known yet" in reply(client.invoke(say("Well?"), CONFIG))
        with pytest.raises(InDoubt):
            approved(client, 1)
        with pytest.raises(InDoubt):  # The call that waited is just like the one that did happen.
            client.resolve(CONFIG, "found", key=stop.value.doubts[0].key)
        assert reply(client.resolve(CONFIG, "the same")) == "found | the same"
    assert paid(site) == [1]


@pytest.mark.parametrize("answer", [True, {"decisions": []}, {"decisions": [{"type": "yes"}]}])
def test_a_malformed_decision_is_withdrawn(each_mode, answer):
    with each_mode.open(agent(refund_tool(each_mode))) as client:
        ticket = ask_for(client, 1)
        with pytest.raises((TypeError, ValueError)):
            client.answer(ticket, answer)
        assert client.stalled()["order-1"].error
        client.withdraw(CONFIG, ticket)
        assert [question.ticket for question in client.pending()] == [ticket]
        assert reply(decide(client, ticket, APPROVE)) == "refunded 1"
        with pytest.raises(WrongState):
            client.withdraw(CONFIG, ticket)


@pytest.mark.parametrize("nesting", ["subgraph", "tool", "named tool"])
def test_an_agent_within_another_graph(each_mode, nesting):
    site = each_mode
    inner = agent(refund_tool(site, after=fails_once(site, TimeoutError())))()

    @tool
    def billing(order: int) -> str:
        """Hand over to the billing agent."""
        return reply(inner.invoke(refunds(order)))

    def workflow(saver):
        if nesting == "subgraph":
            builder = StateGraph(MessagesState).add_node("billing", inner)
            return builder.add_edge(START, "billing").compile(checkpointer=saver)
        middleware = [CatchAll(), *([OnceMiddleware([billing])] if nesting == "named tool" else [])]
        return create_agent(Model(), [billing], middleware=middleware, checkpointer=saver)

    request = refunds(1) if nesting == "subgraph" else say('[["billing", {"order": 1}]]')
    with site.open(workflow, replay_safe=nesting == "tool") as client:
        ticket = client.invoke(request, CONFIG)["__interrupt__"][0].id
        with pytest.raises(InDoubt):
            decide(client, ticket, APPROVE)
        doubts = {doubt.once: doubt.key for doubt in client.status(CONFIG).doubts}
        output = client.resolve(CONFIG, "found", key=doubts.pop("refund"))
        if nesting == "named tool":  # It may have had an effect of its own.
            output = client.retry(CONFIG, key=doubts.pop("billing"))
        assert (reply(output), doubts) == ("found", {})
    assert paid(site) == [1]


def test_a_subagent_without_the_middleware_cannot_call_a_named_tool(each_mode):
    site, refund = each_mode, refund_tool(each_mode)

    def delegating(arrange):
        inner = agent(refund, arrange=arrange)()

        @tool
        def billing(order: int) -> str:
            """Hand over to the billing agent."""
            return reply(inner.invoke(refunds(order)))

        async def hand_over(order):
            return reply(await inner.ainvoke(refunds(order)))

        billing.coroutine = hand_over
        middleware = [CatchAll(), OnceMiddleware([refund])]
        return lambda saver: create_agent(
            Model(), [billing, refund], middleware=middleware, checkpointer=saver
        )

    with site.open(delegating(lambda approval, _: [approval, CatchAll()])) as client:
        ticket = client.invoke(say('[["billing", {"order": 1}]]'), CONFIG)["__interrupt__"][0].id
        with pytest.raises(Unsupported, match="give that agent the middleware"):
            decide(client, ticket, APPROVE)
        assert (client.state(), paid(site)) == ("in_doubt", [])
    with site.open(delegating(lambda *both: both)) as client:
        assert "caught Unsupported" in reply(client.retry(CONFIG))
        ticket = client.invoke(say('[["billing", {"order": 1}]]'), CONFIG)["__interrupt__"][0].id
        assert reply(decide(client, ticket, APPROVE)).endswith("refunded 1")
    assert paid(site) == [1]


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


def test_a_run_parked_before_the_gate_was_deployed(site):
    refund = refund_tool(site)
    with site.open(agent(refund, arrange=lambda approval, _: [approval]), gate=False) as client:
        ticket = ask_for(client, 1)
    with site.open(agent(refund)) as client:
        assert reply(decide(client, ticket, APPROVE)) == "refunded 1"


def test_without_faults_it_looks_like_stock(each_mode):
    def observe(thread, **how):
        config = {"configurable": {"thread_id": thread}}
        arrange = (lambda *both: both) if how["gate"] else (lambda approval, _: [approval])
        with each_mode.open(agent(refund_tool(each_mode), arrange=arrange), **how) as client:

            async def events(input):
                stream = client.graph.astream_events(input, config)
                return [(event["event"], event["name"]) async for event in stream]

            def approval():
                ticket = client.get_state(config).interrupts[0].id
                return Command(resume={ticket: {"decisions": [APPROVE]}})

            modes = {"stream_mode": ["values", "updates"]}
            seen = client.chunks(refunds(1), config, **modes)
            seen += client.chunks(approval(), config, **modes)
            if client.run:
                seen += client.run(events(refunds(2))) + client.run(events(approval()))
            graph = client.graph
            seen += [client.get_state(config).values, list(graph.nodes)]
            seen += [list(graph.get_input_jsonschema()["properties"])]
            seen += [list(graph.get_output_jsonschema()["properties"])]
        return re.sub(r"[0-9a-f-]{32,}", "ID", repr(seen)).split(", ")

    assert observe("gated", gate=True) == observe("stock", gate=False)


def test_mistakes_in_the_set_up_are_named(sqlite):
    refund = refund_tool(sqlite)

    def gate(*middleware):
        saver = InMemorySaver()
        return gated(create_agent(Model(), [refund], middleware=middleware, checkpointer=saver))

    with pytest.raises(ValueError, match="names the tool 'refunds'"):
        gate(OnceMiddleware(["refunds"]))
    with pytest.raises(ValueError, match="'pay' has an option"):
        OnceMiddleware([refund], idempotent=["pay"])
    for options in ({"tools": "refund"}, {"tools": [refund], "idempotent": True}):
        with pytest.raises(TypeError, match="a list of tools"):
            OnceMiddleware(**options)
    with pytest.warns(UserWarning, match="'wire' needs approval"):
        gate(HumanInTheLoopMiddleware({"wire": True}), OnceMiddleware([refund]))
    with pytest.raises(ValueError, match="replay_safe=True"):
        OnceMiddleware([])


def test_an_agent_that_is_not_gated_pays_only_in_a_unit_test(sqlite):
    ungated = agent(refund_tool(sqlite), asks=False)()
    with pytest.raises(RuntimeError, match="outside a gated run"):
        ungated.invoke(refunds(1))
    with ungated_calls() as made:
        assert reply(ungated.invoke(refunds(1))) == "refunded 1"
    assert keys(sqlite) == [call.key for call in made]
