"""Copies of a graph whose nodes answer to the gate. The user's graph stays as it is."""

from __future__ import annotations

import copy
from collections.abc import Callable
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig
from langgraph.errors import GraphInterrupt

from resumegate.frontier import subgraph_of
from resumegate.internals import CONFIG_KEY_TASK_ID, DEFAULT_BOUND, MISSING, Graph, PregelNode
from resumegate.run import Run
from resumegate.saver import run_in
from resumegate.validation import Validate, Validator


def _rebuilt(graph: Graph, change: Callable[[PregelNode], PregelNode]) -> Graph:
    rebuilt = copy.copy(graph)
    rebuilt.nodes = {name: change(node) for name, node in graph.nodes.items()}
    return rebuilt


def _holding(node: PregelNode, subgraph: Graph) -> PregelNode:
    return node.copy({"bound": subgraph, "subgraphs": [subgraph]})


def validated(graph: Graph, validate: Validate) -> Graph:
    """Each node's output is checked against its own graph's schema."""
    validator = Validator.of(graph, validate)

    def change(node: PregelNode) -> PregelNode:
        if validate is not False and (subgraph := subgraph_of(node)):
            node = _holding(node, validated(subgraph, None))
        return validator.guarding(node) if validator else node

    return _rebuilt(graph, change)


def steered(graph: Graph) -> Graph:
    """Each node waits for its checkpoint to be stored, and yields to an operator's `resolve`."""

    def change(node: PregelNode) -> PregelNode:
        if subgraph := subgraph_of(node):
            return _holding(node, steered(subgraph))
        if node.bound is DEFAULT_BOUND or isinstance(node.bound, _Steered):
            return node
        return node.copy({"bound": _Steered(node.bound)})

    return _rebuilt(graph, change)


class _Steered(Runnable[Any, Any]):
    def __init__(self, bound: Runnable[Any, Any]) -> None:
        self._bound = bound

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        run = run_in(config)
        output = run.gate.store.block(_steer(run, config)) if run and config else MISSING
        return self._bound.invoke(input, config, **kwargs) if output is MISSING else output

    async def ainvoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> Any:
        run = run_in(config)
        output = await _steer(run, config) if run and config else MISSING
        return await self._bound.ainvoke(input, config, **kwargs) if output is MISSING else output


async def _steer(run: Run, config: RunnableConfig) -> Any:
    task, admission = config["configurable"], run.admission
    if admission.supplied and admission.supplied.task_id == task[CONFIG_KEY_TASK_ID]:
        return admission.request.value
    if not admission.may_run:
        raise GraphInterrupt  # Without a question, this stops the task and stores nothing.
    await run.await_checkpoints(task["checkpoint_map"])
    return MISSING
