"""Setting a stopped run going: after an operator's word, or in a sweep."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any

from resumegate.engine.admission import admit
from resumegate.engine.errors import Busy, Expired, WrongState
from resumegate.engine.operating import sweeps
from resumegate.engine.status import Status
from resumegate.langgraph import listings
from resumegate.langgraph.gate import Gate
from resumegate.langgraph.request import Request
from resumegate.langgraph.running.run import Run
from resumegate.langgraph.stored.reading import Reading

Invoke = Callable[[Run | None], Awaitable[Any]]
"""Runs the graph under an admission and returns its output. Without one, returns its state."""
Caller = Callable[[str], tuple[Request, Invoke]]
"""For a thread: a recovery's request, and how to run it."""

_SURVEY_EVERY_S = 600


async def go_on(gate: Gate, request: Request, invoke: Invoke) -> Any:
    """Recover, retry, resolve or expire."""
    admission = await admit(gate, request)
    if admission.may_run:
        return await invoke(Run(gate, admission))
    if admission.lease:
        run = Run(gate, admission)
        await (invoke(run) if admission.supplied else run.finish())
    elif request.goes_on and (await gate.steady_reading(request.thread_id)).state == "interrupted":
        try:
            recovery = await admit(gate, replace(request, kind="recover"))
        except (Busy, WrongState):
            return await invoke(None)  # The verdict is stored, and `status` says what is left.
        return await invoke(Run(gate, recovery))
    return await invoke(None)


async def sweep(gate: Gate, caller: Caller) -> dict[str, Status]:
    async def move_on(reading: Reading) -> None:
        request, invoke = caller(reading.thread_id)
        kind = "expire" if reading.is_overdue() else "recover"
        try:
            await go_on(gate, replace(request, kind=kind), invoke)
        except Expired:
            # The node has no use for the expiry. With nothing else to lose, that is the run's end.
            after = await gate.steady_reading(request.thread_id)
            if len(after.tasks) != 1 or after.tasks[0].open_intents:
                raise
            token = after.row.thread.token
            await admit(gate, replace(request, kind="cancel", actor="expiry", token=token))

    await listings.survey(gate, every_s=_SURVEY_EVERY_S)
    return await sweeps.sweep(gate, move_on)
