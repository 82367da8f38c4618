"""What LangGraph itself has stored of a step's tasks."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Interrupt

from resumegate.langgraph.internals import ERROR, ERROR_SOURCE_NODE, INTERRUPT, NULL_TASK_ID, RESUME
from resumegate.langgraph.stored.tickets import numbered


@dataclass
class Trace:
    """What one task has stored at one checkpoint."""

    task_id: str
    graph_ns: str
    task_ns: str | None = None
    """Unknown for a task that the graph does not list, such as a `@task`."""
    interrupts: Sequence[Interrupt] = ()
    answers: int = 0
    failed: bool = False
    handled: bool = False
    """It failed, and its error handler takes its place."""
    finished: bool = False

    def asked(self, interrupt_id: str) -> bool:
        """Whether this task raised the interrupt itself, as opposed to passing it up."""
        ordinals = range(self.answers + 1)
        return any(interrupt_id == numbered(self.task_ns or "", at) for at in ordinals)


def traces_of(saved: CheckpointTuple) -> dict[str, Trace]:
    graph_ns = saved.config["configurable"].get("checkpoint_ns", "")
    traces: dict[str, Trace] = {}
    for task_id, channel, value in saved.pending_writes or ():
        if task_id == NULL_TASK_ID:
            continue
        trace = traces.get(task_id) or traces.setdefault(task_id, Trace(task_id, graph_ns))
        if channel == INTERRUPT:
            trace.interrupts = value if isinstance(value, Sequence) else [value]
        elif channel == RESUME:
            trace.answers = len(value) if isinstance(value, list) else 1
        elif channel in (ERROR, ERROR_SOURCE_NODE):
            trace.failed = True
            trace.handled |= channel == ERROR_SOURCE_NODE
        else:
            trace.finished = True
    return traces
