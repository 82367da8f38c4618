"""A user's graph as the subject of the kinds, and a user's file on other hosts."""

import hashlib
from pathlib import Path

import pytest
from checked_project import BANK, HEAD

from resumebench.errors import BadInput

GRAPH = "app.py:graph"
GATES = ["none", "resumegate"]
APP = """
def ask(state):
    return {"done": [interrupt("Pay?")]}

def pay(state):
    if state["done"] == ["yes"]:
        bank.pay("acme", state["cents"])
    return {"done": ["pay"]}

graph = chain(ask, pay)
"""
OPTIONS = '[tool.resumebench]\ninput = { cents = 5 }\nanswer = "yes"\neffect = "bank:pay"\n'


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("bank.py").write_text(BANK)
    Path("app.py").write_text(HEAD + APP)
    Path("pyproject.toml").write_text(OPTIONS)
    yield
    assert not Path("really-paid").exists()


def digest(name):
    return hashlib.sha256(Path(name).read_bytes()).hexdigest()


def test_each_racer_pays_unless_the_graph_is_gated(measure):
    found = measure(kind="race", reps=1, subject=GRAPH, gate=GATES, racers=3, node_ms=1000)
    paid = [(cell["verdict"], cell["emissions"]) for cell in found["cells"]]
    assert paid == [("violated", [3]), ("held", [1])]
    names = "app.py", "bank.py", "pyproject.toml"
    assert found["run"].manifest.files == {name: digest(name) for name in names}


def test_the_window_is_at_least_half_as_wide_as_the_effect_is_slow(measure):
    stock, gated = measure(kind="window", reps=1, subject=GRAPH, gate=GATES, node_ms=150)["cells"]
    assert stock["window_ms"] > 75
    assert (gated["verdict"], gated["window_ms"]) == ("held", 0)


def test_the_gate_is_timed_against_the_stock_graph(measure):
    (cell,) = measure(kind="overhead", reps=1, subject=GRAPH, gate="resumegate", runs=3)["cells"]
    assert (cell["verdict"], cell["samples"]) == ("held", 3)
    assert cell["p50_ratio"] > 0 and cell["commits_per_resume"] > 0


def test_a_kill_after_the_effect_repeats_it_unless_the_graph_is_gated(measure):
    keys = {"point": "after pay", "order": "in_turn", "lease_s": 0.3}
    cells = measure(kind="kill", subject=GRAPH, gate=GATES, **keys)["cells"]
    outcomes = {(cell["gate"], cell["point"]): set(cell["outcomes"]) for cell in cells}
    assert outcomes == {
        ("none", "none"): {"once"},
        ("none", "after pay"): {"duplicated"},
        ("resumegate", "none"): {"once"},
        ("resumegate", "after pay"): {"in_doubt"},
    }


def test_under_load_an_answer_sent_twice_pays_twice_unless_the_graph_is_gated(measure):
    keys = {"rate_per_s": 4, "duration_s": 1, "grace_s": 60, "duplicate_share": 1, "node_ms": 1000}
    stock, gated = measure(kind="load", reps=1, subject=GRAPH, gate=GATES, **keys)["cells"]
    assert (stock["verdict"], stock["orders"]) == ("violated", 4)
    assert (gated["verdict"], gated["orders"], gated["unanswered"]) == ("held", 4, 0)


def test_a_kind_that_needs_the_bundled_workflows_says_so(measure):
    (cell,) = measure(kind="upgrade", subject=GRAPH)["cells"]
    assert cell["verdict"] == "unsupported" and "bundled workflows" in cell["evidence"]


def test_a_graph_whose_effect_is_not_named_is_not_run(measure):
    Path("pyproject.toml").write_text(OPTIONS.replace('effect = "bank:pay"', ""))
    with pytest.raises(BadInput, match="No effect is named"):
        measure(kind="race", subject=GRAPH)


def test_a_subject_travels_with_the_modules_beside_it(measure, toy, docker_hosts):
    Path("beside.py").write_text(Path(toy("none")).read_text())
    Path("subject.py").write_text("from beside import open\n")
    found = measure({"hosts": docker_hosts[:1]}, kind="race", reps=1, subject="subject.py")
    assert found["cells"][0]["outcomes"] == {"once": 1}
    assert found["run"].manifest.files == {
        name: digest(name) for name in ("subject.py", "beside.py")
    }


def test_a_named_fault_lands_on_the_graph(measure):
    cells = measure(kind="fault", reps=1, subject=GRAPH, fault="raise_after_effect")["cells"]
    assert [set(cell["outcomes"]) for cell in cells] == [{"once"}, {"duplicated"}]
