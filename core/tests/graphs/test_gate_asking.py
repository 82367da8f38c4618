"""Questions bound to what they show, their expiry, their withdrawal, and the list of them."""

import itertools
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import gate_workflows as shapes
import pytest
from gate_rig import CONFIG, tickets
from gate_servers import wait_until
from gate_workflows import Bank, chain
from hypothesis import given, settings
from hypothesis import strategies as st
from langgraph.func import task
from langgraph.graph import START
from langgraph.types import Command, interrupt

from resumegate import (
    AlreadyAnswered,
    Expired,
    InvalidAnswer,
    TicketRequired,
    UnknownTicket,
    WrongState,
    ask,
    once,
)
from resumegate.engine.fingerprints import fingerprint


@pytest.fixture(params=[partial(ask, answer_type=str), interrupt], ids=["ask", "interrupt"])
def put(request):
    return request.param


@pytest.mark.parametrize("way", ["node", "subgraph", "task"])
def test_a_changed_question_is_asked_anew(site, way, put):
    amounts = iter([9, 9000, 9, 9, 9])

    def pay(state):
        cents = next(amounts)
        return {"log": [cents, put(cents), interrupt("survey?")]}

    flow = {
        "node": chain(pay).compile,
        "subgraph": shapes.nested(lambda _: chain(pay).compile)(None),
        "task": chain(lambda state: task(pay)(state).result()).compile,
    }[way]
    with site.open(flow) as client:
        first = client.start()[9]
        second = tickets(client.answer(first, "yes to 9"))[9000]
        third = tickets(client.answer(second, "no to 9000"))[9]
        assert [i.id for i in client.get_state(CONFIG).interrupts] == [third]
        with pytest.raises(AlreadyAnswered):
            client.answer(first, "yes to 9")
        survey = tickets(client.answer(third, "no to 9"))["survey?"]
        assert client.answer(survey, "fine") == {"log": [9, "no to 9", "fine"]}


def test_a_question_that_changes_unanswered_drops_its_ticket(sqlite, put):
    amounts = iter([9, 9000])
    with sqlite.open(chain(lambda state: {"log": [put(next(amounts))]}).compile) as client:
        shown = client.start()[9]
        client.invoke(None, CONFIG)
        with pytest.raises(UnknownTicket):
            client.answer(shown)


def test_a_fork_answers_only_the_same_question_anew(sqlite, put):
    amounts = iter([9, 9, 9, 9, 9000])
    with sqlite.open(chain(lambda state: {"log": [put(next(amounts))]}).compile) as client:
        ticket = client.start()[9]
        client.answer(ticket, "no")
        assert client.fork(CONFIG, {ticket: "yes"}) == {"log": ["yes"]}
        with pytest.raises(WrongState, match="same question"):
            client.fork(CONFIG, {ticket: "sure"})


def test_the_status_names_a_field_that_changes_and_it_can_be_made_not_binding(sqlite, put):
    times = itertools.count()
    flow = chain(lambda state: {"log": [put({"order": {"cents": 9, "at": next(times)}})]}).compile
    with sqlite.open(flow) as client:
        client.invoke({"log": []}, CONFIG)
        client.answer(client.pending()[0].ticket, "yes")
        status = client.status(CONFIG)
        assert status.questions[0].changed == ("order.at",)
        assert "'order.at'" in status.error and "not_binding" in status.error
    with sqlite.open(flow, not_binding=["at"]) as client:
        assert client.answer(status.questions[0].ticket, "yes") == {"log": ["yes"]}


def test_a_question_that_changes_while_its_neighbour_is_answered_drops_its_ticket(site, put):
    amounts = iter([9, 9000, 9000])
    builder = chain(shapes.asking(lambda *_: None, "q1"))
    builder.add_node("other", lambda state: {"log": [put(next(amounts))]}).add_edge(START, "other")
    with site.open(builder.compile) as client:
        asked = client.start()
        changed = tickets(client.answer(asked["q1"]))[9000]
        with pytest.raises(UnknownTicket):
            client.answer(asked[9], "yes to 9")
        assert "no" in client.answer(changed, "no")["log"]


def test_a_question_parked_without_the_gate_is_bound_too(site):
    amounts = iter([9, 9000])
    flow = chain(lambda state: {"log": [interrupt(next(amounts))]}).compile
    with site.open(flow, gate=False) as client:
        ticket = client.start()[9]
    with site.open(flow) as client:
        assert list(tickets(client.answer(ticket))) == [9000]


def test_ask_refuses_a_no_in_words_to_a_question_that_interrupt_stored(sqlite):
    with sqlite.open(chain(lambda state: {"log": [interrupt("q1")]}).compile) as client:
        ticket = client.start()["q1"]
    with sqlite.open(chain(lambda state: {"log": [ask("q1")]}).compile) as client:
        with pytest.raises(InvalidAnswer):
            client.answer(ticket, "no")
        assert client.answer(ticket, False) == {"log": [False]}


def test_continuing_passes_only_a_threads_first_breakpoint(site):
    steps = [shapes.asking(lambda *_: None, name=name) for name in ("draft", "pay")]
    flow = partial(chain(*steps).compile, interrupt_before=["draft", "pay"])
    with site.open(flow) as client:
        client.start()
        client.invoke(None, CONFIG)
        for again in (None, Command(update={"log": ["a note"]})):
            with pytest.raises(TicketRequired):
                client.invoke(again, CONFIG)
        assert client.status(CONFIG).next == ("pay",)
    with site.open(flow, allow_bare=True) as client:
        client.invoke(None, CONFIG)
        assert client.state() == "finished"


VALUES = st.recursive(
    st.none() | st.integers(-2, 2) | st.text("ab", max_size=2) | st.dates() | st.binary(max_size=1),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text("ab", max_size=1), inner),
    max_leaves=6,
)


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(VALUES, VALUES)
def test_fingerprints_are_equal_for_equal_values_alone(one, other):
    assert (fingerprint(one) == fingerprint(other)) == (one == other)
    assert fingerprint({"a": one, "b": other}) == fingerprint({"b": other, "a": one})


def test_an_object_without_a_value_is_no_question_or_identity():
    with pytest.raises(TypeError, match="across processes"):
        fingerprint({"order": object()})


@pytest.mark.parametrize("caught", [True, False])
def test_an_overdue_question_takes_no_answer_and_its_node_sees_that(saver_site, caught):
    def pay(state):
        try:
            return {"log": [ask("q1", expires_s=0.05)]}
        except Expired:
            if not caught:
                raise
            return {"log": ["expired"]}

    with saver_site.open(chain(pay).compile) as client:
        ticket = client.start()["q1"]
        wait_until(lambda: client.pending()[0].age_s > 0.05, "the question's end")
        for _ in range(2):
            with pytest.raises(Expired):
                client.answer(ticket)
            assert client.sweep() == {}
        assert client.state() == ("finished" if caught else "cancelled")
        assert client.get_state(CONFIG).values["log"] == ["expired"] * caught
        assert "expired" in [entry.verdict for entry in client.answer_log(CONFIG)]


@pytest.mark.parametrize("replay_safe", [True, False])
@pytest.mark.parametrize("shape", [shapes.one_node, shapes.called(shapes.one_node)])
def test_a_malformed_answer_can_be_withdrawn(site, shape, replay_safe):
    with site.open(shape(lambda _, answer: answer["type"]), replay_safe=replay_safe) as client:
        ticket = client.start()["q1"]
        with pytest.raises(WrongState):
            client.withdraw(CONFIG, ticket)
        with pytest.raises(TypeError):
            client.answer(ticket, True)
        client.withdraw(CONFIG, ticket)
        assert ([q.ticket for q in client.pending()], client.stalled()) == ([ticket], {})
        assert client.answer(ticket, {"type": "no"}) == {"log": ["no"]}


@pytest.mark.parametrize("guarded", [True, False])
def test_an_answer_that_may_have_been_acted_on_stays(site, guarded):
    def pay(question, answer):
        once("charge", site.emit) if guarded else Bank(TimeoutError())()
        raise KeyError

    with site.open(shapes.one_node(pay), replay_safe=guarded) as client:
        ticket = client.start()["q1"]
        with pytest.raises((KeyError, TimeoutError)):
            client.answer(ticket)
        with pytest.raises(WrongState, match="cannot be withdrawn"):
            client.withdraw(CONFIG, ticket)


def test_pending_pages_through_every_open_question_once(site):
    configs = [{"configurable": {"thread_id": f"a:{number}"}} for number in range(5)]
    with site.open(shapes.parallel(lambda _, answer: answer)) as client:
        asked = [client.start(config) for config in configs]
        client.answer(asked[1].pop("q1"), True, configs[1])
        client.cancel(configs[2])
        del asked[2]
        for size in (1, 3, 100):
            listed = []
            while page := client.pending(size, after=listed[-1].cursor if listed else None):
                assert len(page) <= size
                listed += page
            assert sorted(q.ticket for q in listed) == sorted(t for a in asked for t in a.values())
            assert [q.thread_id for q in listed] == sorted(q.thread_id for q in listed)
        with pytest.raises(ValueError, match="cursor"):
            client.pending(after="page 2")


def test_sweepers_side_by_side_recover_each_run_once(site):
    def pay(question, answer):
        if site.first_time(answer):
            raise ConnectionError
        site.emit(answer)

    with site.open(shapes.one_node(pay), replay_safe=True) as client, ThreadPoolExecutor(3) as pool:
        for name in "abcd":
            config = {"configurable": {"thread_id": name}}
            with pytest.raises(ConnectionError):
                client.answer(client.start(config)["q1"], name, config)
        assert list(pool.map(lambda _: client.sweep(), range(3))) == [{}] * 3
    assert sorted(site.effects()) == list("abcd")


def test_a_run_that_always_fails_is_not_run_by_every_sweep(sqlite):
    with sqlite.open(
        chain(lambda s: sqlite.emit("ran") or 1 / 0).compile, replay_safe=True
    ) as client:
        with pytest.raises(ZeroDivisionError):
            client.start()
        for _ in range(5):
            assert "ZeroDivisionError" in client.sweep()["order-1"].error
    assert len(sqlite.effects()) == 3


def test_one_tasks_ordinary_error_does_not_excuse_anothers_lost_reply(sqlite):
    def pay(question, answer):
        sqlite.mark(question)
        sqlite.wait_for("q1"), sqlite.wait_for("q2")
        raise KeyError if question == "q1" else TimeoutError

    with sqlite.open(shapes.parallel(pay)) as client:
        asked = client.start()
        with pytest.raises((KeyError, TimeoutError)):
            client.invoke(Command(resume=dict.fromkeys(asked.values(), True)), CONFIG)
        with pytest.raises(WrongState, match="cannot be withdrawn"):
            client.withdraw(CONFIG, asked["q2"])
