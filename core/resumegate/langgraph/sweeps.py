"""`sweep`: all that can be done for stopped runs without a person. Several may run at once."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace

from resumegate.engine.errors import Expired, Refused
from resumegate.engine.failures import describe
from resumegate.engine.status import Status
from resumegate.langgraph import listings, operations
from resumegate.langgraph.gate import Gate
from resumegate.langgraph.operations import Invoke
from resumegate.langgraph.request import Request
from resumegate.langgraph.stored.reading import Reading

logger = logging.getLogger("resumegate")

Caller = Callable[[str], tuple[Request, Invoke]]
"""For a thread: a recovery's request, and how to run it."""

_FREE_TRIES, _FIRST_WAIT_MS, _LONGEST_WAIT_MS = 3, 10_000, 3_600_000


async def sweep(gate: Gate, caller: Caller) -> dict[str, Status]:
    await listings.resurvey(gate)
    overdue = await listings.overdue(gate)
    left = {}
    for thread_id in dict.fromkeys([*await listings.stalled(gate), *overdue]):
        errors: list[str] = []
        with _noting(errors, thread_id):
            request, invoke = caller(thread_id)
            await _look_up(gate, request, errors)
            await _move_on(gate, request, invoke)
        reading = await gate.steady_reading(thread_id)
        if listings.is_stalled(reading) or _is_overdue(reading):
            status = reading.status()
            left[thread_id] = replace(status, error=errors[-1] if errors else status.error)
    return left


@contextmanager
def _noting(errors: list[str], thread_id: str) -> Iterator[None]:
    """One run's error must not keep the others waiting."""
    try:
        yield
    except Exception as error:
        errors.append(describe(error))
        if not isinstance(error, Refused):
            logger.warning("sweep: thread %r: %s", thread_id, errors[-1])


async def _look_up(gate: Gate, request: Request, errors: list[str]) -> None:
    if not gate.settings.lookups:
        return
    reading = await gate.steady_reading(request.thread_id)
    # No call can have been sent after the last holder's lease ended.
    silent_s = (reading.row.now_ms - reading.row.thread.expires_ms) / 1000
    token = reading.row.thread.token
    for doubt, _, receipt in reading.doubts():
        lookup = gate.settings.lookups.get(doubt.once or "")
        if lookup is None or receipt is None or not receipt.may_have_happened:
            continue
        with _noting(errors, request.thread_id):
            result = await lookup.result(doubt.key)
            if result is None and (lookup.retry_after_s is None or silent_s < lookup.retry_after_s):
                continue
            kind = "retry" if result is None else "resolve"
            verdict = replace(request, kind=kind, value=result, key=doubt.key, token=token)
            await operations.note(gate, replace(verdict, actor="lookup", goes_on=False))
            token += 1


async def _move_on(gate: Gate, request: Request, invoke: Invoke) -> None:
    reading = await gate.steady_reading(request.thread_id)
    expires = _is_overdue(reading)
    if reading.state != "interrupted" and not (expires and reading.state == "parked"):
        return
    # A run that fails every time would otherwise call its model on every sweep.
    tries = reading.frontier.progress.failures - _FREE_TRIES
    wait_ms = 0 if tries < 0 else min(_FIRST_WAIT_MS << min(tries, 16), _LONGEST_WAIT_MS)
    if reading.row.now_ms < reading.row.thread.expires_ms + wait_ms:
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
