"""The gate on real databases: set-up, fences, faults and odd connections."""

import sqlite3
from contextlib import contextmanager
from typing import Annotated

import gate_servers
import gate_workflows as shapes
import psycopg
import pytest
from gate_rig import CONFIG, SAVERS, Client, Worker
from gate_servers import wait_until
from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph

from resumegate import AlreadyAnswered, LeaseLost, Unsupported, _core, gated, once
from resumegate.engine.store.records import Thread

echoing = shapes.one_node(lambda question, answer: answer)


@pytest.mark.parametrize("listing", ["stalled", "pending"])
def test_a_listing_does_no_more_work_among_more_runs_that_have_ended(listing, monkeypatch):
    monkeypatch.setattr("resumegate.langgraph.listings._FEW_CHECKPOINTS", 1)
    connection, work = sqlite3.connect(":memory:", check_same_thread=False), []
    builder = StateGraph(shapes.State).add_node("pay", lambda _: once("charge", lambda key: None))
    app = gated(builder.add_edge(START, "pay").compile(SqliteSaver(connection)))
    for batch in (0, 1):
        for number in range(30):
            app.invoke({"log": []}, {"configurable": {"thread_id": f"{batch} {number}"}})
        getattr(app, listing)()
        work.append([])
        connection.set_progress_handler(lambda: work[-1].append(1), 1)
        assert not getattr(app, listing)()
        connection.set_progress_handler(None, 1)
    assert 0 < len(work[1]) < len(work[0]) + 30


def test_many_processes_make_the_tables_together(site):
    def start(number):
        return lambda client: list(client.start({"configurable": {"thread_id": number}}))

    racers = site.race(echoing, [start(number) for number in range(6)])
    assert [racer.result() for racer in racers] == [["q1"]] * 6


def test_newer_tables_are_refused(site):
    with site.open(echoing) as client:
        ticket = client.start()["q1"]
    site.sql("UPDATE resumegate_schema SET version = version + 1")
    with site.open(echoing) as client, pytest.raises(Unsupported, match="upgrade resumegate"):
        client.answer(ticket)


def test_what_cannot_be_fenced_is_refused(sqlite):
    for saver in (None, BaseCheckpointSaver()):
        with pytest.raises(Unsupported, match="SqliteSaver"):
            gated(echoing(saver))
    elsewhere = type("Elsewhere", (SAVERS["sqlite"],), {"put": lambda self, config, *_: config})
    with (
        sqlite.open(echoing, saver_class=elsewhere) as client,
        pytest.raises(Unsupported, match="could not fence"),
    ):
        client.start()


def test_the_users_graph_and_saver_stay_as_they_were(sqlite):
    with sqlite.open(echoing, gate=False) as plain:
        saver = plain.graph.checkpointer
        saver.setup()
        before = dict(vars(plain.graph)), dict(plain.graph.nodes), dict(vars(saver)), type(saver)
        client = Client(gated(plain.graph, validate=lambda state: True))
        client.answer(client.start()["q1"])
        assert (vars(plain.graph), plain.graph.nodes, vars(saver), type(saver)) == before


def test_a_wrapper_set_on_the_instance_is_called_and_fenced(saver_site):
    site, name = saver_site, "aput_writes" if saver_site.is_async else "put_writes"
    with site.open(echoing) as client:
        ticket, saver = client.start()["q1"], client.graph.checkpointer
        stock = getattr(saver, name)

        def overtaken(*args):
            site.sql("UPDATE resumegate_threads SET token = token + 1")
            return stock(*args)

        setattr(saver, name, overtaken)
        with pytest.raises(LeaseLost):
            client.answer(ticket)
        assert client.get_state(CONFIG).values == {"log": []}


def test_thread_ids_and_answers_stay_data(site):
    text = "'; DROP TABLE resumegate_threads; -- %s ? {now} \\ \U0001f4b8"
    config = {"configurable": {"thread_id": text}, "metadata": {"answered_by": text}}
    with site.open(shapes.one_node(lambda _, answer: once(text, lambda key: answer))) as client:
        answer = {text: b"\0\xff"}
        assert client.answer(client.start(config)["q1"], answer, config) == {"log": [answer]}
        assert [(entry.by, entry.answer) for entry in client.answer_log(config)] == [(text, answer)]


def test_the_guards_do_what_the_core_defines(site):
    with site.open(echoing) as client:
        client.start()
        store, own = client.graph._gate.store, client.graph._gate.tables

        def read():
            return store.block(own.thread("order-1"))

        for phase in ("running", "settled", "broken"):
            for token, settled in [(t, s) for t in (6, 7, 8) for s in (None, True, False)]:
                stale = read()
                row = stale._replace(thread=Thread(stale.thread.revision + 1, 7, phase, 5))
                swap = own.sql.swap("order-1", stale.thread, row.thread)
                for _ in range(2):
                    expected = _core.unchanged(stale.thread, read().thread)
                    assert store.block(store.commit(swap)) == expected
                if settled is None:
                    guard = own.sql.renew("order-1", token, 1000)
                else:
                    guard = own.sql.release("order-1", token, settled=settled)
                earliest_ms = read().now_ms
                passed, after = store.block(store.commit(guard)), read()
                allowed = {
                    _core.renew(row.thread, token, now_ms, 1000)
                    if settled is None
                    else _core.release(row.thread, token, settled, now_ms)
                    for now_ms in range(earliest_ms, after.now_ms + 1)
                }
                assert (after.thread if passed else None) in allowed
                assert passed or after.thread == row.thread


@pytest.mark.parametrize("kind", ["sqlite", "pg-async"])
def test_a_slow_node_has_its_lease_renewed(make_site, kind):
    site = make_site(kind)

    def expiry():
        return site.sql("SELECT expires_ms FROM resumegate_threads")[0][0]

    def pay(question, answer):
        first = expiry()
        wait_until(lambda: expiry() > first + 300, "three leases' worth of renewals")

    with site.open(shapes.one_node(pay), lease_s=0.1) as client:
        assert client.answer(client.start()["q1"]) == {"log": [None]}


@pytest.mark.parametrize("lost", ["admit", "intent", "receipt"])
def test_a_lost_commit_reply_repeats_nothing(sqlite, lost):
    @contextmanager
    def around(name):
        yield
        if name == lost and armed:
            raise ConnectionError

    flow, armed = shapes.one_node(lambda *_: once("charge", sqlite.emit)), False
    with sqlite.open(flow, around_store=around, replay_safe=True) as client:
        ticket, armed = client.start()["q1"], True
        with pytest.raises(ConnectionError):
            client.answer(ticket)
        armed = False
        sqlite.expire_leases()
        assert client.state() == ("in_doubt" if lost == "intent" else "interrupted")
        client.retry(CONFIG)
    assert len(sqlite.effects()) == 1


def test_an_unreachable_store_fails_closed_and_a_new_connection_serves(site):
    with site.open(shapes.one_node(lambda question, _: site.emit(question))) as client:
        ticket, saver = client.start()["q1"], client.graph.checkpointer
        saver.conn.close()
        with pytest.raises((sqlite3.Error, psycopg.Error)):
            client.answer(ticket)
        assert site.effects() == []
        with site.open(echoing, gate=False) as other:
            saver.conn = other.graph.checkpointer.conn
            client.answer(ticket)
    assert site.effects() == ["q1"]


@pytest.mark.parametrize("kind", ["pg", "pg-async"])
def test_a_write_too_large_for_one_statement_is_fenced_whole(make_site, kind):
    site, keys = make_site(kind), [f"k{number}" for number in range(70)]

    def wide(state):
        if site.first_time("overtake"):
            site.sql("UPDATE resumegate_threads SET token = token + 1, expires_ms = 0")
        return {key: [key] for key in keys}

    schema = type("Wide", (), {"__annotations__": dict.fromkeys(keys, list)})
    flow = StateGraph(schema).add_node(wide).add_edge(START, "wide").compile
    with site.open(flow) as client:
        with pytest.raises(LeaseLost):
            client.invoke({"k0": []}, CONFIG)
        assert client.get_state(CONFIG).values == {"k0": []}
        client.retry(CONFIG)
        assert client.get_state(CONFIG).values == {key: [key] for key in keys}


def test_postgres_in_pipeline_mode_works_and_without_autocommit_is_refused(make_site):
    site = make_site("pg")
    with PostgresSaver.from_conn_string(site.dsn, pipeline=True) as saver:
        client = Client(gated(echoing(saver)))
        ticket = client.start()["q1"]
        assert client.answer(ticket) == {"log": [True]}
        with pytest.raises(AlreadyAnswered):
            client.answer(ticket)
    with psycopg.connect(site.dsn) as conn, pytest.raises(Unsupported, match="autocommit"):
        gated(echoing(PostgresSaver(conn)))


def test_a_pool_without_autocommit_serves(make_site):
    site = make_site("pg-pool")
    site.connection_options["autocommit"] = False
    with site.open(shapes.one_node(lambda *_: once("charge", site.emit))) as client:
        client.answer(client.start()["q1"])
    assert len(site.effects()) == 1


def test_racers_behind_pgbouncer_in_transaction_mode_pay_once(make_site, gate_postgres):
    site = make_site("pg-pool")
    with psycopg.connect(gate_postgres, autocommit=True) as conn:
        PostgresSaver(conn).setup()
    with gate_servers.pgbouncer(gate_postgres) as site.dsn:
        site.connection_options["prepare_threshold"] = None
        flow = shapes.one_node(lambda *_: once("charge", site.emit))
        ticket = site.call(flow, Client.start)["q1"]
        results = [r.result() for r in site.race(flow, [lambda c: c.answer(ticket)] * 4)]
    assert [type(result) for result in results].count(AlreadyAnswered) == 3
    assert len(site.effects()) == 1


def test_a_resume_commits_no_more_often_than_without_the_gate(sqlite):
    commits = {}
    for gate in (False, True):
        config, statements = {"configurable": {"thread_id": str(gate)}}, []
        with sqlite.open(echoing, gate=gate) as client:
            ticket = client.start(config)["q1"]
            client.graph.checkpointer.conn.set_trace_callback(statements.append)
            client.answer(ticket, True, config)
            commits[gate] = statements.count("COMMIT")
            assert list(client.get_state_history(config))[1].tasks[0].result == {"log": [True]}
    assert commits == {False: 2, True: 2}


def test_a_finished_nodes_output_is_kept_when_its_step_fails(saver_site):
    site = saver_site

    def add(left, right):
        return left + right if not right or not site.first_time("reducer") else 1 / 0

    schema = type("Fragile", (), {"__annotations__": {"log": Annotated[list, add]}})
    node = shapes.asking(lambda question, _: site.emit(question), "q1")
    with site.open(shapes.chain(node, schema=schema).compile) as client:
        with pytest.raises(ZeroDivisionError):
            client.answer(client.start()["q1"])
        assert client.recover(CONFIG) == {"log": [None]}
    assert site.effects() == ["q1"]


@pytest.mark.parametrize("kind", ["sqlite", "pg", "pg-pool"])
def test_a_connection_that_has_crossed_a_fork_is_refused(make_site, kind):
    with make_site(kind).open(echoing) as client:
        ticket = client.start()["q1"]

        def answer():
            with pytest.raises(Unsupported, match="after the fork"):
                client.answer(ticket)

        Worker(answer).result()
        assert client.answer(ticket) == {"log": [True]}


def test_the_gates_commits_are_durable_on_a_postgres_connection_that_is_not(make_site):
    site = make_site("pg")
    site.dsn = site.dsn.replace("options=", "options='-csynchronous_commit=off ") + "'"
    with site.open(shapes.one_node(lambda *_: once("charge", str))) as client:
        client.setup()
        site.sql(
            "CREATE TABLE levels (level TEXT); CREATE FUNCTION note() RETURNS trigger AS $$ BEGIN "
            "INSERT INTO levels VALUES (current_setting('synchronous_commit')); RETURN NULL; END "
            "$$ LANGUAGE plpgsql; CREATE CONSTRAINT TRIGGER at_commit AFTER INSERT OR UPDATE ON "
            "resumegate_threads INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION note()"
        )
        client.answer(client.start()["q1"])
        shown = client.graph.checkpointer.conn.execute("SHOW synchronous_commit").fetchone()
    assert (set(site.sql("SELECT level FROM levels")), shown) == ({("on",)}, ("off",))


def test_the_gates_commits_are_durable_on_a_sqlite_connection_that_is_not(sqlite):
    with sqlite.open(shapes.one_node(lambda *_: once("charge", str))) as client:
        client.setup()
        conn, levels = client.graph.checkpointer.conn, ["PRAGMA synchronous = 0"]
        conn.execute(levels[0])
        conn.set_trace_callback(levels.append)
        client.answer(client.start()["q1"])
    settings = [sql for sql in levels if sql.startswith(("PRAGMA synchronous =", "COMMIT"))]
    before_commits = {settings[at - 1] for at, sql in enumerate(settings) if sql == "COMMIT"}
    assert (before_commits, settings[-1]) == ({"PRAGMA synchronous = 2"}, levels[0])
