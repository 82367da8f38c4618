"""A subject that survives any one fault, with a FLAW that takes two together.

It tests the search and nothing else. A run is a JSON file, which a lock gives to one worker.
"""

import contextlib
import fcntl
import json
import os
import threading
from pathlib import Path

from resumebench.scenarios.subjects.interface import Refusal, State

FLAW = "none"
FLAWS = {
    "second_crash": "a recovery that is itself cut short makes the next one start over",
    "late_rival": "a run that was cut short takes another answer, even after it has paid",
    "torn_release": "an operator's release clears the doubt first, and stores the result second",
}


class Recovering:
    def __init__(self, setup, probe):
        self.folder = Path(f"{setup.address}.runs")
        self.folder.mkdir(exist_ok=True)
        self.probe = probe

    def start(self, run):
        with self._holding(run) as record:
            if record:
                raise Refusal("the run exists")
            record |= {"done": [], "status": "running"}
            self._save(run, record, "input")
            return self._go_on(run, record)

    def resume(self, run, question, answer):
        with self._holding(run) as record:
            lax = FLAW == "late_rival" and "answer" in record and record["status"] == "running"
            if record.get("status") != "parked" and not lax:
                raise Refusal("not parked")
            record |= {"answer": answer, "status": "running"}
            self._save(run, record, "answer")
            return self._go_on(run, record)

    def recover(self, run):
        with self._holding(run) as record:
            if record.get("status") != "running":
                raise Refusal("nothing to recover")
            if FLAW == "second_crash" and record.get("recovering"):
                record["done"] = []
            record["recovering"] = True
            return self._go_on(run, record)

    def release(self, run, fired):
        with self._holding(run) as record:
            step = record.pop("intent", None)
            if FLAW == "torn_release":
                self._save(run, record, "clearing")
            if step in fired:
                record["done"].append(step)
            self._save(run, record, f"receipt {step}")
            return self._go_on(run, record)

    def inspect(self, run):
        try:
            with self._holding(run) as record:
                return self._state(record, "in_doubt" if "intent" in record else None)
        except Refusal:
            return self._state(self._read(run), "running")

    def _go_on(self, run, record):
        if "intent" in record:
            raise Refusal("in doubt")
        for step in ["s1", "pay"] if "answer" in record else ["s1"]:
            if step not in record["done"]:
                record["intent"] = step
                self._save(run, record, f"intent {step}")
                self.probe.emit(run, step, record["answer"] if step == "pay" else None)
                record["done"].append(record.pop("intent"))
                self._save(run, record, f"receipt {step}")
        record |= {"status": "finished" if "answer" in record else "parked", "recovering": False}
        self._save(run, record, "end")
        return self._state(record)

    def _state(self, record, status=None):
        status = status or record.get("status", "unknown")
        answers = {"pay": record["answer"]} if "answer" in record else {}
        return State(status, ["q"] * (status == "parked"), answers, record.get("done", []))

    def _read(self, run):
        path = self.folder / run
        return json.loads(path.read_text()) if path.exists() else {}

    def _save(self, run, record, what):
        self.probe.point(run, f"before {what}")
        draft = self.folder / f"{run}.{os.getpid()}.{threading.get_ident()}"
        draft.write_text(json.dumps(record))
        draft.replace(self.folder / run)
        self.probe.point(run, f"after {what}")

    @contextlib.contextmanager
    def _holding(self, run):
        with (self.folder / f"{run}.lock").open("w") as lock:
            try:
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                raise Refusal("busy") from None
            yield self._read(run)


def open(setup, probe):
    return Recovering(setup, probe)
