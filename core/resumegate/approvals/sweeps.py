"""A sweep of `Approvals`, which has the application's own handler send each answer again."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from resumegate.approvals.gate import Gate, Request
from resumegate.approvals.reading import Reading
from resumegate.engine.admission import admit
from resumegate.engine.errors import WrongState
from resumegate.engine.operating import sweeps
from resumegate.engine.status import Status
from resumegate.engine.store.database import call_users

Resume = Callable[[str, str, Any], object]
"""Given a run's id, a question's id and its answer, it opens the block of that answer."""

_resending: list[tuple[Any, str, str]] = []


def is_resending(gate: Gate, run_id: str, ticket: str) -> bool:
    """Not by a context variable, since a handler may hand its work to another thread."""
    return (gate.address, run_id, ticket) in _resending


async def sweep(gate: Gate, resume: Resume | None) -> dict[str, Status]:
    async def move_on(reading: Reading) -> None:
        run_id, failure = reading.thread_id, None
        if reading.is_overdue():
            await admit(gate, Request("expire", run_id, "expiry", goes_on=bool(resume)))
            reading = await gate.steady_reading(run_id)
        for ticket in reading.progress.unfinished if resume else ():
            try:
                await resend(reading, ticket)
            except Exception as error:
                failure = error
        if failure:
            raise failure

    async def resend(reading: Reading, ticket: str) -> None:
        assert resume
        run_id, logged = reading.thread_id, reading.log[ticket]
        _resending.append(mark := (gate.address, run_id, ticket))
        try:
            await call_users(resume, run_id, ticket, gate.values.restore(logged.type, logged.value))
        finally:
            _resending.remove(mark)
        if (await gate.tables.thread(run_id)).thread.token == reading.row.thread.token:
            raise WrongState(f"run {run_id!r}: resume did not enter `approvals.answer(...)`")

    return await sweeps.sweep(gate, move_on)
