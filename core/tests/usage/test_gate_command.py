"""The `resumegate` command, as an operator uses it."""

import json
import re
import shlex
import sqlite3
import subprocess
import sys
from contextlib import closing

import pytest
from gate_agents import agent, ask_for, refund_tool
from gate_rig import CONFIG
from gate_workflows import one_node
from langgraph.checkpoint.sqlite import SqliteSaver

from resumegate import once
from resumegate.cli import main

SHOP = """
import contextlib, dataclasses, pathlib, types
from typing import TypedDict
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.config import get_config
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from resumegate import gated
from .prices import PRICE

class Order(TypedDict):
    paid: object

@dataclasses.dataclass
class Context:
    till: str

def pay(order, runtime):
    answer = interrupt("Pay?")
    print("paying")
    if answer == "fail" and not runtime.context:
        raise ValueError("no till\\x1b[2J")
    user = get_config()["configurable"].get("user")
    return {"paid": [PRICE, answer, runtime.context and runtime.context.till, user]}

async def apay(order, runtime):
    return pay(order, runtime)

def building(node):
    return StateGraph(Order, Context).add_node("pay", node).add_edge(START, "pay")

builder, async_builder = building(pay), building(apay)
graphs = types.SimpleNamespace(main=builder.compile())
in_memory = gated(builder.compile(checkpointer=InMemorySaver()))
by_name = lambda *, checkpointer=None: gated(builder.compile(checkpointer=checkpointer))
by_place = lambda memory, /: builder.compile(checkpointer=memory)
by_config = lambda config: config["configurable"]["thread_id"] and builder
needy = lambda checkpointer, region: builder

@contextlib.asynccontextmanager
async def opened(saver):
    yield gated(async_builder.compile(checkpointer=saver))
"""


@pytest.fixture
def run(capsys, monkeypatch):
    def run(*argv):
        code = main([str(each) for each in argv])
        out, err = capsys.readouterr()
        return code, err if code else out

    monkeypatch.setattr(sys, "path", list(sys.path))
    return run


@pytest.fixture
def command(sqlite, monkeypatch, run):
    """Runs the command on a run whose charge is in doubt."""

    def charge(key):
        sqlite.emit(key)
        if sqlite.first_time("timeout"):
            raise TimeoutError("no reply")
        return "second"

    def command(name, *args):
        return run(name, f"{__name__}:APP", *args)

    with sqlite.open(one_node(lambda *_: once("charge", charge, details={"cents": 250}))) as client:
        with pytest.raises(TimeoutError):
            client.answer(client.start()["q1"])
        monkeypatch.setitem(globals(), "APP", lambda: client.graph)
        command.client = client
        yield command


def test_it_shows_and_resolves_a_doubt(sqlite, command):
    [key] = sqlite.effects()
    error = command.client.status(CONFIG).error
    assert re.fullmatch(r"TimeoutError at test_gate_command.py:\d+ in charge", error)
    shown = (
        "'order-1': in doubt\n"
        f"  error     {error}\n"
        f"  in doubt  once('charge') in pay, key {key}\n"
        "    details {'cents': 250}\n"
        f"    reason  {error}\n"
    )
    assert command("status") == command("sweep") == (0, shown)
    assert command("recover", "order-1")[0] == command("retry", "order-1", "--key", "no")[0] == 1
    code, output = command("resolve", "order-1", '"first"', "--by", "ada", "--json")
    assert (code, json.loads(output)["log"][-1]["by"]) == (0, "ada")
    assert command.client.get_state(CONFIG).values == {"log": ["first"]}
    assert command("retry", "order-1")[0] == 1
    accepted, *_ = map(json.loads, command("log")[1].splitlines())
    made = {"name": "charge", "key": key, "details": {"cents": 250}, "outcome": "made"}
    assert (accepted["shown"], accepted["approved"], accepted["calls"]) == ("q1", True, [made])
    assert command("prune", "--older-than", "0s") == (0, "pruned 1 run\n")
    assert command("forget", "order-1") == (0, "'order-1' is forgotten\n")


@pytest.mark.parametrize(("name", "state"), [("retry", "finished"), ("cancel", "cancelled")])
def test_it_retries_and_cancels(command, name, state):
    code, output = command(name, "order-1")
    assert (code, output.splitlines()[0]) == (0, f"'order-1': {state}")


def test_one_of_several_verdicts_is_a_success(sqlite, monkeypatch, run):
    def charge(key):
        sqlite.emit(key)
        raise TimeoutError

    def pay(*_):
        for name in ("card", "voucher"):
            with pytest.raises(TimeoutError):
                once(name, charge)
        raise TimeoutError

    with sqlite.open(one_node(pay)) as client:
        with pytest.raises(TimeoutError):
            client.answer(client.start()["q1"])
        monkeypatch.setitem(globals(), "APP", client.graph)
        first, second = sqlite.effects()
        assert run("resolve", f"{__name__}:APP", "order-1", "1")[0] == 1
        code, output = run("resolve", f"{__name__}:APP", "order-1", "1", "--key", first)
    assert (code, re.findall(r"key (\w+)", output)) == (0, [second])


def test_pending_comes_in_pages(command):
    for thread in ("it's", "b", "c"):
        command.client.start({"configurable": {"thread_id": thread}})
    seen, after = [], []
    for _ in range(3):
        lines = command("pending", "--limit", 1, *after)[1].splitlines()
        seen.append(re.fullmatch(r"(.*): waiting for \d+ s", lines[0])[1])
        assert re.fullmatch(r"  question  \w{32} at pay: 'q1'", lines[1])
        after = shlex.split(lines[-1])[-2:]
    assert (seen, len(lines)) == (['"it\'s"', "'b'", "'c'"], 2)
    assert len(json.loads(command("pending", "--json")[1])["pending"]) == 3
    assert command("pending", "--limit", 0)[0] == command("pending", "--after", "x")[0] == 2


def test_an_agents_question_is_shown_as_its_actions(sqlite, monkeypatch, run):
    with sqlite.open(agent(refund_tool(sqlite))) as client:
        ask_for(client, 1, 2)
        monkeypatch.setitem(globals(), "APP", client.graph)
        lines = run("pending", f"{__name__}:APP")[1].splitlines()
    assert [line.strip() for line in lines[2:]] == ["refund {'order': 1}", "refund {'order': 2}"]


@pytest.fixture
def shop(site, tmp_path, monkeypatch):
    """A package under src/, and a run of its graph that failed after its answer."""
    package = tmp_path / "src/shop"
    package.mkdir(parents=True)
    for name, text in {"__init__": "", "prices": "PRICE = 250", "graph": SHOP}.items():
        (package / f"{name}.py").write_text(text)
    monkeypatch.chdir(tmp_path)
    with monkeypatch.context() as patch:
        patch.syspath_prepend(package.parent)
        from shop.graph import builder
    for name in ("shop", "shop.graph", "shop.prices"):
        del sys.modules[name]
    with site.open(builder.compile) as client:
        client.ticket = client.invoke({"paid": None}, CONFIG)["__interrupt__"][0].id
        with pytest.raises(ValueError):
            client.answer(client.ticket, "fail")
        client.db = "--db", site.dsn or site.folder / "db"
        yield client
    for name in ("shop", "shop.graph", "shop.prices"):
        sys.modules.pop(name, None)


def test_it_loads_every_kind_of_target(shop, run):
    names = "builder async_builder graphs.main in_memory by_name by_place by_config opened"
    shop.resolve(CONFIG, {"paid": None})
    for at, name in enumerate(names.split()):
        app = f"{'shop.graph' if at % 2 else 'src/shop/graph.py'}:{name}"
        answers = json.dumps({shop.ticket: name})
        more = "--context", '{"till": "3"}', "--config", '{"user": "ada"}', "--json"
        code, output = run("fork", app, "order-1", answers, *shop.db, *more)
        assert code == 0 and json.loads(output)["state"] == "finished", output
        assert shop.get_state(CONFIG).values == {"paid": [250, name, "3", "ada"]}


def test_bad_input_is_told_from_a_run_that_fails(shop, run):
    def failure(name, app, *args):
        code, output = run(name, f"shop.graph:{app}", *args)
        return f"{code} {output}"

    for app in ("builder", "in_memory", "by_place"):
        assert re.match("2 .*--db", failure("status", app))
    assert re.match("2 .*'region'", failure("status", "needy", *shop.db))
    assert re.match("2 .*Did you mean 'builder'", failure("status", "bilder"))
    assert re.match("2 .*no database", failure("status", "builder", "--db", "typo.db"))
    assert re.match("2 .*postgresql://", failure("status", "builder", "--db", "mysql://db"))
    thread = "order-1", *shop.db
    assert re.match("2 .*Nothing was stored", failure("resolve", "builder", *thread, '{"no": 1}'))
    assert failure("retry", "builder", *thread) == "3 resumegate: ValueError: no till\\x1b[2J\n"
    assert "error     ValueError at graph.py:22 in pay\n" in failure("status", "builder", *thread)
    assert "finished" in failure("retry", "builder", *thread, "--context", '{"till": "3"}')


def test_it_withdraws_an_answer(shop, run):
    code, output = run("withdraw", "shop.graph:builder", "order-1", shop.ticket, *shop.db)
    assert (code, output.splitlines()[0]) == (0, "'order-1': parked")
    assert shop.answer(shop.ticket, "yes")["paid"][1] == "yes"


def test_it_names_a_bad_app_and_hides_passwords(tmp_path, run):
    (tmp_path / "queue.py").write_text("raise ValueError('postgresql://u:hush@db password=hush')")
    assert run("status", "missing.py:app") == (2, "resumegate: there is no file missing.py\n")
    code, output = run("status", f"{tmp_path}/queue.py:app")
    assert code == 3 and "postgresql://u:***@db" in output and "hush" not in output


def test_ddl_needs_no_langgraph_and_the_rest_names_an_unsupported_one(tmp_path):
    old = tmp_path / "langgraph-0.6.0.dist-info"
    old.mkdir()
    (old / "METADATA").write_text("Name: langgraph\nVersion: 0.6.0\n")
    (tmp_path / "langgraph.py").write_text("raise ImportError")
    (tmp_path / "app.py").write_text("from resumegate import gated")

    def command(*argv):
        argv = [sys.executable, "-m", "resumegate", *argv]
        return subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True, timeout=120)

    refused = command("status", "app.py:app")
    assert refused.returncode == 2 and "this is LangGraph 0.6.0" in refused.stderr
    with closing(sqlite3.connect(":memory:")) as conn:
        SqliteSaver(conn).setup()
        conn.executescript(command("ddl", "sqlite").stdout)
        assert conn.execute("SELECT version FROM resumegate_schema").fetchall() == [(3,)]
    assert "CREATE TABLE resumegate_threads" not in command("ddl", "postgres", "--from", "1").stdout
