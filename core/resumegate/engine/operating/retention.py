"""`prune` and `forget`. Both keep the ids of answers and calls, so that neither can repeat."""

from __future__ import annotations

from typing import Any

from resumegate import _core
from resumegate.engine.admission import admit
from resumegate.engine.backoff import Backoff
from resumegate.engine.calls.notes import details_of
from resumegate.engine.gate import Gate, R
from resumegate.engine.refusals import refusal
from resumegate.engine.store.database import Statement
from resumegate.engine.store.records import Thread
from resumegate.engine.values import FORGOTTEN, PRUNED, Packed, as_text


async def prune(gate: Gate[Any, Any], older_than_s: float, batch: int) -> int:
    """One short transaction per thread, so that workers never wait long for it."""
    if not 0 <= older_than_s < 1e12 or batch < 1:
        raise ValueError("prune needs older_than_s of 0 or more, and a batch of 1 or more")
    older_than_ms, pruned = round(older_than_s * 1000), 0
    idle = "NOT pruned AND expires_ms <= {now} - ?"
    async for thread_id in gate.tables.each_thread(batch, idle, older_than_ms):
        pruned += await _blank(gate, await gate.read(thread_id), older_than_ms, PRUNED)
    return pruned


async def forget(gate: Gate[Any, Any], thread_id: str, actor: str) -> None:
    """A run that has not ended is cancelled first. A doubt needs its details, and so refuses."""
    backoff = Backoff(gate.store, gate.settings.wait_s)
    while True:
        reading = await gate.steady_reading(thread_id)
        if reading.leased or reading.doubts() or any(r.state == "open" for r in reading.receipts):
            reason = "busy" if reading.leased else "in_doubt" if reading.doubts() else "unfinished"
            raise refusal(reason, "forget", thread_id, reading.status())
        if reading.state in ("parked", "interrupted"):
            token = reading.row.thread.token
            await admit(gate, gate.request_class("cancel", thread_id, actor, token=token))
        elif reading.position is None or await _blank(gate, reading, 0, FORGOTTEN):
            return
        if not await backoff.allows_another(waiting=False):
            raise refusal("busy", "forget", thread_id, reading.status())


async def _blank(gate: Gate[R, Any], reading: R, older_than_ms: int, how: str) -> bool:
    kept = _core.prune(reading.view(), older_than_ms)
    if not kept or any(
        doubted.receipt and doubted.receipt.state == "twin" for doubted in reading.doubts()
    ):
        return False
    columns = {"pruned": True, "watch": False, "progress": gate.progress_to_keep(reading)}
    guard = gate.tables.sql.swap(reading.thread_id, reading.row.thread, Thread(*kept), **columns)
    return await gate.tables.commit("prune", guard, await _blanking(gate, reading.thread_id, how))


async def _blanking(gate: Gate[Any, Any], thread_id: str, how: str) -> list[Statement]:
    """Pruning keeps who decided what and when, and digests of the rest. Forgetting keeps ids."""
    tables, sql, values, prunes = gate.tables, gate.tables.sql, gate.values, how == PRUNED

    def blank(value: Any) -> Packed:
        if prunes and isinstance(value, (bool, type(None))):
            return values.pack(value)
        return how, values.digest(value).encode() if prunes else b""

    also = [sql.delete(sql.steps, thread_id)]
    for logged in (await tables.log(thread_id, 0, (), ())).values():
        if logged.type != FORGOTTEN:
            kind, value = blank(values.unpack(logged.type, logged.value))
            shown = logged.shown and as_text(blank(values.from_text(logged.shown)))
            columns = {"type": kind, "value": value, "shown": shown, "extra": None}
            columns |= {} if prunes else {"actor": "", "approved": None, "permits": "[]"}
            also.append(sql.update(sql.answers, thread_id, "ticket", logged.ticket, **columns))
    for receipt in await tables.receipts(thread_id, "coalesce(type, '') <> ?", FORGOTTEN):
        details = details_of(values, receipt)
        note = (None, None) if details is None else (how, values.digest(details).encode() * prunes)
        result = values.unpack(receipt.type, receipt.value) if receipt.has_result else ""
        kind, value = blank(result) if isinstance(result, (bool, type(None))) else (how, b"")
        columns = {"type": kind, "value": value, "note_type": note[0], "note": note[1]}
        columns["state"] = receipt.state  # Schema 1 told it by the type.
        also.append(sql.update(sql.receipts, thread_id, "key", receipt.key, **columns))
    if not prunes:
        return [*also, sql.delete(sql.events, thread_id)]
    for id_, *packed in await tables.rows_of(sql.events, thread_id, "id, type, value"):
        kind, value = blank(values.unpack(*packed))
        also.append(sql.update(sql.events, thread_id, "id", id_, type=kind, value=value))
    return also
