"""Nothing begins that the gate has not let in, and what it cannot vouch for is refused."""

import asyncio
import gc
import sqlite3
from contextlib import closing, suppress

import gate_agents as agents
import gate_workflows as shapes
import pytest
from gate_rig import CONFIG, Client
from gate_servers import wait_until
from gate_workflows import Bank, State, chain
from langchain.agents import create_agent
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphDrained, GraphRecursionError
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.runtime import RunControl, get_runtime
from langgraph.types import Command, Send, interrupt

from resumegate import AlreadyAnswered, Unsupported, WrongState, gated, once
from resumegate.langchain import OnceMiddleware

echoing = shapes.one_node(lambda question, answer: answer)


def around(node, **options):
    return StateGraph(State).add_node("outer", node, **options).add_edge(START, "outer")


@pytest.mark.parametrize("given", ["with the call", "by copy", "in a called graph", "at its end"])
def test_no_recovery_passes_a_breakpoint(site, given):
    flaky = Bank(ConnectionError())

    def draft(state):
        flaky()

    def pay(state):
        site.emit("paid")

    flow, options = chain(draft, pay).compile, {}
    if given == "with the call":
        options = {"interrupt_after": ["draft"]}
    elif given == "in a called graph":
        hidden = [chain(draft, pay).compile()]
        flow = around(lambda state: hidden[0].invoke(state, interrupt_before=["pay"])).compile
    elif given == "at its end":
        builder = around(chain(draft).compile(interrupt_after=["draft"]))
        flow = builder.add_node(pay).add_edge("outer", "pay").compile
    with site.open(flow, replay_safe=True) as client:
        stops = {"interrupt_before_nodes": ["pay"]} if given == "by copy" else {}
        with pytest.raises(ConnectionError):
            client.graph.copy(stops).invoke({"log": []}, CONFIG, **options)
        assert (client.sweep(), client.sweep(), site.effects()) == ({}, {}, [])
        [question] = client.pending()
        client.answer(question.ticket)
        assert (question.breakpoint, client.state(), site.effects()) == (True, "finished", ["paid"])


@pytest.mark.parametrize("nested", [False, True])
def test_an_error_handler_is_a_node_of_its_own(site, nested):
    bank = Bank(TimeoutError())
    builder = around(lambda state: 1 / 0, error_handler=lambda state: {"log": [bank()]})
    if nested:
        builder = StateGraph(State).add_node("sub", builder.compile()).add_edge(START, "sub")
    with site.open(builder.compile, replay_safe={"outer"}) as client:
        with pytest.raises(TimeoutError):
            client.start()
        [doubt] = client.sweep()["order-1"].doubts
        assert doubt.node.endswith("__error_handler__outer")
        assert client.resolve(CONFIG, {"log": ["seen"]}) == {"log": ["seen"]}
    assert len(bank.keys) == 1


@pytest.mark.parametrize("way", ["root", "subgraph", "called"])
def test_a_drained_run_is_listed_and_its_caller_is_not_run_again_unasked(site, way):
    control = RunControl()

    def review(state):
        control.request_drain()

    def caller(state):
        site.emit("mail")
        return hidden[0].invoke(state)

    builder = chain(review, lambda state: site.emit("paid"))
    hidden = [builder.compile()]
    builder = {"root": builder, "subgraph": around(hidden[0]), "called": around(caller)}[way]
    with site.open(builder.compile) as client:
        with pytest.raises(GraphDrained):
            client.invoke({"log": []}, CONFIG, control=control)
        assert "GraphDrained" in client.stalled()["order-1"].error
        assert list(client.sweep()) == (["order-1"] if way == "called" else [])
    assert site.effects() == (["mail"] if way == "called" else ["paid"])


def test_a_run_that_hit_the_recursion_limit_is_listed(site):
    with site.open(chain(lambda state: {}).add_edge("<lambda>", "<lambda>").compile) as client:
        with pytest.raises(GraphRecursionError):
            client.invoke({"log": []}, {**CONFIG, "recursion_limit": 3})
        status = client.stalled()["order-1"]
        assert (status.state, status.error[:19]) == ("interrupted", "GraphRecursionError")


def test_a_shared_subgraph_does_not_hand_the_last_orders_answer_to_the_next(site):
    flow = shapes.nested(shapes.one_node, checkpointer=True)(lambda _, answer: site.emit(answer))
    with site.open(flow, replay_safe=True) as client:
        client.answer(client.start()["q1"], "first")
        with closing(client.graph.stream({"log": []}, CONFIG, stream_mode="values")) as stream:
            next(stream)
        assert (client.sweep(), client.state(), site.effects()) == ({}, "parked", ["first"])


def test_a_recovery_needs_the_runs_context(site):
    flaky = Bank(ConnectionError())

    def pay(state):
        return {"log": [flaky(), get_runtime().context["user"]]}

    with site.open(chain(pay).compile, replay_safe=True) as client:
        with pytest.raises(ConnectionError):
            client.invoke({"log": []}, CONFIG, context={"user": "ada"})
        assert "context" in client.sweep()["order-1"].error
        assert client.sweep(options_for=lambda thread: {"context": {"user": thread}}) == {}
        assert client.get_state(CONFIG).values["log"][-1] == "order-1"


def test_input_that_langgraph_would_take_for_a_resume_is_refused(sqlite):
    config = {**CONFIG, "metadata": {"run_id": "same"}}
    builder = chain(lambda state: sqlite.emit("paid"))
    with sqlite.open(lambda saver: builder.compile(saver, interrupt_before="*")) as client:
        client.start(config)
        with pytest.raises(WrongState, match="run_id"):
            client.start(config)
    assert sqlite.effects() == []


def test_ways_round_the_gate_are_refused():
    graph = echoing(InMemorySaver())
    app = gated(graph)
    with pytest.raises(Unsupported, match="hosted server"):
        app.invoke({}, {"configurable": {"thread_id": 1, "__pregel_checkpointer": InMemorySaver()}})
    app.checkpointer = InMemorySaver()
    with pytest.raises(Unsupported, match="another saver"):
        app.invoke({}, CONFIG)
    graph.astream = graph.astream
    with pytest.raises(Unsupported, match="replaced astream"):
        gated(graph)
    forgetful = shapes.nested(shapes.one_node, checkpointer=False)(None)
    with pytest.raises(Unsupported, match="checkpointer=False"):
        gated(forgetful(InMemorySaver())).invoke({}, CONFIG)


def test_a_misspelt_replay_safe_warns():
    with pytest.warns(UserWarning, match="'sub/pya'.*Did you mean 'sub/pay'"):
        gated(shapes.nested(shapes.one_node)(None)(InMemorySaver()), replay_safe={"sub", "sub/pya"})


@pytest.mark.parametrize("output", [{"id": "re_1"}, {"log": [], "typo": 1}, "re_1", [1]])
def test_an_output_that_fits_nothing_is_refused(sqlite, output):
    with sqlite.open(chain(lambda state: 1 / 0).compile) as client:
        with pytest.raises(ZeroDivisionError):
            client.start()
        with pytest.raises(ValueError, match="keys of the state"):
            client.resolve(CONFIG, output)
        assert client.status(CONFIG).error.startswith("ZeroDivisionError at test_")
        assert client.resolve(CONFIG, Command(update={"log": [1]})) == {"log": [1]}


def test_an_in_memory_saver_serves_sync_and_async_callers():
    bank = Bank()
    graph = shapes.nested(shapes.one_node)(lambda *_: once("charge", bank))(InMemorySaver())
    answer = Command(resume={Client(gated(graph)).start()["q1"]: True})

    async def race():
        calls = (gated(graph).ainvoke(answer, CONFIG) for _ in range(3))
        return await asyncio.gather(*calls, return_exceptions=True)

    assert [type(result) for result in asyncio.run(race())].count(AlreadyAnswered) == 2
    assert len(bank.keys) == 1


def test_the_collector_never_ends_a_stream_under_the_savers_lock(sqlite):
    with sqlite.open(chain(lambda state: {"log": [1]}).compile, replay_safe=True) as client:
        gc.collect()
        response = [client.graph.stream({"log": []}, CONFIG, stream_mode="values")]
        next(response[0])
        response.append(response)
        with client.graph.checkpointer.lock:
            del response
            gc.collect()
        wait_until(lambda: client.state() == "interrupted", "the dropped stream's release")
        assert client.recover(CONFIG) == {"log": [1]}


def test_a_caller_cancelled_while_it_is_admitted_leaves_no_lease(make_site):
    async def cancel_at_once(graph, answer):
        request = asyncio.create_task(graph.ainvoke(answer, CONFIG))
        await asyncio.sleep(0)
        request.cancel()
        await asyncio.wait([request])

    with make_site("pg-async").open(echoing, replay_safe=True) as client:
        client.run(cancel_at_once(client.graph, Command(resume={client.start()["q1"]: 1})))
        assert client.recover(CONFIG) == {"log": [1]}


def test_the_applications_transaction_is_neither_joined_nor_committed(site):
    def expiry():
        return site.sql("SELECT expires_ms FROM resumegate_threads")[0][0]

    def pay(state):
        conn = client.graph.checkpointer.conn
        conn.execute("BEGIN")
        try:
            conn.execute("INSERT INTO orders VALUES (1)")
            with pytest.raises(Unsupported, match="transaction open"):
                once("charge", site.emit)  # It waits for many heartbeats first.
        finally:
            conn.execute("ROLLBACK")
        before = expiry()
        wait_until(lambda: expiry() > before, "a renewal")

    site.sql("CREATE TABLE orders (id INTEGER)")
    with site.open(chain(pay).compile, lease_s=0.3) as client:
        client.start()
        assert client.stalled() == {}
    assert (site.effects(), site.sql("SELECT * FROM orders")) == ([], [])


def test_events_count_what_happened_and_cannot_break_a_run(sqlite):
    seen = []

    def count(event):
        seen.append((event.kind, event.outcome))
        raise sqlite3.Error

    def pay(state):
        interrupt("q1")
        once("charge", sqlite.emit)

    with sqlite.open(chain(pay).compile, on_event=count) as client:
        ticket = client.start()["q1"]
        for _ in range(2):
            with suppress(AlreadyAnswered):
                client.answer(ticket)
    assert seen == [
        ("admitted", "start"),
        ("ended", "parked"),
        ("admitted", "answer"),
        ("call", "made"),
        ("ended", "finished"),
        ("refused", "AlreadyAnswered"),
    ]


def test_a_finished_handler_beside_a_question_does_not_run_again(site):
    builder = around(lambda state: 1 / 0, error_handler=lambda state: site.emit("handled"))
    builder.add_node(shapes.asking(lambda _, answer: answer, "q1")).add_edge(START, "pay")
    with site.open(builder.compile) as client:
        with suppress(ZeroDivisionError):  # 1.2.9 raises a parallel task's handled error too.
            client.start()
        assert client.answer(client.pending()[0].ticket, "yes") == {"log": ["yes"]}
    assert site.effects() == ["handled"]


def test_a_call_can_be_resolved_without_running_its_node_again(sqlite):
    bank = Bank(TimeoutError())
    flow = chain(lambda state: {"log": [sqlite.emit("mail"), once("charge", bank)]}).compile
    with sqlite.open(flow) as client:
        with pytest.raises(TimeoutError):
            client.start()
        client.resolve(CONFIG, "paid", go_on=False)
        assert client.resolve(CONFIG, {"log": ["by hand"]}) == {"log": ["by hand"]}
    assert sqlite.effects() == ["mail"]


def test_nothing_of_the_gates_shows_in_a_stream(sqlite):
    with sqlite.open(shapes.nested(shapes.one_node)(None)) as client:
        chunks = client.chunks({"log": []}, CONFIG, stream_mode="debug", subgraphs=True)
    assert chunks and "resumegate" not in repr(chunks)


def test_two_tasks_cannot_share_one_subgraphs_state(sqlite):
    builder = StateGraph(State).add_node("sub", echoing(True))
    builder.add_conditional_edges(START, lambda state: [Send("sub", state)] * 2)
    with sqlite.open(builder.compile) as client, pytest.raises(Unsupported, match="together"):
        client.start()


@pytest.mark.parametrize("trusted", [(), ("tools",)])
def test_the_middleware_does_not_vouch_for_a_graph_that_is_no_agent(sqlite, trusted):
    def wire(state):
        raise TimeoutError

    inner = chain(wire).compile()

    def billing():
        """Hand over to the billing graph."""
        return inner.invoke({"log": []})

    def supervisor(saver):
        middleware = [OnceMiddleware(read_only=["billing"])]
        return create_agent(agents.Model(), [billing], middleware=middleware, checkpointer=saver)

    with sqlite.open(supervisor, replay_safe=trusted) as client:
        with pytest.raises(TimeoutError):
            client.invoke(agents.say('[["billing", {}]]'), CONFIG)
        assert client.state() == ("interrupted" if trusted else "in_doubt")


def test_a_tasks_error_that_a_question_beside_it_hides_is_in_doubt(sqlite):
    @task
    def pay():
        sqlite.emit("paid")
        raise KeyError

    def node(state):
        paying, asking = pay(), task(lambda: interrupt("q1"))()
        paying.exception()
        return {"log": [asking.result(), paying.result()]}

    with sqlite.open(chain(node).compile) as client:
        client.start()
        assert client.stalled()["order-1"].state == "in_doubt"
