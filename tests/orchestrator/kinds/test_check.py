"""Checks of small workflows whose flaws are known. A real effect would leave a file behind."""

import json
import shutil
import subprocess
import sys
from pathlib import Path
from xml.etree import ElementTree

import pytest

import resumebench
from resumebench.errors import BadInput
from resumebench.orchestrator.programs.graph.savers import lacking
from resumebench.orchestrator.run import check as check_api

PAYMENTS = """\
from pathlib import Path

def charge(item, idempotency_key=None):
    Path(__file__).with_name("really-paid").touch()

class Bank:
    async def wire(self, item):
        Path(__file__).with_name("really-paid").touch()
"""
HEAD = """\
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt
from payments import Bank, charge as pay_for

def chain(*nodes):
    return StateGraph(dict).add_sequence(nodes).add_edge(START, nodes[0].__name__)
"""
TWO_ITEMS = """
def pay(state, send=pay_for):
    if interrupt("Pay?"):
        for item in ("mug", "cup"):
            send(item)

graph = chain(pay).compile()
"""
EXAMPLE = Path(__file__).parents[3] / "examples" / "refund_agent"


@pytest.fixture
def write(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "payments.py").write_text(PAYMENTS)
    yield lambda body: (tmp_path / "app.py").write_text(HEAD + body)
    assert not (tmp_path / "really-paid").exists()


@pytest.fixture
def check(write, tmp_path):
    def run(body, **options):
        write(body)
        options.setdefault("effects", ["payments:charge"])
        options.setdefault("allow_writes", [tmp_path / "really-paid"])
        return resumebench.check("app.py:graph", out=tmp_path / "run", **options)

    return run


def outcomes(checked, gate="none"):
    cells = [cell for cell in checked.summary["cells"] if cell["gate"] == gate]
    return {cell["probe"]: next(iter(cell["outcomes"])) for cell in cells}


def test_an_unguarded_payment_repeats(write, cli, tmp_path):
    write(TWO_ITEMS)
    given = ["--input", "{}", "--answer", "true", "--effect", "payments:charge"]
    done = cli("check", "app.py:graph", *given, "--out", "run", "--junit", "ci/junit.xml")
    assert done.returncode == 1, done.stderr
    assert 'app.py:11: raced: charge in node "pay" fires 4 times instead of 2' in done.stdout
    cells = {c["probe"]: c for c in json.loads(Path("run/summary.json").read_text())["cells"]}
    held = (
        "control",
        "duplicate: late",
        "duplicate: stray",
        "kill: before charge",
        "kill: finished",
    )
    assert {cells[probe]["verdict"] for probe in held} == {"held"}
    assert cells["kill: after charge"]["applied"] == {"charge": 3}
    assert cells["fault: raise_after_effect"]["verdict"] == "violated"
    violated = sum(cell["verdict"] == "violated" for cell in cells.values())
    assert len(ElementTree.parse("ci/junit.xml").findall(".//failure")) == violated
    assert not (tmp_path / "__pycache__").exists()
    assert "The same outcome: duplicated" in cli("replay", "run", "c1r0").stdout


def test_the_gate_mends_an_unedited_graph(check):
    checked = check(TWO_ITEMS, gate="resumegate")
    assert checked
    found = outcomes(checked, "resumegate")
    assert (found["race: question 1"], found["kill: after charge"]) == ("once", "in_doubt")
    paying = [cell for cell in checked.summary["cells"] if not cell["probe"].endswith("to all")]
    assert all(cell["attempts"] == {"charge": 2} for cell in paying)


def test_each_write_order_leaves_a_store_of_its_own(check):
    """LangGraph goes on while it writes, so a point alone does not say what is stored."""
    body = """
def ask(state): interrupt("Pay?")
def first(state): pay_for("mug")
def second(state): resumebench.effect("mail")

import resumebench
graph = chain(ask, first, second)
"""
    checked = check(body, probe="kill")
    applied = {cell["probe"]: cell["applied"] for cell in checked.summary["cells"]}
    assert applied["kill: after put_writes first"] == {"charge": 1, "mail": 1}
    assert applied["kill: after put_writes first (in_turn)"] == {"charge": 1, "mail": 2}
    assert applied["kill: after put_writes first (behind)"] == {"charge": 2, "mail": 2}
    assert "void" not in outcomes(checked).values()


def test_a_key_survives_a_lost_connection(check, postgres):
    body = "def pay(state): interrupt('Pay?'); pay_for('mug', 'mug 1')\ngraph = chain(pay)"
    checked = check(
        body, key="idempotency_key", backend="postgres", probe="fault: drop_after_effect"
    )
    assert checked
    assert checked.summary["cells"][1]["attempts"] == {"charge": 2}


def test_a_late_answer_is_taken_for_the_next_question(check):
    body = """
wire = Bank().wire

async def pay(state):
    if interrupt("Manager?") and interrupt("Finance?") == "yes":
        assert await wire("salary") == {"id": 7}

async def graph(checkpointer):
    return chain(pay).compile(checkpointer)
"""
    options = {"effects": ["payments:Bank.wire"], "returns": {"Bank.wire": {"id": 7}}}
    checked = check(
        body, answers=[True, "yes"], probe="duplicate", gate=["none", "resumegate"], **options
    )
    assert outcomes(checked)["control"] == "once"
    assert outcomes(checked)["duplicate: late"] == "wrong_answer"
    assert set(outcomes(checked, "resumegate").values()) == {"once"}
    assert "The gate fixed: pay misanswered. Remaining: nothing." in repr(checked)


def test_markers_keys_breakpoints_and_code_that_runs_at_import(check, tmp_path):
    (tmp_path / "hosts.py").write_text(
        "import queue, threading\n"
        "jobs = queue.Queue()\n"
        "threading.Thread(target=lambda: [job.set() for job in iter(jobs.get, None)]).start()\n"
    )
    body = """
import hosts, resumebench, threading
from langchain_core.tools import tool

@tool
def book(city: str, idempotency_key: str) -> None:
    "Book a flight."
    open("really-paid", "w")

book.invoke({"city": "at import", "idempotency_key": ""})

def plan(state):
    print("planning")
    hosts.jobs.put(served := threading.Event())
    served.wait()
    return state

def pay(state):
    book.invoke({"city": "Oslo", "idempotency_key": state["id"]})
    assert resumebench.effect("mail")

graph = chain(plan, pay).compile(interrupt_before=["pay"])
"""
    options = {"effects": ["app:book"], "key": "idempotency_key", "input": {"id": "{thread_id}"}}
    checked = check(body, probe="race", **options)
    race = checked.summary["cells"][1]
    assert (race["attempts"], race["applied"]) == ({"book": 2, "mail": 2}, {"book": 1, "mail": 2})
    assert [(f["rule"], f["effect"]) for f in checked.findings] == [("raced", "mail")]


def test_an_effect_that_never_fires_is_no_pass(check):
    checked = check(TWO_ITEMS, answers=[False])
    assert checked.exit_status == 3
    assert "charge never fired" in repr(checked)


@pytest.mark.parametrize(
    ("body", "options", "said"),
    [
        ("open('really-paid', 'w')", {"effects": ["payments:chrage"]}, 'Did you mean "charge"'),
        ("open('really-paid', 'w')", {"effects": []}, "No effect is named"),
        ("import no_such_module", {}, r'(?s)last\):\n  File "\S+app.py", line 7.*no_such_module'),
        ("def pay(state): pass\ngraph = chain(pay)", {}, "without asking anything"),
        (
            "import time\ndef stuck(state): time.sleep(600)\ngraph = chain(stuck)",
            {"timeout_s": 3},
            r"(?s)hangs.*line 8, in stuck",
        ),
    ],
)
def test_bad_input_names_its_cause(check, tmp_path, body, options, said):
    with pytest.raises(BadInput, match=said):
        check(body, **options)
    assert not (tmp_path / "run").exists()


def test_the_example_fails_and_its_twin_passes(tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(EXAMPLE, tmp_path / "example"))
    flawed = resumebench.check(probe="race", out=tmp_path / "flawed")
    found = {(f["rule"], f["effect"], f["node"]) for f in flawed.findings}
    assert {
        ("replayed", "notify_reviewer", "claim/review"),
        ("raced", "refund", "claim/pay"),
    } <= found
    assert outcomes(flawed)["control"] == "duplicated"
    probes = ["kill: after refund", "client: input after a cancel", "consent: no to question 2"]
    mended = resumebench.check("mended.py:build", probe=probes, out=tmp_path / "twin")
    assert mended
    assert outcomes(mended, "resumegate") == dict.fromkeys(["control", *probes], "once")


def test_the_projects_environment_needs_no_saver_and_gets_none(check, tmp_path):
    subprocess.run([sys.executable, "-m", "venv", "--without-pip", ".venv"], check=True)
    theirs = next(tmp_path.glob(".venv/lib/*/site-packages"))
    ours = Path(pytest.__file__).parents[1]
    absent = ("*sqlite*", "*postgres*", "psycopg*", "*resume*", "*.pth")
    shutil.copytree(
        ours / "langgraph", theirs / "langgraph", ignore=shutil.ignore_patterns(*absent)
    )
    for path in ours.iterdir():
        if path.name != "langgraph" and not any(map(path.match, absent)):
            (theirs / path.name).symlink_to(path)
    before = set(theirs.iterdir())
    body = f"import sys\nassert sys.prefix.endswith({f'{tmp_path.name}/.venv'!r})\n{TWO_ITEMS}"
    assert check(body, probe="race", gate="resumegate")
    assert set(theirs.iterdir()) == before


@pytest.mark.parametrize(
    ("has", "backend", "laid"),
    [
        ({"langgraph-checkpoint-sqlite": "3.2.0"}, "sqlite", []),
        ({"langgraph-checkpoint-sqlite": "3.1.0"}, "sqlite", ["orjson"]),
        ({"orjson": "3"}, "sqlite", ["langgraph-checkpoint-sqlite"]),
        ({"psycopg": "3.2.1"}, "postgres", ["langgraph-checkpoint-postgres"]),
        ({"langgraph-checkpoint-postgres": "3.3.1"}, "postgres", ["psycopg[binary]"]),
    ],
)
def test_only_what_a_project_lacks_is_fetched_and_it_fits_the_project(has, backend, laid):
    wanted = lacking({"langgraph-checkpoint": "4.1.1.dev2+local", **has}, backend)
    assert "jsonschema" in lacking({"langgraph-checkpoint": "4.1.1"}, backend, gated=True)
    assert wanted == (laid and [*laid, "langgraph-checkpoint<=4.1.1"])


@pytest.mark.parametrize("kind", ["docker", "ssh"])
def test_the_project_reaches_other_hosts(write, request, monkeypatch, kind):
    write(TWO_ITEMS)
    listed = request.getfixturevalue(f"{kind}_hosts")
    monkeypatch.setattr(check_api, "read_hosts", lambda *_: listed)
    options = {"effects": ["payments:charge"], "backend": "postgres", "probe": "race"}
    checked = resumebench.check("app.py:graph", out="run", **options)
    assert [(f["source"], f["fired"]) for f in checked.findings] == [("app.py:11", 4)]
