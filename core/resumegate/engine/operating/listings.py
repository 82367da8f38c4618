"""The runs that have stopped short, and the questions that are open, across all threads.

Both come from partial indexes, so they take no longer among many threads that have ended.
"""

from __future__ import annotations

from typing import Any

from resumegate.engine.gate import Gate, Waiting
from resumegate.engine.status import Pending, Status, moment
from resumegate.engine.store.schema import UNSETTLED

MOST_PENDING = 10_000


async def status(gate: Gate[Any, Any], thread_id: str) -> Status:
    found: Status = (await gate.steady_reading(thread_id)).status()
    return found


async def stalled(gate: Gate[Any, Any]) -> dict[str, Status]:
    """The longest silent first."""
    further, tables = await gate.suspects(), gate.tables
    calling = f"thread_id IN (SELECT thread_id FROM {tables.sql.receipts} WHERE {UNSETTLED}"
    unleased = "(phase <> 'running' OR expires_ms <= {now})"
    hung_ms = round(gate.settings.hung_after_s * 1000)
    rows = [
        *await tables.threads(f"watch IS NOT FALSE AND {unleased}"),
        *await tables.threads(f"{calling}) AND {unleased}"),
        *await tables.threads(f"{calling} AND at_ms <= {{now}} - ?)", hung_ms),
    ]
    rows.sort(key=lambda row: row[2].thread.expires_ms)
    suspects = dict.fromkeys([*(row[0] for row in rows), *further])
    readings = [await gate.steady_reading(thread_id) for thread_id in suspects]
    return {reading.thread_id: reading.status() for reading in readings if reading.is_stalled()}


async def pending(gate: Gate[Any, Any], limit: int, after: str | Pending | None) -> list[Pending]:
    """What has waited longest comes first."""
    if not 1 <= limit <= MOST_PENDING:
        raise ValueError(f"limit must be between 1 and {MOST_PENDING}")
    return [_pending(gate, each) for each in await gate.waiting(_position(after), limit)]


def _position(after: str | Pending | None) -> tuple[int, str, str]:
    if after is None:
        return -1, "", ""
    try:
        since_ms, length, ids = getattr(after, "cursor", str(after)).split(":", 2)
        return int(since_ms), ids[int(length) :], ids[: int(length)]
    except ValueError:
        raise ValueError("after takes a question that pending returned, or its cursor") from None


def _pending(gate: Gate[Any, Any], waiting: Waiting) -> Pending:
    (since_ms, thread_id, ticket), asked, now_ms = waiting
    question = asked.as_question(gate.values)
    return Pending(
        thread_id,
        ticket,
        question.value,
        question.node,
        question.breakpoint,
        moment(asked.asked_ms),
        max(0, now_ms - asked.asked_ms) / 1000,
        question.expires_at,
        f"{since_ms}:{len(ticket)}:{ticket}{thread_id}",
    )
