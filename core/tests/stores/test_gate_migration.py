"""Stores of schema 1, runs from before the gate, and roles that may not make tables."""

import sqlite3

import gate_workflows as shapes
import psycopg
import pytest
from gate_rig import CONFIG
from schema_1.orders import HERE, config_of, orders
from schema_1.orders import STATES as AS_WRITTEN

from resumegate import AlreadyAnswered, Unsupported, ddl, once

STATES = AS_WRITTEN | {"keyed": "in_doubt"}  # The age of its key is not known.


@pytest.fixture
def old(site):
    site.restore(HERE)
    return site


def finish(client, case):
    while questions := client.status(config_of(case)).questions:
        client.answer(questions[0].ticket, True, config_of(case))
    return client.get_state(config_of(case)).values["receipt"]


def test_every_thread_of_schema_1_opens_and_ends_rightly(old):
    keys = dict(old.sql("SELECT thread_id, key FROM resumegate_receipts"))
    answers = old.sql("SELECT count(*) FROM resumegate_answers")[0][0]
    with old.open(orders(old.emit), replay_safe=True) as client:
        assert {case: client.state(config_of(case)) for case in STATES} == STATES
        logs = [entry for case in STATES for entry in client.answer_log(config_of(case))]
        assert [entry.verdict for entry in logs].count("accepted") == answers
        assert [entry.by for entry in logs if entry.verdict == "cancel"] == ["clerk"]
        assert set(client.stalled()) == {"lost", "keyed", "paid", "drained"}
        assert {p.thread_id: p.value for p in client.pending()} == {
            "parked": "pay?",
            "held": "capture?",
            "in a task": "really?",
            "at a breakpoint": None,
        }
        assert list(client.sweep()) == ["lost", "keyed"]
        client.resolve(config_of("lost"), keys["lost"])
        client.retry(config_of("keyed"))
        assert {case: finish(client, case) for case in keys} == keys
        assert old.effects() == [keys["keyed"]]
        assert finish(client, "parked") == old.effects()[1]
        with pytest.raises(AlreadyAnswered):
            ticket = client.answer_log(config_of("finished"))[0].ticket
            client.answer(ticket, True, config_of("finished"))
        assert (client.stalled(), client.pending(), client.prune(0)) == ({}, [], len(STATES))


def test_a_call_of_schema_1_is_not_made_again_after_an_edit(old):
    with old.open(orders(old.emit), replay_safe=True) as client:
        inner = client.get_state(config_of("held"), subgraphs=True).tasks[0].state.config
        client.update_state(inner, {"case": "held"}, as_node="__start__")
        finish(client, "held")
    assert old.effects() == []


def test_many_workers_migrate_together_and_the_old_ones_are_shut_out(old):
    racers = old.race(orders(old.emit), [lambda c: c.state(config_of("held"))] * 5)
    assert [racer.result() for racer in racers] == ["parked"] * 5
    assert old.sql("SELECT version FROM resumegate_schema") == [(3,)]
    with pytest.raises((sqlite3.Error, psycopg.Error), match="breakpoints"):
        old.sql("SELECT breakpoints FROM resumegate_threads")  # as schema 1 reads any thread


def test_the_printed_upgrade_is_the_gates_own(old):
    old.script(ddl("postgres" if old.dsn else "sqlite", after=1))
    with old.open(orders(old.emit), replay_safe=True) as client:
        assert {case: client.state(config_of(case)) for case in STATES} == STATES


def test_a_role_without_create_is_told_how_and_then_works(make_site):
    site = make_site("pg")
    [(schema,)] = site.sql("SELECT current_schema()")
    role, owner = f"worker_{schema}", site.dsn
    grant = f"GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {role}"
    site.sql(f"CREATE ROLE {role} LOGIN; GRANT USAGE ON SCHEMA {schema} TO {role}; {grant}")
    site.dsn = f"{owner} user={role}"
    with site.open(shapes.one_node(lambda *_: once("charge", site.emit))) as client:
        with pytest.raises(Unsupported, match="resumegate ddl postgres"):
            client.start()
        with psycopg.connect(owner, autocommit=True) as conn:
            conn.execute(ddl("postgres") + grant)
        ticket = client.start()["q1"]
        client.answer(ticket)
        with pytest.raises(AlreadyAnswered):
            client.answer(ticket)
        assert [entry.verdict for entry in client.answer_log(CONFIG)][-1] == "AlreadyAnswered"
    keyless = site.sql(
        "SELECT tablename FROM pg_tables WHERE schemaname = current_schema() AND NOT EXISTS "
        "(SELECT FROM pg_index WHERE indisprimary AND indrelid = to_regclass(tablename))"
    )
    assert (len(site.effects()), keyless) == (1, [])


def test_runs_from_before_the_gate_are_listed(site):
    def pay(question, answer):
        return 1 / answer

    configs = {name: config_of(name) for name in ("parked", "failed", "finished")}
    with site.open(shapes.one_node(pay), gate=False) as client:
        asked = {name: client.start(config)["q1"] for name, config in configs.items()}
        client.answer(asked["finished"], 1, configs["finished"])
        with pytest.raises(ZeroDivisionError):
            client.answer(asked["failed"], 0, configs["failed"])
    with site.open(shapes.one_node(pay)) as client:
        assert {name: s.state for name, s in client.stalled().items()} == {"failed": "in_doubt"}
        [question] = client.pending()
        assert client.answer(question.ticket, 1, configs["parked"]) == {"log": [1.0]}


@pytest.mark.parametrize("kind", ["sqlite", "pg", "memory"])
def test_deleting_a_thread_deletes_its_answers_but_not_an_open_call(make_site, kind):
    def pay(question, answer):
        return once(question, lambda key: answer if question == "q1" else lose())

    def lose():
        raise TimeoutError

    with make_site(kind).open(shapes.nested(shapes.loop)(pay)) as client:
        client.start(config_of("other"))
        first = client.start()["q1"]
        with pytest.raises(TimeoutError):
            client.answer(client.answer(first, "secret")["__interrupt__"][0].id)
        client.graph.checkpointer.delete_thread("order-1")
        assert client.answer_log(CONFIG) == []
        status = client.stalled()["order-1"]
        assert (status.state, [doubt.once for doubt in status.doubts]) == ("unknown", ["q2"])
        assert [question.thread_id for question in client.pending()] == ["other"]
        client.retry(CONFIG)
        assert client.start() and not client.stalled()
