"""A project to check: an app.py over bank.py, whose real effects would leave a file behind."""

import itertools
import re

import pytest

import resumebench

BANK = """\
import functools
from pathlib import Path

import tenacity

class Unanswered(Exception):
    pass

def really():
    Path(__file__).with_name("really-paid").touch()

def pay(to, cents, key=None):
    really()

async def wire(to, cents):
    really()

def mail(text):
    really()

@tenacity.retry(stop=tenacity.stop_after_attempt(3), reraise=True,
                retry=tenacity.retry_if_exception_type(TimeoutError))
def book(city):
    really()

def stubbornly(function):
    def again(*args):
        try:
            return function(*args)
        except TimeoutError:
            return function(*args)
    return again

@stubbornly
def ship(parcel):
    really()

def remotely(function):
    @functools.wraps(function)
    def stub(*args):
        try:
            really()
        except OSError:
            print(function.__name__, "failed")
    return stub

@remotely
def order(part):
    pass
"""
HEAD = """\
import operator, os, time, uuid
from typing import Annotated, TypedDict

import bank, resumegate
from langgraph.func import task
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.types import Send, interrupt

class State(MessagesState, total=False):
    done: Annotated[list, operator.add]
    cents: int

def chain(*nodes):
    return StateGraph(State).add_sequence(nodes).add_edge(START, nodes[0].__name__)
"""


def gating(options):
    """The lines by which an app gates its graph itself."""
    return f"""
from langgraph.checkpoint.memory import InMemorySaver
graph = graph.compile() if isinstance(graph, StateGraph) else graph
graph = resumegate.gated(graph.copy({{"checkpointer": InMemorySaver()}}), {options})
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "bank.py").write_text(BANK)
    numbers = itertools.count()

    def run(body, effects="pay", **options):
        (tmp_path / "app.py").write_text(HEAD + body)
        named = [f"bank:{name}" for name in effects.split()]
        options.setdefault("input", {"messages": "Pay acme."})
        options.setdefault("allow_writes", [tmp_path / "really-paid"])
        out = tmp_path / f"run{next(numbers)}"
        return resumebench.check("app.py:graph", effects=named, out=out, **options)

    yield run
    assert not (tmp_path / "really-paid").exists()


def found(checked, gate=None):
    return {(f["rule"], f["node"]) for f in checked.findings if gate in (None, f["gate"])}


def verdicts(checked, gate=None):
    return {c["probe"]: c["verdict"] for c in checked.summary["cells"] if gate in (None, c["gate"])}


def first_remedies(checked):
    return {finding["node"]: finding["remedies"][0] for finding in checked.findings}


def replaced(body, old, new):
    assert body.count(old) == 1
    return body.replace(old, new)


def code_in(remedy):
    (code,) = re.findall("`(.*?)`", remedy)
    return code
