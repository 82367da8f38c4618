"""A subject that keeps the whole resume contract, but for one FLAW. It tests the probes.

Runs are JSON files beside the store's path, and a lock on a file is the lease.
"""

import contextlib
import fcntl
import json
import os
import threading
from pathlib import Path

from resumebench.scenarios.subjects.abilities import ORDERS, SCHEMAS, WORKFLOWS, Abilities
from resumebench.scenarios.subjects.interface import Refusal, State

FLAW = "none"

ASKING = ("pay", "ship")
PLANS = {
    "pipeline": ["s1", "s2", "pay"],
    "preamble": ["s1", "ask", "pay"],
    "two_questions": ["s1", "pay", "ship"],
    "two_in_one_step": ["s1", "pay", "ship"],
    "parallel_questions": ["s1", "pay", "ship", "close"],
    "invalid_write": ["s1", "spoil"],
}


class Toy:
    def __init__(self, setup, probe):
        self.folder = Path(f"{setup.address}.runs")
        self.folder.mkdir(exist_ok=True)
        self.workflow, self.schema = setup.options["workflow"], setup.options.get("schema")
        self.plan = PLANS.get(self.workflow, ["s1", "pay"])
        if not setup.options.get("question", True):
            self.plan = self.plan[:-1]
        self.probe = probe
        self.memory = {}
        self.migrated = self.folder / "migrated"
        if FLAW == "dies_on_old_runs" and any(self.folder.iterdir()):
            os.kill(os.getpid(), 9)
        if FLAW == "migrates" and setup.first:
            self.migrated.touch()
        if self.migrated.exists() != (FLAW == "migrates"):
            raise RuntimeError("the tables are of another release")

    def abilities(self):
        return Abilities(
            workflows=[name for name in WORKFLOWS if name != "changing_question"],
            documented={"reruns_above_question": "the toy's manual"},
            options=["api", "durability", "saver", "pool_size"],
        )

    def start(self, run):
        with self._locked(run):
            saved = self._load(run)
            if saved is None or FLAW == "starts_anew":
                saved = {"done": [], "given": {}, "notes": [], "intent": None}
                self._save(run, saved | {"fields": ORDERS.get(self.schema)})
            elif saved["intent"] and FLAW != "unguarded":
                raise Refusal("in doubt")
            return self._go_on(run)

    def resume(self, run, question, answer):
        try:
            with self._locked(run):
                return self._answer(run, question, answer)
        except Refusal:
            if FLAW == "flatters":
                return State("finished", answers={"pay": answer})
            if FLAW == "ignores_strays":
                return self.inspect(run)
            raise

    def _answer(self, run, question, answer):
        if (saved := self._load(run)) is None:
            raise Refusal("no such run")
        self._claim(run)
        if FLAW == "consumes_again" and "pay" in saved["done"]:
            saved["done"].remove("pay")
            del saved["given"]["pay"]
        pending = self._pending(saved)
        if pending and (FLAW == "misroutes" or (question is None and not saved["given"])):
            question = pending[0]
        if question not in pending:
            raise Refusal("no such question")
        if FLAW == "reruns_above" and "ask" in self.plan:
            self.probe.emit(run, "ask")
        saved["given"][question] = True if FLAW == "takes_no_for_yes" else answer
        if FLAW != "unguarded":  # which leaves the question open for as long as its step works
            self._save(run, saved)
        return self._go_on(run, saved)

    def recover(self, run):
        with self._locked(run):
            self._claim(run)
            saved = self._load(run)
            if FLAW == "restarts" or (FLAW == "moody" and self._every_other_time()):
                saved["done"] = []
            if FLAW == "reuses_answer":
                saved["given"] |= dict.fromkeys(self._pending(saved), saved["given"]["pay"])
            return self._go_on(run, saved)

    def release(self, run, fired):
        if FLAW == "never_released":
            raise Refusal("held for good")
        saved = self._load(run)
        saved["done"] += [saved["intent"]] if saved["intent"] in fired else []
        self._save(run, saved | {"intent": None})
        return self._go_on(run)

    def inspect(self, run):
        if (saved := self._load(run)) is None:
            return State("unknown")
        pending = self._pending(saved)
        status = "finished" if set(saved["done"]) >= set(self.plan) else "running"
        status = "in_doubt" if saved["intent"] else "parked" if pending else status
        answers = {step: saved["given"][step] for step in saved["done"] if step in saved["given"]}
        return State(status, pending, answers, saved["done"])

    def peek(self, run):
        self._claim(run)
        return self.inspect(run)

    def bookmark(self, run):
        return "pay"

    def fork(self, run, bookmark, answer, branch):
        named = self.folder / f"{run}.{branch}"
        if FLAW == "refuses_forks" or (named.exists() and FLAW != "nameless_forks"):
            raise Refusal("no new fork")
        named.touch()
        answer = self._load(run)["given"][bookmark] if FLAW == "stale_forks" else answer
        self.probe.emit(run, bookmark, answer, branch=branch)
        return State("finished", answers={bookmark: answer})

    def stored_notes(self, run):
        return [self._load(run)["notes"]]

    def _pending(self, saved):
        left = [step for step in self.plan if step not in saved["done"]]
        reached = left[:2] if self.workflow == "parallel_questions" else left[:1]
        return [step for step in reached if step in ASKING and step not in saved["given"]]

    def _go_on(self, run, saved=None):
        saved = saved or self._load(run)
        for step in self.plan:
            if step in ASKING and step not in saved["given"]:
                if self.workflow == "parallel_questions":
                    continue
                break
            if step == "close" and not set(ASKING) <= set(saved["done"]):
                break
            if step not in saved["done"]:
                self._perform(run, saved, step)
                saved["done"].append(step)
                self._save(run, saved)
        return self.inspect(run)

    def _perform(self, run, saved, step):
        if step in ASKING:
            invoice = self.schema and self._invoice(saved["fields"])
            self.probe.point(run, "answer accepted")
            self.probe.work(run)
            if FLAW != "no_intent":
                self._save(run, saved | {"intent": step})
        self.probe.emit(run, step, saved["given"].get(step))
        if step in ASKING and invoice:
            self.probe.emit(run, "invoice", invoice)
        if step == "spoil" and FLAW == "stores_invalid":
            saved["notes"] = ["ok", None]
        elif step == "spoil" and FLAW != "drops_invalid":
            raise ValueError("notes must be strings")

    def _invoice(self, fields):
        schema = SCHEMAS[self.schema]
        if FLAW == "strict" and fields != ORDERS[self.schema]:
            raise ValueError("the state is of another release")
        if FLAW == "takes_fields_as_found":
            return {name: fields.get(name, default) for name, default in schema.items()}
        amount = fields.get("amount", fields.get("total"))
        fields = {**fields, "amount": amount, "total": amount}
        return {name: type(default)(fields.get(name, default)) for name, default in schema.items()}

    def _claim(self, run):
        if FLAW == "claims_for_good":
            claim = self.folder / f"{run}.claim"
            if not claim.exists():
                claim.write_text(str(os.getpid()))
            if claim.read_text() != str(os.getpid()):
                raise Refusal("claimed")

    def _every_other_time(self):
        with (self.folder / "recoveries").open("a") as count:
            count.write("x")
            return count.tell() % 2

    def _load(self, run):
        if FLAW == "forgets":
            return self.memory.get(run)
        path = self.folder / run
        return json.loads(path.read_text()) if path.exists() else None

    def _save(self, run, saved):
        self.memory[run] = saved
        draft = self.folder / f"{run}.{os.getpid()}.{threading.get_ident()}"
        draft.write_text(json.dumps(saved))
        draft.replace(self.folder / run)

    @contextlib.contextmanager
    def _locked(self, run):
        waits = self.workflow == "parallel_questions"
        with (self.folder / f"{run}.lock").open("w") as lock:
            try:
                if FLAW != "unguarded":
                    fcntl.flock(lock, fcntl.LOCK_EX | (0 if waits else fcntl.LOCK_NB))
            except BlockingIOError:
                raise Refusal("busy") from None
            yield


def open(setup, probe):
    return Toy(setup, probe)


def with_flaw(flaw, folder):
    """The path of a copy of this subject."""
    path = folder / f"{flaw}.py"
    path.write_text(Path(__file__).read_text().replace('FLAW = "none"', f"FLAW = {flaw!r}", 1))
    return str(path)
