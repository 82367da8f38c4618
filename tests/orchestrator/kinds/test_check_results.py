"""What a real check leaves behind: no secret, a replay that works, and findings to accept."""

import base64
import gzip
import json
import os
import re
from pathlib import Path

import pytest

APP = """\
import json, logging, os, urllib.parse
from typing import TypedDict
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

with open(".env") as file:
    os.environ["SIGNER"] = file.read().split('"')[1]

def charge(order, api_key):
    raise SystemExit

class State(TypedDict):
    order: str
    said: dict

def ask(state):
    return {"said": interrupt(state["order"])}

def pay(state):
    values = os.environ["SIGNER"], os.environ["BANK_LOGIN"]
    told = " ".join(f"{v} {json.dumps(v)} {urllib.parse.quote_plus(v)}" for v in values)
    logging.warning("paying with %s", told)
    if state["said"]["ok"]:
        try:
            charge(state["order"], api_key="MADEUP-literal")
        except Exception as error:
            raise RuntimeError(f"refused {told}") from error

graph = StateGraph(State).add_sequence([ask, pay]).add_edge(START, "ask").compile()
"""
PROJECT = """\
[tool.resumebench]
target = "app.py:graph"
effect = "app:charge"
input = { order = "MADEUP order" }
answer = { ok = true, by = "MADEUP yes" }
reject = { ok = false, by = "MADEUP no" }
returns = 'charge={"id": "MADEUP receipt"}'
context = { user = "MADEUP context" }
model = ["MADEUP reply"]
env = { BANK_LOGIN = 'ann:MADEUP "é"/&x' }
"""
TYPED = ["--config", '{"tenant": "MADEUP config"}', "--env", "OF_THE_SHELL"]


@pytest.fixture
def command(cli, tmp_path, monkeypatch):
    """Fails if a secret is in the command's output, or in any file under runs/."""
    monkeypatch.chdir(tmp_path)
    Path("app.py").write_text(APP)
    Path("pyproject.toml").write_text(PROJECT, encoding="utf-8")
    Path(".env").write_text('SIGNER="MADEUP first line\nMADEUP second line"\n')

    def run(*arguments):
        done = cli(*arguments, env={**os.environ, "OF_THE_SHELL": "MADEUP shell"})
        texts = {path: path.read_text() for path in Path("runs").rglob("*") if path.is_file()}
        for packed in re.findall('class="samples">(.*?)<', "".join(texts.values())):
            texts[len(texts)] = gzip.decompress(base64.b64decode(packed)).decode()
        texts["output"] = done.stdout + done.stderr
        assert not [name for name, text in texts.items() if "MADEUP" in text]
        return done

    return run


def test_a_check_keeps_no_secret_and_its_replay_asks_for_what_was_typed(command):
    probe = ["--set", "probe=fault: raise_after_effect"]
    done = command("check", *TYPED, *probe, "--out", "runs/a", "--json")
    assert done.returncode == 1, done.stderr
    (finding,) = json.loads(done.stdout)["findings"]
    assert finding["replay_with"] == ["--config", "--env OF_THE_SHELL"]
    assert "Add --config and --env OF_THE_SHELL" in Path("runs/a/summary.md").read_text()
    assert "paying with ***" in Path("runs/a/logs/local.log").read_text()
    assert "refused ***" in Path("runs/a/history.jsonl").read_text()

    lacking = command("replay", "runs/a", finding["trial"])
    assert (lacking.returncode, "lacks --config, --env OF_THE_SHELL" in lacking.stderr) == (2, True)
    again = command("replay", "runs/a", finding["trial"], *TYPED)
    assert "The same outcome: duplicated" in again.stdout, again.stderr
    assert "not as in the recorded run" not in again.stdout


def test_a_check_that_explores_keeps_no_secret(command):
    keys = ["--set", "probe=consent: no to all", "--set", "lease_s=0.1"]
    done = command("check", *TYPED, *keys, "--explore", "60s", "--out", "runs/a")
    assert done.returncode == 1, done.stderr
    (case,) = Path("runs/a").glob("shrunk-*.json")
    assert "lacks --config, --env OF_THE_SHELL" in command("replay", case).stderr


def test_a_search_keeps_no_secret_and_is_continued_and_replayed(command):
    search = ["run", "chaos", "--out", "runs/a", "--set", "subject=app.py:graph"]
    for setting in ("gate=none", "backend=sqlite", "faults=raise", "shrink_s=0.1"):
        search += ["--set", setting]
    assert command(*search, "--strict").returncode == 1
    assert command(*search, "--continue").returncode == 0
    (case,) = Path("runs/a").glob("shrunk-*.json")
    assert "came about in 1 of 1" in command("replay", case).stdout

    Path("pyproject.toml").write_text(PROJECT.replace("MADEUP", "MADEUP 2"), encoding="utf-8")
    assert "had another value" in command(*search, "--continue").stderr


def test_a_race_of_a_graph_keeps_no_answer(command):
    keys = [
        "subject=app.py:graph",
        "gate=none",
        "backend=sqlite",
        "racers=2",
        "reps=1",
        "node_ms=0",
    ]
    done = command("run", "race", "--out", "runs/a", *(f"--set={key}" for key in keys))
    assert done.returncode == 0, done.stderr
    assert "(answer 1)" in command("replay", "runs/a", "c0r0").stdout


def test_a_finding_stays_accepted_when_its_line_moves(command):
    failed = command("check", "--set", "probe=race", "--out", "runs/a")
    assert failed.returncode == 1 and failed.stdout.splitlines()[-2].startswith("Failed. ")
    (entry,) = re.findall("to accept +(.*)", failed.stdout)
    Path("accepted.toml").write_text(entry.replace('""', '"PAY-12"'))
    Path("app.py").write_text(f"\n\n{APP}")
    passed = command("check", "--set", "probe=race", "--out", "runs/b", "--accept", "accepted.toml")
    assert passed.returncode == 0 and "raced (accepted)" in passed.stdout
    assert command("report", "runs/b", "--strict").returncode == 0
    compared = command("compare", "runs/a", "runs/b")
    assert compared.returncode == 0 and "scrypt" not in compared.stdout
