"""What a workflow finds around it in a check: the network, a store, a saver, and `init`."""

import contextlib
import socket
import sys
from pathlib import Path

import pytest

import resumebench
from resumebench.errors import BadInput
from resumebench.orchestrator.programs.graph.finding import graphs_in

BANK = """\
def charge(item):
    print(item, file=open("really-paid", "a"))

def refund(item):
    raise NotImplementedError
"""
HEAD = """\
import bank
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

def chain(*nodes):
    return StateGraph(dict).add_sequence(nodes).add_edge(START, nodes[0].__name__)

def pay(state):
    if interrupt("Pay?"):
        bank.charge("mug")
"""
REACHING_OUT = """
import asyncio, contextlib, httpx, multiprocessing, psycopg, socket, sys
PORT = %d

def call():
    socket.create_connection(("127.0.0.1", PORT))

def reach(state):
    with contextlib.suppress(Exception):
        %s

async def post():
    await httpx.AsyncClient().post(f"http://localhost:{PORT}")

def in_a_pool():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        pool.apply(call)

def on_a_no(state):
    if interrupt("Pay?"):
        return bank.charge("mug")
    reach(state)

graph = chain(reach, pay)
"""
WRAPPED_TOOL = """
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.errors import GraphBubbleUp
from langgraph.graph import MessagesState
from langgraph.prebuilt import ToolNode

def buy():
    "Buy a mug."
    pay({})

def forgiving(request, run):
    try:
        return run(request)
    except %s:
        raise
    except Exception as error:
        return ToolMessage(str(error), tool_call_id="1")

def model(state):
    return {"messages": AIMessage("", tool_calls=[{"name": "buy", "args": {}, "id": "1"}])}

tools = ("tools", ToolNode([buy], wrap_tool_call=forgiving))
graph = StateGraph(MessagesState).add_sequence([model, tools]).add_edge(START, "model")
"""
BLOCKS_ITS_LOOP = """
import aiosqlite, asyncio

def ask(state):
    return {"yes": interrupt("Pay?")}

async def settle(state):
    committing.clear()
    await asyncio.wait([asyncio.ensure_future(committing.wait())], timeout=0.3)
    bank.charge("mug")

async def commit(connection, commit=aiosqlite.Connection.commit):
    committing.set()
    await asyncio.sleep(0.02)
    await commit(connection)

committing, aiosqlite.Connection.commit = asyncio.Event(), commit
graph = chain(ask, settle)
"""
OWN_SAVER = """
import json, sqlite3
from langgraph.checkpoint.sqlite import SqliteSaver

class AuditedSaver(SqliteSaver):
    def put_writes(self, config, writes, *args, **kwargs):
        json.dumps([value for _, value in writes], default=%s)
        super().put_writes(config, writes, *args, **kwargs)

saver = AuditedSaver(sqlite3.connect("own.db", check_same_thread=False))
graph = chain(pay).compile(saver)
"""


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bank.py").write_text(BANK)
    return lambda body: Path("app.py").write_text(HEAD + body)


@pytest.fixture
def check(write):
    def run(body, effects=("bank:charge",), **options):
        write(body)
        return resumebench.check("app.py:graph", effects=effects, **{"probe": "control", **options})

    return run


@pytest.fixture
def server():
    with socket.create_server(("127.0.0.1", 0)) as server:
        yield server


def reaching(server, attempt="call()"):
    return REACHING_OUT % (server.getsockname()[1], attempt)


def was_reached(server):
    server.setblocking(False)
    with contextlib.suppress(BlockingIOError), server.accept()[0]:
        return True
    return False


def said(checked):
    return " ".join([*checked.summary["warnings"], *checked.summary["notes"]])


@pytest.mark.parametrize(
    ("attempt", "ending", "probe", "told"),
    [
        ("call()", "reach({})", "control", "app.py:16: "),
        ("call()", "graph = chain(on_a_no)", "consent", "app.py:16: "),
        (
            "while True: socket.socket().connect_ex(('127.0.0.1', PORT))",
            "",
            "control",
            "app.py:20: ",
        ),
        ("psycopg.connect(host='127.0.0.1', port=PORT)", "", "control", "app.py:20: "),
        ("asyncio.run(post())", "", "control", "app.py:23: "),
        ("in_a_pool()", "", "control", "app.py:16: (?=.*the function that starts that process)"),
    ],
)
def test_a_refusal_stops_the_check_though_the_code_swallows_it(
    check, server, attempt, ending, probe, told
):
    address = "{}:{}".format(*server.getsockname())
    with pytest.raises(BadInput, match=f"(?s)^{told}.*contact {address}.*--allow-host {address}"):
        check(reaching(server, attempt) + ending, probe=probe)
    assert not was_reached(server)


def test_a_write_is_dropped_with_the_copy_or_refused(check, server, tmp_path):
    checked = check(reaching(server, "open('ledger', 'w')"))
    assert checked and "wrote to ledger, in a copy" in said(checked)
    with pytest.raises(BadInput, match=f"(?s)app.py:20: .*--allow-write {tmp_path}/ledger"):
        check(reaching(server, f"open('{tmp_path}/ledger', 'w')"))
    assert not Path("ledger").exists()


def test_an_effect_is_replaced_in_the_real_project_too(check, server, tmp_path):
    again = f"sys.path.insert(0, '{tmp_path}'); del sys.modules['bank']; import bank"
    assert check(reaching(server, "pass") + again, allow_writes=["really-paid"])
    assert not Path("really-paid").exists()


def test_an_allowed_host_is_reached_and_listed(check, server):
    address = "{}:{}".format(*server.getsockname())
    assert f"contacted {address}, for real" in said(check(reaching(server), allow_hosts=[address]))
    assert was_reached(server)


def test_a_variable_of_the_shell_is_withheld_and_the_error_says_so(check, monkeypatch):
    monkeypatch.setenv("BANK_URL", "http://bank.test")
    with pytest.raises(BadInput, match=r"(?s)KeyError.*clean environment.*--env BANK_URL"):
        check("import os; os.environ['BANK_URL']")


def test_unconfined_a_misnamed_effect_pays_once(check, server):
    body = reaching(server) + "graph = chain(reach, pay, lambda state: bank.refund('mug'))"
    checked = check(
        f"{body}\ndef chain_(): pass",
        ["bank:refund", "app:chain_"],
        probe="all",
        gate=["none", "resumegate"],
        unconfined=True,
        allow_writes=["really-paid"],
    )
    assert checked.exit_status == 3
    assert "chain_ never fired" in repr(checked)
    assert Path("really-paid").read_text() == "mug\n"
    assert was_reached(server)


def test_init_takes_a_refused_contact_for_an_effect(write, cli, server):
    write(reaching(server) + "graph = chain(reach, pay).compile()")
    done = cli("init", "app.py:graph")
    assert '"app:call",' in done.stdout, done.stderr
    assert not was_reached(server)


def test_a_store_outlives_the_process_that_wrote_to_it(check, backend):
    body = """
def note(state, store):
    store.put(("limits",), "mug", {"cents": 900})

async def settle(state, store):
    assert (await store.aget(("limits",), "mug")).value == {"cents": 900}

graph = chain(note, pay, settle)
"""
    assert check(body, backend=backend)


def test_a_saver_that_fails_on_questions_is_found_when_it_is_kept(check):
    assert "own AuditedSaver was replaced" in said(check(OWN_SAVER % None))
    with pytest.raises(BadInput, match=r"(?s)in put_writes.*Interrupt is not JSON serializable"):
        check(OWN_SAVER % None, keep_saver=True)


def test_a_sound_saver_is_kept_and_killed_at_its_writes(check):
    checked = check(OWN_SAVER % "str", keep_saver=True, probe="kill: after put 1")
    assert checked
    assert len(checked.summary["cells"]) == 2
    assert "replaced" not in said(checked)


def test_a_swallowed_interrupt_is_named_and_its_twin_passes(check):
    (finding,) = check(WRAPPED_TOOL % "()", input={"messages": []}).findings
    assert (finding["rule"], *finding["lines"]) == ("unapproved", "app.py:9")
    assert check(WRAPPED_TOOL % "GraphBubbleUp", input={"messages": []})


def test_a_swallowed_interrupt_is_found_beside_one_that_asks(check):
    quiet = "def quiet(state):\n  try: interrupt('Mail?')\n  except Exception: pass\n"
    (finding,) = check(quiet + "graph = chain(quiet, pay)").findings
    assert (finding["rule"], finding["node"]) == ("unapproved", "quiet")


@pytest.mark.parametrize(
    ("body", "options", "told"),
    [
        ("graph = chain(pay)", {"answers": [True, True]}, "answer 2 is never asked for"),
        ("import time; time.sleep(600)", {"timeout_s": 1}, "Importing .* is slow.*timeout_s"),
    ],
)
def test_bad_input_has_its_own_message(check, body, options, told):
    with pytest.raises(BadInput, match=told):
        check(body, **options)


@pytest.mark.parametrize(
    ("release", "gate", "told"),
    [
        ("0.5.4", "none", "needs LangGraph 0.6 or later"),
        ("1.1.6", "resumegate", "needs LangGraph 1.2.9"),
    ],
)
def test_a_langgraph_that_is_too_old_is_named(check, tmp_path, monkeypatch, release, gate, told):
    (record := tmp_path / "site" / f"langgraph-{release}.dist-info").mkdir(parents=True)
    (record / "METADATA").write_text(f"Name: langgraph\nVersion: {release}\n")
    monkeypatch.setenv("PYTHONPATH", str(record.parent))
    with pytest.raises(BadInput, match=f"{told}.*{release}"):
        check("graph = chain(pay)", gate=gate, python=sys.executable)


def test_a_locked_store_lands_on_an_async_workflow(check):
    """The payment blocks the event loop, at a moment when a write awaits its commit there."""
    checked = check(BLOCKS_ITS_LOOP, probe="fault: sqlite_locked", saver="async")
    assert not checked.failures
    assert "inconclusive" not in {cell["verdict"] for cell in checked.summary["cells"]}


def test_init_writes_options_that_check_runs_on(write, cli):
    write("def undo(state): bank.refund('mug')\ngraph = chain(pay, undo).compile()")
    Path("pyproject.toml").write_text('[project]\nname = "shop"')
    done = cli("init")
    assert done.returncode == 0, done.stderr
    kept = Path("pyproject.toml").read_text()
    assert kept.startswith(
        '[project]\nname = "shop"\n\n[tool.resumebench]\ntarget = "app.py:graph"'
    )
    assert "# pay asks: Pay?\n    true," in kept
    assert '    "bank:charge",' in kept and '    "bank:refund",' in kept
    assert resumebench.check(probe="control")
    assert "already" in cli("init").stderr


def test_init_scripts_an_agents_model_and_runs_none_of_its_tools(write, cli):
    write("""
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_openai import ChatOpenAI

def buy(item: str, count: int):
    "Buy something."
    bank.charge(item)

agent = create_agent(ChatOpenAI(), [buy], middleware=[HumanInTheLoopMiddleware({"buy": True})])
""")
    done = cli("init")
    assert done.returncode == 0, done.stderr
    assert """'{"decisions": [{"type": "approve"}]}',""" in done.stdout
    assert '"args": {"item": "example", "count": 1}' in done.stdout
    assert '    "app:buy",' in done.stdout
    assert "bank:charge" not in done.stdout


def test_the_graph_that_asks_is_found_first(tmp_path):
    for name, source in {
        "pattern.py": "import re\nword = re.compile('interrupt')",
        "plain.py": "graph = builder.compile()",
        "broken.py": "graph = compile(",
        "tests/test_it.py": "graph = builder.compile(interrupt_before=['pay'])",
        "shop/flow.py": "interrupt\ndef build(): return StateGraph(S).compile()\napp = build()",
    }.items():
        (tmp_path / name).parent.mkdir(exist_ok=True)
        (tmp_path / name).write_text(source)
    assert graphs_in(tmp_path)[:3] == ["shop/flow.py:app", "shop/flow.py:build", "plain.py:graph"]
