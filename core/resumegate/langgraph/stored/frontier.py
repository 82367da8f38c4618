"""Where a run stands: the unfinished tasks of its newest checkpoint, down through subgraphs."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.constants import START
from langgraph.graph.state import CompiledStateGraph

from resumegate.engine import reading
from resumegate.engine.store.records import Logged, Receipt, ThreadRow
from resumegate.langgraph.internals import (
    BRANCH,
    TASKS,
    Graph,
    command_writes,
    recast_checkpoint_ns,
    subgraph_of,
)
from resumegate.langgraph.stored.adoption import Adoption, namespace_of, stored_at_ms
from resumegate.langgraph.stored.progress import Asked, Planned, Progress, Step
from resumegate.langgraph.stored.traces import traces_of

if TYPE_CHECKING:
    from resumegate.langgraph.gate import Gate


@dataclass
class Task(reading.Task):
    """A task without stored output. One with an empty `path` is the graph's own bookkeeping."""

    waits_on: Sequence[Asked] = ()
    path: tuple[str, ...] = ()
    """Node names from the root graph down."""
    seat: tuple[str, ...] = ()
    task_ns: str = ""
    earlier: Sequence[str] = ()
    graph: Graph | None = None
    """The loaded graph that has its node."""

    def contains(self, ns: str) -> bool:
        roots = (self.task_ns, recast_checkpoint_ns(self.task_ns))
        return bool(self.path) and any(f"{ns}|".startswith(f"{root}|") for root in roots)


class Frontier:
    """Reads one thread's unfinished tasks. It changes nothing in the store."""

    def __init__(
        self, gate: Gate, thread_id: str, row: ThreadRow, log: Mapping[str, Logged]
    ) -> None:
        self.gate, self.thread_id, self.row, self.log = gate, thread_id, row, log
        self.progress = Progress.loads(row.progress)
        self.tasks: list[Task] = []
        self.heads: dict[str, CheckpointTuple | None] = {}
        """The newest checkpoint of each namespace that was read."""
        self.steps: dict[str, Step] = {}
        self.unstored: set[str] = set()
        """The namespaces whose step had to be inferred."""
        self.done: set[str] = set()
        """The tasks that must not run again."""
        self.misfit: str | None = None
        """Why the loaded graph cannot continue the run."""
        self.receipts: list[Receipt] = []
        """Those of the newest checkpoint, and any other that is not settled."""
        self.keeps_bare_answer = False
        self._adoption = Adoption(self)
        self._asked: defaultdict[str, list[Asked]] = defaultdict(list)

    async def survey(self, head: CheckpointTuple | None) -> None:
        self.heads[""] = head
        head_id = head.checkpoint["id"] if head else ""
        if head:
            await self._load(head)
            self.tasks = await self._scan(self.gate.graph, "", head, Task())
            if not self.tasks and any(_is_trigger(key) for key, _ in command_writes(head)):
                self.tasks = [Task()]  # A `goto` has given a finished run more to do.
        if not self.gate.owns(self.row.owner) and self.tasks:
            self.misfit = f"it belongs to the graph named {self.row.owner!r}"
        if self.row.called:
            unsettled = "checkpoint_id = ? OR state IN ('open', 'unseen')"
            self.receipts = await self.gate.tables.receipts(self.thread_id, unsettled, head_id)
            self._hand_out_receipts(head_id)

    def questions(self) -> dict[str, Asked]:
        return {asked.ticket: asked for task in self.tasks for asked in task.waits_on}

    def is_safe(self, graph: Graph, parent: Task, name: str) -> bool:
        return self.gate.replay_safe.covers((*parent.path, name), graph.channels)

    async def head(self, ns: str) -> CheckpointTuple | None:
        if ns not in self.heads:
            config = {"configurable": {"thread_id": self.thread_id, "checkpoint_ns": ns}}
            self.heads[ns] = await self.gate.store.read(config)
        return self.heads[ns]

    async def _load(self, head: CheckpointTuple) -> None:
        progress = self.progress
        if not progress.step or progress.step.checkpoint_id != head.checkpoint["id"]:
            self.steps[""] = await self._adoption.step(self.gate.graph, head, Task())
            self.unstored.add("")
            return
        self.steps[""] = progress.step
        if progress.nested:
            tables = self.gate.tables
            rows = await tables.rows_of(tables.sql.steps, self.thread_id, "ns, step")
            self.steps |= {ns: Step.of(json.loads(step)) for ns, step in rows}
        for asked in progress.questions:
            self._asked[asked.holder].append(asked)
        for ns, step in self.steps.items():
            if step.holder and (pause := self._open_pause(ns, step, head)):
                known = self._asked[step.holder]
                known += [] if pause in known else [pause]

    def _open_pause(self, ns: str, step: Step, saved: CheckpointTuple) -> Asked | None:
        if not step.paused:
            return None
        pause = step.pause(ns, stored_at_ms(saved))
        stored = (asked for asked in self.progress.questions if asked.ticket == pause.ticket)
        return None if pause.ticket in self.log else next(stored, pause)

    async def _scan(
        self, graph: Graph | None, ns: str, saved: CheckpointTuple, parent: Task
    ) -> list[Task]:
        step, traces = self.steps[ns], traces_of(saved)
        pause = self._open_pause(ns, step, saved)
        self._check_fit(graph, step, saved, parent)
        tasks: list[Task] = []
        for planned in step.tasks:
            trace = traces.get(planned.id)
            if trace and trace.handled and not trace.finished:
                self.done.add(planned.id)
                if planned.handler is None:
                    continue  # The handler has not been let in yet.
                planned = planned.handler
                trace = traces.get(planned.id)
            if trace and trace.finished:
                self.done.add(planned.id)
                continue
            task = self._task(graph, ns, planned, parent)
            if pause:
                task.waits_on = [pause]
                tasks.append(task)
            elif planned.name == START:
                tasks.append(Task())
            elif inner := planned.nests and await self._scan_subgraph(task):
                tasks += inner
            else:
                asked = self._asked[planned.id]
                if "" in self.unstored:
                    asked = await self._adoption.questions(graph, saved, step, task)
                task.waits_on = [q for q in asked if q.interrupt_id or q.ticket not in self.log]
                tasks.append(task)
        if pause and not tasks:
            parent.waits_on = [pause]  # After a subgraph's last node.
            return [parent]
        return tasks or ([Task()] if step.tasks else [])

    def _task(self, graph: Graph | None, ns: str, planned: Planned, parent: Task) -> Task:
        name = planned.name
        known = graph and name in graph.nodes and self.gate.owns(self.row.owner)
        graph, path = graph if known else None, (*parent.path, name)
        inherits = bool(parent.path) and parent.safe
        return Task(
            node="/".join(path),
            task_id=planned.id,
            was_safe=planned.safe,
            safe=graph is None or inherits or self.is_safe(graph, parent, name),
            path=path,
            seat=(*parent.seat, planned.seat),
            task_ns=f"{ns}|{name}:{planned.id}".removeprefix("|"),
            earlier=planned.earlier,
            graph=graph,
        )

    async def _scan_subgraph(self, task: Task) -> list[Task]:
        subgraph = task.graph and subgraph_of(task.graph.nodes[task.path[-1]])
        owners = task.task_id, *task.earlier
        for ns in (task.task_ns, recast_checkpoint_ns(task.task_ns)):
            step = self.steps.get(ns)
            saved = await self.head(ns) if step and step.owner in owners else None
            if step and saved and step.checkpoint_id == saved.checkpoint["id"]:
                if subgraph and namespace_of(subgraph, task) != ns:
                    self.misfit = f"the subgraph {task.node!r} has had its checkpointer changed"
                return await self._scan(subgraph, ns, saved, task) or [Task()]
        if not self.steps[""].inferred or subgraph is None:
            return [Task()]  # None of its nodes may begin before its step is stored.
        ns = namespace_of(subgraph, task)
        saved = await self.head(ns)
        if saved is None:
            # Without the gate, an entrypoint does not wait for its first checkpoint.
            began = "" in self.unstored and not isinstance(subgraph, CompiledStateGraph)
            return [] if began else [Task()]
        self.steps[ns] = await self._adoption.step(subgraph, saved, task)
        self.unstored.add(ns)
        return await self._scan(subgraph, ns, saved, task) or [Task()]

    def _check_fit(
        self, graph: Graph | None, step: Step, saved: CheckpointTuple, parent: Task
    ) -> None:
        """LangGraph would skip a node that is gone, and all that was to follow it."""
        nodes = graph.nodes if graph else {}
        names = [(task.handler or task).name for task in step.tasks]
        written = [write[1] for write in saved.pending_writes or ()]
        held = [
            key for key, value in saved.checkpoint["channel_values"].items() if _is_reached(value)
        ]
        fired = {trigger for task in step.tasks for trigger in task.triggers}
        for key in {*written, *held} - fired if step.tasks else ():
            if key.startswith("join:") and graph and key not in graph.channels:
                self.misfit = f"it is halfway through {key!r}, which this graph does not have"
        names += [key.removeprefix(BRANCH) for key in written if key.startswith(BRANCH)]
        for name in names:
            if name not in nodes and not self.misfit:
                path = "/".join([*parent.path, name])
                self.misfit = f"it is at the node {path!r}, which this graph does not have"
        for task in step.tasks:
            if task.name in nodes and task.nests != bool(subgraph_of(nodes[task.name])):
                self.misfit = f"the node {task.name!r} has become a subgraph, or is one no more"

    def _hand_out_receipts(self, head_id: str) -> None:
        by_id = {id_: task for task in self.tasks for id_ in (task.task_id, *task.earlier)}
        for receipt in self.receipts:
            if receipt.tasks is not None:
                owners = [by_id[id_] for id_ in receipt.tasks.split() if id_ in by_id]
            else:
                current = self.tasks if receipt.checkpoint_id == head_id else ()
                owners = [task for task in current if task.contains(receipt.task_ns)]
            for task in owners[:1]:
                task.receipts.append(receipt)


def _is_reached(value: object) -> bool:
    """A join holds the names of the nodes that have reached it."""
    return isinstance(value, set) and bool(value)


def _is_trigger(channel: str) -> bool:
    return channel == TASKS or channel.startswith(BRANCH)
