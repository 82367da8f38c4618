"""Keys and answers stay put under retry policies, edits and deploys."""

from contextlib import suppress

import gate_workflows as shapes
import pytest
from gate_rig import CONFIG, tickets
from gate_workflows import TWO_QUESTION_SHAPES, Bank, State, chain, quick_retries
from langgraph.graph import START, StateGraph
from langgraph.types import Command, Send, interrupt

from resumegate import InDoubt, OtherGraph, WrongState, once

ANSWERS = {"q1": "yes", "q2": "no"}
INNER = {name: TWO_QUESTION_SHAPES[name] for name in ("loop", "sends", "functional", "asking-task")}
INNER["plain"] = shapes.two_questions


def paying(site, after=lambda: None):
    def pay(question, answer):
        once(question, lambda key: site.emit(f"{question}={answer}"))
        after()

    return pay


def idle(state):
    return {}


def finish(client):
    while questions := client.status(CONFIG).questions:
        question = min(questions, key=lambda q: q.value or "")
        client.answer(question.ticket, ANSWERS.get(question.value, True))
    assert client.state() == "finished"


def holding(inner, way):
    """A node that is the graph `inner`, or that calls it."""
    graph = inner(True if way == "shared" else None)
    return (lambda state, graphs=(graph,): graphs[0].invoke(state)) if way == "called" else graph


@pytest.mark.parametrize("way", ["nested", "shared", "called"])
@pytest.mark.parametrize("inner", INNER)
def test_a_retry_round_a_graph_repeats_no_call_and_shifts_no_answer(site, inner, way):
    flaky = Bank(ConnectionError(), None, ConnectionError())
    node = holding(INNER[inner](paying(site, flaky)), way)
    builder = StateGraph(State).add_node("outer", node, retry_policy=quick_retries)
    with site.open(builder.add_edge(START, "outer").compile) as client:
        client.start()
        finish(client)
    assert site.effects() == ["q1=yes", "q2=no"]


def test_a_goto_beside_an_answer_moves_no_answer(site):
    builder = StateGraph(State).add_node("pay", lambda q: {"log": [(q, interrupt(q))]})
    builder.add_node("audit", lambda state: {"log": ["audited"]})
    builder.add_conditional_edges(START, lambda state: [Send("pay", "q1")])
    with site.open(builder.compile) as client:
        answer = {client.start()["q1"]: "yes"}
        with pytest.raises(WrongState, match="Send"):
            client.invoke(Command(resume=answer, goto=Send("pay", "q2")), CONFIG)
        log = client.invoke(Command(resume=answer, goto="audit"), CONFIG)["log"]
        assert sorted(map(str, log)) == ["('q1', 'yes')", "audited"]


@pytest.mark.parametrize("way", ["nested", "shared", "called"])
@pytest.mark.parametrize("inner", ["loop", "sends", "functional"])
def test_edits_of_a_parked_run_repeat_no_call(site, inner, way):
    node = holding(INNER[inner](paying(site)), way)
    builder = StateGraph(State).add_node("outer", node).add_edge(START, "outer")
    with site.open(builder.compile, replay_safe=True) as client:
        client.answer(client.start()["q1"], "yes")
        for _ in range(2):
            client.update_state(CONFIG, {"log": []}, as_node=START)
            [pause] = client.status(CONFIG).questions
            if "q1" in (asked := tickets(client.answer(pause.ticket))):
                client.answer(asked["q1"], "yes")
        finish(client)
    assert site.effects() == ["q1=yes", "q2=no"]


@pytest.mark.parametrize("nested", [False, True])
def test_edits_repeat_no_call_of_an_error_handler_nor_mix_it_up_with_its_nodes(site, nested):
    def charge(state):
        once("call", lambda key: site.emit("charge") or "charged")
        raise ValueError("out of stock")

    def refund(state):
        return {
            "log": [once("call", lambda key: site.emit("refund") or "refunded"), interrupt("q1")]
        }

    builder = StateGraph(State).add_node(charge, error_handler=refund).add_edge(START, "charge")
    if nested:
        builder = StateGraph(State).add_node("outer", builder.compile()).add_edge(START, "outer")
    with site.open(builder.compile, replay_safe=True) as client:
        with suppress(ValueError):
            client.start()
        for _ in range(2):
            client.update_state(CONFIG, {"log": []}, as_node=START)
            [pause] = client.status(CONFIG).questions
            with suppress(ValueError):
                client.answer(pause.ticket)
        finish(client)
        assert client.get_state(CONFIG).values["log"][-2:] == ["refunded", "yes"]
    assert site.effects() == ["charge", "refund"]


def test_an_edit_keeps_each_sends_calls_with_its_input(site):
    def hold(order):
        receipt = once("hold", lambda key: site.emit(order) or order)
        return {"log": [(order, receipt, interrupt(None))]}

    class Orders(State):
        orders: str

    builder = StateGraph(Orders).add_node(hold)
    builder.add_conditional_edges(START, lambda state: [Send("hold", o) for o in state["orders"]])
    with site.open(builder.compile) as client:
        client.invoke({"orders": "AB"}, CONFIG)
        with pytest.raises(WrongState, match="several Sends"):
            client.update_state(CONFIG, {"orders": "XY"}, as_node=START)
        client.update_state(CONFIG, {"orders": "CBA"}, as_node=START)
        finish(client)
        assert [entry[0] == entry[1] for entry in client.get_state(CONFIG).values["log"]] == [
            True
        ] * 3
    assert sorted(site.effects()) == ["A", "B", "C"]


def test_an_edit_in_a_nodes_place_ends_its_turn(sqlite):
    def turn(state):
        once("hold", sqlite.emit)
        interrupt("q1")

    with sqlite.open(chain(turn).add_edge("turn", "turn").compile) as client:
        client.start()
        client.update_state(CONFIG, {"log": []}, as_node="turn")
        client.invoke(None, CONFIG)
    assert len(set(sqlite.effects())) == 2


def release(node, *, joined=False, name="outer"):
    builder = StateGraph(State).add_node(name, node).add_edge(START, name)
    if joined:
        builder.add_node("a", idle).add_node("b", idle).add_edge(["a", "b"], name)
    return builder.compile


@pytest.mark.parametrize("joined_first", [False, True])
@pytest.mark.parametrize("way", ["nested", "called"])
def test_a_run_goes_on_under_other_edges(site, way, joined_first):
    node = holding(shapes.loop(paying(site)), way)
    with site.open(release(node, joined=joined_first)) as client:
        second = tickets(client.answer(client.start()["q1"], "yes"))["q2"]
    with site.open(release(node, joined=not joined_first)) as client:
        client.answer(second, "no")
        assert client.state() == "finished"
    assert site.effects() == ["q1=yes", "q2=no"]


def test_a_node_that_a_removed_join_started_goes_on(site):
    def build(joined):
        builder = StateGraph(State).add_node(shapes.asking(paying(site), "q1"))
        builder.add_node("a", idle).add_node("b", idle).add_edge(START, "a").add_edge(START, "b")
        return builder.add_edge(["a", "b"] if joined else "a", "pay").compile

    with site.open(build(True)) as client:
        ticket = client.start()["q1"]
    with site.open(build(False)) as client:
        client.answer(ticket, "yes")
        assert (client.state(), site.effects()) == ("finished", ["q1=yes"])


@pytest.mark.parametrize("where", ["root", "subgraph", "called"])
def test_a_renamed_node_is_refused_until_the_old_code_is_back(site, where):
    def build(name):
        inner = release(shapes.asking(paying(site), "q1"), name=name)
        return inner if where == "root" else release(holding(inner, where))

    with site.open(build("pay"), replay_safe=True) as client:
        ticket = client.start()["q1"]
    with site.open(build("pay_v2"), replay_safe=True) as client:
        with pytest.raises(OtherGraph, match="pay'"):
            client.answer(ticket, "yes")
        assert client.state() != "finished"
        assert client.prune(0) == 0
    with site.open(build("pay"), replay_safe=True) as client:
        client.answer(ticket, "yes")
    assert site.effects() == ["q1=yes"]


@pytest.mark.parametrize(("before", "after"), [(False, True), (True, False)])
@pytest.mark.parametrize("shape", [shapes.one_node, shapes.nested(shapes.two_nodes)])
def test_a_node_runs_again_only_if_both_releases_call_it_safe(site, shape, before, after):
    bank = Bank(TimeoutError())
    flow = shape(lambda *_: bank())
    with site.open(flow, replay_safe=True) as client:
        ticket = client.start()["q1"]
    with site.open(flow, replay_safe=before) as client, pytest.raises(TimeoutError):
        client.answer(ticket)
    with site.open(flow, replay_safe=after) as client:
        assert client.sweep()["order-1"].state == "in_doubt"
    assert len(bank.keys) == 1


def test_a_deploy_that_drops_idempotent_leaves_a_doubt(sqlite):
    bank = Bank(TimeoutError())
    for idempotent, error in ((True, TimeoutError), (False, InDoubt)):
        flow = chain(
            lambda s, idempotent=idempotent: {"log": [once("c", bank, idempotent=idempotent)]}
        )
        with sqlite.open(flow.compile, replay_safe=True) as client:
            with pytest.raises(error):
                client.start() if idempotent else client.recover(CONFIG)
            assert client.state() == ("interrupted" if idempotent else "in_doubt")


def test_named_graphs_keep_off_each_others_threads(site):
    bank = Bank(ConnectionError())
    flow = shapes.one_node(lambda *_: bank())
    with (
        site.open(flow, replay_safe=True, name="orders") as orders,
        site.open(flow, replay_safe=True, name="refunds") as refunds,
    ):
        ticket = orders.start()["q1"]
        assert refunds.pending() == []
        with suppress(ConnectionError):
            orders.answer(ticket)
        assert (refunds.sweep(), refunds.prune(0), list(orders.stalled())) == ({}, 0, ["order-1"])
        for call in (lambda: refunds.recover(CONFIG), refunds.start):
            with pytest.raises(OtherGraph, match="'orders'"):
                call()
    assert len(bank.keys) == 1


@pytest.mark.parametrize("way", ["nested", "shared", "called"])
def test_after_an_edit_each_turn_of_a_loop_has_its_own_call(sqlite, way):
    def pay(question, answer):
        return once("charge", lambda key: sqlite.emit(question))

    with sqlite.open(release(holding(shapes.loop(pay), way))) as client:
        client.answer(client.start()["q1"])
        client.update_state(CONFIG, {"log": []}, as_node=START)
        finish(client)
    assert sqlite.effects() == ["q1", "q2"]


@pytest.mark.parametrize("way", ["nested", "called"])
@pytest.mark.parametrize(("before", "after"), [(0, 1), (1, 0)])
def test_a_call_that_an_edit_moves_to_another_turn_is_in_doubt(sqlite, way, before, after):
    paying_turn = [before]

    def take_turn(state):
        if len(state["log"]) == paying_turn[0]:
            once("charge", lambda key: sqlite.emit(f"turn {len(state['log'])}"))
            interrupt("q1")
        return {"log": ["a turn"]}

    def inner(saver):
        builder = StateGraph(State).add_node(take_turn).add_edge(START, "take_turn")
        builder.add_conditional_edges("take_turn", lambda s: [] if s["log"][1:] else "take_turn")
        return builder.compile(checkpointer=saver)

    with sqlite.open(release(holding(inner, way))) as client:
        client.start()
        paying_turn[0] = after
        client.update_state(CONFIG, {"log": []}, as_node=START)
        [pause] = client.status(CONFIG).questions
        with pytest.raises(InDoubt, match="an earlier call like it did happen"):
            client.answer(pause.ticket, True)
        assert sqlite.effects() == [f"turn {before}"]
        client.retry(CONFIG)
    assert sqlite.effects() == [f"turn {before}", f"turn {after}"]


@pytest.mark.parametrize(("before", "after"), [("nested", "shared"), ("called", "nested")])
def test_a_subgraph_that_would_start_over_after_a_deploy_is_refused(sqlite, before, after):
    inner = shapes.loop(paying(sqlite))
    with sqlite.open(release(holding(inner, before))) as client:
        ticket = tickets(client.answer(client.start()["q1"]))["q2"]
    with sqlite.open(release(holding(inner, after))) as client, pytest.raises(OtherGraph):
        client.answer(ticket)
