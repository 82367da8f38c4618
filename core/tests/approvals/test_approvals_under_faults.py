"""`Approvals` around a framework that guards nothing: real races and kills, and drawn histories."""

import contextlib
import multiprocessing
import os
import random
import signal
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from approvals_rig import Crash
from gate_servers import wait_until

from resumegate import AlreadyAnswered, Approvals, InDoubt, Refused, Unsupported

FORK = multiprocessing.get_context("fork")


def approve(approvals, ledger, *, idempotent=False, lone=False, inside=lambda: None):
    def pay(key):
        with ledger.open("a") as file:
            file.write(f"{key}\n")
        inside()

    if not lone:
        approvals.ask(ledger.name, "q1", "Pay?", permits="call")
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

    ledgers = [tmp_path / f"run{at}" for at in range(5 if lone else 11)]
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


@pytest.mark.parametrize("parent_then", ["closes", "goes on"])
def test_a_store_that_was_opened_before_a_fork_is_opened_again(store, tmp_path, parent_then):
    approvals, step = Approvals(store), FORK.Barrier(2, timeout=60)
    approvals.setup()

    def work():
        approvals.stalled()
        step.wait(), step.wait()
        approve(approvals, tmp_path / "run")

    (worker := FORK.Process(target=work)).start()
    step.wait()
    approvals.close() if parent_then == "closes" else approvals.stalled()
    step.wait()
    worker.join(120)
    for each in (Approvals(store), approvals):
        with pytest.raises(AlreadyAnswered):
            approve(each, tmp_path / "run")
    assert len(payments(tmp_path / "run")) == 1


def test_a_forked_child_can_use_neither_its_parents_block_nor_its_store_in_memory(tmp_path):
    def is_refused_in_a_child(call):
        def child():
            with pytest.raises(Unsupported, match="forked"):
                call()

        return exit_codes([child]) == [0]

    (in_memory := Approvals(":memory:")).setup()
    assert is_refused_in_a_child(in_memory.stalled)
    approvals = Approvals(tmp_path / "a.db")
    with approvals.turn("run"):
        assert is_refused_in_a_child(lambda: approvals.once(None, "c1", print))


def test_connections_that_the_server_has_ended_cost_no_error(empty_postgres, tmp_path):
    approvals, all_in = Approvals(f"{empty_postgres} application_name=ended"), threading.Barrier(6)

    def hold_a_connection(_):
        with approvals._gate.store._connection():
            all_in.wait(60)

    with ThreadPoolExecutor(6) as pool:
        list(pool.map(hold_a_connection, range(6)))
    ending = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE "
    ending += "application_name = 'ended'"
    with psycopg.connect(empty_postgres) as conn:
        assert conn.execute(ending).fetchall() == [(True,)] * 6
    approve(approvals, tmp_path / "run")
    assert len(payments(tmp_path / "run")) == 1


@pytest.mark.parametrize("lone", [False, True])
def test_nor_do_those_that_it_ends_during_a_call(empty_postgres, tmp_path, lone):
    approvals = Approvals(f"{empty_postgres} application_name=cut")

    def end_them():
        ending = "SELECT pg_terminate_backend(pid, 60000) FROM pg_stat_activity WHERE "
        with psycopg.connect(empty_postgres) as conn:
            assert conn.execute(ending + "application_name = 'cut'").fetchall()

    approve(approvals, tmp_path / "run", lone=lone, inside=end_them)
    assert (len(payments(tmp_path / "run")), approvals.stalled()) == (1, {})
    approvals.close()


def test_a_new_file_is_its_owners_alone(tmp_path):
    before = os.umask(0o022)
    try:
        approve(approvals := Approvals(tmp_path / "a.db"), tmp_path / "run")
    finally:
        os.umask(before)
    assert [file.stat().st_mode & 0o777 for file in tmp_path.glob("a.db*")] == [0o600] * 3
    approvals.close()


class CarelessAgent:
    """Asks three times, and pays for each. It retries tools under new ids, heeds a no only mostly,
    sometimes changes the amount or drops an answer, and may swallow errors."""

    def __init__(self, seed):
        self.draw, self.chance = random.Random(seed), 0.15
        self.idempotent = seed % 2 == 0
        self.approvals = Approvals(":memory:", around_store=self.around)
        self.waits_on, self.bank, self.keys = 0, Counter(), set()
        self.tried = Counter()
        self.ask(0)

    def happens(self):
        return self.draw.random() < self.chance

    def maybe(self, error):
        if self.happens():
            raise error

    @contextlib.contextmanager
    def around(self, name):
        # A failed admission or release would leave a lease to wait for.
        fails = name in ("intent", "receipt", "failure")
        fails and self.maybe(OSError("the store is away"))
        yield
        fails and self.maybe(OSError("the store's reply is lost"))

    def ask(self, question):
        if question < 3:
            self.approvals.ask("run", question, question, permits=("call", question))

    def pay(self, amount, key):
        self.tried[amount] += 1
        self.maybe(TimeoutError("never arrived"))
        self.bank[amount] += not (self.idempotent and key in self.keys)
        self.keys.add(key)
        self.maybe(self.draw.choice([TimeoutError("reply lost"), ValueError("500"), Crash()]))

    def resume(self, run, question_id, answer):
        with self.approvals.answer(run, question_id, answer):
            if (question := int(question_id)) != self.waits_on:
                return
            if answer and not self.tried[question] and self.happens():
                return
            self.maybe(self.draw.choice([Crash(), OSError("the run cannot be loaded")]))
            for call_id in (question, self.draw.choice([question, self.draw.random()])):
                try:
                    if answer or self.happens():
                        self.call(question + self.happens(), call_id)
                    break
                except Exception:
                    continue
            else:
                raise RuntimeError("the tool failed twice")
            self.maybe(Crash())
            self.ask(question + 1)
            self.waits_on = question + 1
            self.maybe(Crash())

    def call(self, amount, call_id):
        options = {"idempotent": self.idempotent, "details": amount}
        self.approvals.once(None, str(call_id), lambda key: self.pay(amount, key), **options)

    def operate(self):
        for doubt in self.approvals.status("run").doubts:
            if doubt.key in self.keys:
                self.approvals.resolve("run", doubt.key, None)
            else:
                self.approvals.retry("run", doubt.key)

    def approved(self):
        log = self.approvals.log("run")
        return {int(entry.ticket) for entry in log if entry.verdict == "accepted" and entry.answer}


def test_drawn_histories_pay_each_yes_once_and_nothing_else_and_always_end():
    for seed in range(200):
        agent = CarelessAgent(seed)
        for _ in range(12):
            question = agent.draw.randint(0, min(agent.waits_on, 2))
            with contextlib.suppress(Exception, Crash):
                agent.resume("run", question, agent.draw.random() < 0.8)
            if agent.draw.random() < 0.3:
                agent.operate()
            assert max(agent.bank.values(), default=0) <= 1, seed
            assert set(+agent.bank) <= agent.approved(), seed
        agent.chance = 0
        for _ in range(6):
            agent.operate()
            for entry in agent.approvals.unfinished("run"):
                with contextlib.suppress(InDoubt, RuntimeError):
                    agent.resume("run", entry.ticket, entry.answer)
            for question in agent.approvals.pending()[:1]:
                with contextlib.suppress(Refused):
                    agent.resume("run", question.ticket, True)
        assert +agent.bank == dict.fromkeys(agent.approved(), 1), seed
        assert (agent.waits_on, agent.approvals.stalled()) == (3, {}), seed
