"""The parts of a check of three functions that need no worker."""

import asyncio
import sqlite3
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from resumebench.orchestrator.programs.functions import source
from resumebench.orchestrator.programs.functions.outline import outline_of, render
from resumebench.orchestrator.programs.functions.program import Functions
from resumebench.scenarios.check.functions.calling import Abandoned, Caller
from resumebench.scenarios.check.functions.module import url_of
from resumebench.scenarios.check.functions.sent import Sent
from resumebench.scenarios.check.functions.statuses import own_id, status_of
from resumebench.scenarios.check.functions.writes import Transactions
from resumebench.scenarios.check.project import WorkflowError

WITH_OUTLINES = sorted(set(source.FRAMEWORKS.values()) - {"langgraph"})
VALUES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=3),
    lambda inner: (
        st.lists(inner, max_size=2)
        | st.dictionaries(
            st.sampled_from(["questions", "finished", "in_doubt", 7]), inner, max_size=3
        )
    ),
    max_leaves=6,
)


@given(VALUES)
def test_any_status_is_read_or_has_its_form_explained(returned):
    try:
        status = status_of(returned)
    except WorkflowError as error:
        assert '"finished": False' in str(error)
    else:
        assert (status is None) == (returned in (None, {}))


@given(st.lists(st.integers() | st.text("ab1", max_size=3), unique=True))
def test_an_answer_gets_the_id_as_status_gave_it(ids):
    status = status_of({"questions": dict.fromkeys(ids), "finished": False})
    assert list(map(own_id, status.questions)) == ids


@given(st.text(st.sampled_from("a '\\@/:%=&"), min_size=1))
def test_the_url_of_postgres_says_what_its_conninfo_does(text):
    parts = {"host": "127.0.0.1", "port": "5", "user": "u", "dbname": "d"}
    parts |= {"password": text, "options": f"-c search_path={text}"}
    assert conninfo_to_dict(url_of(make_conninfo(**parts))) == parts


@pytest.mark.parametrize(
    ("statements", "points"),
    [
        (["SELECT 1", "CREATE TABLE u (n)"], 0),
        (["INSERT INTO t VALUES (1)", "update t set n = 2"], 2),
        (["BEGIN", "SELECT 1", "DELETE FROM t", "INSERT INTO t VALUES (1)", "COMMIT"], 1),
        (["BEGIN IMMEDIATE", "DELETE FROM t", "ROLLBACK", "DELETE FROM t"], 2),
        (["BEGIN", "DELETE FROM t", "SAVEPOINT s", "ROLLBACK TO s", "DELETE FROM t", "END"], 1),
        (["WITH w AS (SELECT 1) INSERT INTO t SELECT * FROM w"], 1),
    ],
)
def test_a_transaction_is_one_point_which_comes_before_its_lock(tmp_path, statements, points):
    own, other = (sqlite3.connect(tmp_path / "db", 0, isolation_level=None) for _ in range(2))
    own.execute("CREATE TABLE t (n)")
    passed = []
    own.set_trace_callback(
        Transactions(lambda: passed.append(other.executescript("BEGIN IMMEDIATE; END"))).heard
    )
    for statement in statements:
        own.execute(statement)
    assert len(passed) == points


def test_a_client_sends_again_the_answers_to_the_question_that_was_reached_last(tmp_path):
    for question, answer in [("a", True), ("b", True), ("a", True), ("b", False), ("b", True)]:
        Sent(tmp_path, "run").note_answer(question, answer)
    assert Sent(tmp_path, "run").latest_answers() == [("b", True), ("b", False)]
    assert Sent(tmp_path, "other").latest_answers() == []


@pytest.fixture
def caller():
    yield Caller()
    asyncio.set_event_loop(None)


def test_async_functions_run_on_the_callers_thread_and_their_tasks_go_on(caller):
    went_on, go = threading.Event(), asyncio.Event()

    async def later():
        await go.wait()
        went_on.set()

    async def request():
        return threading.current_thread(), asyncio.ensure_future(later())

    for _ in range(20):
        thread, _task = caller.call(request)
        assert thread is threading.current_thread()
    caller.loop.call_soon_threadsafe(go.set)
    assert went_on.wait(30)


def test_a_request_outlasts_the_one_that_ran_the_loop_for_it(caller):
    entered = [threading.Event(), threading.Event()]
    ends = [asyncio.Event(), asyncio.Event()]

    async def request(number):
        entered[number].set()
        await ends[number].wait()
        if number:
            raise asyncio.CancelledError

    with ThreadPoolExecutor(2) as pool:
        calls = []
        for number in range(2):
            calls.append(pool.submit(caller.call, request, number))
            assert entered[number].wait(30)
        caller.loop.call_soon_threadsafe(ends[0].set)
        assert calls[0].result(30) is None
        caller.loop.call_soon_threadsafe(ends[1].set)
        assert isinstance(calls[1].exception(30), Abandoned)


@pytest.mark.parametrize(
    ("text", "is_ours"),
    [
        ("async def answer(run, question, answer): ...", True),
        ("from shop import start, answer, status", True),
        ("def status(run:", True),
        ("def open(setup, probe): ...\ndef status(): ...", False),
        ("class App:\n    def answer(self): ...", False),
    ],
)
def test_three_functions_are_told_from_a_subject(tmp_path, text, is_ours):
    (file := tmp_path / "app.py").write_text(text)
    assert bool(Functions.target_in(f"{file} httpx==0.28.1")) == is_ours
    assert not Functions.target_in(f"{file}:graph")


def test_a_folder_of_the_project_is_no_framework(tmp_path):
    (tmp_path / "app.py").write_text("from agents import clerk\nfrom google import adk")
    assert source.framework_among(source.imported_by(tmp_path)) == "openai-agents"
    (tmp_path / "agents.py").touch()
    assert source.framework_among(source.imported_by(tmp_path)) == "adk"


def test_a_block_of_the_gate_leaves_its_body_behind():
    template = "def f():\n+    with gate:\n        a\n\n        b\n-    c\n    d\n"
    assert render(template, True) == "def f():\n    with gate:\n        a\n\n        b\n    d\n"
    assert render(template, False) == "def f():\n    a\n\n    b\n    c\n    d\n"


@pytest.mark.parametrize("gated", [False, True])
@pytest.mark.parametrize("framework", WITH_OUTLINES)
def test_an_outline_is_recognised_as_its_frameworks(tmp_path, framework, gated):
    (tmp_path / "app.py").write_text(outline := outline_of(framework, gated))
    assert source.files_of_functions(tmp_path) == ["app.py"]
    assert source.framework_among(source.imported_by(tmp_path)) == framework
    assert ("resumegate" in outline) == gated
