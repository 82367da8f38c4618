"""`sweep`: all that can be done for stopped runs without a person. Several may run at once."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from resumegate.engine.errors import Expired
from resumegate.engine.status import Status
from resumegate.engine.sweeping import is_resting, noting
from resumegate.langgraph import listings, operations
from resumegate.langgraph.gate import Gate
from resumegate.langgraph.operations import Invoke
from resumegate.langgraph.request import Request
from resumegate.langgraph.stored.reading import Reading

Caller = Callable[[str], tuple[Request, Invoke]]
"""For a thread: a recovery's request, and how to run it."""


async def sweep(gate: Gate, caller: Caller) -> dict[str, Status]:
    await listings.resurvey(gate)
    overdue = await listings.overdue(gate)
    left = {}
    for thread_id in dict.fromkeys([*await listings.stalled(gate), *overdue]):
        errors: list[str] = []
        with noting(errors, thread_id):
            request, invoke = caller(thread_id)
            await _look_up(gate, request, errors)
            await _move_on(gate, request, invoke)
        reading = await gate.steady_reading(thread_id)
        if listings.is_stalled(reading) or _is_overdue(reading):
            status = reading.status()
            left[thread_id] = replace(status, error=errors[-1] if errors else status.error)
    return left


async def _look_up(gate: Gate, request: Request, errors: list[str]) -> None:
    if not gate.settings.lookups:
        return
    reading = await gate.steady_reading(request.thread_id)
    token = reading.row.thread.token
    for doubt, _, receipt in reading.doubts():
        lookup = gate.settings.lookups.get(doubt.once or "")
        if lookup is None or receipt is None or not receipt.may_have_happened:
            continue
        with noting(errors, request.thread_id):
            kind, result = await lookup.verdict(doubt.key, reading.row)
            if kind is None:
                continue
            verdict = replace(request, kind=kind, value=result, key=doubt.key, token=token)
            await operations.note(gate, replace(verdict, actor="lookup", goes_on=False))
            token += 1


async def _move_on(gate: Gate, request: Request, invoke: Invoke) -> None:
    reading = await gate.steady_reading(request.thread_id)
    expires = _is_overdue(reading)
    if reading.state != "interrupted" and not (expires and reading.state == "parked"):
        return
    if is_resting(reading.row, reading.frontier.progress.failures):
        return
    try:
        await operations.go_on(
            gate, replace(request, kind="expire" if expires else "recover"), invoke
        )
    except Expired:
        # The node has no use for the expiry. With nothing else to lose, that is the run's end.
        after = await gate.steady_reading(request.thread_id)
        if len(after.frontier.tasks) != 1 or after.frontier.tasks[0].open_intents:
            raise
        cancel = replace(request, kind="cancel", actor="expiry", token=after.row.thread.token)
        await operations.note(gate, cancel)


def _is_overdue(reading: Reading) -> bool:
    due = (asked.due_ms for asked in reading.open_questions())
    return any(due_ms is not None and due_ms <= reading.row.now_ms for due_ms in due)
