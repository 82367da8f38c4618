"""Each request comes from a worker whose clock is further behind than the last one's."""

import operator
import sqlite3
import time
from typing import Annotated, TypedDict

import pytest
from langgraph.checkpoint.base import id as ids
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

from resumegate import gated, once

CONFIG = {"configurable": {"thread_id": "t"}}


class State(TypedDict):
    notes: Annotated[list, operator.add]


@pytest.fixture
def fall_behind(monkeypatch):
    def fall():
        clock = time.time_ns
        monkeypatch.setattr(time, "time_ns", lambda: clock() - 3600 * 10**9)
        monkeypatch.setattr(ids, "_last_v6_timestamp", None)

    return fall


@pytest.mark.parametrize("nesting", ["flat", None, True])
@pytest.mark.parametrize("detour", ["none", "edit", "fork", "second run"])
def test_what_a_worker_with_a_late_clock_stores_is_the_newest(fall_behind, nesting, detour):
    paid = []

    def ask(state):
        return {"notes": [interrupt("ok?")]}

    def pay(state):
        once("pay", lambda key: paid.append(state["notes"][-1]))

    builder = StateGraph(State).add_sequence([ask, pay]).add_edge(START, "ask")
    if nesting != "flat":
        inner = builder.compile(checkpointer=nesting)
        builder = StateGraph(State).add_node("inner", inner).add_edge(START, "inner")
    saver = SqliteSaver(sqlite3.connect(":memory:", check_same_thread=False))
    app = gated(builder.compile(checkpointer=saver), replay_safe=True)

    def answer(value):
        fall_behind()
        [question] = app.status(CONFIG).questions
        app.invoke(Command(resume={question.ticket: value}), CONFIG)
        return question.ticket

    app.invoke({"notes": []}, CONFIG)
    if detour == "edit":
        fall_behind()
        app.update_state(CONFIG, {"notes": ["edited"]}, as_node=START)
        assert "edited" in app.get_state(CONFIG).values["notes"]
        fall_behind()
        app.invoke(None, CONFIG)
    ticket = answer("first")
    fall_behind()
    if detour == "fork":
        app.fork(CONFIG, {ticket: "second"})
    elif detour == "second run":
        app.invoke({"notes": []}, CONFIG)
        answer("second")
    assert (app.status(CONFIG).state, app.sweep()) == ("finished", {})
    assert paid == ["first", "second"][: 1 + (detour in ("fork", "second run"))]
    assert app.get_state(CONFIG).values["notes"][-1] == paid[-1]
