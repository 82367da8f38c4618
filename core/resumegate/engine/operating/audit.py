"""The log: who answered what, and which calls were made for it, with which arguments."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import AsyncGenerator, Iterator
from typing import Any

from resumegate.engine.calls.notes import details_of
from resumegate.engine.gate import Gate
from resumegate.engine.status import LogEntry, LoggedCall, moment
from resumegate.engine.store.records import CANCELLED, EXPIRED, FORK, Receipt

_BATCH = 500
_BEFORE_AN_ANSWER = "InvalidAnswer", "UnknownTicket", "withdrawn", "given_back"
"""These leave a question open, so within one millisecond they come first."""
_ANSWER = "at_ms, token, actor, place, ticket, type, value, shown, approved"
_EVENT = "at_ms, id, actor, verdict, ticket, type, value"


async def log(gate: Gate[Any, Any], thread_id: str, *, all_calls: bool = False) -> list[LogEntry]:
    """Oldest first. `all_calls` adds a line for each call that was made for no answer."""
    tables, sql, values = gate.tables, gate.tables.sql, gate.values
    calls: defaultdict[str | None, list[Receipt]] = defaultdict(list)
    for receipt in await tables.receipts(thread_id, "coalesce(state, '') <> 'twin'"):
        calls[receipt.ticket].append(receipt)

    def logged_call(receipt: Receipt) -> LoggedCall:
        outcome: Any = "no_effect" if receipt.had_no_effect else "in_doubt"
        details = details_of(values, receipt)
        outcome = "made" if receipt.has_result else outcome
        return LoggedCall(receipt.name, receipt.receiver_key, details, outcome)

    entries = []
    for at_ms, _, by, place, ticket, kind, value, shown, approved in sorted(
        await tables.rows_of(sql.answers, thread_id, _ANSWER), key=lambda row: row[:2]
    ):
        verdict = place if place in (FORK, EXPIRED, CANCELLED) else "accepted"
        said = moment(at_ms), by, verdict, ticket, values.unpack(kind, value), thread_id
        made = tuple(map(logged_call, calls.pop(ticket, ())))
        decision = None if approved is None else bool(approved)
        entries.append(LogEntry(*said, values.from_text(shown), decision, made))
    for at_ms, _, by, verdict, ticket, *value in sorted(
        await tables.rows_of(sql.events, thread_id, _EVENT), key=lambda row: row[:2]
    ):
        entries.append(
            LogEntry(moment(at_ms), by, verdict, ticket, values.unpack(*value), thread_id)
        )
    if all_calls and calls:
        rows = await tables.rows_of(sql.receipts, thread_id, "key, at_ms")
        times = {key: at_ms or 0 for key, at_ms in rows}
        for receipt in (receipt for left in calls.values() for receipt in left):
            at = moment(times.get(receipt.key, 0))
            entries.append(
                LogEntry(at, "", "call", None, None, thread_id, calls=(logged_call(receipt),))
            )
    return sorted(entries, key=lambda entry: (entry.at, entry.verdict not in _BEFORE_AN_ANSWER))


async def audit(gate: Gate[Any, Any], thread_id: str | None) -> AsyncGenerator[LogEntry, None]:
    """The log of one thread, or of each in turn."""
    if thread_id is not None:
        for entry in await log(gate, thread_id, all_calls=True):
            yield entry
        return
    async for each in gate.tables.each_thread(_BATCH):
        for entry in await log(gate, each, all_calls=True):
            yield entry


def blocking_audit(gate: Gate[Any, Any], thread_id: str | None) -> Iterator[LogEntry]:
    entries = audit(gate, thread_id)

    async def following() -> LogEntry | None:
        return await anext(entries, None)

    while entry := gate.store.block(following()):
        yield entry
