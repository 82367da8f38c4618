"""`sweep`: all that can be done for stopped runs without a person. Several may run at once."""

from __future__ import annotations

import logging
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from resumegate.engine.admission import admit
from resumegate.engine.errors import Refused
from resumegate.engine.failures import describe
from resumegate.engine.gate import Gate, R
from resumegate.engine.operating import listings
from resumegate.engine.reading import Reading
from resumegate.engine.status import Status

logger = logging.getLogger("resumegate")

_FREE_TRIES, _FIRST_WAIT_MS, _LONGEST_WAIT_MS = 3, 10_000, 3_600_000


async def sweep(gate: Gate[R, Any], move_on: Callable[[R], Awaitable[None]]) -> dict[str, Status]:
    """`move_on` recovers an interrupted run, or closes its overdue questions."""
    left = {}
    for thread_id in dict.fromkeys([*await listings.stalled(gate), *await gate.overdue()]):
        errors: list[str] = []
        with _noting(errors, thread_id):
            await _look_up(gate, thread_id, errors)
            if _can_move(reading := await gate.steady_reading(thread_id)):
                await move_on(reading)
        reading = await gate.steady_reading(thread_id)
        if reading.is_stalled() or reading.is_overdue():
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


async def _look_up(gate: Gate[Any, Any], thread_id: str, errors: list[str]) -> None:
    if not gate.settings.lookups or (reading := await gate.steady_reading(thread_id)).leased:
        return
    token = reading.row.thread.token
    for doubt, _, receipt in reading.doubts():
        lookup = gate.settings.lookup_of.get(doubt.once or "")
        if lookup is None or receipt is None or not receipt.may_have_happened:
            continue
        with _noting(errors, thread_id):
            kind, result = await lookup.verdict(doubt.key, reading.row)
            if kind:
                about = {"key": doubt.key, "value": result, "token": token}
                await admit(gate, gate.request_class(kind, thread_id, "lookup", **about))
                token += 1


def _can_move(reading: Reading) -> bool:
    """A run that fails every time rests for a while, or it would call its model on every sweep."""
    tries, row = reading.stop.failures - _FREE_TRIES, reading.row
    rest_ms = 0 if tries < 0 else min(_FIRST_WAIT_MS << min(tries, 16), _LONGEST_WAIT_MS)
    due = reading.state == "interrupted" or (reading.state == "parked" and reading.is_overdue())
    return due and row.now_ms >= row.thread.expires_ms + rest_ms
