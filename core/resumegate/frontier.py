"""Where a run stands: the unfinished tasks of its newest checkpoint, down through subgraphs."""

from __future__ import annotations

import json
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import START
from langgraph.graph.state import CompiledStateGraph
from langgraph.pregel import Pregel
from langgraph.types import PregelTask

from resumegate.internals import (
    NULL_TASK_ID,
    RESUME,
    Graph,
    PregelNode,
    next_tasks,
    recast_checkpoint_ns,
)
from resumegate.questions import Asked, Trace, breakpoint_at, questions_in, traces_of
from resumegate.tables import Logged, Receipt, Tables, ThreadRow

Breakpoints = tuple[Collection[str], Collection[str]]
"""`interrupt_before` and `interrupt_after`: node names, or "*"."""


@dataclass
class Task:
    """A task without stored output. One with an empty `path` is the graph's own bookkeeping."""

    path: tuple[str, ...] = ()
    """Node names from the root graph down."""
    seat: tuple[str, ...] = ()
    """Like `path`, but tells parallel `Send`s to one node apart. The same on every branch."""
    task_id: str = ""
    task_ns: str = ""
    waits_on: list[Asked] = field(default_factory=list)
    opaque: bool = False
    receipts: list[Receipt] = field(default_factory=list)

    @property
    def node(self) -> str:
        return "/".join(self.path)

    @property
    def open_intents(self) -> list[Receipt]:
        return [r for r in self.receipts if r.type is None and not r.idempotent]

    def contains(self, ns: str) -> bool:
        # A subgraph compiled with checkpointer=True drops the task ids from its namespace.
        roots = (self.task_ns, recast_checkpoint_ns(self.task_ns))
        return bool(self.path) and any(f"{ns}|".startswith(f"{root}|") for root in roots)


def subgraph_of(node: PregelNode) -> Graph | None:
    """The graph that is the whole of this node, if it keeps checkpoints."""
    bound = node.bound
    return bound if isinstance(bound, Pregel) and bound.checkpointer is not False else None


def seat_of(task: PregelTask) -> str:
    return task.name if task.path[1] == task.name else f"{task.name}[{task.path[1]}]"


class Frontier:
    """Reads one thread's unfinished tasks. It changes nothing, in the store or in what it read."""

    def __init__(
        self, tables: Tables, thread_id: str, row: ThreadRow, log: Mapping[str, Logged]
    ) -> None:
        self.tasks: list[Task] = []
        self.heads: dict[str, CheckpointTuple | None] = {}
        """The newest checkpoint of each namespace that was read."""
        self.keeps_bare_answer = False
        """An ungated worker stored a bare answer, and died before its node took it."""
        self._tables = tables
        self._thread_id = thread_id
        self._row = row
        self._log = log
        self._settled = row.thread.phase == "settled"
        self._namespaces: list[str] | None = None

    async def survey(self, graph: Graph, head: CheckpointTuple | None) -> None:
        self.heads[""] = head
        if head is None:
            return
        self.tasks = await self._scan(graph, head, Task(), self._root_breakpoints(graph, head))
        self._notice_bare_answer(head)
        if self.tasks and self._row.thread.phase in ("running", "broken"):
            for receipt in await self._tables.receipts(self._thread_id, head.checkpoint["id"]):
                for task in self.tasks:
                    if task.contains(receipt.task_ns):
                        task.receipts.append(receipt)

    def questions(self) -> dict[str, tuple[Asked, Task]]:
        return {asked.ticket: (asked, task) for task in self.tasks for asked in task.waits_on}

    def _root_breakpoints(self, graph: Graph, head: CheckpointTuple) -> Breakpoints:
        resumed_at, before, after = None, None, None
        if self._row.breakpoints:
            resumed_at, before, after = json.loads(self._row.breakpoints)
        if resumed_at == head.checkpoint["id"]:
            return (), ()
        return before or graph.interrupt_before_nodes, after or graph.interrupt_after_nodes

    def _notice_bare_answer(self, head: CheckpointTuple) -> None:
        holders = {write[0] for write in head.pending_writes or () if write[1] == RESUME}
        if self._settled or holders != {NULL_TASK_ID}:
            return
        for task in self.tasks:
            unlogged = [q for q in task.waits_on if q.interrupt and q.ticket not in self._log]
            if len(task.path) == 1 and unlogged and not task.opaque:
                task.waits_on = []
                self.keeps_bare_answer = True

    async def _scan(
        self, graph: Graph, saved: CheckpointTuple, parent: Task, breakpoints: Breakpoints
    ) -> list[Task]:
        graph_ns = saved.config["configurable"].get("checkpoint_ns", "")
        listed = next_tasks(graph, saved, self._tables.store.saver.get_next_version)
        traces = traces_of(saved)
        pause = None if traces else await self._pause(graph, saved, listed, breakpoints)
        own = {step.id: traces.pop(step.id, Trace(step.id, graph_ns)) for step in listed}
        unlisted = [trace for trace in traces.values() if not trace.finished]
        passed_up = {interrupt.id for trace in own.values() for interrupt in trace.interrupts}

        tasks: list[Task] = []
        for step in listed:
            trace = own[step.id]
            if trace.finished:
                continue
            trace.task_ns = f"{graph_ns}|{step.name}:{step.id}".removeprefix("|")
            path = (*parent.path, step.name)
            task = Task(path, (*parent.seat, seat_of(step)), step.id, trace.task_ns)
            if pause:
                task.waits_on = [pause]
                tasks.append(task)
            elif step.name == START:
                tasks.append(Task())
            elif inner := await self._scan_subgraph(graph.nodes[step.name], task):
                tasks += inner
            else:
                others = passed_up - {interrupt.id for interrupt in trace.interrupts}
                called = [t for t in unlisted if not any(i.id in others for i in t.interrupts)]
                await self._find_questions(graph.nodes[step.name], task, trace, called)
                tasks.append(task)
        return tasks or ([Task()] if listed else [])

    async def _scan_subgraph(self, node: PregelNode, task: Task) -> list[Task]:
        subgraph = subgraph_of(node)
        if subgraph is None:
            return []
        saved = await self._head_of(subgraph, task)
        if saved is None:
            # A StateGraph stores a checkpoint before any node runs. An entrypoint does not wait.
            return [Task()] if isinstance(subgraph, CompiledStateGraph) else []
        breakpoints = subgraph.interrupt_before_nodes, subgraph.interrupt_after_nodes
        return await self._scan(subgraph, saved, task, breakpoints) or [Task()]

    async def _find_questions(
        self, node: PregelNode, task: Task, trace: Trace, called: list[Trace]
    ) -> None:
        """Find what a node waits at: its own question, a `@task`'s, or a graph's that it calls."""
        traces = [trace, *called]
        if not any(trace.asked(interrupt.id) for interrupt in trace.interrupts):
            traces += await self._traces_below(task)
            for inner in await self._scan_called_graph(node, task):
                task.waits_on += [q for q in inner.waits_on if q.interrupt is None]
        task.waits_on += questions_in(traces, self._log, self._settled)
        task.opaque = any(not q.askers or q.askers[0] is not trace for q in task.waits_on)

    async def _traces_below(self, task: Task) -> list[Trace]:
        if self._namespaces is None:
            self._namespaces = await self._tables.namespaces(self._thread_id)
        below = [ns for ns in self._namespaces if task.contains(ns)]
        traces: list[Trace] = []
        for ns in below:
            if saved := await self._head(ns):
                traces += traces_of(saved).values()
        for trace in traces:
            for ns in below:
                prefix, found, _ = ns.partition(f":{trace.task_id}")
                if found:
                    trace.task_ns = prefix + found
        return traces

    async def _scan_called_graph(self, node: PregelNode, task: Task) -> list[Task]:
        for subgraph in node.subgraphs:
            if isinstance(subgraph, Pregel) and (saved := await self._head_of(subgraph, task)):
                breakpoints = subgraph.interrupt_before_nodes, subgraph.interrupt_after_nodes
                return await self._scan(subgraph, saved, task, breakpoints)
        return []

    async def _pause(
        self,
        graph: Graph,
        saved: CheckpointTuple,
        listed: Sequence[PregelTask],
        breakpoints: Breakpoints,
    ) -> Asked | None:
        """The breakpoint that holds this step back. LangGraph stores nothing for one."""
        before, after = breakpoints
        source = saved.metadata.get("source")
        if not listed or source == "fork":
            return None
        paused = source == "update" or _stops_at(before, listed)
        if not paused and after and source == "loop" and saved.parent_config:
            previous = await self._tables.store.read(saved.parent_config)
            next_version = self._tables.store.saver.get_next_version
            paused = bool(previous) and _stops_at(after, next_tasks(graph, previous, next_version))
        pause = breakpoint_at(saved) if paused else None
        return pause if pause and pause.ticket not in self._log else None

    async def _head_of(self, subgraph: Graph, task: Task) -> CheckpointTuple | None:
        shared = subgraph.checkpointer is True
        return await self._head(recast_checkpoint_ns(task.task_ns) if shared else task.task_ns)

    async def _head(self, ns: str) -> CheckpointTuple | None:
        if ns not in self.heads:
            config = {"configurable": {"thread_id": self._thread_id, "checkpoint_ns": ns}}
            self.heads[ns] = await self._tables.store.read(config)
        return self.heads[ns]


def _stops_at(nodes: Collection[str], tasks: Sequence[PregelTask]) -> bool:
    return any(task.name != START if nodes == "*" else task.name in nodes for task in tasks)
