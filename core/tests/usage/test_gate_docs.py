"""The recipes of docs/gate.md, run as they stand, and what importing the gate takes."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

DOCS = Path(__file__).parents[3] / "docs"
PAGE = (DOCS / "gate.md").read_text()
RECIPES = [code for code in re.findall(r"```python\n(.*?)```", PAGE, re.S) if "gated(" in code]

MODEL = """
from langchain_core.language_models.fake_chat_models import GenericFakeChatModel
from langchain_core.messages import AIMessage

class Scripted(GenericFakeChatModel):
    def bind_tools(self, tools, **options):
        return self

call = {"name": "refund", "args": {"order": "A-1", "cents": 900}, "id": "1"}
model = Scripted(messages=iter([AIMessage("", tool_calls=[call]), "Done."]))
"""


def run(code, folder):
    argv = [sys.executable, "-c", code]
    done = subprocess.run(argv, cwd=folder, capture_output=True, text=True, timeout=120)
    return done.stdout, done.stderr


def test_the_agent_recipe_refunds_once(tmp_path):
    assert run(MODEL + RECIPES[0], tmp_path) == ("refunding 900\nrefused\n", "")


def test_the_graph_recipe_charges_once(tmp_path):
    assert run(RECIPES[1], tmp_path) == ("charging 250\n", "")


def test_the_example_of_approvals_refunds_once(tmp_path):
    code, _ = re.findall(r"```python\n(.*?)```", (DOCS / "approvals.md").read_text(), re.S)
    assert run(code, tmp_path) == ("refunding 250\nrefused\n", "")


def test_the_import_needs_no_framework_driver_or_thread(tmp_path):
    code = (
        "import sys, threading, resumegate\n"
        "heavy = {'langgraph', 'langchain_core', 'psycopg', 'aiosqlite'} & set(sys.modules)\n"
        "print(heavy, threading.active_count(), 'CREATE TABLE' in resumegate.ddl('postgres'))"
    )
    assert run(code, tmp_path) == ("set() 1 True\n", "")


@pytest.mark.parametrize(
    ("sabotage", "said"),
    [
        ("import importlib.metadata as m; m.version = lambda name: '1.1.6'", "is LangGraph 1.1.6"),
        ("import importlib.metadata as m; m.version = lambda name: '2.0.0'", "is LangGraph 2.0.0"),
        ("import langgraph.pregel._algo as a; del a.LazyAtomicCounter", "lacks a part"),
    ],
)
def test_an_unsupported_langgraph_is_named(tmp_path, sabotage, said):
    last_line = run(f"{sabotage}\nfrom resumegate import gated", tmp_path)[1].splitlines()[-1]
    assert "Unsupported: " in last_line
    assert said in last_line
