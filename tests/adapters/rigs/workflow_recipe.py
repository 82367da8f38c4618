"""Runs a workflow's recipe as it stands, and then disturbs it: workflow_recipe.py NAME FILE.

The recipe's `print` stands in for the bank, which can lose its reply.
"""

import asyncio
import inspect
import runpy
import sys
import threading
import uuid
from contextlib import contextmanager

from resumegate import InDoubt, WrongState, current_call

keys, lost_replies, said = [], [], []


def bank(word, *cents):
    said.append(word)
    if word == "refunding":
        keys.append(current_call().key)
        if lost_replies:
            raise lost_replies.pop()


def load(**given):
    return runpy.run_path(sys.argv[2], {"print": bank, **given})


def call(function, *args):
    reply = function(*args)
    return asyncio.run(asyncio.wait_for(reply, 120)) if inspect.iscoroutine(reply) else reply


@contextmanager
def raises(kind):
    try:
        yield
    except kind:
        return
    raise AssertionError(f"no {kind.__name__}")


def a_lost_reply_waits_for_an_operator(recipe, first_error=InDoubt):
    assert said == ["refunding", "refused"], said
    approvals, approve, question = recipe["approvals"], recipe["approve"], call(recipe["ask"], "B")
    call(approve, "B", "no such question", True)
    lost_replies.append(TimeoutError("no reply"))
    for error in (first_error, InDoubt):
        with raises(error):
            call(approve, "B", question, True)
    [doubt] = approvals.status("B").doubts
    assert (doubt.once, doubt.details, doubt.key) == ("refund", {"cents": 250}, keys[-1])
    approvals.resolve("B", doubt.key, "refunded")
    assert approvals.sweep(lambda *answer: call(approve, *answer)) == {}
    assert len(keys) == 2, keys


def crewai():
    a_lost_reply_waits_for_an_operator(recipe := load())
    assert recipe["open_questions"](recipe["persistence"], "B") == []


def llamaindex():
    a_lost_reply_waits_for_an_operator(recipe := load())
    assert not recipe["snapshots"]["B"]["is_running"]


def autogen():
    from autogen_core import FunctionCall
    from autogen_core.models import CreateResult, RequestUsage

    amounts, outages, told = [], [], []

    class Model:
        model_info = {"function_calling": True, "vision": False}

        async def create(self, messages, **_):
            last, name, arguments = messages[-1].content, "transfer_to_user", "{}"
            if last == "Yes.":
                name, arguments = "refund", f'{{"cents": {amounts.pop() if amounts else 250}}}'
            content = [FunctionCall(uuid.uuid4().hex, arguments, name)]
            if isinstance(last, list):
                told.append(content := last[0].content)
                if outages:
                    raise outages.pop()
            usage = RequestUsage(0, 0)
            return CreateResult(finish_reason="stop", content=content, usage=usage, cached=False)

    a_lost_reply_waits_for_an_operator(recipe := load(model=Model()), RuntimeError)
    # The model fails after the refund, then proposes another amount, and then the first again.
    answer = recipe["approve"], "C", call(recipe["ask"], "C"), True
    outages.append(RuntimeError("the model is down"))
    with raises(RuntimeError):
        call(*answer)
    amounts.append(251)
    with raises(WrongState):
        call(*answer)
    call(*answer)
    assert (len(keys), told) == (3, ["refunded"] * 4), (keys, told)


def langgraph():
    from langchain_core.messages import AIMessage
    from langgraph.checkpoint.memory import InMemorySaver
    from langgraph.graph import START, MessagesState, StateGraph
    from langgraph.prebuilt import ToolNode
    from langgraph.types import Command

    from resumegate.adapters.langgraph_server import Stopped, ask

    recipe = load()
    approvals = recipe["approvals"]

    def parked(thread):
        """A racer: it has the parked thread, and will see none of its rivals' checkpoints."""
        graph = recipe["graph"].copy({"checkpointer": InMemorySaver()})
        graph.invoke({"order": "A-1"}, config := {"configurable": {"thread_id": thread}})
        return lambda answer: graph.invoke(answer, config)

    racers = [threading.Thread(target=parked("A"), args=[Command(resume=True)]) for _ in range(4)]
    for method in ("start", "join"):
        for racer in racers:
            getattr(racer, method)()
    parked("rejected")(Command(resume=False))
    with raises(Stopped):
        parked("rejected")(Command(resume=True))
    assert len(keys) == 1, keys

    # A later question that reads the same has an answer of its own.
    answers = []
    asking = StateGraph(dict).add_node("ask", lambda _: answers.append(ask(approvals, "Approve?")))
    asking = asking.add_edge(START, "ask").compile(InMemorySaver())
    for request in ({}, Command(resume=True), {}, Command(resume=False)):
        asking.invoke(request, {"configurable": {"thread_id": "chat"}})
    assert answers == [True, False], answers

    lost_replies.append(TimeoutError("no reply"))
    send = parked("B")
    for request in (Command(resume=True), None):
        with raises(Stopped):
            send(request)
    approvals.resolve("B", approvals.stalled()["B"].doubts[0].key, None)
    assert "__interrupt__" not in send(None)
    assert (len(keys), approvals.stalled()) == (2, {})

    recipe["refund"].__doc__ = "Refund an order."
    tools = ToolNode([recipe["refund"]], handle_tool_errors=True)
    agent = StateGraph(MessagesState).add_node("tools", tools).add_edge(START, "tools").compile()
    proposal = {"name": "refund", "args": {"order": "A-1", "cents": 250}, "id": "1"}
    lost_replies.append(TimeoutError("no reply"))
    with raises(Stopped):
        agent.invoke({"messages": [AIMessage("", tool_calls=[proposal])]}, {"thread_id": "C"})


globals()[sys.argv[1]]()
