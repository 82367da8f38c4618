"""`Approvals` in one process: its blocks and calls, and what a careless framework cannot undo."""

import asyncio
import contextlib
import gc
import json
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest
from approvals_rig import Crash, ask, crash_after
from gate_servers import wait_until
from psycopg_pool import AsyncConnectionPool, ConnectionPool

import resumegate
from resumegate import (
    AlreadyAnswered,
    Approvals,
    Busy,
    InDoubt,
    LeaseLost,
    Unsupported,
    WrongState,
)


def test_a_finished_answer_stays_finished_beside_an_unfinished_one(approvals):
    ask(approvals, "q1", "q2", permits=())
    crash_after(approvals)
    with approvals.answer("run", "q2", True):
        assert approvals.status("run").state == "running"
    approvals.once("run", "lone", lambda key: None)
    with pytest.raises(AlreadyAnswered) as refused, approvals.answer("run", "q2", False):
        pytest.fail("entered")
    assert (refused.value.answer, approvals.status("run").next) == (True, ("q1",))
    assert [entry.ticket for entry in approvals.unfinished("run")] == ["q1"]
    assert "did not enter" in approvals.sweep(lambda *_: None)["run"].error
    with approvals.answer("run", "q1", True):
        pass
    assert (approvals.status("run").state, approvals.status("other").state) == (
        "finished",
        "unknown",
    )


def test_a_call_of_a_failed_turn_that_the_model_proposes_under_a_new_id_is_held(approvals, bank):
    with pytest.raises(Crash), approvals.turn("run"):
        approvals.once(None, "c1", bank.pay, details=5)
        raise Crash
    with pytest.raises(InDoubt) as held, approvals.turn("run"):
        approvals.once(None, "c2", bank.pay, details=6)
        approvals.once(None, "c3", bank.pay, details=5)
    assert (len(bank.paid), approvals.stalled()["run"].doubts) == (2, held.value.doubts)
    approvals.resolve("run", held.value.doubts[0].key, "as before")
    with approvals.turn("run"):
        assert approvals.once(None, "c3", bank.pay, details=5) == "as before"


def test_a_lost_reply_that_the_framework_swallows_is_raised_at_the_end(approvals, bank):
    ask(approvals, "q1", "q2")
    with pytest.raises(InDoubt), approvals.answer("run", "q1", True):
        for call_id in ("c1", "c1", "c2"):
            with contextlib.suppress(Exception):
                approvals.once("run", call_id, bank.time_out)
    assert [doubt.key for doubt in approvals.stalled()["run"].doubts] == bank.paid
    for block in (
        approvals.answer("run", "q1", True),
        approvals.answer("run", "q2", True),
        approvals.turn("run"),
    ):
        with pytest.raises(InDoubt), block:
            pytest.fail("entered")


def test_a_refusal_that_the_framework_wraps_reaches_the_caller(approvals, bank):
    approvals.once("run", "c1", bank.pay, details="first")
    with pytest.raises(WrongState, match="other details"), approvals.turn("run"):
        try:
            approvals.once("run", "c1", bank.pay, details="another payment, with the same id")
        except Exception as error:
            raise RuntimeError("tool failed") from error
    assert len(bank.paid) == 1


def test_a_swallowed_failure_of_the_store_is_raised_at_the_end(tmp_path, bank):
    def around(name):
        if name == "intent":
            raise OSError("disk full")
        return contextlib.nullcontext()

    ask(approvals := Approvals(tmp_path / "a.db", around_store=around))
    with pytest.raises(OSError), approvals.answer("run", "q1", True), contextlib.suppress(OSError):
        approvals.once(None, "c1", bank.pay)
    assert not bank.paid and approvals.status("run").state == "parked"


def test_cancel_fences_the_worker(approvals, bank):
    ask(approvals)
    with pytest.raises(LeaseLost), approvals.answer("run", "q1", True):
        approvals.cancel("run")
        with contextlib.suppress(LeaseLost):
            approvals.once(None, "c1", bank.pay)
    assert not bank.paid and approvals.status("run").state == "cancelled"
    with pytest.raises(AlreadyAnswered), approvals.answer("run", "q1", True):
        pytest.fail("entered")
    with approvals.turn("run"):
        pass
    assert approvals.status("run").state == "finished"


def test_a_stream_that_the_collector_finds_under_the_stores_lock_ends_its_block(tmp_path):
    ask(approvals := Approvals(tmp_path / "a.db"))

    def respond():
        with approvals.answer("run", "q1", True):
            yield

    response = [respond()]
    next(response[0]), response.append(response)
    del response
    with approvals._gate.store._lock:
        gc.collect()
        assert approvals.status("run").state == "running"
    wait_until(approvals.stalled, "the block's end")
    assert approvals.status("run").next == ("q1",)


def test_a_thread_without_the_context_uses_the_lease_if_it_names_the_run(approvals, bank):
    ask(approvals)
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
    with pytest.raises(InDoubt):
        approvals.once("run", "c2", bank.pay)
    approvals.retry("run", approvals.stalled()["run"].doubts[0].key)
    approvals.once("run", "c2", bank.pay)
    assert len(bank.paid) == 2 and not approvals.stalled()


@pytest.mark.parametrize("lone", [False, True])
def test_a_question_takes_one_commit_and_an_answer_and_an_effect_two_each(store, bank, lone):
    names = []
    approvals = Approvals(store, around_store=lambda n: contextlib.nullcontext(names.append(n)))
    lone or ask(approvals)
    with contextlib.nullcontext() if lone else approvals.answer("run", "q1", True):
        approvals.once("run", "c1", bank.pay)
    commits = [name for name in names if name not in ("read", "setup")]
    assert commits == (
        ["intent", "receipt"] if lone else ["ask", "admit", "intent", "receipt", "release"]
    )


async def race_on_a_loop(approvals, bank):
    async def pay(key):
        await asyncio.sleep(0.01)
        return bank.pay(key)

    async def racer(question):
        async with approvals.answer("run", question, True):
            await approvals.aonce(None, question, pay, name="async")
            await asyncio.to_thread(approvals.once, None, question, bank.pay, name="sync")

    for question in ("q1", "q2"):
        await approvals.aask("run", question, None, permits=["async", "sync"])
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
        assert Approvals(pool).once("run", "q1", bank.pay, name="sync")["receipt"] <= 4


def test_a_cancelled_task_leaves_its_call_in_doubt(approvals):
    ask(approvals)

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
        ask(approvals := Approvals(site.dsn))
        crash_after(approvals)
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
    with pytest.raises(TypeError, match="name and details"):
        approvals.ask("run", "q", None, permits=[{"name": "refund"}])


def test_the_command_settles_a_doubt_and_no_framework_is_imported(tmp_path, bank):
    (tmp_path / "app.py").write_text(
        "import sys\nfrom resumegate import Approvals\n"
        "sys.modules['langgraph'] = sys.modules['langchain_core'] = None\n"
        "assert not [name for name in sys.modules if name.startswith('langgraph.')]\n"
        "approvals = Approvals('a.db')\n"
    )
    ask(approvals := Approvals(tmp_path / "a.db"), "q1", "q2")
    with pytest.raises(TimeoutError), approvals.answer("run", "q1", True, by="ada"):
        approvals.once("run", "c1", bank.time_out)

    def command(name, *args):
        argv = [sys.executable, "-m", "resumegate", name, "app.py:approvals", *args]
        return subprocess.check_output(argv, cwd=tmp_path, timeout=60, text=True)

    shown = json.loads(command("resolve", "run", "7", "--json"))
    assert (shown["state"], [shown["log"][-1]["ticket"]]) == ("interrupted", bank.paid)
    assert command("pending").endswith("  question  q2: 'Refund it?'\n")
    accepted, _ = map(json.loads, command("log").splitlines())
    assert (accepted["by"], accepted["calls"][0]["outcome"]) == ("ada", "made")
