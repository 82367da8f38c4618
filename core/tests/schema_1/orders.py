"""The program whose stores lie beside it, each with a thread in every state.

The gate of commit 3a0050b wrote them, by `python orders.py` and `python orders.py DSN`. The
second needs an empty Postgres database, and pg_dump.
"""

import contextlib
import re
import sqlite3
import subprocess
import sys
from pathlib import Path
from typing import TypedDict

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.runtime import RunControl
from langgraph.types import Command, interrupt

from resumegate import gated, once

HERE = Path(__file__).parent
STATES = {
    "parked": "parked",
    "held": "parked",
    "in a task": "parked",
    "at a breakpoint": "parked",
    "finished": "finished",
    "cancelled": "cancelled",
    "lost": "in_doubt",
    "keyed": "interrupted",
    "paid": "interrupted",
    "drained": "interrupted",
}


class Order(TypedDict, total=False):
    case: str
    receipt: str


def orders(bank, broken=False, control=None):
    @task
    def confirm():
        return [interrupt("sure?"), interrupt("really?")]

    def pay(order):
        case = order["case"]

        def charge(key):
            bank(key)
            if broken and case in ("lost", "keyed"):
                raise TimeoutError
            return key

        interrupt("pay?")
        receipt = once("charge", charge, idempotent=case == "keyed")
        if broken and case == "paid":
            raise ConnectionError
        if case == "held":
            interrupt("capture?")
        if case == "in a task":
            confirm().result()
        return {"receipt": receipt}

    def pack(order):
        if control and order["case"] == "drained":
            control.request_drain()

    inner = StateGraph(Order).add_node(pay).add_edge(START, "pay").compile()
    steps = [("billing", inner), pack, ("ship", lambda order: {})]
    return StateGraph(Order).add_sequence(steps).add_edge(START, "billing").compile


def config_of(case):
    return {"configurable": {"thread_id": case}, "metadata": {"answered_by": "clerk"}}


def write(saver):
    for case in STATES:
        config, control = config_of(case), RunControl()
        app = gated(orders(lambda key: None, True, control)(saver), replay_safe=True)
        app.invoke({"case": case}, config)
        if case == "cancelled":
            app.cancel(config)
        for _ in range({"parked": 0, "cancelled": 0, "in a task": 2}.get(case, 1)):
            answer = Command(resume={app.status(config).questions[0].ticket: True})
            stops = ["ship"] * (case == "at a breakpoint")
            with contextlib.suppress(Exception):
                app.invoke(answer, config, control=control, interrupt_before=stops)
        assert app.status(config).state == STATES[case], case


if __name__ == "__main__" and sys.argv[1:]:
    with PostgresSaver.from_conn_string(sys.argv[1]) as postgres:
        postgres.setup()
        write(postgres)
    dump = subprocess.check_output(["pg_dump", "--inserts", "-O", sys.argv[1]], text=True)
    script = re.sub(r"(?m)^(--|SET |SELECT pg_catalog|\\|$).*\n", "", dump)
    (HERE / "postgres.sql").write_text(script.replace("public.", ""))
elif __name__ == "__main__":
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    write(SqliteSaver(connection))
    (HERE / "sqlite.sql").write_text("\n".join(connection.iterdump()) + "\n")
