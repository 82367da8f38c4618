"""`resumebench init`: the options that it writes, and the outlines of three functions."""

import socket
from pathlib import Path

import pytest
import tomllib

import resumebench
from resumebench.errors import BadInput
from resumebench.orchestrator.programs.functions.outline import outline_of
from resumebench.orchestrator.programs.options import Options
from resumebench.orchestrator.run.init import init

BANK = """\
import socket

def look_up(order):
    socket.create_connection(("127.0.0.1", PORT))

def charge(cents):
    socket.create_connection(("127.0.0.1", PORT))

def mail(text): ...
"""
GRAPH = """\
import bank, resumegate, tools
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

def price(state):
    return {"cents": bank.look_up("A-1")["cents"]}

def pay(state):
    if interrupt("Pay?") == "yes":
        resumegate.current_call(), tools.now()
        bank.charge(state["cents"])
        bank.mail("Paid.")

graph = StateGraph(dict).add_sequence([price, pay]).add_edge(START, "price").compile()
"""
FUNCTIONS = """\
import os, pathlib
import bank

def file(run):
    return pathlib.Path(os.environ["DATA"], run)

def close(run):
    file(run).write_text("done")

def settle():
    bank.charge(250)
    bank.mail("Paid.")

def start(run, given):
    bank.look_up("A-1")
    file(run).write_text("asked")

def answer(run, question, answer):
    if answer:
        settle()
    close(run)

def status(run):
    done = file(run).read_text() == "done"
    return {"questions": {} if done else {"q": {"cents": 250}}, "finished": done}
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    """Its bank reaches for a server, which must never be reached."""
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    with socket.create_server(("127.0.0.1", 0)) as server:
        Path("bank.py").write_text(BANK.replace("PORT", str(server.getsockname()[1])))
        yield
        server.setblocking(False)
        with pytest.raises(BlockingIOError):
            server.accept()


def written():
    return tomllib.loads(Path("pyproject.toml").read_text())["tool"]["resumebench"]


def test_a_read_is_stubbed_and_only_the_projects_own_calls_are_effects(tmp_path, cli):
    (tmp_path / "library").mkdir()
    (tmp_path / "library/tools.py").write_text("def now(): ...")
    finds_it = f"import sys; sys.path.append({str(tmp_path / 'library')!r})\n"
    Path("app.py").write_text(finds_it + GRAPH)
    lacking = cli("init", "--answer", '"yes"', cwd=".")
    assert lacking.returncode == 2
    assert "--stub bank:look_up --returns 'look_up=JSON'" in lacking.stderr
    told = ["--stub", "bank:look_up", "--returns", 'look_up={"cents": 250}']
    assert cli("init", "--answer", '"yes"', *told, cwd=".").returncode == 0
    assert written() == {
        "target": "app.py:graph",
        "answer": ['"yes"'],
        "reject": ['"no"'],
        "effect": ["bank:charge", "bank:mail"],
        "stub": ["bank:look_up"],
        "returns": ['look_up={"cents": 250}'],
    }
    assert resumebench.check(probe="control")


def test_three_functions_are_found_and_no_secret_is_written(monkeypatch):
    Path("app.py").write_text(FUNCTIONS)
    secrets = {"env": ["REGION=kq7-made-up-81"], "input": ['{"api_key": "zz9-made-up-4711"}']}
    shown = "\n".join(init(Options(**secrets)))
    assert "made-up" not in shown + Path("pyproject.toml").read_text()
    assert written() == {
        "target": "app.py",
        "env": ["REGION", "DATA={folder}"],
        "answer": [True],
        "reject": [False],
        "effect": ["bank:charge", "bank:mail"],
        "stub": ["bank:look_up"],
    }
    monkeypatch.setenv("REGION", "north")
    assert resumebench.check(probe="control")


def test_a_payment_above_its_question_is_not_taken_for_a_read():
    Path("app.py").write_text(FUNCTIONS.replace('bank.look_up("A-1")', "bank.charge(250)"))
    init(Options())
    assert ("bank:charge" in written()["effect"], "stub" in written()) == (True, False)


@pytest.mark.parametrize("gated", [False, True])
def test_a_framework_gets_its_outline_and_no_file_is_overwritten(gated):
    Path("agent.py").write_text("from strands import Agent\n" + "import resumegate" * gated)
    assert "for strands" in init(Options())[0]
    assert Path("check_approvals.py").read_text() == outline_of("strands", gated)
    assert not Path("pyproject.toml").exists()
    Path("check_approvals.py").write_text("mine")
    with pytest.raises(BadInput, match="never overwritten"):
        init(Options(target="agent.py"))
    assert Path("check_approvals.py").read_text() == "mine"
