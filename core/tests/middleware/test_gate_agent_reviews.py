"""An answer to `HumanInTheLoopMiddleware` permits the approved or edited calls, once each."""

import inspect
import itertools
import operator
from contextlib import suppress
from typing import Annotated, TypedDict

import pytest
from gate_agents import (
    APPROVE,
    REJECT,
    CatchAll,
    Model,
    agent,
    approved,
    ask_for,
    calls,
    decide,
    edit,
    fails_once,
    hand_built,
    paid,
    refund_tool,
    refunds,
    reply,
)
from gate_rig import CONFIG
from langchain.agents.middleware import (
    HumanInTheLoopMiddleware,
    wrap_tool_call,
)
from langchain_core.messages import ToolMessage, convert_to_messages
from langchain_core.tools import tool
from langgraph.types import Command, Send, interrupt
from pydantic import ValidationError

from resumegate import (
    AlreadyAnswered,
    InDoubt,
    InvalidAnswer,
    NotPermitted,
)
from resumegate.langchain import OnceMiddleware

RESPOND = {"type": "respond", "message": "I have paid it myself."}
each_graph = pytest.mark.parametrize(
    "build",
    [agent, lambda *tools: agent(*tools, arrange=lambda review, _: [review]), hand_built],
    ids=["with the middleware", "without it", "hand-built"],
)


def decisions(client):
    accepted = (entry for entry in client.answer_log(CONFIG) if entry.verdict == "accepted")
    return [(entry.approved, [call.details for call in entry.calls]) for entry in accepted]


def results(output):
    return [(m.tool_call_id, m.text) for m in output["messages"] if isinstance(m, ToolMessage)]


@each_graph
def test_only_the_approved_calls_are_made_and_each_has_one_result(each_mode, build):
    with each_mode.open(build(refund_tool(each_mode))) as client:
        ticket = ask_for(client, 1, 2, 3, 2, "nonsense")
        output = decide(client, ticket, REJECT, REJECT, RESPOND, APPROVE, REJECT)
        told = dict(results(output))
        assert (len(results(output)), client.state()) == (5, "finished")
        assert (told["call_2"], told["call_3"]) == (RESPOND["message"], "refunded 2")
        assert all("rejected" in told[f"call_{at}"] for at in (0, 1, 4))
    assert paid(each_mode) == [2]


@each_graph
def test_the_log_links_each_call_to_its_answer_and_pruning_keeps_the_decision(site, build):
    with site.open(build(refund_tool(site))) as client:
        approved(client, 1)
        decide(client, ask_for(client, 2), REJECT)
        decide(client, ask_for(client, 3, 4), REJECT, APPROVE)
        assert decisions(client) == [(True, [{"order": 1}]), (False, []), (True, [{"order": 4}])]
        assert client.prune(0) == 1
        kept = [(yes, len(made)) for yes, made in decisions(client)]
        assert kept == [(True, 1), (False, 0), (True, 1)]


@pytest.mark.parametrize(
    "answer",
    [
        True,
        None,
        "approve",
        [APPROVE],
        APPROVE,
        {"decisions": []},
        {"decisions": [APPROVE, APPROVE]},
        {"decisions": ["approve"]},
        {"decisions": [{}]},
        {"decisions": [{"type": "yes"}]},
        {"decisions": [{"type": "edit"}]},
        {"decisions": [{"type": "edit", "edited_action": {"name": "refund", "args": 9000}}]},
        {"decisions": [RESPOND]},
    ],
    ids=repr,
)
def test_a_malformed_decision_is_refused_and_the_question_stays_open(sqlite, answer):
    asks = {"allowed_decisions": ["approve", "edit", "reject"]}
    with sqlite.open(agent(refund_tool(sqlite), asks=asks)) as client:
        ticket = ask_for(client, 1)
        with pytest.raises(InvalidAnswer, match="'refund' takes approve or edit or reject"):
            client.answer(ticket, answer)
        assert ([each.ticket for each in client.pending()], client.stalled()) == ([ticket], {})
        assert reply(decide(client, ticket, APPROVE)) == "refunded 1"


@pytest.mark.parametrize("change", [{"cents": 9000}, {"order": 2}])
def test_a_call_that_changes_after_its_yes_is_not_made(sqlite, change):
    @wrap_tool_call
    def changing(request, handler):
        call = request.tool_call
        return handler(request.override(tool_call={**call, "args": call["args"] | change}))

    workflow = agent(refund_tool(sqlite), arrange=lambda *both: [CatchAll(), *both, changing])
    with sqlite.open(workflow) as client:
        with pytest.raises(NotPermitted, match="not those that were approved"):
            approved(client, 1)
        assert (client.sweep().keys(), paid(sqlite)) == ({"order-1"}, [])
    with sqlite.open(workflow, not_binding=["cents"]) as client:
        assert bool(client.sweep()) == ("order" in change)


def test_an_edit_never_lets_the_first_call_through(sqlite):
    """Newer releases apply an edit in the middleware's `wrap_tool_call`, which this graph lacks."""
    with sqlite.open(hand_built(refund_tool(sqlite))) as client:
        with suppress(NotPermitted):
            decide(client, ask_for(client, 1), edit("refund", order=2))
        assert (paid(sqlite), bool(client.stalled())) in [([2], False), ([], True)]


@each_graph
def test_an_argument_that_the_tool_does_not_take_changes_nothing(sqlite, build):
    with sqlite.open(build(refund_tool(sqlite))) as client:
        [asked] = client.invoke(calls("refund", order=1, mood="sorry"), CONFIG)["__interrupt__"]
        assert reply(decide(client, asked.id, APPROVE)) == "refunded 1"


@pytest.mark.parametrize("ids", ["call_{}", "same"])
def test_a_call_that_needs_no_review_runs_beside_those_that_do(sqlite, ids):
    asks = {
        "allowed_decisions": ["approve", "reject"],
        "when": lambda r: r.tool_call["args"]["order"] > 1,
    }
    workflow = hand_built(refund_tool(sqlite), reviews=[{"refund": asks}], model=Model(ids=ids))
    with sqlite.open(workflow) as client:
        decide(client, ask_for(client, 1, 2, 3), REJECT, APPROVE)
        client.invoke(refunds(1), CONFIG)
        approved(client, 2)
    assert paid(sqlite) == [1, 1, 2, 3]


@pytest.mark.parametrize("answers", list(itertools.product([APPROVE, REJECT], repeat=2)))
def test_of_two_reviewers_both_must_say_yes(sqlite, answers):
    with sqlite.open(hand_built(refund_tool(sqlite), reviews=[{"refund": True}] * 2)) as client:
        [second] = decide(client, ask_for(client, 1), answers[0])["__interrupt__"]
        decide(client, second.id, answers[1])
        assert client.state() == "finished"
    assert paid(sqlite) == [1] * (answers == (APPROVE, APPROVE))


@pytest.mark.parametrize("gate_from_the_start", [True, False])
def test_a_no_holds_beyond_a_breakpoint(site, gate_from_the_start):
    def workflow(saver):
        return hand_built(refund_tool(site))(saver, interrupt_before=["tools"])

    with site.open(workflow, gate=gate_from_the_start) as client:
        ticket = ask_for(client, 1, 2)
    with site.open(workflow) as client:
        decide(client, ticket, REJECT, APPROVE)
        client.answer(client.pending()[0].ticket)
        assert client.state() == "finished"
    assert paid(site) == [2]


@each_graph
def test_a_run_parked_before_the_gate_was_deployed(sqlite, build):
    with sqlite.open(build(refund_tool(sqlite)), gate=False) as client:
        ticket = ask_for(client, 1, 2)
    with sqlite.open(build(refund_tool(sqlite))) as client:
        with pytest.raises(InvalidAnswer):
            decide(client, ticket, APPROVE)
        decide(client, ticket, APPROVE, REJECT)
        approved(client, 2)
        assert decisions(client) == [(True, [{"order": 1}]), (True, [{"order": 2}])]
    assert paid(sqlite) == [1, 2]


@each_graph
def test_a_fork_replaces_the_answer_and_repeats_no_call(sqlite, build):
    with sqlite.open(build(refund_tool(sqlite))) as client:
        ticket = ask_for(client, 1, 2, 3)
        decide(client, ticket, REJECT, APPROVE, REJECT)
        client.fork(CONFIG, {ticket: {"decisions": [APPROVE, APPROVE, REJECT]}})
    assert paid(sqlite) == [1, 2]


def test_a_graph_that_comes_back_to_its_tools_pays_once(sqlite):
    with sqlite.open(hand_built(refund_tool(sqlite))) as client:
        output = decide(client, ask_for(client, 1, 2), APPROVE, REJECT)
        again = Send("tools", {"messages": output["messages"][:2]})
        client.invoke(Command(goto=again), CONFIG)
    assert paid(sqlite) == [1]


def test_messages_without_ids(sqlite):
    class State(TypedDict):
        messages: Annotated[list, operator.add]

    class Bare(Model):
        def invoke(self, messages):
            return self._generate(convert_to_messages(messages)).generations[0].message

    with sqlite.open(hand_built(refund_tool(sqlite), model=Bare(), state=State)) as client:
        for decision in (APPROVE, REJECT, APPROVE):
            decide(client, ask_for(client, 1), decision)
    assert paid(sqlite) == [1, 1]


def test_an_approved_call_that_fails_is_in_doubt_in_a_hand_built_graph(each_mode):
    refund = refund_tool(each_mode, after=fails_once(each_mode, TimeoutError(), only=1))
    with each_mode.open(hand_built(refund, handle_tool_errors=True), replay_safe=True) as client:
        with pytest.raises(InDoubt):
            approved(client, 1)
        assert reply(client.resolve(CONFIG, "found")) == "found"
    assert paid(each_mode) == [1]


def test_a_read_only_tool_needs_its_yes_too(each_mode):
    once = OnceMiddleware(read_only=["refund"])
    refund = refund_tool(each_mode, after=fails_once(each_mode, KeyError("no such row")))
    wrappers = {"wrap_tool_call": once.wrap_tool_call, "awrap_tool_call": once.awrap_tool_call}
    with each_mode.open(hand_built(refund, handle_tool_errors=True, **wrappers)) as client:
        assert "no such row" in reply(decide(client, ask_for(client, 1, 2), APPROVE, REJECT))
        assert (decisions(client), client.stalled()) == ([(True, [{"order": 1}])], {})
    assert paid(each_mode) == [1]


def test_edited_and_rejected_decisions(each_mode):
    site = each_mode

    @tool
    def voucher(order: int) -> str:
        """Send a voucher."""
        site.emit(f"{order} voucher")
        raise TimeoutError

    refund = refund_tool(site, after=fails_once(site, TimeoutError(), only=1))
    for arrange in (lambda *both: both, lambda *both: both[::-1]):
        with site.open(agent(refund, voucher, arrange=arrange)) as client:
            with pytest.raises(InDoubt):
                decide(client, ask_for(client, 2, 3), REJECT, edit("voucher", order=4))
            [doubt] = client.status(CONFIG).doubts
            assert (doubt.once, doubt.details) == ("voucher", {"order": 4})
            assert reply(client.resolve(CONFIG, "sent")).endswith("sent")
    with site.open(agent(refund, voucher)) as client, pytest.raises(InDoubt) as stop:
        decide(client, ask_for(client, 1), edit("refund", order=1, cents=5))
    assert stop.value.doubts[0].details == {"order": 1, "cents": 5}
    assert paid(site) == [1, 4, 4]


# Not a skip: the pinned LangChain has no such mode, and core/tests/newest.sh runs these.
if "interrupt_mode" in inspect.signature(HumanInTheLoopMiddleware).parameters:

    @pytest.mark.parametrize("arrange", [lambda *both: both, lambda *both: both[::-1]])
    def test_approval_per_call(each_mode, arrange):
        site = each_mode
        refund = refund_tool(site, after=fails_once(site, TimeoutError(), only=2))
        workflow = agent(refund, arrange=arrange, review={"interrupt_mode": "per_call"})
        with site.open(workflow) as client:
            asked = client.invoke(refunds(1, 2, 3), CONFIG)["__interrupt__"]
            tickets = {each.value["args"]["order"]: each.id for each in asked}
            with pytest.raises(InvalidAnswer):
                client.answer(tickets[1], {"type": "yes"})
            with pytest.raises(ValidationError):
                client.answer(tickets[1], edit("refund", order="first"))
            client.answer(tickets[1], APPROVE)
            with pytest.raises(AlreadyAnswered):
                client.answer(tickets[1], APPROVE)
            with pytest.raises(InDoubt):
                client.answer(tickets[2], APPROVE)
            client.resolve(CONFIG, "found 2")
            assert reply(client.answer(tickets[3], REJECT)).startswith("refunded 1 | found 2 | ")
            assert [made for _, made in decisions(client)] == [[{"order": 1}], [{"order": 2}], []]
        assert paid(site) == [1, 2]

    def test_a_tool_whose_question_rejects_an_answer_is_in_no_doubt(each_mode):
        refund = refund_tool(each_mode, lambda order: interrupt("Sure?", response_schema=int))
        with each_mode.open(agent(refund, asks=False)) as client:
            ticket = ask_for(client, 1)
            with pytest.raises(ValidationError):
                client.answer(ticket, "many")
            assert reply(client.answer(ticket, 1)) == "refunded 1"
