"""What operators do: retry, resolve, cancel, prune, and read the log."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from datetime import datetime, timezone
from typing import Any

from resumegate import _core, tables
from resumegate.gate import Gate
from resumegate.refusals import refusal
from resumegate.request import Request
from resumegate.run import Run
from resumegate.status import LogEntry, Status
from resumegate.tables import Thread

Invoke = Callable[[Run], Awaitable[Any]]
"""Runs the graph under an admission, to its end, and returns its output."""


async def status(gate: Gate, thread_id: str) -> Status:
    return (await gate.steady_reading(thread_id)).status()


async def go_on(gate: Gate, request: Request, invoke: Invoke) -> Any:
    """Recover, retry or resolve."""
    admission = await gate.admit(request)
    run = Run(gate, admission)
    if admission.may_run:
        return await invoke(run)
    await (invoke(run) if admission.supplied else run.finish())
    raise refusal("in_doubt", request, await status(gate, request.thread_id))


async def cancel(gate: Gate, request: Request) -> None:
    await gate.admit(request)


async def answer_log(gate: Gate, thread_id: str) -> list[LogEntry]:
    return [
        LogEntry(
            datetime.fromtimestamp(at_ms / 1000, timezone.utc),
            actor,
            verdict,
            ticket,
            gate.unpack(kind, value),
        )
        for at_ms, actor, verdict, ticket, kind, value, _ in await gate.tables.whole_log(thread_id)
    ]


async def stalled(gate: Gate) -> dict[str, Status]:
    statuses = {
        thread_id: await status(gate, thread_id) for thread_id in await gate.tables.unsettled()
    }
    return {key: s for key, s in statuses.items() if s.state in ("interrupted", "in_doubt")}


async def prune(gate: Gate, older_than_s: float, batch: int) -> int:
    """One short transaction per thread, so that workers never wait long for it."""
    if not 0 <= older_than_s < 1e12 or batch < 1:
        raise ValueError("prune needs older_than_s of 0 or more, and a batch of 1 or more")
    older_than_ms = round(older_than_s * 1000)
    pruned, after = 0, None
    while thread_ids := await gate.tables.unpruned(after, older_than_ms, batch):
        for thread_id in thread_ids:
            reading = await gate.read(thread_id)
            if kept := _core.prune(reading.view(), older_than_ms):
                row = reading.row._replace(thread=Thread(*kept))
                guard = tables.swap(thread_id, reading.row.thread, row, pruned=True)
                pruned += await gate.tables.commit("prune", guard, tables.drop_records(thread_id))
        after = thread_ids[-1]
    return pruned
