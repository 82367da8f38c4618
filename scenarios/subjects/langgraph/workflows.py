"""The bundled workflows, in LangGraph's graph API and in its functional API."""

import operator
from collections.abc import Callable, Mapping, Sequence
from typing import Annotated, Any, TypedDict

from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import interrupt

from resumebench.scenarios.subjects.interface import (
    APPROVED_STEP,
    STEPS_BEFORE_QUESTION,
    Probe,
    Setup,
)
from resumebench.scenarios.subjects.langgraph.gate import emit_once
from resumebench.scenarios.subjects.langgraph.savers import STEPS
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION

# In the crash experiments these have no effect outside `once`. "order" is the entrypoint,
# and the others are the nodes of later editions.
REPLAY_SAFE = STEPS | {"order", "review", "archive", "settle"}

_QUESTION = "Approve the payment?"

# Does the work of a step, given the run, the step's name and the answer.
Perform = Callable[[str, str, Any], None]
Ask = Callable[[str, str], Any]  # puts the question before a step of a run


class Order(TypedDict, total=False):
    run: str
    done: Annotated[list[str], operator.add]
    answers: dict[str, Any]


def uses_once(setup: Setup) -> bool:
    """Whether the workflow is written as the gate's manual advises for crashes."""
    asked = setup.options.get("crashes") or setup.options.get("through_once")
    return bool(setup.gate == "resumegate" and asked and "plain" not in setup.options)


def build(setup: Setup, probe: Probe, saver: Any) -> Any:
    options = setup.options
    through_once = uses_once(setup)

    def perform(run: str, step: str, answer: Any) -> None:
        if step == APPROVED_STEP:
            probe.point(run, "answer accepted")
            probe.work(run)
        if through_once:
            emit_once(probe, run, step, answer, options.get("idempotent", False))
        else:
            probe.emit(run, step, answer, key=f"{run}/{step}")

    steps = list(STEPS_BEFORE_QUESTION[options["workflow"]])
    if options.get("question", True):
        steps.append(APPROVED_STEP)
    return compiled(setup, saver, steps, lambda run, step: interrupt(_QUESTION), perform)


def compiled(setup: Setup, saver: Any, steps: Sequence[str], ask: Ask, perform: Perform) -> Any:
    if setup.options.get("api") == "functional":
        return _functional(steps, ask, perform, saver)
    return _graph(steps, ask, perform, saver, setup.options.get("edition", ""))


def output_of(step: str, answer: Any, earlier: Mapping[str, Any] = {}) -> Order:
    if step in BEHIND_QUESTION:
        return {"done": [step], "answers": {**earlier, step: answer}}
    return {"done": [step]}


def _graph(steps: Sequence[str], ask: Ask, perform: Perform, saver: Any, edition: str) -> Any:
    def node_for(step: str) -> Callable[..., Order]:
        def node(state: Order) -> Order:
            answer = ask(state["run"], step) if step in BEHIND_QUESTION else None
            perform(state["run"], step, answer)
            return output_of(step, answer, state.get("answers", {}))

        return node

    nodes = [(step, node_for(step)) for step in steps]
    if edition == "steps_added":
        nodes[-1:] = [("review", lambda state: {}), nodes[-1], ("archive", lambda state: {})]
    elif edition == "step_renamed":
        nodes[-1] = ("settle", nodes[-1][1])
    builder = StateGraph(Order)
    builder.add_sequence(nodes)
    builder.add_edge(START, nodes[0][0]).add_edge(nodes[-1][0], END)
    return builder.compile(checkpointer=saver)


def _functional(steps: Sequence[str], ask: Ask, perform: Perform, saver: Any) -> Any:
    def task_for(step: str) -> Any:
        def work(run: str, answer: Any) -> str:
            perform(run, step, answer)
            return step

        work.__name__ = step
        return task(work)

    tasks = {step: task_for(step) for step in steps}

    @entrypoint(checkpointer=saver)
    def order(request: Order) -> Order:
        done, answers = [], {}
        for step in steps:
            if step in BEHIND_QUESTION:
                answers[step] = ask(request["run"], step)
            done.append(tasks[step](request["run"], answers.get(step)).result())
        return {"done": done, "answers": answers}

    return order
