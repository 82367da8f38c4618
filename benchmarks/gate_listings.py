"""How long `stalled` and `pending` take among few and among many threads that have ended."""

import contextlib
import sqlite3
import statistics
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from types import SimpleNamespace
from typing import Any, TypedDict

from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from resumebench.scenarios.cost.tables import copy_run
from resumegate import Gated, gated, once

sys.path.insert(0, str(Path(__file__).parents[1] / "core/tests"))
from gate_servers import postgres

FEW, MANY = 10_000, 100_000
STALLED, PARKED = 10, 100
TARGET_MS = 50


class Order(TypedDict):
    cents: int


def pay(order: Order) -> None:
    interrupt("pay?")
    once("charge", lambda key: 100 / order["cents"])


def run(app: Gated, thread: str, cents: int, answered: bool) -> Any:
    config: Any = {"configurable": {"thread_id": thread}}
    ticket = app.invoke({"cents": cents}, config)["__interrupt__"][0].id
    if answered:
        with contextlib.suppress(ZeroDivisionError):
            app.invoke(Command(resume={ticket: True}), config)
    return config


def median_ms(call: Callable[[], Any], expected: int) -> float:
    times = []
    for _ in range(15):
        began = time.perf_counter()
        found = len(call())
        times.append((time.perf_counter() - began) * 1000)
        if found != expected:
            sys.exit(f"listed {found}, not {expected}")
    return statistics.median(times)


@contextlib.contextmanager
def saver_on(backend: str) -> Iterator[tuple[Any, str]]:
    if backend == "postgres":
        with postgres() as dsn, PostgresSaver.from_conn_string(dsn) as saver:
            saver.setup()
            yield saver, dsn
        return
    with tempfile.TemporaryDirectory() as folder:
        path = f"{folder}/orders.db"
        with contextlib.closing(sqlite3.connect(path, check_same_thread=False)) as conn:
            yield SqliteSaver(conn), path


def measure(backend: str) -> None:
    with saver_on(backend) as (saver, address):
        app = gated(StateGraph(Order).add_node(pay).add_edge(START, "pay").compile(saver))
        for number in range(STALLED + PARKED):
            run(app, f"open {number}", 0, answered=number < STALLED)
        setup: Any = SimpleNamespace(backend=backend, address=address)
        times = {}
        for total, more in ((FEW, FEW), (MANY, MANY - FEW)):
            run(app, f"finished {total}", 1, answered=True)
            app.cancel(run(app, f"cancelled {total}", 1, answered=False))
            for kind in ("finished", "cancelled"):
                copy_run(setup, f"{kind} {total}", more // 2 - 1)
            times[total] = median_ms(app.stalled, STALLED), median_ms(app.pending, PARKED)
    for at, name in enumerate((f"stalled() of {STALLED}", f"pending() of {PARKED}")):
        few, many = times[FEW][at], times[MANY][at]
        print(
            f"{'met   ' if many <= TARGET_MS else 'MISSED'} {backend}: {name} among {MANY:,} ended "
            f"threads {many:.1f} ms, {many / few:.2f} times that among {FEW:,}; "
            f"target {TARGET_MS} ms"
        )


if __name__ == "__main__":
    for each in ("sqlite", "postgres"):
        measure(each)
