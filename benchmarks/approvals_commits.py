"""How many commits `Approvals` adds, counted by the database and not by the gate."""

import contextlib
import itertools
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from statistics import median

from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.lab.lab import open_passing_lab
from resumebench.scenarios.cost.statements import Counter, PostgresCounter, SqliteCounter
from resumegate import Approvals

REPEATS = 200

_ids = itertools.count()


def measure(name: str, counter: Counter, store: str) -> Iterator[bool]:
    asked: list[int] = []

    def ask() -> None:
        asked.append(next(_ids))
        approvals.ask(asked[-1], "question", "Go on?")

    def answer() -> None:
        with approvals.answer(asked.pop(), "question", True):
            pass

    def effect(run: str | None) -> None:
        approvals.once(run, next(_ids), lambda key: "paid")

    def report(what: str, work: Callable[[], None], most: int = 2) -> bool:
        commits = max(counter.count(work)["commits"] for _ in range(20))
        took_ms = []
        for _ in range(REPEATS):
            began_s = time.perf_counter()
            work()
            took_ms.append(1000 * (time.perf_counter() - began_s))
        print(f"{name}: {what}: {commits} commits, {median(took_ms):.2f} ms")
        return commits <= most

    with contextlib.closing(Approvals(store, lease_s=600)) as approvals:
        approvals.setup()
        yield report("a question", ask, most=1)
        yield report("an answer", answer)
        yield report("an effect outside a block", lambda: effect(f"run {next(_ids)}"))
        with approvals.turn("run"):
            yield report("an effect in a block", lambda: effect(None))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, open_passing_lab([LocalHost()]) as lab:
        url = lab.new_store("postgres").store.address(lab.fleet.connections[0])
        met = [*measure("sqlite", SqliteCounter(), f"{folder}/approvals.db")]
        met += measure("postgres", PostgresCounter(url), url)
    sys.exit(not all(met))
