"""A node is retried while a task or a subgraph of its last attempt is still running."""

import asyncio
import threading

import pytest
from gate_rig import CONFIG
from gate_workflows import State
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.func import task
from langgraph.graph import START, StateGraph
from langgraph.types import RetryPolicy

from resumegate import Busy, WrongState, aonce, gated, once

PATIENCE_S = 20


def retried(node, **settings):
    builder = StateGraph(State).add_edge(START, "pay")
    policy = RetryPolicy(initial_interval=0, jitter=False, retry_on=ConnectionError)
    builder.add_node("pay", node, retry_policy=policy)
    return gated(builder.compile(checkpointer=InMemorySaver()), **settings)


def in_turn(*nodes):
    builder = StateGraph(State).add_sequence([(f"n{i}", node) for i, node in enumerate(nodes)])
    return builder.add_edge(START, "n0").compile()


def run(app, streams=False):
    async def events():
        return [event async for event in app.astream_events({"log": []}, CONFIG)]

    work = events() if streams else app.ainvoke({"log": []}, CONFIG)
    return asyncio.run(asyncio.wait_for(work, PATIENCE_S))


async def let_others_run():
    for _ in range(200):
        await asyncio.sleep(0)


@pytest.mark.parametrize("inside", ["subgraph", "bare"])
def test_a_retry_takes_the_result_of_a_task_that_was_still_running(inside):
    paid, begun, called_again = [], threading.Event(), threading.Event()
    subgraph = in_turn(lambda _: {"log": [once("charge", paid.append)]})

    @task
    def pay():
        begun.set()
        assert called_again.wait(PATIENCE_S)
        subgraph.invoke({"log": []}) if inside == "subgraph" else paid.append("bare")
        return "receipt"

    def node(_):
        is_retry, paying = begun.is_set(), pay()
        assert begun.wait(PATIENCE_S)
        if not is_retry:
            raise ConnectionError
        called_again.set()
        return {"log": [paying.result()]}

    assert retried(node).invoke({"log": []}, CONFIG) == {"log": ["receipt"]}
    assert len(paid) == 1


@pytest.mark.parametrize("streams", [False, True])
@pytest.mark.parametrize("through", ["task", "subgraph"])
def test_an_async_retry_waits_for_what_was_still_running(through, streams):
    paid, begun, called_again = [], asyncio.Event(), asyncio.Event()

    async def slow(_):
        begun.set()
        await called_again.wait()

    async def charge(_):
        await aonce("charge", paid.append)

    subgraph = in_turn(slow, charge)

    async def pay():
        return await subgraph.ainvoke({"log": []})

    async def flaky(is_retry):
        await begun.wait()
        if not is_retry:
            raise ConnectionError
        await let_others_run()
        called_again.set()

    async def node(_):
        await asyncio.gather((task(pay) if through == "task" else pay)(), flaky(begun.is_set()))

    run(retried(node), streams)
    assert len(paid) == 1


@pytest.mark.parametrize("through", ["task", "subgraph"])
@pytest.mark.parametrize("late_by", ["before", "after"])
def test_what_a_failed_attempt_left_running_begins_nothing_more(through, late_by):
    paid, left, go = [], [], asyncio.Event()

    async def charge(_):
        await aonce("charge", paid.append)

    pay = task(charge) if through == "task" else in_turn(charge).ainvoke

    async def later():
        await go.wait()
        await pay({"log": []})

    async def node(_):
        if not left:
            left.append(asyncio.create_task(later()))
            raise ConnectionError
        if late_by == "after":
            await pay({"log": []})
        go.set()
        with pytest.raises(WrongState, match="left running"):
            await left[0]
        if late_by == "before":
            await pay({"log": []})

    run(retried(node))
    assert len(paid) == 1


def test_the_wait_for_a_subgraph_that_hangs_is_bounded():
    begun, left = asyncio.Event(), []

    async def hang(_):
        begun.set()
        await asyncio.Event().wait()

    subgraph = in_turn(hang)

    async def node(_):
        left.append(asyncio.create_task(subgraph.ainvoke({"log": []})))
        await begun.wait()
        if len(left) == 1:
            raise ConnectionError
        await left[1]

    with pytest.raises(Busy, match="still running its subgraph"):
        run(retried(node, wait_s=0.05))
