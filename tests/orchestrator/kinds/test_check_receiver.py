"""Checks of workflows whose real HTTP clients are pointed at the receiver."""

import json
import re
from pathlib import Path

import pytest

import resumebench
from resumebench.errors import BadInput

HEAD = """\
import os
from langgraph.graph import START, StateGraph
from langgraph.types import interrupt

URL = os.environ["BANK"]

def chain(*nodes):
    return StateGraph(dict).add_sequence(nodes).add_edge(START, nodes[0].__name__)
"""
STRIPE = """
import stripe
stripe.enable_telemetry = False
client = stripe.StripeClient(os.environ["STRIPE_KEY"], base_addresses={"api": URL})

def pay(state):
    if interrupt("Refund?"):
        refund = client.v1.refunds.create({"charge": "ch_1"}, %s)
        assert refund.id == "re_1"

graph = chain(pay)
"""
RETRIES_A_TIMEOUT = {
    "sync": """
import httpx
def pay(state):
    for _ in range(3 * interrupt("Pay?")):
        try:
            return httpx.post(f"{URL}/orders/7/pay", json={"cents": 9}, timeout=120).json()
        except httpx.TimeoutException:
            pass
""",
    "async": """
import httpx
async def pay(state):
    for _ in range(3 * interrupt("Pay?")):
        try:
            return (await httpx.AsyncClient(timeout=120).post(f"{URL}/orders/7/pay")).json()
        except httpx.TimeoutException:
            pass
""",
}
AGENT = """
import urllib.request
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware

def refund(cents: int) -> str:
    "Refund an order."
    return urllib.request.urlopen(f"{URL}/refunds", b"%d" % cents).read().decode()

from langchain_openai import ChatOpenAI
approval = HumanInTheLoopMiddleware({"refund": True})
graph = create_agent(ChatOpenAI(model="any"), [refund], middleware=[approval])
"""


@pytest.fixture
def check(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def run(body, *effects, env=(), **options):
        Path("app.py").write_text(HEAD + body)
        env = {"BANK": "{receiver}", **dict(env)}
        return resumebench.check("app.py:graph", effects=effects, env=env, out="run", **options)

    return run


def counts(checked):
    """By probe, the requests that were applied and those that were made."""
    return {
        cell["probe"]: (sum(cell["applied"].values()), sum(cell["attempts"].values()))
        for cell in checked.summary["cells"]
    }


def refunds(check, request_options, **options):
    return check(
        STRIPE % request_options,
        "POST /v1/refunds",
        env={"STRIPE_KEY": "sk_test_dummy123"},
        returns={"POST /v1/refunds": (201, {"id": "re_1", "object": "refund"})},
        key="Idempotency-Key",
        **options,
    )


def test_stripes_own_key_covers_its_retries_and_no_second_attempt(check):
    checked = refunds(check, {"max_network_retries": 1}, probe=["race", "fault"], fault="none")
    found = counts(checked)
    assert found["fault: receiver_refuses at POST /v1/refunds"] == (1, 1)
    for fault in ("loses_reply", "late"):
        assert found[f"fault: receiver_{fault} at POST /v1/refunds"] == (1, 2)
    # The SDK's retry gets the stored 500, and the node's next attempt has a fresh key.
    assert found["fault: receiver_500 at POST /v1/refunds"] == (2, 3)
    assert {(f["rule"], f["node"], f["source"]) for f in checked.findings} == {
        (rule, "pay", "app.py:16") for rule in ("raced", "crashed")
    }
    assert not [p for p in Path("run").rglob("*") if p.is_file() and b"dummy123" in p.read_bytes()]


def test_a_steady_key_survives_a_kill_and_a_stored_500(check):
    probes = ["fault: kill_winner", "fault: receiver_500 at POST /v1/refunds"]
    checked = refunds(check, {"idempotency_key": "order 1", "max_network_retries": 1}, probe=probes)
    assert checked
    assert [counts(checked)[probe][0] for probe in probes] == [1, 1]


def test_a_used_key_with_other_parameters_is_refused(check):
    body = """
import requests
def pay(state):
    if interrupt("Pay?"):
        for cents in (9, 9, 90):
            status = requests.post(f"{URL}/pay", json=[cents], headers={"K": "k"}).status_code
            requests.post(f"{URL}/got/{cents}/{status}")
graph = chain(pay)
"""
    checked = check(body, "POST /pay", key="K", probe="control")
    assert checked.exit_status == 1
    assert set(re.findall(r"/got/(\d+/\d+)", json.dumps(checked.summary))) == {"9/200", "90/400"}


@pytest.mark.parametrize("style", RETRIES_A_TIMEOUT)
def test_a_late_reply_meets_the_clients_own_timeout_however_long(check, style):
    late = "fault: receiver_late at POST /orders/{id}/pay"
    body = RETRIES_A_TIMEOUT[style] + "graph = chain(pay)"
    checked = check(body, "post /orders/{id}/pay", gate="resumegate", probe=late)
    assert counts(checked) == {"control": (1, 1), late: (2, 2)}
    assert [finding["source"] for finding in checked.findings] == ["app.py:14"]


def test_each_line_that_sends_a_route_meets_the_faults(check):
    body = """
import requests
def pay(state):
    interrupt("Pay?")
    requests.post(f"{URL}/pay", json="deposit")
    while not requests.post(f"{URL}/pay", json="balance").ok:
        pass
graph = chain(pay)
"""
    probe = "fault: receiver_500 at POST /pay at app.py:14"
    assert counts(check(body, "POST /pay", probe=probe))[probe] == (3, 3)


def test_an_unedited_agent_runs_on_the_scripted_model(check):
    checked = check(
        AGENT,
        "POST /refunds",
        model=[{"tool_calls": [{"name": "refund", "args": {"cents": 900}}]}, "Refunded."],
        input={"messages": "Refund it."},
        answers=[{"decisions": [{"type": "approve"}]}],
        probe="race",
    )
    assert counts(checked) == {"control": (1, 1), "race: question 1": (2, 2)}
    assert [(f["rule"], f["node"]) for f in checked.findings] == [("raced", "tools")]


def test_the_model_answers_anew_in_another_process(check, tmp_path_factory):
    body = """
import json, urllib.request
def post(path, body):
    return json.load(urllib.request.urlopen(URL + path, json.dumps(body).encode()))

def pay(state):
    said = post("/v1/chat/completions", {"messages": []})["choices"][0]["message"]["content"]
    print(said, file=open(os.environ["HEARD"], "a"))
    interrupt("Pay?") and post("/pay", {})

graph = chain(pay)
"""
    (notes := tmp_path_factory.mktemp("notes")).joinpath("heard").touch()
    seen = {"env": {"HEARD": str(notes / "heard")}, "allow_writes": [notes]}
    check(body, "POST /pay", model=[["9", "9000"]], probe="control", **seen)
    assert (notes / "heard").read_text().split()[-2:] == ["9", "9000"]


def test_a_misnamed_route_is_told_what_came_instead(check):
    body = RETRIES_A_TIMEOUT["sync"] + "graph = chain(pay)"
    checked = check(body, "POST /pay")
    assert checked.exit_status == 3
    assert "POST /orders/7/pay, which no --effect names" in json.dumps(checked.summary)


def test_a_factory_makes_what_an_sdk_would_return(check):
    Path("fakes.py").write_text(
        "from types import SimpleNamespace\ndef receipt(cents): return SimpleNamespace(cents=cents)"
    )
    Path("pyproject.toml").write_text('[tool.resumebench]\nreturns = "charge=fakes:receipt"')
    body = """
def charge(cents): raise SystemExit
def pay(state):
    if interrupt("Pay?"):
        assert charge(9).cents == 9
graph = chain(pay)
"""
    assert check(body, "app:charge", probe="control")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"env": {"BANK": "http://127.0.0.2:9"}}, "nothing points the workflow at the receiver"),
        ({"env": {"NO NAME": "x"}}, "write NAME=VALUE"),
        ({"model": ["Hi.", {"tool_call": []}]}, 'turn 2, "tool_call"'),
        ({"allow_hosts": ["http://127.0.0.2/"]}, "without a scheme"),
    ],
)
def test_bad_options_stop_before_the_workflow_is_imported(check, options, said):
    with pytest.raises(BadInput, match=said):
        check("raise SystemExit('imported')", "POST /pay", **options)
