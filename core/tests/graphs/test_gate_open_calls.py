"""A begun call is a fact of its thread, whatever the workflow makes of its error."""

import asyncio
import threading
from contextlib import suppress

import gate_workflows as shapes
import pytest
from gate_rig import CONFIG
from gate_workflows import Bank, Declined, State, chain, quick_retries
from langgraph.func import task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, Send, interrupt

from resumegate import AlreadyAnswered, InDoubt, Lookup, WrongState, aonce, current_call, once
from resumegate.testing import ungated_calls


def caught_by_the_node(pay):
    def tools(state):
        with suppress(TimeoutError):
            return {"log": [pay()]}
        return {"log": ["failed"]}

    return {"action": tools}


def caught_round_a_task(pay):
    return caught_by_the_node(lambda: task(pay)().result())


def caught_round_a_graph(pay):
    inner = chain(lambda state: {"log": [pay()]}).compile()
    return caught_by_the_node(lambda: inner.invoke({"log": []})["log"][-1])


def caught_by_a_handler(pay):
    return {
        "action": lambda state: {"log": [pay()]},
        "error_handler": lambda state: Command(update={"log": ["failed"]}, goto="review"),
    }


CATCHERS = [caught_by_the_node, caught_round_a_task, caught_round_a_graph, caught_by_a_handler]


def asks_again(catcher, pay):
    """Like a model that is told of the failure, and proposes the payment again."""

    def review(state):
        interrupt("q1")

    builder = chain(review).add_node("tools", **catcher(pay)).add_edge("review", "tools")
    builder.add_conditional_edges("tools", lambda s: "review" if s["log"][-1] == "failed" else END)
    return builder.compile


def approve(client):
    return client.answer(client.status(CONFIG).questions[0].ticket)


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("catcher", CATCHERS)
def test_a_caught_timeout_blocks_the_next_proposal(site, catcher, idempotent):
    bank = Bank(TimeoutError())

    def pay():
        return once("refund", bank, idempotent=idempotent, details={"cents": 9})

    with site.open(asks_again(catcher, pay), replay_safe=True) as client:
        client.start()
        approve(client)
        status = client.stalled()["order-1"]
        [doubt] = status.doubts
        assert (status.state, doubt.details, doubt.reason.split()[0]) == (
            "parked",
            {"cents": 9},
            "TimeoutError",
        )
        with suppress(InDoubt):
            approve(client)
        assert list(client.sweep()) == ["order-1"]
        assert bank.keys == [doubt.key]


def test_a_proposal_like_one_that_did_happen_waits_for_an_operator(site):
    bank = Bank(TimeoutError())
    flow = asks_again(caught_by_the_node, lambda: once("refund", bank, details="A-1"))
    with site.open(flow, replay_safe=True) as client:
        client.start()
        approve(client)
        client.resolve(CONFIG, "paid")
        assert client.stalled() == {}
        with pytest.raises(InDoubt, match="may repeat"):
            approve(client)
        assert client.resolve(CONFIG, "paid")["log"] == ["failed", "paid"]
        assert len(bank.keys) == 1
        client.start()
        approve(client)
        assert len(bank.keys) == 2


def test_a_blocked_call_is_made_once_the_other_is_known_to_have_failed(site):
    bank = Bank(TimeoutError())
    with site.open(asks_again(caught_by_the_node, lambda: once("refund", bank))) as client:
        client.start()
        approve(client)
        with pytest.raises(InDoubt):
            approve(client)
        assert client.state() == "in_doubt"
        assert client.retry(CONFIG)["log"] == ["failed", bank.keys[1]]
        assert client.stalled() == {}


@pytest.mark.parametrize("ending", ["new input", "edit", "prune", "cancel"])
def test_an_open_call_outlives_its_run(site, ending):
    bank = Bank(TimeoutError())
    flow = asks_again(caught_by_the_node, lambda: once("refund", bank))
    with site.open(flow, replay_safe=True) as client:
        client.start()
        approve(client)
        if ending == "new input":
            client.start()
        elif ending == "edit":
            client.update_state(CONFIG, {"log": ["settled"]}, as_node="tools")
        else:
            client.cancel(CONFIG)
            assert ending == "cancel" or client.prune(0) == 0
        assert [doubt.key for doubt in client.stalled()["order-1"].doubts] == bank.keys
        client.start()
        with pytest.raises(InDoubt):
            approve(client)
    assert len(bank.keys) == 1


@pytest.mark.parametrize(
    ("error", "no_effect", "stays_open"),
    [
        (Declined(), None, True),
        (Declined(402), lambda error: error.args == (402,), False),
        (Declined(500), lambda error: error.args == (402,), True),
        (Declined(), lambda error: error.status == 402, True),
        (Declined(), (Declined,), False),
        (KeyError(), (Declined,), True),
        (KeyError(), (), True),
        (ConnectionResetError(), None, True),
    ],
)
def test_which_errors_leave_a_doubt(sqlite, error, no_effect, stays_open):
    bank = Bank(error)

    def pay(state):
        with suppress(type(error)):
            once("charge", bank, no_effect=no_effect)

    with sqlite.open(chain(pay).compile, replay_safe=True) as client:
        client.start()
        assert bool(client.stalled()) == stays_open
        with suppress(InDoubt):
            client.start()
    assert len(bank.keys) == 2 - stays_open


@pytest.mark.parametrize("goes_on_to", ["the next item", "a second try"])
def test_a_replay_takes_the_same_way_round_a_decline(site, goes_on_to):
    bank, crash = Bank(declined := Declined()), Bank(ConnectionError())
    declined.code = "no funds"

    def pay(state):
        outcomes = []
        for _ in range(2):
            try:
                outcomes.append(once("charge", bank, no_effect=Declined))
            except Declined as error:
                outcomes.append(error.code)
            if goes_on_to == "a second try" and outcomes[-1] != "no funds":
                break
        crash()
        return {"log": outcomes}

    with site.open(chain(pay).compile, replay_safe=True) as client:
        with pytest.raises(ConnectionError):
            client.start()
        assert client.recover(CONFIG) == {"log": ["no funds", bank.keys[1]]}
    assert len(bank.keys) == 2


@pytest.mark.parametrize("shape", [shapes.one_node, shapes.nested(shapes.two_nodes)])
@pytest.mark.parametrize("cut", ["in the call", "after the call"])
def test_new_input_does_not_drop_a_step_that_has_called(site, shape, cut):
    bank = Bank(TimeoutError()) if cut == "in the call" else Bank()
    after = Bank() if cut == "in the call" else Bank(TimeoutError())
    flow = shape(lambda *_: (once("charge", bank, idempotent=True), after())[0])
    with site.open(flow, replay_safe=True) as client:
        with pytest.raises(TimeoutError):
            client.answer(client.start()["q1"])
        with pytest.raises(WrongState, match="Recover it or cancel"):
            client.start()
        client.recover(CONFIG)
        assert client.start()
    assert len(set(bank.keys)) == 1


def test_an_abandoned_steps_call_is_not_repeated_unseen(site):
    bank = Bank()

    def pay(state):
        once("hold", bank, details=state["log"][-1])
        interrupt("q1")

    with site.open(chain(pay).compile, replay_safe=True) as client:
        client.invoke({"log": ["A"]}, CONFIG)
        client.invoke({"log": ["B"]}, CONFIG)
        with pytest.raises(InDoubt):
            client.invoke({"log": ["B"]}, CONFIG)
    assert len(bank.keys) == 2


def test_parallel_idempotent_calls_heal_side_by_side(saver_site):
    bank, backing_off = Bank(TimeoutError()), threading.Event()

    def pay(number):
        if number:
            assert backing_off.wait(60)
        try:
            return {"log": [once("charge", bank, idempotent=True)]}
        finally:
            backing_off.set()

    builder = StateGraph(State).add_node(pay, retry_policy=quick_retries)
    builder.add_conditional_edges(START, lambda state: [Send("pay", 0), Send("pay", 1)])
    with saver_site.open(builder.compile) as client:
        assert set(client.invoke({"log": []}, CONFIG)["log"]) == set(bank.keys)
    assert (len(bank.keys), len(set(bank.keys))) == (3, 2)


def test_an_identity_is_one_effect_across_tasks_runs_and_pruning(saver_site):
    bank = Bank()

    def pay(order):
        return {"log": [once("charge", bank, identity={"order": order})]}

    builder = StateGraph(State).add_node(pay)
    builder.add_conditional_edges(START, lambda state: [Send("pay", order) for order in "AAB"])
    with saver_site.open(builder.compile) as client:
        first = client.invoke({"log": []}, CONFIG)["log"]
        assert client.invoke({"log": []}, CONFIG)["log"] == first * 2
        assert client.prune(0) == 1
        with pytest.raises(AlreadyAnswered, match="pruned"):
            client.invoke({"log": []}, CONFIG)
    assert first[0] == first[1] != first[2]
    assert len(bank.keys) == 2


def test_an_identity_lets_calls_of_one_name_run_together(make_site):
    async def pay(state):
        both = asyncio.Barrier(2)

        async def charge(key):
            await both.wait()
            return current_call().key == key

        calls = (aonce("charge", charge, identity=order) for order in "AB")
        return {"log": await asyncio.gather(*calls)}

    with make_site("pg-async").open(chain(pay).compile) as client:
        assert client.invoke({"log": []}, CONFIG) == {"log": [True, True]}


def test_a_call_that_ends_after_its_caller_has_gone_keeps_its_result(make_site):
    site = make_site("sqlite-async")

    def charge(key):
        site.mark("calling")
        site.wait_for("gone")
        return site.emit("paid")

    def pay(state):
        once("charge", charge)
        site.mark("stored")

    async def go_away(graph):
        request = asyncio.create_task(graph.ainvoke({"log": []}, CONFIG))
        await asyncio.to_thread(site.wait_for, "calling")
        request.cancel()
        await asyncio.wait([request])

    with site.open(chain(pay).compile, replay_safe=True) as client:
        client.run(go_away(client.graph))
        assert client.state() == "in_doubt"
        site.mark("gone")
        site.wait_for("stored")
        assert (client.sweep(), client.state(), site.effects()) == ({}, "finished", ["paid"])


@pytest.mark.parametrize(
    ("applied", "wait_s", "ends", "calls"),
    [(True, None, True, 1), (False, None, False, 1), (False, 600, False, 1), (False, 0, True, 2)],
)
def test_a_lookup_settles_a_doubt(saver_site, applied, wait_s, ends, calls):
    bank = Bank(TimeoutError())

    async def find(key):
        return key if applied and key in bank.keys else None

    lookups = {"charge": Lookup(find, retry_after_s=wait_s)}
    flow = shapes.one_node(lambda *_: once("charge", bank))
    with saver_site.open(flow, replay_safe=True, lookups=lookups) as client:
        with pytest.raises(TimeoutError):
            client.answer(client.start()["q1"])
        assert list(client.sweep()) == ([] if ends else ["order-1"])
        assert client.get_state(CONFIG).values["log"] == bank.keys[:ends]
    assert len(bank.keys) == calls


def test_a_stale_no_does_not_erase_a_newer_call(site):
    bank = Bank(TimeoutError(), TimeoutError())

    def find(key):
        with pytest.raises(TimeoutError):
            client.retry(CONFIG)  # An operator is quicker.

    flow = chain(lambda state: {"log": [once("charge", bank)]}).compile
    with site.open(flow, replay_safe=True, lookups={"charge": Lookup(find, 0)}) as client:
        with pytest.raises(TimeoutError):
            client.start()
        assert client.sweep()["order-1"].state == "in_doubt"
    assert len(bank.keys) == 2


def test_a_lookup_does_not_speak_for_a_node_that_is_not_replay_safe(sqlite):
    bank = Bank(TimeoutError())
    flow = chain(lambda state: {"log": [sqlite.emit("mail"), once("charge", bank)]}).compile
    with sqlite.open(flow, lookups={"charge": lambda key: "found"}) as client:
        with pytest.raises(TimeoutError):
            client.start()
        assert [doubt.once for doubt in client.sweep()["order-1"].doubts] == [None]
    assert sqlite.effects() == ["mail"]


def test_a_tool_can_be_tested_without_a_graph():
    with ungated_calls() as calls:
        key = once("charge", lambda key: current_call().key)
    assert [(call.name, call.key) for call in calls] == [("charge", key)]


def test_a_call_that_a_deploy_has_renamed_is_not_made_again_unasked(site):
    bank, save, names = Bank(), Bank(ConnectionError()), iter(["refund", *["refund_order"] * 2])
    flow = chain(lambda state: {"log": [once(next(names), bank, details=250), save()]}).compile
    with site.open(flow, replay_safe=True) as client:
        with pytest.raises(ConnectionError):
            client.start()
        assert "may repeat" in client.sweep()["order-1"].doubts[0].reason
        assert client.resolve(CONFIG, "as before")["log"][0] == "as before"
    assert len(bank.keys) == 1
