"""What callers and operators may do, and what they are told."""

import asyncio
import operator
from typing import Annotated

import gate_workflows as shapes
import langgraph.types
import pytest
from gate_rig import CONFIG, SAVERS, instrumented, tickets
from gate_workflows import State, chain
from langgraph.config import get_config
from langgraph.graph import START, StateGraph
from langgraph.types import Command, RetryPolicy, interrupt
from pydantic import BaseModel

from resumegate import (
    AlreadyAnswered,
    Cancelled,
    InDoubt,
    InvalidState,
    LeaseLost,
    Pruned,
    TicketRequired,
    UnknownTicket,
    WrongState,
    aonce,
    once,
)


def echo(question, answer):
    return answer


def failing_once(site):
    def pay(question, answer):
        if site.first_time(question):
            raise ConnectionError
        return answer

    return pay


def test_a_bare_answer_is_taken_only_where_it_cannot_be_stale(sqlite):
    with sqlite.open(shapes.two_questions(echo)) as client:
        client.start()
        with pytest.raises(TicketRequired, match="mangled ticket"):
            client.invoke(Command(resume={"undefined": False}), CONFIG)
        client.invoke(Command(resume="ok"), CONFIG)
        with pytest.raises(TicketRequired):
            client.invoke(Command(resume=True), CONFIG)
    with sqlite.open(shapes.two_questions(echo), allow_bare=True) as client:
        assert client.invoke(Command(resume={"ok": 1}), CONFIG) == {"log": ["ok", {"ok": 1}]}


def test_a_stray_key_is_never_taken_for_an_answer(sqlite):
    with sqlite.open(shapes.one_node(echo)) as client:
        ticket = client.start()["q1"]
        for stray in ({"f" * 32: False}, {ticket: False, "note": "x"}):
            with pytest.raises(UnknownTicket):
                client.invoke(Command(resume=stray), CONFIG)
        assert client.answer(f" {ticket.upper()}\n", None) == {"log": [None]}


def test_an_ungated_bare_answer_is_not_given_to_the_next_question(sqlite):
    with sqlite.open(shapes.two_questions(echo), gate=False) as client:
        client.start()
        client.invoke(Command(resume=True), CONFIG)
    with sqlite.open(shapes.two_questions(echo)) as client:
        assert "q2" in tickets(client.invoke(None, CONFIG))
        with pytest.raises(TicketRequired):
            client.invoke(Command(resume=True), CONFIG)


@pytest.mark.parametrize("bare", [True, False])
def test_a_run_that_failed_without_the_gate_is_adopted_in_doubt(sqlite, bare):
    flow = shapes.one_node(failing_once(sqlite))
    with sqlite.open(flow, gate=False) as client:
        ticket = client.start()["q1"]
        answer = Command(resume="yes" if bare else {ticket: "yes"})
        with pytest.raises(ConnectionError):
            client.invoke(answer, CONFIG)
    with sqlite.open(flow) as client:
        assert client.state() == "in_doubt"
        assert client.retry(CONFIG) == {"log": ["yes"]}


@pytest.mark.parametrize("version", ["v1", "v2"])
@pytest.mark.parametrize("mode", ["updates", "values", ["custom", "debug"]])
def test_a_question_can_be_answered_while_its_stream_is_open(sqlite, mode, version):
    with sqlite.open(shapes.nested(shapes.two_questions)(echo), wait_s=0) as client:
        answer = Command(resume={client.start()["q1"]: 1})
        options = {"stream_mode": mode, "version": version, "subgraphs": True}
        stream = client.graph.stream(answer, CONFIG, **options)
        chunk = next(chunk for chunk in stream if "q2" in repr(chunk))
        [question] = client.status(CONFIG).questions
        assert question.ticket in repr(chunk)
        assert client.answer(question.ticket, 2) == {"log": [1, 2]}


def test_a_dropped_stream_leaves_a_run_that_anybody_can_finish(sqlite):
    with sqlite.open(shapes.two_nodes(echo), replay_safe={"pay"}) as client:
        stream = client.graph.stream(Command(resume={client.start()["q1"]: 1}), CONFIG)
        next(stream)
        stream.close()
        assert client.recover(CONFIG) == {"log": [1, 1]}


def test_a_cancelled_task_releases_its_lease_and_aonce_is_in_doubt(make_site):
    site, entered = make_site("pg-async"), asyncio.Event()

    async def charge(key):
        entered.set()
        await asyncio.Event().wait()

    async def pay(state):
        return {"log": [await aonce("charge", charge)]}

    async def cancel_in_the_call(graph):
        task = asyncio.create_task(graph.ainvoke({"log": []}, CONFIG))
        await entered.wait()
        task.cancel()
        await asyncio.wait([task])

    with site.open(chain(pay).compile, replay_safe=True) as client:
        client.run(cancel_in_the_call(client.graph))
        assert [doubt.once for doubt in client.status(CONFIG).doubts] == ["charge"]
        assert client.resolve(CONFIG, "seen") == {"log": ["seen"]}


def test_batch_copies_and_events_go_through_the_gate(make_site):
    with make_site("sqlite-async").open(shapes.one_node(echo)) as client:
        answer = Command(resume={client.start()["q1"]: 1})
        results = client.batch([answer] * 3, CONFIG, return_exceptions=True)
        assert sorted(type(r).__name__ for r in results) == ["AlreadyAnswered"] * 2 + ["dict"]
        copy = client.graph.with_config(CONFIG)
        with pytest.raises(AlreadyAnswered):
            copy.invoke(answer)

        async def events():
            return [event async for event in copy.astream_events(answer)]

        with pytest.raises(AlreadyAnswered):
            client.run(events())


def test_the_update_that_came_with_an_answer_survives_a_failed_write(sqlite):
    def at(point):
        if point == "before put_writes" and armed:
            raise ConnectionError(armed.pop())

    armed, saver_class = [], instrumented(SAVERS["sqlite"], at)
    with sqlite.open(shapes.one_node(echo), saver_class=saver_class, replay_safe=True) as client:
        answer = Command(resume={client.start()["q1"]: "yes"}, update={"log": ["note"]})
        armed.append("dropped")
        with pytest.raises(ConnectionError):
            client.invoke(answer, CONFIG)
        assert client.invoke(None, CONFIG) == {"log": ["note", "yes"]}


@pytest.mark.parametrize("where", ["before", "after", "per call", "subgraph"])
def test_a_crash_at_a_breakpoint_does_not_pass_it(sqlite, where):
    def check(state):
        return {"log": ["checked"]}

    def pay(state):
        sqlite.emit("paid")

    def flow(saver):
        if where == "subgraph":
            inner = chain(check, pay).compile(interrupt_before=["pay"])
            return StateGraph(State).add_node("s", inner).add_edge(START, "s").compile(saver)
        stops = {"before": {"interrupt_before": ["pay"]}, "after": {"interrupt_after": ["check"]}}
        return chain(check, pay).compile(saver, **stops.get(where, {}))

    with sqlite.open(flow, replay_safe=True) as client:
        client.invoke({"log": []}, CONFIG, interrupt_before=["pay"] * (where == "per call"))
        sqlite.sql("UPDATE resumegate_threads SET phase = 'running', expires_ms = 0")
        with pytest.raises(WrongState):
            client.recover(CONFIG)
        [question] = client.status(CONFIG).questions
        with pytest.raises(ValueError):
            client.answer(question.ticket, False)
        assert (question.breakpoint, sqlite.effects()) == (True, [])
        client.answer(question.ticket)
        assert (client.state(), sqlite.effects()) == ("finished", ["paid"])


def test_an_edit_pauses_the_run_and_an_old_checkpoint_needs_a_fork(make_site):
    with make_site("pg-async").open(shapes.two_nodes(echo)) as client:
        ticket = client.start()["q1"]
        edited = client.update_state(CONFIG, {"log": ["edit"]}, as_node="approve")
        with pytest.raises(UnknownTicket):
            client.answer(ticket)
        assert client.invoke(None, edited) == {"log": ["edit", "edit"]}
        with pytest.raises(WrongState):
            client.invoke(None, edited)
        assert client.fork(edited) == {"log": ["edit", "edit"]}
        with pytest.raises(AlreadyAnswered):
            client.fork(edited)
        assert client.fork(edited, fork_id="again") == {"log": ["edit", "edit"]}


def test_a_subgraph_can_be_edited(sqlite):
    with sqlite.open(shapes.nested(shapes.two_nodes)(echo)) as client:
        client.start()
        inner = client.get_state(CONFIG, subgraphs=True).tasks[0].state.config
        edited = client.update_state(inner, {"log": ["edit"]}, as_node="approve")
        assert client.invoke(None, edited) == {"log": ["edit", "edit"]}


def test_doubts_are_resolved_one_at_a_time(make_site):
    site = make_site("sqlite")

    def pay(question, answer):
        site.mark(question)
        site.wait_for("q1"), site.wait_for("q2")
        raise ConnectionError

    with site.open(shapes.nested(shapes.parallel)(pay)) as client:
        answers = Command(resume=dict.fromkeys(client.start().values(), True))
        with pytest.raises(ConnectionError):
            client.invoke(answers, CONFIG)
        with pytest.raises(WrongState):
            client.resolve(CONFIG, {})
        with pytest.raises(InDoubt):
            client.update_state(CONFIG, {"log": []})
        assert client.resolve(CONFIG, {"log": [1]}, node="sub/q1") == {"log": []}
        assert [doubt.node for doubt in client.status(CONFIG).doubts] == ["sub/q2"]
        assert client.resolve(CONFIG, {"log": [2]}) == {"log": [1, 2, "joined"]}


def test_cancel_fences_a_live_owner_and_new_input_starts_again(sqlite):
    def pay(question, answer):
        client.cancel(CONFIG)
        return once("charge", sqlite.emit)

    with sqlite.open(shapes.one_node(pay)) as client:
        with pytest.raises(LeaseLost):
            client.answer(client.start()["q1"])
        with pytest.raises(Cancelled):
            client.invoke(None, CONFIG)
        assert (client.state(), sqlite.effects()) == ("cancelled", [])
        assert client.start() and client.state() == "parked"


def test_once_numbers_its_calls_and_keeps_keys_across_retries(sqlite):
    def call(key):
        sqlite.emit(key)
        if len(sqlite.effects()) == 2:
            raise ConnectionError
        return key

    def pay(state):
        return {"log": [once("charge", call, idempotent=True) for _ in range(2)]}

    builder = StateGraph(State).add_edge(START, "pay")
    builder.add_node(pay, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    with sqlite.open(builder.compile) as client:
        first, second = client.invoke({"log": []}, CONFIG)["log"]
    assert first != second
    assert sqlite.effects() == [first, second, second]


@pytest.mark.parametrize("kind", ["sqlite", "sqlite-async"])
def test_a_subgraph_without_checkpoints_runs(make_site, kind):
    flow = shapes.nested(lambda _: chain(lambda state: {"log": [1]}).compile, False)(None)
    with make_site(kind).open(flow) as client:
        assert client.invoke({"log": []}, CONFIG) == {"log": [1]}


def test_once_says_where_it_cannot_work(sqlite):
    flow = shapes.one_node(lambda *_: once("charge", sqlite.emit))
    with pytest.raises(RuntimeError, match="outside a gated run"):
        once("charge", sqlite.emit)
    with (
        sqlite.open(flow, gate=False) as client,
        pytest.raises(RuntimeError, match="outside a gated"),
    ):
        client.answer(client.start()["q1"])
    forgetful = shapes.nested(lambda _: chain(lambda s: once("c", sqlite.emit)).compile, False)
    with (
        sqlite.open(forgetful(None)) as client,
        pytest.raises(TypeError, match="checkpointer=False"),
    ):
        client.start({"configurable": {"thread_id": "another"}})
    assert sqlite.effects() == []


def test_pruning_spares_live_runs_and_lets_no_duplicate_through(site):
    configs = {name: {"configurable": {"thread_id": name}} for name in ("", "b", "doubt", "parked")}
    with site.open(shapes.one_node(failing_once(site))) as client:
        asked = {name: client.start(config)["q1"] for name, config in configs.items()}
        with pytest.raises(ConnectionError):
            client.answer(asked["doubt"], 1, configs["doubt"])
        for name in ("", "b"):
            client.answer(asked[name], 1, configs[name])
        assert [client.prune(3600), client.prune(0, batch=1), client.prune(0)] == [0, 2, 0]
        assert [type(entry.answer) for entry in client.answer_log(configs["b"])] == [Pruned]
        client.start(configs["b"])
        with pytest.raises(AlreadyAnswered):
            client.answer(asked["b"], 1, configs["b"])
        with pytest.raises(TicketRequired):
            client.invoke(Command(resume=1), configs["b"])
        assert list(client.stalled()) == ["doubt"]
        assert client.retry(configs["doubt"]) == {"log": [1]}


class Basket(BaseModel):
    log: Annotated[list[int], operator.iadd] = []


def test_validation_goes_through_reducers_and_covers_edits(sqlite):
    with sqlite.open(chain(shapes.asking(echo, "q1"), schema=Basket).compile) as client:
        ticket = tickets(client.invoke({"log": [1]}, CONFIG))["q1"]
        with pytest.raises(InvalidState):
            client.update_state(CONFIG, {"log": ["x"]})
        bad = Command(resume={ticket: 2}, update={"log": ["x"]})
        with pytest.raises(InvalidState):
            client.invoke(bad, CONFIG)
        assert client.answer(ticket, 2) == {"log": [1, 2]}


@pytest.mark.parametrize("validate", [True, lambda state: isinstance(state["log"], list)])
def test_a_typed_dict_is_validated_on_request(sqlite, validate):
    from typing_extensions import TypedDict

    class Plain(TypedDict):
        log: list

    flow = chain(lambda state: {"log": 5}, schema=Plain).compile
    with sqlite.open(flow, validate=validate) as client:
        with pytest.raises(InvalidState):
            client.start()
        assert client.get_state(CONFIG).values == {"log": []}


if hasattr(langgraph.types, "_validate_resume"):

    def test_an_answer_that_breaks_the_response_schema_is_withdrawn(sqlite):
        flow = chain(lambda state: {"log": [interrupt("q1", response_schema=int)]}).compile
        with sqlite.open(flow) as client:
            ticket = client.start()["q1"]
            with pytest.raises(ValueError):
                client.answer(ticket, "many")
            assert client.answer(ticket, 3) == {"log": [3]}


def test_a_bare_answer_to_an_abandoned_question_does_not_approve_the_next_run(sqlite):
    with sqlite.open(shapes.two_questions(echo)) as client:
        client.start()
        client.start()
        with pytest.raises(TicketRequired):
            client.invoke(Command(resume="meant for the first run"), CONFIG)


@pytest.mark.parametrize("given", [{}, {"tenant": "south"}, {"tenant": "north", "trace": 2}])
def test_a_recovery_needs_the_configurable_values_that_the_run_had(sqlite, given):
    connect = shapes.Bank(ConnectionError())

    def pay(*_):
        connect()
        sqlite.emit(get_config()["configurable"].get("tenant", "default"))

    def config(**values):
        return {"configurable": CONFIG["configurable"] | values}

    with sqlite.open(shapes.one_node(pay), replay_safe=True, not_binding=["trace"]) as client:
        with pytest.raises(ConnectionError):
            client.answer(client.start()["q1"], True, config(tenant="north", trace=1))
        left = client.sweep(config=config(**given))
    if given.get("tenant") == "north":
        assert (left, sqlite.effects()) == ({}, ["north"])
    else:
        assert "['tenant']" in left["order-1"].error and not sqlite.effects()
