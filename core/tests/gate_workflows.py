"""One approval and its payment, in each shape that LangGraph offers.

Each takes `pay(question, answer)` and gives a function from a saver to a compiled graph.
"""

import operator
from typing import Annotated, TypedDict

from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import RetryPolicy, Send, interrupt

quick_retries = RetryPolicy(initial_interval=0, jitter=False, retry_on=OSError, max_attempts=5)


class State(TypedDict):
    log: Annotated[list, operator.add]


class Declined(Exception):
    pass


class Bank:
    """Takes every call, and then raises each of `errors` in turn. None stands for a reply."""

    def __init__(self, *errors, result=None):
        self.keys, self._errors, self._result = [], list(errors), result

    def __call__(self, key=None):
        self.keys.append(key)
        if self._errors and (error := self._errors.pop(0)):
            raise error
        return self._result or key


def chain(*nodes, schema=State):
    return StateGraph(schema).add_sequence(nodes).add_edge(START, nodes[0].__name__)


def asking(pay, *questions, name="pay"):
    """A node that asks all its questions, and then pays for each."""

    def node(state):
        answers = [interrupt(question) for question in questions]
        return {"log": [pay(*pair) for pair in zip(questions, answers, strict=True)]}

    node.__name__ = name
    return node


def one_node(pay):
    return chain(asking(pay, "q1")).compile


def two_nodes(do_pay):
    def approve(state):
        return {"log": [interrupt("q1")]}

    def pay(state):
        return {"log": [do_pay("q1", state["log"][-1])]}

    return chain(approve, pay).compile


def two_questions(pay):
    return chain(asking(pay, "q1", "q2")).compile


def parallel(pay):
    builder = StateGraph(State).add_node("join", lambda state: {"log": ["joined"]})
    for question in ("q1", "q2"):
        builder.add_node(asking(pay, question, name=question)).add_edge(START, question)
    return builder.add_edge(["q1", "q2"], "join").compile


def sends(pay):
    builder = StateGraph(State).add_node("pay", lambda q: {"log": [pay(q, interrupt(q))]})
    fan_out = [Send("pay", "q1"), Send("pay", "q2")]
    return builder.add_conditional_edges(START, lambda state: fan_out).compile


def loop(pay):
    def turn(state):
        return asking(pay, f"q{len(state['log']) + 1}")(state)

    return (
        chain(turn).add_conditional_edges("turn", lambda s: END if s["log"][1:] else "turn").compile
    )


def nested(inner, checkpointer=None):
    def shape(pay):
        builder = StateGraph(State).add_node("sub", inner(pay)(checkpointer))
        return builder.add_edge(START, "sub").compile

    return shape


def called(inner):
    """The subgraph is invoked by a function, where LangGraph cannot discover it."""

    def shape(pay):
        hidden = {"graph": inner(pay)()}

        def caller(state):
            return hidden["graph"].invoke(state)

        return chain(caller).compile

    return shape


def functional(do_pay):
    @task
    def pay(question, answer):
        return do_pay(question, answer)

    def flow(order):
        return {"log": [pay(question, interrupt(question)).result() for question in ("q1", "q2")]}

    return lambda saver=None: entrypoint(checkpointer=saver)(flow)


def asking_task(pay):
    ask = task(asking(pay, "q1", "q2"))

    def flow(order):
        return ask(order).result()

    return lambda saver=None: entrypoint(checkpointer=saver)(flow)


TWO_QUESTION_SHAPES = {
    "two-questions": two_questions,
    "parallel": parallel,
    "sends": sends,
    "loop": loop,
    "functional": functional,
    "asking-task": asking_task,
    "nested": nested(two_questions),
    "nested-twice": nested(nested(loop)),
    "nested-parallel": nested(parallel),
    "nested-shared": nested(two_questions, checkpointer=True),
    "nested-functional": nested(functional),
    "called": called(two_questions),
    "called-parallel": called(nested(parallel)),
}
