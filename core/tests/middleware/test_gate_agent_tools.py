"""`OnceMiddleware` around tools of each kind: their questions, arguments, errors and results."""

from typing import Annotated

import pytest
from gate_agents import (
    agent,
    approved,
    ask_for,
    calls,
    fails_once,
    paid,
    refund_tool,
    refunds,
    reply,
    say,
)
from gate_rig import CONFIG
from gate_servers import wait_until
from langchain.tools import InjectedState, ToolRuntime
from langchain_core.messages import ToolMessage
from langchain_core.tools import ToolException, tool
from langgraph.types import Command, interrupt
from pydantic import BaseModel, field_validator

from resumegate import InDoubt, WrongState, ask

BY_ORDER = {"refund": lambda args: args["order"]}


class Declined(Exception):
    pass


@pytest.mark.parametrize("question", [interrupt, ask])
@pytest.mark.parametrize("no_effect", [None, Declined])
def test_a_tool_that_asks_first(each_mode, question, no_effect):
    refund = refund_tool(each_mode, before=question)
    with each_mode.open(agent(refund, asks=False, no_effect=no_effect)) as client:
        for asked in client.invoke(refunds(1, 2), CONFIG)["__interrupt__"]:
            assert (client.state(), client.stalled()) == ("parked", {})
            output = client.answer(asked.id)
        assert reply(output) == "refunded 1 | refunded 2"
    assert paid(each_mode) == [1, 2]


def test_a_tool_whose_question_expires_is_in_no_doubt(sqlite):
    refund = refund_tool(sqlite, before=lambda order: ask(order, expires_s=0.01))
    with sqlite.open(agent(refund, asks=False, no_effect=Declined)) as client:
        ask_for(client, 1)
        wait_until(lambda: client.sweep() or client.state() != "parked", "the expiry")
        assert (client.stalled(), client.state(), paid(sqlite)) == ({}, "cancelled", [])


@pytest.mark.parametrize("handling", [False, "Mend your arguments."])
def test_bad_arguments_go_back_to_the_model(each_mode, handling):
    refund = refund_tool(each_mode)
    refund.handle_validation_error = handling
    with each_mode.open(agent(refund, identity=BY_ORDER, no_effect=Declined)) as client:
        assert (handling or "valid integer") in reply(approved(client, "first"))
        client.invoke(say('[["refund", {}]]'), CONFIG)
        assert "has no result" in reply(client.invoke(say("Never mind."), CONFIG))
        assert (client.stalled(), paid(each_mode)) == ({}, [])


def test_arguments_that_pass_only_a_second_check_do_not_reach_the_tool(sqlite):
    class Arguments(BaseModel):
        order: int

        @field_validator("order")
        def is_known(cls, order):
            fails_once(sqlite, ValueError("not in the cache yet"))(order)
            return order

    refund = refund_tool(sqlite)
    refund.args_schema = Arguments
    with sqlite.open(agent(refund)) as client:
        assert "not in the cache yet" in reply(approved(client, 1))
    assert paid(sqlite) == []


@pytest.mark.parametrize("handling", [False, True])
def test_a_reply_that_the_tool_cannot_parse_is_no_bad_argument(each_mode, handling):
    class Receipt(BaseModel):
        id: str

    refund = refund_tool(each_mode, after=lambda order: Receipt())
    refund.handle_validation_error = handling
    with each_mode.open(agent(refund)) as client, pytest.raises(InDoubt):
        approved(client, 1)


def test_no_effect_names_the_errors_that_the_model_is_told_of(each_mode):
    site = each_mode
    refund = refund_tool(
        site, fails_once(site, Declined("no funds"), only=1), fails_once(site, KeyError(), only=2)
    )
    with site.open(agent(refund, no_effect=Declined, identity=BY_ORDER)) as client:
        told = approved(client, 1)["messages"][-2]
        assert (told.text, told.status) == ("Declined: no funds", "error")
        assert reply(approved(client, 1)).endswith("refunded 1")
        with pytest.raises(InDoubt):
            approved(client, 2)
    assert paid(site) == [1, 2]


def test_a_tool_that_handles_its_own_errors(each_mode):
    site = each_mode

    def before(order):
        if site.first_time(f"failure {order}"):
            raise ToolException("it was declined" if order == 1 else "it failed")

    refund = refund_tool(site, before)
    refund.handle_tool_error = lambda error: f"Sorry, {error}."
    options = {"identity": BY_ORDER, "no_effect": lambda error: "declined" in str(error)}
    with site.open(agent(refund, **options)) as client:
        assert reply(approved(client, 1)) == "Sorry, it was declined."
        assert reply(approved(client, 1)).endswith("refunded 1")
        with pytest.raises(InDoubt):
            approved(client, 2)
    assert paid(site) == [1]


def test_an_identity_holds_across_messages_and_pruning(saver_site):
    with saver_site.open(agent(refund_tool(saver_site), identity=BY_ORDER)) as client:
        assert reply(approved(client, 1, 1)) == "refunded 1 | refunded 1"
        told = approved(client, 2, 1)["messages"][-2]
        assert (told.tool_call_id, told.text) == ("call_1", "refunded 1")
        assert client.prune(0) == 1
        assert "was made earlier" in approved(client, 1)["messages"][-2].text
        assert client.stalled() == {}
    assert paid(saver_site) == [1, 2]


def test_an_identity_with_other_arguments_stops_the_run(sqlite):
    with sqlite.open(agent(refund_tool(sqlite), asks=False, identity=BY_ORDER)) as client:
        client.invoke(calls("refund", order=1, cents=250), CONFIG)
        with pytest.raises(WrongState, match="'cents'"):
            client.invoke(calls("refund", order=1, cents=9000), CONFIG)
    assert paid(sqlite) == [1]


def test_a_tool_with_injected_arguments_that_returns_a_command(each_mode):
    site = each_mode

    @tool
    async def arefund(order: int, runtime: ToolRuntime, state: Annotated[dict, InjectedState]):
        """Refund an order."""
        return refund.func(order, runtime, state)

    @tool
    def refund(order: int, runtime: ToolRuntime, state: Annotated[dict, InjectedState]):
        """Refund an order."""
        site.emit(order)
        fails_once(site, TimeoutError(), only=2)(order)
        done = ToolMessage(f"refunded {order}", tool_call_id=runtime.tool_call_id)
        return Command(update={"messages": [done]})

    refund.coroutine = arefund.coroutine
    with site.open(agent(refund, identity=BY_ORDER)) as client:
        approved(client, 1)
        with pytest.raises(InDoubt) as stop:
            approved(client, 2, 1)
        assert stop.value.doubts[0].details == {"order": 2}
        assert reply(client.resolve(CONFIG, "found")) == "refunded 1 | found | refunded 1"
    assert paid(site) == [1, 2]


@pytest.mark.parametrize(
    ("response_format", "result"),
    [
        ("content", "text"),
        ("content", {"id": 1}),
        ("content", [{"type": "text", "text": "a block"}]),
        ("content", None),
        ("content_and_artifact", ("text", {"id": 1})),
    ],
)
def test_resolve_takes_what_the_tool_would_have_returned(sqlite, response_format, result):
    @tool(response_format=response_format)
    def refund(order: int):
        """Refund an order."""
        fails_once(sqlite, TimeoutError(), only=2)(order)
        return result

    with sqlite.open(agent(refund)) as client:
        with pytest.raises(InDoubt):
            approved(client, 1, 2)
        own, resolved = client.resolve(CONFIG, result)["messages"][-3:-1]
    assert (resolved.content, resolved.artifact, resolved.name) == (
        own.content,
        own.artifact,
        own.name,
    )
