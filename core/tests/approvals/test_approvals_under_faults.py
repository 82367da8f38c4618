"""`Approvals` around a framework that guards nothing: real races and kills, and drawn histories."""

import contextlib
import multiprocessing
import os
import random
import signal
from collections import Counter

import pytest
from gate_servers import wait_until

from resumegate import Approvals, InDoubt, Refused

FORK = multiprocessing.get_context("fork")


def approve(approvals, ledger, *, idempotent=False, lone=False, inside=lambda: None):
    def pay(key):
        with ledger.open("a") as file:
            file.write(f"{key}\n")
        inside()

    with contextlib.nullcontext() if lone else approvals.answer(ledger.name, "q1", True):
        approvals.once(ledger.name, "c1", pay, idempotent=idempotent)


def payments(ledger):
    return ledger.read_text().split() if ledger.exists() else []


def exit_codes(jobs):
    processes = [FORK.Process(target=job) for job in jobs]
    for process in processes:
        process.start()
    for process in processes:
        process.join(120)
        process.kill()
    return [process.exitcode for process in processes]


@pytest.mark.parametrize("lone", [False, True])
def test_processes_that_race_on_a_new_store_pay_once(store, tmp_path, lone):
    barrier = FORK.Barrier(5)

    def racer():
        approvals = Approvals(store)
        barrier.wait(60)
        with contextlib.nullcontext() if lone else contextlib.suppress(Refused):
            approve(approvals, tmp_path / "run", lone=lone)

    assert exit_codes([racer] * 5) == [0] * 5
    assert len(payments(tmp_path / "run")) == 1


@pytest.mark.parametrize("idempotent", [False, True])
@pytest.mark.parametrize("lone", [False, True])
def test_a_kill_on_either_side_of_each_commit_never_repeats(store, tmp_path, lone, idempotent):
    def victim(ledger, left):
        def point():
            nonlocal left
            if (left := left - 1) < 0:
                os.kill(os.getpid(), signal.SIGKILL)

        @contextlib.contextmanager
        def around(name):
            counts = name not in ("read", "setup", "heartbeat")
            counts and point()
            yield
            counts and point()

        approvals = Approvals(store, lease_s=0.05, around_store=around)
        approve(approvals, ledger, idempotent=idempotent, lone=lone, inside=point)

    ledgers = [tmp_path / f"run{at}" for at in range(5 if lone else 9)]
    jobs = [lambda at=at, ledger=ledger: victim(ledger, at) for at, ledger in enumerate(ledgers)]
    assert exit_codes(jobs) == [-signal.SIGKILL] * len(ledgers)
    approvals, doubted = Approvals(store), 0
    for ledger in ledgers:
        run = ledger.name
        wait_until(lambda run=run: approvals.status(run).state != "running", "the lease's end")
        try:
            approve(approvals, ledger, idempotent=idempotent, lone=lone)
        except InDoubt as held:
            doubted, key = doubted + 1, held.doubts[0].key
            assert run in approvals.stalled()
            approvals.resolve(run, key, None) if payments(ledger) else approvals.retry(run, key)
            approve(approvals, ledger, lone=lone)
        except Refused as refused:
            assert refused.state == "finished"
        assert len(set(payments(ledger)) if idempotent else payments(ledger)) == 1
    assert (doubted, approvals.stalled()) == (0 if idempotent else 3, {})
    approvals.close()


class Crash(BaseException):
    pass


class CarelessAgent:
    """Asks three times, and pays for each yes. It retries tools, and may swallow their errors."""

    def __init__(self, seed):
        self.draw, self.chance = random.Random(seed), 0.15
        self.idempotent = seed % 2 == 0
        self.approvals = Approvals(":memory:", around_store=self.around)
        self.waits_on, self.saved, self.bank, self.keys = 0, {}, Counter(), set()

    def maybe(self, error):
        if self.draw.random() < self.chance:
            raise error

    @contextlib.contextmanager
    def around(self, name):
        # A failed admission or release would leave a lease to wait for.
        fails = name in ("intent", "receipt", "failure")
        fails and self.maybe(OSError("the store is away"))
        yield
        fails and self.maybe(OSError("the store's reply is lost"))

    def pay(self, question, key):
        self.maybe(TimeoutError("never arrived"))
        self.bank[question] += not (self.idempotent and key in self.keys)
        self.keys.add(key)
        self.maybe(self.draw.choice([TimeoutError("reply lost"), Crash()]))

    def resume(self, run, question_id, answer):
        with self.approvals.answer(run, question_id, answer):
            if (question := int(question_id)) != self.waits_on:
                return
            self.maybe(Crash())
            for call_id in (question, self.draw.choice([question, self.draw.random()])):
                try:
                    if answer:
                        self.call(question, call_id)
                    break
                except Exception:
                    continue
            else:
                raise RuntimeError("the tool failed twice")
            self.maybe(Crash())
            self.saved[question], self.waits_on = answer, question + 1
            self.maybe(Crash())

    def call(self, question, call_id):
        terms = {"idempotent": self.idempotent, "details": question}
        self.approvals.once(None, str(call_id), lambda key: self.pay(question, key), **terms)

    def operate(self):
        for doubt in self.approvals.status("run").doubts:
            if self.bank[doubt.details]:
                self.approvals.resolve("run", doubt.key, None)
            else:
                self.approvals.retry("run", doubt.key)


def test_drawn_histories_pay_each_yes_once_and_always_end():
    for seed in range(150):
        agent = CarelessAgent(seed)
        for _ in range(12):
            question = agent.draw.randint(0, min(agent.waits_on, 2))
            with contextlib.suppress(Exception, Crash):
                agent.resume("run", question, agent.draw.random() < 0.8)
            if agent.draw.random() < 0.3:
                agent.operate()
            assert max(agent.bank.values(), default=0) <= 1, seed
        agent.chance = 0
        for _ in range(6):
            agent.operate()
            agent.approvals.sweep(agent.resume)
            for entry in agent.approvals.unfinished("run"):
                with contextlib.suppress(InDoubt, RuntimeError):
                    agent.resume("run", entry.ticket, entry.answer)
            with contextlib.suppress(Refused):
                agent.resume("run", min(agent.waits_on, 2), True)
        accepted = [e for e in agent.approvals.log("run") if e.verdict == "accepted"]
        assert agent.saved == {int(entry.ticket): entry.answer for entry in accepted}, seed
        assert +agent.bank == {question: 1 for question in range(3) if agent.saved[question]}, seed
        assert not agent.approvals.stalled(), seed
