"""Infers the record of a run that has none: it ran without the gate, or under schema 1.

This can only go by the graph that is loaded. The run's next admission stores the outcome.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Sequence
from datetime import datetime
from typing import TYPE_CHECKING

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import START
from langgraph.pregel import Pregel
from langgraph.types import Interrupt, PregelTask

from resumegate.engine.values import as_text
from resumegate.langgraph.internals import (
    BRANCH,
    IDS_ARE_UNIQUE,
    NULL_TASK_ID,
    RESUME,
    TASKS,
    Graph,
    next_tasks,
    recast_checkpoint_ns,
)
from resumegate.langgraph.stored.progress import (
    Asked,
    Breakpoints,
    Planned,
    Step,
    place_of,
)
from resumegate.langgraph.stored.tickets import numbered
from resumegate.langgraph.stored.traces import Trace, traces_of

if TYPE_CHECKING:
    from resumegate.langgraph.stored.frontier import Frontier, Task


def stored_at_ms(saved: CheckpointTuple) -> int:
    return round(datetime.fromisoformat(saved.checkpoint["ts"]).timestamp() * 1000)


class Adoption:
    def __init__(self, frontier: Frontier) -> None:
        self._frontier = frontier
        self._store = frontier.gate.store
        self._settled = frontier.row.thread.phase == "settled"
        self._namespaces: list[str] | None = None

    async def step(self, graph: Graph, saved: CheckpointTuple, parent: Task) -> Step:
        listed = next_tasks(graph, saved, self._store.saver.get_next_version)
        traces = traces_of(saved)

        def is_safe(name: str) -> bool:
            return self._frontier.is_safe(graph, parent, name)

        tasks = [Planned.of(task, graph.nodes, is_safe(task.name)) for task in listed]
        for task in tasks:
            handler = graph.nodes[task.name].error_handler_node
            if handler and task.id in traces and traces[task.id].handled:
                task.handler = Planned(task.id, handler, handler, is_safe(handler))
        # LangGraph passes over what is due to a node that is gone, and would call the run finished.
        values = saved.checkpoint["channel_values"]
        due = [key.removeprefix(BRANCH) for key in values if key.startswith(BRANCH)]
        due += [getattr(send, "node", START) for send in values.get(TASKS) or ()]
        tasks += [Planned(name, name, name, False) for name in due if name not in graph.nodes]
        paused = not traces and await self._is_paused(graph, saved, listed, parent)
        return Step(saved.checkpoint["id"], tasks, paused, parent.path, parent.task_id, "", True)

    async def _is_paused(
        self, graph: Graph, saved: CheckpointTuple, listed: Sequence[PregelTask], parent: Task
    ) -> bool:
        source, progress = saved.metadata.get("source"), self._frontier.progress
        if not listed or source == "fork":
            return False
        if source == "update":
            return True
        if progress.passed_at == saved.checkpoint["id"]:
            return False
        given: Breakpoints = (None, None) if parent.path else progress.breakpoints
        if stops_at(given[0] or graph.interrupt_before_nodes, listed):
            return True
        after = given[1] or graph.interrupt_after_nodes
        if not after or source != "loop" or not saved.parent_config:
            return False
        previous = await self._store.read(saved.parent_config)
        next_version = self._store.saver.get_next_version
        return bool(previous) and stops_at(after, next_tasks(graph, previous, next_version))

    async def questions(
        self, graph: Graph | None, saved: CheckpointTuple, step: Step, task: Task
    ) -> list[Asked]:
        """What a node waits at: its own question, a `@task`'s, or a graph's that it calls."""
        found = traces_of(saved)
        own = found.pop(task.task_id, None) or Trace(task.task_id, "")
        own.task_ns = task.task_ns
        siblings = [found.pop(other.id) for other in step.tasks if other.id in found]
        others = {i.id for trace in siblings for i in trace.interrupts}
        others -= {interrupt.id for interrupt in own.interrupts}
        traces = [
            own,
            *(t for t in found.values() if not any(i.id in others for i in t.interrupts)),
        ]
        pauses = []
        if not any(own.asked(interrupt.id) for interrupt in own.interrupts):
            traces += await self._traces_below(task)
            pauses = await self._pauses_in_called_graph(graph, task)
        asked = [
            Asked(
                ticket=ticket,
                interrupt_id=interrupt.id,
                holder=task.task_id,
                node=task.node,
                place=place_of(task.seat, interrupt.value, asker is own),
                asked_ms=stored_at_ms(saved),
                value=as_text(self._frontier.gate.values.pack(interrupt.value)),
                asker=asker.task_ns or "",
                ordinal=ordinal,
                opaque=asker is not own,
            )
            for ticket, interrupt, asker, ordinal in self._waiting(traces)
        ]
        if len(task.path) == 1 and self._was_answered_bare(saved, asked):
            self._frontier.keeps_bare_answer = True
            return pauses
        return pauses + asked

    def _was_answered_bare(self, saved: CheckpointTuple, asked: list[Asked]) -> bool:
        """An ungated worker stored a bare answer, and died before its node took it."""
        holders = {write[0] for write in saved.pending_writes or () if write[1] == RESUME}
        if self._settled or holders != {NULL_TASK_ID} or any(q.opaque for q in asked):
            return False
        return any(question.ticket not in self._frontier.log for question in asked)

    async def _traces_below(self, task: Task) -> list[Trace]:
        if self._namespaces is None:
            self._namespaces = await self._store.namespaces(self._frontier.thread_id)
        below = [ns for ns in self._namespaces if task.contains(ns)]
        traces: list[Trace] = []
        for ns in below:
            if saved := await self._frontier.head(ns):
                traces += traces_of(saved).values()
        for trace in traces:
            for ns in below:
                prefix, found, _ = ns.partition(f":{trace.task_id}")
                if found:
                    trace.task_ns = prefix + found
        return traces

    async def _pauses_in_called_graph(self, graph: Graph | None, task: Task) -> list[Asked]:
        node = graph and graph.nodes.get(task.path[-1])
        for called in node.subgraphs if node else ():
            if isinstance(called, Pregel):
                ns = namespace_of(called, task)
                if saved := await self._frontier.head(ns):
                    step = await self.step(called, saved, task)
                    step.holder = task.task_id
                    return [step.pause(ns, stored_at_ms(saved))] if step.paused else []
        return []

    def _waiting(self, traces: Iterable[Trace]) -> Iterable[tuple[str, Interrupt, Trace, int]]:
        """Each task on the way up stores a copy of the interrupt, and keeps it after the answer.

        Only the task that asked knows whether it is still waiting, and for which of its answers.
        """
        candidates: dict[str, list[tuple[Trace, Interrupt]]] = {}
        for trace in traces:
            for interrupt in () if trace.finished else trace.interrupts:
                if trace.task_ns is None or trace.asked(interrupt.id):
                    candidates.setdefault(interrupt.id, []).append((trace, interrupt))
        log = self._frontier.log
        for holders in candidates.values():
            deepest, interrupt = max(holders, key=lambda holder: len(holder[0].graph_ns))
            ordinal = sum(t.answers for t, _ in holders if t.graph_ns == deepest.graph_ns)
            ticket = self._ticket(interrupt.id, deepest.task_ns, ordinal)
            if ordinal and deepest.failed and not self._settled:
                # Ungated, a task that raises stores its answer beside the question that it answers.
                previous = self._ticket(interrupt.id, deepest.task_ns, ordinal - 1)
                if ticket not in log and previous not in log:
                    continue
            yield ticket, interrupt, deepest, ordinal

    def _ticket(self, interrupt_id: str, task_ns: str | None, ordinal: int) -> str:
        if task_ns is not None:
            return numbered(task_ns, ordinal)
        logged = self._frontier.log.get(interrupt_id)
        if ordinal == 0 or (IDS_ARE_UNIQUE and not (logged and logged.ordinal < ordinal)):
            return interrupt_id
        return numbered(interrupt_id, ordinal)


def namespace_of(subgraph: Graph, task: Task) -> str:
    """A subgraph compiled with checkpointer=True drops the task ids from its namespace."""
    return recast_checkpoint_ns(task.task_ns) if subgraph.checkpointer is True else task.task_ns


def stops_at(nodes: Collection[str], tasks: Iterable[PregelTask]) -> bool:
    return any(task.name != START if nodes == "*" else task.name in nodes for task in tasks)
