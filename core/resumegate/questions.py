"""Stored interrupts, and the tickets that name them."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from langgraph.checkpoint.base import CheckpointTuple
from langgraph.types import Interrupt
from xxhash import xxh3_128_hexdigest

from resumegate.internals import (
    ERROR,
    ERROR_SOURCE_NODE,
    IDS_ARE_UNIQUE,
    INTERRUPT,
    NULL_TASK_ID,
    RESUME,
)
from resumegate.tables import Logged

_TICKET = re.compile(r"[0-9a-f]{32}")


def as_ticket(key: object) -> str | None:
    """The ticket that `key` spells, forgiving what copying and pasting does to one."""
    ticket = key.strip().lower() if isinstance(key, str) else ""
    return ticket if _TICKET.fullmatch(ticket) else None


def digest(text: str) -> str:
    """32 hex digits, by the hash that LangGraph makes its interrupt ids with."""
    return xxh3_128_hexdigest(text.encode())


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
    finished: bool = False

    def asked(self, interrupt_id: str) -> bool:
        """Whether this task raised the interrupt itself, as opposed to passing it up."""
        ordinals = range(self.answers + 1)
        return any(interrupt_id == _numbered(self.task_ns or "", at) for at in ordinals)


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
        else:
            trace.finished = True
    return traces


@dataclass(frozen=True)
class Asked:
    """A stored question, answered or not."""

    ticket: str
    interrupt: Interrupt | None
    """None for a breakpoint."""
    graph_ns: str
    ordinal: int = 0
    """How many answers its task already holds."""
    askers: Sequence[Trace] = field(default=(), compare=False)

    @property
    def value(self) -> Any:
        return self.interrupt.value if self.interrupt else None


def breakpoint_at(saved: CheckpointTuple) -> Asked:
    graph_ns = saved.config["configurable"].get("checkpoint_ns", "")
    return Asked(digest(f"{graph_ns}|{saved.checkpoint['id']}"), None, graph_ns)


def questions_in(traces: Iterable[Trace], log: Mapping[str, Logged], settled: bool) -> list[Asked]:
    """The questions that these tasks wait at.

    Each task on the way up stores a copy of the interrupt, and keeps it after the answer. Only the
    task that asked knows whether it is still waiting, and for its how-manieth answer.
    """
    candidates: dict[str, list[tuple[Trace, Interrupt]]] = {}
    for trace in traces:
        for interrupt in () if trace.finished else trace.interrupts:
            if trace.task_ns is None or trace.asked(interrupt.id):
                candidates.setdefault(interrupt.id, []).append((trace, interrupt))
    questions = []
    for holders in candidates.values():
        deepest, interrupt = max(holders, key=lambda holder: len(holder[0].graph_ns))
        askers = [trace for trace, _ in holders if trace.graph_ns == deepest.graph_ns]
        ordinal = sum(trace.answers for trace in askers)
        ticket = _ticket(interrupt.id, deepest.task_ns, ordinal, log)
        if ordinal and deepest.failed and not settled:
            # Ungated, a task that raises stores its answer beside the question that it answers.
            previous = _ticket(interrupt.id, deepest.task_ns, ordinal - 1, log)
            if ticket not in log and previous not in log:
                continue
        questions.append(Asked(ticket, interrupt, deepest.graph_ns, ordinal, askers))
    return questions


def _numbered(name: str, ordinal: int) -> str:
    return digest(f"{name}|{ordinal}" if ordinal else name)


def _ticket(interrupt_id: str, task_ns: str | None, ordinal: int, log: Mapping[str, Logged]) -> str:
    if task_ns is not None:
        # Newer releases number their ids the same way, so the ticket survives an upgrade.
        return _numbered(task_ns, ordinal)
    used_before = interrupt_id in log and log[interrupt_id].ordinal < ordinal
    if ordinal == 0 or (IDS_ARE_UNIQUE and not used_before):
        return interrupt_id
    return _numbered(interrupt_id, ordinal)
