"""Compiles a case's workflow, as one release of its code."""

import operator
from dataclasses import dataclass
from itertools import pairwise
from typing import Annotated, TypedDict

from langgraph.func import entrypoint, task
from langgraph.graph import END, START, StateGraph
from langgraph.types import Command, RetryPolicy, Send

from generated.shapes import Call, Caught, Graph, Node, Stage, Tasks, has_bare_effect, parts
from generated.steps import Visit, without_loop

_RETRIED = {"transient": (ConnectionError, TimeoutError), "any": Exception}
_SAVERS = {"inherited": None, "own": True, "none": False}


class Input(TypedDict):
    where: str


class Output(TypedDict):
    log: Annotated[list, operator.add]


class State(Input, Output):
    pass


@dataclass(frozen=True)
class Release:
    joins: bool = False
    """Each node gains an edge from two new nodes that nothing leads to."""
    renamed: str = ""
    all_safe: bool = False
    """Bare effects have moved into `once`, and every node is declared replay-safe."""


class Program:
    def __init__(self, case, release, world, saver):
        self.case, self.release, self.world = case, release, world
        self._outputs = {}
        self.call_options = {}
        if isinstance(case.root, Graph):
            self.graph = self._graph(case.root, saver)
        else:
            self.graph = self._entrypoint(case.root, saver)

    def label(self, node):
        return f"{node.name}_renamed" if node.name == self.release.renamed else node.name

    def output(self, name, where):
        """What an operator supplies for the node, task or handler that has this name."""
        return self._outputs[name](where, ["resolved"])

    def replay_safe(self):
        root = self.case.root
        if self.release.all_safe or (self.case.seed % 2 and not has_bare_effect(root)):
            return True
        if isinstance(root, Node):
            return {root.name} if root.safe else set()
        return set(self._safe_names(root, ""))

    def _safe_names(self, graph, path):
        for node in Graph(graph.name, self._stages(graph)).nodes:
            if node.safe:
                yield path + self.label(node)
            elif node.graph:
                yield from self._safe_names(node.graph, f"{path}{self.label(node)}/")

    def _stages(self, graph):
        """With a node of its own wherever a `Send` or a loop needs a single source."""
        stages = []
        for stage in graph.stages:
            if stage.sends and stages and (stages[-1].sends or len(stages[-1].branches) > 1):
                stages.append(Stage(((Node(f"{graph.name}_fan{len(stages)}", safe=True),),)))
            stages.append(stage)
        if graph.loops or graph is self.case.root:
            stages.append(Stage(((Node(f"{graph.name}_end", safe=True),),)))
        return tuple(stages)

    def _graph(self, graph, saver):
        builder = StateGraph(State, input_schema=Input, output_schema=Output)
        stages = self._stages(graph)
        self._link(builder, START, stages[0])
        for stage, following in zip(stages, (*stages[1:], None), strict=True):
            for branch in stage.branches:
                onward = [*(Stage(((node,),)) for node in branch[1:]), following]
                for node, successor in zip(branch, onward, strict=True):
                    self._add(builder, graph, node, successor)
                    if not node.goto and not (stage.barrier and node is branch[-1]):
                        self._link(builder, self.label(node), successor)
        for stage, following in pairwise(stages):
            if stage.barrier:
                for branch in following.branches:
                    tails = [self.label(row[-1]) for row in stage.branches]
                    builder.add_edge(tails, self.label(branch[0]))
        if graph.loops:
            builder.add_conditional_edges(f"{graph.name}_end", self._loop(graph))
        if self.release.joins:
            unreached = [f"{graph.name}_left", f"{graph.name}_right"]
            for name in unreached:
                builder.add_node(name, _nothing)
            for node in graph.nodes:
                builder.add_edge(unreached, self.label(node))
        pauses = {
            f"interrupt_{side}": names
            for side in ("before", "after")
            if (names := [self.label(node) for node in graph.nodes if node.pause == side])
        }
        if graph is self.case.root and self.case.pauses_with_call:
            self.call_options, pauses = pauses, {}
        return builder.compile(checkpointer=saver, name=graph.name, **pauses)

    def _targets(self, stage, where):
        names = [self.label(branch[0]) for branch in stage.branches] if stage else []
        if stage and stage.sends:
            return [Send(names[0], {"where": f"{where}[{item}]"}) for item in range(stage.sends)]
        return names

    def _link(self, builder, source, stage):
        if stage and stage.sends:
            builder.add_conditional_edges(source, lambda s: self._targets(stage, s["where"]))
        else:
            for target in self._targets(stage, ""):
                builder.add_edge(source, target)

    def _loop(self, graph):
        def route(state):
            again = state["where"].endswith(f"+{graph.name}")
            return self._targets(graph.stages[0], state["where"]) if again else END

        return route

    def _add(self, builder, graph, node, successor):
        def update(where, log):
            if graph.loops and node.name == f"{graph.name}_end":
                turn = f"+{graph.name}"
                return {"log": log, "where": where + ("." if where.endswith(turn) else turn)}
            return {"log": log}

        def steer(where, log):
            return Command(update={"log": log}, goto=self._targets(successor, where))

        if node.graph:
            action = self._graph(node.graph, _SAVERS[node.graph.saver])
            action.stream_channels = ["log"]  # Or `astream_events` hands its `where` to the parent.
            self._outputs[node.name] = update
        else:
            action = self._function(node, steer if node.goto else update)
        handler = node.handler and self._function(node.handler, steer)
        builder.add_node(self.label(node), action, retry_policy=_retry(node), error_handler=handler)

    def _entrypoint(self, node, saver):
        function = self._function(node, lambda where, log: {"log": log})
        return entrypoint(checkpointer=saver, retry_policy=_retry(node))(function)

    def _callees(self, node):
        """The node's tasks and called graphs by name, and one of them for LangGraph to find."""
        callees, visible = {}, None
        for step in (step.step if isinstance(step, Caught) else step for step in node.steps):
            if isinstance(step, Tasks):
                for inner in step.nodes:
                    function = self._function(inner, lambda where, log: log)
                    callees[inner.name] = task(function, retry_policy=_retry(inner))
            elif isinstance(step, Call):
                callee = step.callee
                if isinstance(callee, Graph):
                    callees[callee.name] = self._graph(callee, _SAVERS[callee.saver])
                else:
                    callees[callee.name] = self._entrypoint(callee, None)
                visible = callees[callee.name] if step.visible else visible
        return callees, visible

    def _function(self, node, output):
        self._outputs[node.name] = output
        callees, visible = self._callees(node)
        is_async = self.case.is_async and not node.threaded

        async def run(state, _callee):
            where = state if isinstance(state, str) else state["where"]
            visit = Visit(self.world, where, is_async, callees, self.release.all_safe)
            return output(where, await visit.run(node))

        def function(state):
            return without_loop(run(state, visible))

        async def afunction(state):
            return await run(state, visible)

        chosen = afunction if is_async else function
        chosen.__name__ = node.name
        return chosen


def _retry(node):
    if node.retry:
        return RetryPolicy(initial_interval=0, jitter=False, retry_on=_RETRIED[node.retry])
    return None


def _nothing(state):
    return {}


def config_of(thread_id):
    """With LangGraph's six threads on two cores, tasks that wait for tasks would block for ever."""
    return {"configurable": {"thread_id": thread_id}, "max_concurrency": 64}


def other_graph(saver):
    """Another workflow that keeps its threads in the same database."""
    builder = StateGraph(State).add_node("talk", _nothing).add_edge(START, "talk")
    return builder.compile(checkpointer=saver)


def renamable(case):
    return [node.name for graph in parts(case.root, Graph) for node in graph.nodes]
