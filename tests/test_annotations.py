"""Since Python 3.14 an annotation needs no quotes to name what only a type checker imports."""

import subprocess
import sys

UNSEEN = "Unseen" if sys.version_info >= (3, 14) else '"Unseen"'
SHOP = f"""
from typing import TypedDict
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

class Order(TypedDict):
    cents: int

def charge(cents: {UNSEEN}): ...

def receipt(cents: {UNSEEN}):
    return "paid"

def pay(order):
    if interrupt("Pay?"):
        assert charge(order["cents"]) == "paid"

def build(checkpointer: {UNSEEN}):
    return StateGraph(Order).add_node(pay).add_edge(START, "pay").compile(checkpointer)
"""


def test_a_check_and_the_gates_command_do_not_evaluate_them(cli, tmp_path):
    (tmp_path / "shop.py").write_text(SHOP)
    options = ["--effect=shop:charge", "--returns=charge=shop:receipt", '--input={"cents": 5}']
    checked = cli("check", "shop.py:build", *options, "--set=gate=resumegate", "--set=probe=race")
    assert checked.returncode == 0, checked.stdout + checked.stderr

    (tmp_path / "runs.db").touch()
    argv = [sys.executable, "-m", "resumegate", "status", "shop.py:build", "A-1", "--db=runs.db"]
    asked = subprocess.run(argv, cwd=tmp_path, capture_output=True, text=True)
    assert asked.returncode == 0, asked.stderr
