"""A subject of your own: an approval flow written straight on SQLite, with no framework.

    resumebench run race --set subject=examples/own_subject.py
    resumebench run kill --set subject=examples/own_subject.py

An answer is accepted by one conditional UPDATE, so racing answers pay once. But `recover` cannot
know whether a dead worker had already paid, and the second command finds where that pays twice.
"""

import contextlib
import json
import sqlite3
from typing import Any

from resumebench.scenarios.subjects.interface import (
    APPROVED_STEP,
    STEPS_BEFORE_QUESTION,
    Probe,
    Refusal,
    Setup,
    State,
)
from resumebench.scenarios.subjects.options import require_supported

DECLARED_STORES = ["sqlite"]
DECLARED_WORKFLOWS = ["approval", "pipeline"]


class Orders:
    def __init__(self, setup: Setup, probe: Probe) -> None:
        self._path = setup.address
        self._probe = probe
        self._steps = STEPS_BEFORE_QUESTION[setup.options["workflow"]]
        if setup.first:
            self._sql("PRAGMA journal_mode = WAL")
            self._sql("CREATE TABLE orders (run TEXT PRIMARY KEY, steps_done INT, answer TEXT)")

    def start(self, run: str) -> State:
        self._write(run, "insert", "INSERT OR IGNORE INTO orders VALUES (?, 0, NULL)", run)
        return self.recover(run)

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        accept = (
            "UPDATE orders SET answer = ? WHERE run = ? AND steps_done = ? AND answer IS NULL "
            "RETURNING run"
        )
        if not self._write(run, "accept", accept, json.dumps(answer), run, len(self._steps)):
            raise Refusal("the order waits for no answer")
        return self.recover(run)

    def recover(self, run: str) -> State:
        while (state := self.inspect(run)).status == "running":
            step = (*self._steps, APPROVED_STEP)[len(state.done)]
            if step == APPROVED_STEP:
                self._probe.work(run)
            # Where your code would call the payment provider, or send the mail.
            self._probe.emit(run, step, state.answers.get(step), key=f"{run}/{step}")
            advance = "UPDATE orders SET steps_done = ? WHERE run = ?"
            self._write(run, "advance", advance, len(state.done) + 1, run)
        return state

    def inspect(self, run: str) -> State:
        rows = self._sql("SELECT steps_done, answer FROM orders WHERE run = ?", run)
        if not rows:
            return State("unknown")
        [(steps_done, answer)] = rows
        done = (*self._steps, APPROVED_STEP)[:steps_done]
        if done == self._steps and answer is None:
            return State("parked", ["approve?"], done=done)
        answers = {APPROVED_STEP: json.loads(answer)} if answer else {}
        return State("finished" if APPROVED_STEP in done else "running", (), answers, done)

    def _write(self, run: str, name: str, statement: str, *values: Any) -> list[Any]:
        """The kind `kill` stops a worker at every point that it passes."""
        self._probe.point(run, f"before {name}")
        rows = self._sql(statement, *values)
        self._probe.point(run, f"after {name}")
        return rows

    def _sql(self, statement: str, *values: Any) -> list[Any]:
        """A connection for each statement, since calls may come on several threads at once."""
        with contextlib.closing(sqlite3.connect(self._path, 30, isolation_level=None)) as database:
            return database.execute(statement, values).fetchall()


def open(setup: Setup, probe: Probe) -> Orders:
    require_supported(setup, DECLARED_WORKFLOWS)
    return Orders(setup, probe)
