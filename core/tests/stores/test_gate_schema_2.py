"""Stores of schema 2: every run of both gates opens, and ends rightly."""

import sqlite3

import psycopg
import pytest
from schema_2.refunds import HERE, RUNS, config_of, graph, handler

from resumegate import AlreadyAnswered, Approvals, InvalidAnswer, UnknownTicket, ddl

STATES = dict.fromkeys(RUNS, "in_doubt") | {
    "parked": "parked",
    "finished": "finished",
    "pruned": "finished",
    "cancelled": "cancelled",
    "unbegun": "interrupted",
    "paid": "interrupted",
}


@pytest.fixture(params=["on first use", "by the printed script"])
def old(request, site):
    site.restore(HERE)
    for approvals in (False, True) if request.param == "by the printed script" else ():
        site.script(ddl("postgres" if site.dsn else "sqlite", after=2, approvals=approvals))
    return site


def keys_in(site, table):
    return dict(site.sql(f"SELECT thread_id, key FROM resumegate_{table}"))


def test_the_graphs_threads(old):
    keys = keys_in(old, "receipts")
    with old.open(graph(old.emit), replay_safe=True) as client:
        assert {run: client.state(config_of(run)) for run in RUNS} == STATES
        assert set(client.sweep()) == {"lost", "keyed", "declined"}
        assert client.resolve(config_of("lost"), "by hand")["receipt"] == "by hand"
        for run in ("keyed", "declined"):
            assert client.retry(config_of(run))["receipt"] == keys[run]
        assert client.get_state(config_of("paid")).values["receipt"] == keys["paid"]
        [question] = client.pending()
        with pytest.raises(InvalidAnswer):
            client.answer(question.ticket, "no", config_of("parked"))
        assert client.answer(question.ticket, True, config_of("parked"))["receipt"]
        [accepted] = client.answer_log(config_of("finished"))
        with pytest.raises(AlreadyAnswered):
            client.answer(accepted.ticket, True, config_of("finished"))
        ticket = client.invoke({"run": "pruned"}, config_of("pruned"))["__interrupt__"][0].id
        assert client.answer(ticket, True, config_of("pruned"))["receipt"] == keys["pruned"]
        assert (accepted.by, client.stalled(), client.prune(0)) == ("clerk", {}, len(RUNS))
    assert len(old.effects()) == 4
    with pytest.raises((sqlite3.Error, psycopg.Error), match="graph"):
        old.sql("SELECT graph FROM resumegate_threads")  # as schema 2 reads any thread


def test_the_runs_of_approvals(old):
    keys, approvals = keys_in(old, "approvals_receipts"), Approvals(old.dsn or old.folder / "db")
    approve = handler(approvals, old.emit)
    assert {run: approvals.status(run).state for run in RUNS} == STATES | {"parked": "unknown"}
    assert set(approvals.sweep(approve)) == {"lost", "keyed", "declined"}
    approvals.resolve("lost", keys["lost"], "by hand")
    for run in ("keyed", "declined"):
        approvals.retry(run, keys[run])
        assert approve(run) == keys[run]
    assert approve("lost") == "by hand"

    with pytest.raises(UnknownTicket, match=r"approvals\.ask.*CHANGELOG"):
        approve("parked")
    for run in ("parked", "finished", "pruned", "cancelled"):  # The upgrade step.
        approvals.ask(run, "q1", "Refund it?", permits=("refund", {"cents": 250}))
    approve("parked")
    for run in RUNS:
        with pytest.raises(AlreadyAnswered):
            approve(run)
    assert [call.key for call in approvals.log("finished")[0].calls] == [keys["finished"]]
    assert (approvals.stalled(), approvals.pending(), len(old.effects())) == ({}, [], 4)
    assert approvals.prune(0) == len(RUNS)
    approvals.close()
