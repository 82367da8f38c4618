"""The baselines of race.py: the same race on the same workflow, with no harness at all.

bare_langgraph.py warm DATABASE               forked workers and pipes; reads a trial count per line
bare_langgraph.py once DATABASE RUN [park]    one interpreter that resumes RUN, or parks it
"""

import multiprocessing
import operator
import sqlite3
import sys
import time
import uuid
from multiprocessing.connection import Connection
from typing import Annotated, Any, TypedDict

from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, StateGraph
from langgraph.types import Command, interrupt

RACERS = 4


class Order(TypedDict, total=False):
    run: str
    done: Annotated[list[str], operator.add]
    answers: dict[str, Any]


def compile_graph(database: str) -> Any:
    def s1(state: Order) -> Order:
        return {"done": ["s1"]}

    def pay(state: Order) -> Order:
        return {"done": ["pay"], "answers": {"pay": interrupt("Approve the payment?")}}

    saver = SqliteSaver(sqlite3.connect(database, check_same_thread=False))
    saver.setup()
    return StateGraph(Order).add_sequence([s1, pay]).add_edge(START, "s1").compile(saver)


def invoke(graph: Any, run: str, parking: bool) -> None:
    request = {"run": run} if parking else Command(resume=True)
    graph.invoke(request, {"configurable": {"thread_id": run}})


def serve(database: str, pipe: Connection, parking: bool) -> None:
    graph = compile_graph(database)
    pipe.send(None)
    while True:
        invoke(graph, pipe.recv(), parking)
        pipe.send(None)


def warm(database: str) -> None:
    pipes = []
    for number in range(1 + RACERS):
        near, far = multiprocessing.Pipe()
        arguments = (database, far, number == 0)
        multiprocessing.get_context("fork").Process(
            target=serve, args=arguments, daemon=True
        ).start()
        near.recv()
        pipes.append(near)
    for line in sys.stdin:
        began_s = time.perf_counter()
        for _ in range(int(line)):
            run = uuid.uuid4().hex
            for group in (pipes[:1], pipes[1:]):
                for pipe in group:
                    pipe.send(run)
                for pipe in group:
                    pipe.recv()
        print(time.perf_counter() - began_s, flush=True)


if __name__ == "__main__":
    if sys.argv[1] == "warm":
        warm(sys.argv[2])
    else:
        invoke(compile_graph(sys.argv[2]), sys.argv[3], parking=sys.argv[4:] == ["park"])
