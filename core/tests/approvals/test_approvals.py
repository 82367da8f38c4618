"""`Approvals` in one process: what each call does, and what a careless framework cannot undo."""

import asyncio
import contextlib
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from psycopg_pool import AsyncConnectionPool, ConnectionPool

import resumegate
from resumegate import (
    AlreadyAnswered,
    Approvals,
    Busy,
    InDoubt,
    LeaseLost,
    Lookup,
    Unsupported,
    WrongState,
)
from resumegate.approvals.halts import Halt


class Bank:
    def __init__(self):
        self.paid = []

    def pay(self, key):
        self.paid.append(key)
        return {"receipt": len(self.paid)}

    def time_out(self, key):
        self.paid.append(key)
        raise TimeoutError("no reply")


@pytest.fixture
def bank():
    return Bank()


def fail_after(approvals, work=lambda: None, question="q1"):
    with pytest.raises(ZeroDivisionError), approvals.answer("run", question, True):
        work()
        raise ZeroDivisionError


def lose_reply(approvals, bank, **terms):
    with pytest.raises(TimeoutError), approvals.answer("run", "q1", True):
        approvals.once("run", "c1", bank.time_out, **terms)
    return approvals.status("run").doubts[0].key


def test_a_question_takes_one_answer_and_the_log_has_the_rest(approvals):
    with approvals.answer("run", "q1", {"ok": True}, by="ada"):
        assert approvals.status("run").state == "running"
    with approvals.answer("run", "q2", False):
        pass
    for again in ({"ok": True}, {"ok": False}):
        with pytest.raises(AlreadyAnswered) as refused, approvals.answer("run", "q1", again):
            pytest.fail("entered")
        assert (refused.value.answer, refused.value.state) == ({"ok": True}, "finished")
    log = approvals.log("run")
    assert [entry.verdict for entry in log] == ["accepted"] * 2 + ["AlreadyAnswered"] * 2
    assert (log[0].by, log[0].ticket) == ("ada", "q1")
    assert approvals.status("other").state == "unknown" and not approvals.stalled()


def test_only_the_same_answer_takes_over_and_its_call_is_replayed(approvals, bank):
    fail_after(approvals, lambda: approvals.once(None, "c1", bank.pay))
    assert approvals.stalled()["run"].next == ("q1",)
    with pytest.raises(AlreadyAnswered), approvals.answer("run", "q1", 1):
        pytest.fail("1 is not True")
    with approvals.answer("run", "q1", True):
        assert approvals.once(None, "c1", bank.pay) == {"receipt": 1}
    assert len(bank.paid) == 1 and not approvals.stalled()


def test_a_finished_answer_stays_finished_beside_an_unfinished_one(approvals):
    fail_after(approvals)
    with approvals.answer("run", "q2", True):
        pass
    approvals.once("run", "lone", lambda key: None)
    with pytest.raises(AlreadyAnswered), approvals.answer("run", "q2", True):
        pytest.fail("entered")
    assert [entry.ticket for entry in approvals.unfinished("run")] == ["q1"]
    with approvals.answer("run", "q1", True):
        pass
    assert approvals.status("run").state == "finished"


def test_a_paid_call_that_the_model_proposes_under_a_new_id_is_held(approvals, bank):
    fail_after(approvals, lambda: approvals.once(None, "c1", bank.pay, details=5))
    with pytest.raises(InDoubt) as held, approvals.answer("run", "q1", True):
        approvals.once(None, "c2", bank.pay, details=6)
        approvals.once(None, "c3", bank.pay, details=5)
    assert len(bank.paid) == 2
    approvals.resolve("run", held.value.doubts[0].key, "as before")
    with approvals.answer("run", "q1", True):
        assert approvals.once(None, "c3", bank.pay, details=5) == "as before"


def test_a_lost_reply_that_the_framework_swallows_is_raised_at_the_end(approvals, bank):
    with pytest.raises(InDoubt), approvals.answer("run", "q1", True):
        for call_id in ("c1", "c1", "c2"):
            with contextlib.suppress(Exception):
                approvals.once("run", call_id, bank.time_out, name="refund", details={"cents": 5})
    [doubt] = approvals.stalled()["run"].doubts
    assert (doubt.once, doubt.details, [doubt.key]) == ("refund", {"cents": 5}, bank.paid)
    for question in ("q1", "q2"):
        with pytest.raises(InDoubt), approvals.answer("run", question, True):
            pytest.fail("entered")


def test_a_refusal_that_the_framework_wraps_reaches_the_caller(approvals, bank):
    approvals.once("run", "c1", bank.pay, details="first")
    with pytest.raises(WrongState, match="other details"), approvals.answer("run", "q1", True):
        try:
            approvals.once("run", "c1", bank.pay, details="another payment, with the same id")
        except Exception as error:
            raise RuntimeError("tool failed") from error
    assert len(bank.paid) == 1


def test_an_adapters_halt_becomes_the_tools_error_or_the_doubt(approvals, bank):
    with pytest.raises(KeyError), approvals.answer("other", "q1", True):
        raise BaseExceptionGroup(  # noqa: F821
            "tools", [Halt(KeyError("declined"))]
        )
    with pytest.raises(InDoubt) as held, approvals.answer("run", "q1", True):
        try:
            approvals.once(None, "c1", bank.time_out)
        except TimeoutError as error:
            raise Halt(error) from None
    assert isinstance(held.value.__cause__, TimeoutError)


def test_a_swallowed_failure_of_the_store_leaves_the_answer_unfinished(tmp_path, bank):
    def around(name):
        if name == "intent":
            raise OSError("disk full")
        return contextlib.nullcontext()

    approvals = Approvals(tmp_path / "a.db", around_store=around)
    with pytest.raises(OSError), approvals.answer("run", "q1", True), contextlib.suppress(OSError):
        approvals.once(None, "c1", bank.pay)
    assert not bank.paid and approvals.status("run").state == "interrupted"


@pytest.mark.parametrize("happened", [True, False])
def test_an_operator_settles_a_doubt(approvals, bank, happened):
    key = lose_reply(approvals, bank)
    with pytest.raises(WrongState, match=key):
        approvals.retry("run", "no such key")
    approvals.resolve("run", key, "seen") if happened else approvals.retry("run", key)
    with approvals.answer("run", "q1", True):
        assert approvals.once(None, "c1", bank.pay) == ("seen" if happened else {"receipt": 2})
    assert set(bank.paid) == {key} and not approvals.stalled()


def test_an_idempotent_call_needs_nobody_but_blocks_a_new_id(approvals, bank):
    key = lose_reply(approvals, bank, idempotent=True)
    with pytest.raises(InDoubt), approvals.answer("run", "q1", True):
        approvals.once(None, "c2", bank.pay, idempotent=True)
    with approvals.answer("run", "q1", True):
        approvals.once(None, "c1", bank.pay, idempotent=True)
    assert bank.paid == [key, key] and not approvals.stalled()


def test_a_sweep_looks_up_and_sends_the_answer_again(store, bank):
    approvals = Approvals(store, lookups={"call": Lookup(lambda key: key in bank.paid and "found")})
    lose_reply(approvals, bank)
    assert "did not enter" in approvals.sweep(lambda *_: None)["run"].error
    results = []

    async def resume(run, question, answer):
        async with approvals.answer(run, question, answer):
            results.append(await approvals.aonce(run, "c1", bank.pay))

    assert approvals.sweep(resume) == {}
    assert (results, len(bank.paid)) == (["found"], 1)


def test_withdraw_reopens_a_question_only_before_a_call(approvals, bank):
    fail_after(approvals)
    approvals.withdraw("run", "q1")
    assert not approvals.stalled()
    with approvals.answer("run", "q1", "another"):
        pass
    fail_after(approvals, lambda: approvals.once(None, "c1", bank.pay), "q2")
    with pytest.raises(WrongState, match="may have begun"):
        approvals.withdraw("run", "q2")


def test_cancel_fences_the_worker_and_a_new_question_goes_on(approvals, bank):
    with pytest.raises(LeaseLost), approvals.answer("run", "q1", True):
        approvals.cancel("run")
        with contextlib.suppress(LeaseLost):
            approvals.once(None, "c1", bank.pay)
    assert not bank.paid and approvals.status("run").state == "cancelled"
    with pytest.raises(AlreadyAnswered), approvals.answer("run", "q1", True):
        pytest.fail("entered")
    with approvals.answer("run", "q2", True):
        pass
    assert approvals.status("run").state == "finished"


def test_pruning_drops_values_and_lets_nothing_repeat(approvals, bank):
    with approvals.answer("run", "q1", "secret"):
        approvals.once(None, "c1", bank.pay)
        approvals.once(None, "c2", bank.pay, identity="A-1")
    assert [approvals.prune(3600), approvals.prune(0), approvals.prune(0)] == [0, 1, 0]
    assert approvals.log("run")[0].answer is None
    with pytest.raises(AlreadyAnswered), approvals.answer("run", "q1", "secret"):
        pytest.fail("entered")
    with pytest.raises(AlreadyAnswered, match="pruned"):
        approvals.once("run", "c1", bank.pay)
    assert approvals.once("run", "c9", bank.pay, identity="A-1") == {"receipt": 2}


def test_a_thread_without_the_context_uses_the_lease_if_it_names_the_run(approvals, bank):
    with approvals.answer("run", "q1", True), ThreadPoolExecutor(1) as pool:
        pool.submit(approvals.once, "run", "c1", bank.pay).result(20)
        with pytest.raises(Unsupported, match="outside"):
            pool.submit(approvals.once, None, "c2", bank.pay).result(20)
    assert len(bank.paid) == 1


def test_lone_calls_nest_wait_their_turn_and_hold_a_repeat(store, bank):
    approvals, impatient = Approvals(store), Approvals(store, wait_s=0)

    def outer(key):
        with ThreadPoolExecutor(1) as pool, pytest.raises(Busy):
            pool.submit(impatient.once, "run", "c1", bank.pay).result(20)
        return approvals.once("run", "inner", bank.pay)

    assert approvals.once("run", "c1", outer) == impatient.once("run", "c1", bank.pay)
    with pytest.raises(ZeroDivisionError):
        approvals.once("run", "c2", lambda key: 1 / 0)
    assert not approvals.stalled()
    with pytest.raises(InDoubt):
        approvals.once("run", "c2", bank.pay)
    approvals.retry("run", approvals.stalled()["run"].doubts[0].key)
    approvals.once("run", "c2", bank.pay)
    assert len(bank.paid) == 2 and not approvals.stalled()


@pytest.mark.parametrize("lone", [False, True])
def test_an_answer_and_an_effect_take_two_commits_each(store, bank, lone):
    names = []
    approvals = Approvals(store, around_store=lambda n: contextlib.nullcontext(names.append(n)))
    with contextlib.nullcontext() if lone else approvals.answer("run", "q1", True):
        approvals.once("run", "c1", bank.pay)
    commits = [name for name in names if name not in ("read", "setup")]
    assert commits == (["intent", "receipt"] if lone else ["admit", "intent", "receipt", "release"])


async def race_on_a_loop(approvals, bank):
    async def pay(key):
        await asyncio.sleep(0.01)
        return bank.pay(key)

    async def racer(question):
        async with approvals.answer("run", question, True):
            await approvals.aonce(None, f"{question} async", pay)
            await asyncio.to_thread(approvals.once, None, f"{question} sync", bank.pay)

    # More racers than the loop has threads, which waiting must not use up.
    ends = await asyncio.gather(*map(racer, ["q1", "q2"] * 20), return_exceptions=True)
    assert [type(end) for end in ends if end] == [AlreadyAnswered] * 38
    assert len(bank.paid) == len(set(bank.paid)) == 4


def test_tasks_race(approvals, bank):
    asyncio.run(race_on_a_loop(approvals, bank))


def test_the_applications_own_pools_serve(empty_postgres, bank):
    async def with_async_pool():
        async with AsyncConnectionPool(empty_postgres) as pool:
            await race_on_a_loop(Approvals(pool), bank)

    asyncio.run(with_async_pool())
    with ConnectionPool(empty_postgres) as pool:
        assert Approvals(pool).once("run", "q1 sync", bank.pay)["receipt"] <= 4


def test_a_cancelled_task_leaves_its_call_in_doubt(approvals):
    async def main():
        called = threading.Event()

        async def work():
            async with approvals.answer("run", "q1", True):
                await approvals.aonce(None, "c1", lambda key: called.set() or asyncio.sleep(60))

        task = asyncio.create_task(work())
        assert await asyncio.to_thread(called.wait, 20)
        task.cancel()
        await asyncio.wait([task])

    asyncio.run(main())
    assert approvals.status("run").state == "in_doubt"


def test_it_shares_a_database_with_a_gated_graph_and_its_ddl_serves(make_site):
    site = make_site("pg")
    with psycopg.connect(site.dsn, autocommit=True) as conn:
        conn.execute(resumegate.ddl("postgres") + resumegate.ddl("postgres", approvals=True))
        fail_after(Approvals(site.dsn))
        assert conn.execute("SELECT count(*) FROM resumegate_threads").fetchone() == (0,)


def test_bad_input_is_named_and_no_password_shown(tmp_path):
    with pytest.raises(Unsupported, match="SQLite file"):
        Approvals("mysql://db")
    with pytest.raises(Unsupported) as error:
        Approvals("postgresql://ada:se%zzcret@/shop")
    assert "cret" not in str(error.value)
    with pytest.raises(psycopg.OperationalError, match="No such file"):
        Approvals(f"host={tmp_path}").setup()
    with pytest.raises(Exception, match=r"cannot open .*missing"):
        Approvals(tmp_path / "missing" / "a.db").setup()
    approvals = Approvals(":memory:")
    for ids in [(None, "q"), ("run", ""), ("run", "q" * 513), (True, "q")]:
        with pytest.raises((TypeError, ValueError), match="_id must"):
            approvals.answer(*ids, True)
    with pytest.raises(TypeError, match="JSON"):
        approvals.answer("run", "q", object())


def test_the_command_settles_a_doubt_and_no_framework_is_imported(tmp_path, bank):
    (tmp_path / "app.py").write_text(
        "import sys\nfrom resumegate import Approvals\n"
        "sys.modules['langgraph'] = sys.modules['langchain_core'] = None\n"
        "assert not [name for name in sys.modules if name.startswith('langgraph.')]\n"
        "approvals = Approvals('a.db')\n"
    )
    key = lose_reply(Approvals(tmp_path / "a.db"), bank)
    argv = [sys.executable, "-m", "resumegate", "resolve", "app.py:approvals", "run", "7", "--json"]
    shown = json.loads(subprocess.check_output(argv, cwd=tmp_path, timeout=60))
    assert (shown["state"], shown["log"][-1]["ticket"]) == ("interrupted", key)
