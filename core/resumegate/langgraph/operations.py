"""What operators do to one run: look, retry, resolve, withdraw, cancel. And pruning."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from resumegate import _core
from resumegate.engine import tables
from resumegate.engine.errors import Busy, WrongState
from resumegate.engine.status import LogEntry, Status
from resumegate.engine.tables import Thread
from resumegate.langgraph.admission import admit
from resumegate.langgraph.gate import Gate
from resumegate.langgraph.request import Request
from resumegate.langgraph.running.run import Run

Invoke = Callable[[Run | None], Awaitable[Any]]
"""Runs the graph under an admission and returns its output. Without one, returns its state."""


async def status(gate: Gate, thread_id: str) -> Status:
    return (await gate.steady_reading(thread_id)).status()


async def go_on(gate: Gate, request: Request, invoke: Invoke) -> Any:
    """Recover, retry, resolve or expire."""
    admission = await admit(gate, request)
    if admission.may_run:
        return await invoke(Run(gate, admission))
    if admission.lease:
        run = Run(gate, admission)
        await (invoke(run) if admission.supplied else run.finish())
    elif request.goes_on and (await status(gate, request.thread_id)).state == "interrupted":
        try:
            recovery = await admit(gate, replace(request, kind="recover"))
        except (Busy, WrongState):
            return await invoke(None)  # The verdict is stored, and `status` says what is left.
        return await invoke(Run(gate, recovery))
    return await invoke(None)


async def note(gate: Gate, request: Request) -> None:
    """Cancel or withdraw, which run nothing."""
    await admit(gate, request)


async def answer_log(gate: Gate, thread_id: str) -> list[LogEntry]:
    await gate.read(thread_id)  # It notices a deleted thread.
    return await gate.tables.whole_log(thread_id)


async def prune(gate: Gate, older_than_s: float, batch: int) -> int:
    """One short transaction per thread, so that workers never wait long for it."""
    pruned = 0
    async for thread_id, row in gate.tables.idle(older_than_s, batch):
        if not gate.owns(row):
            continue
        reading = await gate.read(thread_id)
        if kept := _core.prune(reading.view(), round(older_than_s * 1000)):
            guard = tables.swap(thread_id, reading.row.thread, Thread(*kept), pruned=True)
            pruned += await gate.tables.commit("prune", guard, tables.drop_records(thread_id))
    return pruned
