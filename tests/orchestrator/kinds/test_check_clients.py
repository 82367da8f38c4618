"""LangChain agents and subgraphs, under the requests and failures that users report."""

import pytest
from checked_project import (  # noqa: F401
    check,
    code_in,
    first_remedies,
    found,
    gating,
    replaced,
    verdicts,
)

from resumebench.errors import BadInput

# ruff: noqa: F811

AGENT = """
import resumegate.langchain
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, ToolRetryMiddleware
from langchain.tools import ToolRuntime
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.outputs import ChatGeneration, ChatResult

class Model(BaseChatModel):
    "Proposes its refund until it has read a result for each of so many calls."
    calls: int = 1
    _llm_type = "scripted"

    def bind_tools(self, tools, **options):
        return self

    def _generate(self, messages, *args, **options):
        call = {"name": "refund", "args": {"to": "acme", "cents": 90}, "id": f"c{len(messages)}"}
        more = sum(message.type == "tool" for message in messages) < self.calls
        reply = AIMessage("", tool_calls=[call] if more else [])
        return ChatResult(generations=[ChatGeneration(message=reply)])

def refund(to: str, cents: int, runtime: ToolRuntime) -> str:
    "Pay back."
    bank.pay(to, cents, key=runtime.tool_call_id)
    return "done"

middleware = [HumanInTheLoopMiddleware({"refund": True})]
graph = create_agent(Model(), [refund], middleware=middleware)
"""
APPROVE = {"decisions": [{"type": "approve"}]}


def with_middleware(body, layer):
    return replaced(body, "graph = create_agent", f"middleware += [{layer}]\ngraph = create_agent")


def test_an_agent_that_ignores_a_rejection_is_found_and_langchains_own_review_passes(check):
    options = {"answers": [APPROVE], "probe": "consent"}
    assert verdicts(checked := check(AGENT, **options))["consent: no to all"] == "held"
    assert checked
    own = replaced(AGENT, "    bank.pay(", "    if interrupt(to)['decisions']: bank.pay(")
    own = replaced(own, '[HumanInTheLoopMiddleware({"refund": True})]', "[]")
    assert found(check(own, **options)) == {("unapproved", "tools")}


def test_the_original_call_after_an_edited_one_is_a_finding_once_one_is_said_to_be_due(check):
    edited = {"name": "refund", "args": {"to": "acme", "cents": 45}}
    answers = [{"decisions": [{"type": "edit", "edited_action": edited}]}, APPROVE]
    body = replaced(AGENT, "Model()", "Model(calls=2)")
    options = {"answers": answers, "fires": {"pay": 1}, "gate": "resumegate"}
    checked = check(body, **options)
    assert verdicts(checked) == {"control": "violated"}
    assert "fires 2 times instead of once in a plain run" in checked.findings[0]["message"]
    layer = code_in(first_remedies(checked)["tools"]).replace("ORDER", "args['to']")
    with pytest.raises(BadInput, match="What differs: 'cents'"):
        check(mended := with_middleware(body, layer), probe="control", **options)
    assert check(mended + gating('not_binding=["cents"]'), probe="control", **options)


def test_a_retry_layer_repeats_a_reviewed_tool_only_without_the_gate(check):
    body = with_middleware(AGENT, "ToolRetryMiddleware(initial_delay=0)")
    probe = "fault: pay loses its reply with TimeoutError"
    options = {"answers": [APPROVE], "gate": "resumegate", "probe": probe}
    checked = check(body, **options | {"gate": ["none", "resumegate"]})
    assert found(checked) == {("crashed", "tools")}
    assert verdicts(checked, "resumegate") == {"control": "held", probe: "held"}
    assert check(with_middleware(body, code_in(first_remedies(checked)["tools"])), **options)


def test_the_next_message_repeats_a_cancelled_tool_under_another_key(check):
    options = {"answers": [APPROVE], "key": "key", "saver": "async", "lease_s": 0.5}
    checked = check(AGENT, probe="client", gate=["none", "resumegate"], **options)
    assert {p for p, verdict in verdicts(checked, "none").items() if verdict != "held"} == {
        "client: input after a cancel",
        "client: input after a crash",
        "client: input while running",
    }
    assert first_remedies(checked)["tools"].startswith("Put the graph behind the gate")
    assert set(verdicts(checked, "resumegate").values()) == {"held"}


@pytest.mark.parametrize(
    ("node", "probes"),
    [
        # The effect blocks the event loop, and a cancel has to wait for it.
        ("async def pay(state):", ["cancel", "dropped stream", "input after a cancel"]),
        # Python can miss a signal on a busy machine. Here it always would.
        ("signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])\ndef pay(state):", ["drain"]),
    ],
)
def test_a_client_interferes_at_its_point_whatever_the_program_is_doing(check, node, probes):
    body = f"""
import signal
{node}
    if interrupt("Pay?"):
        bank.pay("acme", 90, key="acme")

graph = chain(pay)
"""
    checked = check(body, key="key", probe=[f"client: {name}" for name in probes])
    assert list(verdicts(checked).values()) == ["held"] * (1 + len(probes))


def test_a_replay_inside_a_subgraph_repeats_its_earlier_steps(check):
    body = """
def reserve(state):
    bank.book("Oslo")

def settle(state):
    if interrupt("Pay?"):
        bank.pay("hotel", 80)

graph = StateGraph(State).add_node("trip", chain(reserve, settle).compile())
graph.add_edge(START, "trip")
"""
    probes = ["client: subgraph replay", "client: checkpoint_id"]
    checked = check(body, "pay book", probe=probes, gate=["none", "resumegate"])
    assert found(checked) == found(checked, "none") == {("resent", "trip/reserve")}
    assert verdicts(checked, "none")["client: checkpoint_id"] == "held"
    assert set(verdicts(checked, "resumegate").values()) == {"held"}


def test_a_sweep_of_versions_tells_the_two_faults_of_subgraphs_apart(measure):
    summary = measure(
        kind="conformance",
        subject=["langgraph==1.1.6", "langgraph"],
        probe=["answer-with-checkpoint", "replay-in-subgraph"],
        reps=1,
    )
    failing = {(c["version"], c["probe"]) for c in summary["cells"] if c["verdict"] != "held"}
    assert failing == {("1.1.6", "answer-with-checkpoint"), ("1.2.9", "replay-in-subgraph")}


def test_the_matrix_has_consent_and_the_requests_of_clients(measure):
    keys = {"property": ["consent", "clients"], "probe": "all", "lease_s": 0.5, "reps": 1}
    summary = measure(kind="conformance", gate=["none", "resumegate"], **keys)
    held = {(c["gate"], c["probe"]) for c in summary["cells"] if c["verdict"] == "held"}
    stock = {probe for gate, probe in held if gate == "none"}
    assert stock == {"rejection", "drain", "answer-with-checkpoint"}
    assert len(held) == len(stock) + len(summary["cells"]) / 2
    assert "inconclusive" not in {cell["verdict"] for cell in summary["cells"]}
