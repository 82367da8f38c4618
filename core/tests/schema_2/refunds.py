"""The programs behind the dumps here, which release 20bb280 wrote.

With that release installed, `python refunds.py` writes the SQLite dump again, and
`python refunds.py DSN` that of an empty Postgres database. Each holds the tables of both gates.
"""

import contextlib
import re
import sqlite3
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import TypedDict

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from resumegate import Approvals, ask, gated, once

HERE = Path(__file__).parent
RUNS = "parked", "finished", "pruned", "cancelled", "unbegun", "lost", "keyed", "declined", "paid"
ERRORS = {"lost": TimeoutError, "keyed": TimeoutError, "declined": ValueError}


class Refund(TypedDict, total=False):
    run: str
    receipt: str


def refund(run, emit, call, broken):
    """`call` is a gate's `once`. While `broken`, each run fails as its name says."""

    def pay(key):
        emit(key)
        if broken and run in ERRORS:
            raise ERRORS[run]
        return key

    if broken and run in ("unbegun", "cancelled"):
        raise ConnectionError
    identity = "A-1" if run in ("pruned", "paid") else None
    receipt = call(pay, idempotent=run == "keyed", identity=identity, details={"cents": 250})
    if broken and run == "paid":
        raise ConnectionError
    return receipt


def graph(emit, broken=False):
    def pay(state):
        run = state["run"]
        if interrupt({"note": run}) if run == "unbegun" else ask({"cents": 250}):
            return {"receipt": refund(run, emit, lambda *a, **k: once("refund", *a, **k), broken)}
        return {}

    return StateGraph(Refund).add_node(pay).add_edge(START, "pay").compile


def handler(approvals, emit, broken=False):
    def call(pay, **options):
        return approvals.once(None, "call-1", pay, name="refund", **options)

    def approve(run, question="q1", answer=True):
        with approvals.answer(run, question, answer, by="clerk"):
            return refund(run, emit, call, broken)

    return approve


def config_of(run):
    return {"configurable": {"thread_id": run}, "metadata": {"answered_by": "clerk"}}


def write(saver, store):
    app, approvals = gated(graph(str, True)(saver), replay_safe=True), Approvals(store)
    for run in ("pruned", *(run for run in RUNS if run != "pruned")):
        ticket = app.invoke({"run": run}, config_of(run))["__interrupt__"][0].id
        if run != "parked":
            with contextlib.suppress(OSError, ValueError):
                app.invoke(Command(resume={ticket: True}), config_of(run))
            with contextlib.suppress(OSError, ValueError):
                handler(approvals, str, True)(run)
        if run == "cancelled":
            app.cancel(config_of(run)), approvals.cancel(run)
        if run == "pruned":
            assert app.prune(0) == approvals.prune(0) == 1
    approvals.close()


if __name__ == "__main__" and sys.argv[1:]:
    with PostgresSaver.from_conn_string(sys.argv[1]) as postgres:
        postgres.setup()
        write(postgres, sys.argv[1])
    dump = subprocess.check_output(["pg_dump", "--inserts", "-O", sys.argv[1]], text=True)
    script = re.sub(r"(?m)^(--|SET |SELECT pg_catalog.set_config|\\|$).*\n", "", dump)
    script = re.sub(r"(?m)^ +SET search_path TO .*", "    SET search_path FROM CURRENT", script)
    (HERE / "postgres.sql").write_text(script.replace("public.", ""))
elif __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        connection = sqlite3.connect(f"{folder}/db", check_same_thread=False)
        write(SqliteSaver(connection), f"{folder}/db")
        (HERE / "sqlite.sql").write_text("\n".join(connection.iterdump()) + "\n")
