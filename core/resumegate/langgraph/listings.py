"""Keeps the indexes by which a graph's threads are listed, and pages through their questions."""

from __future__ import annotations

import time
from typing import TYPE_CHECKING

from resumegate.engine.gate import Waiting
from resumegate.engine.questions import Asked
from resumegate.engine.store.database import Statement
from resumegate.engine.store.records import Thread, ThreadRow
from resumegate.langgraph.stored.progress import Progress, index_columns

if TYPE_CHECKING:
    from resumegate.langgraph.gate import Gate

_FEW_CHECKPOINTS = 5000


async def waiting(gate: Gate, after: tuple[int, str, str], limit: int) -> list[Waiting]:
    """The questions of a thread stay together, under the time of its oldest."""
    await survey(gate)
    found: list[Waiting] = []
    start, beyond = after[:2], ">="
    while len(found) < limit:
        rows = await gate.tables.threads(
            f"asked_ms IS NOT NULL AND (asked_ms, thread_id) {beyond} (?, ?) "
            "ORDER BY asked_ms, thread_id LIMIT ?",
            *(*start, limit - len(found)),
        )
        if not rows:
            break
        for thread_id, asked_ms, row in rows:
            start, beyond = (asked_ms or 0, thread_id), ">"
            questions = await _open_questions(gate, thread_id, row)
            for asked in sorted(questions, key=lambda each: each.ticket):
                if start != after[:2] or asked.ticket > after[2]:
                    found.append(Waiting((*start, asked.ticket), asked, row.now_ms))
    return found[:limit]


async def _open_questions(gate: Gate, thread_id: str, row: ThreadRow) -> list[Asked]:
    progress = Progress.loads(row.progress)
    if progress.step and not row.watch and gate.store.tables_see_deletes:
        return list(progress.questions)
    return (await gate.steady_reading(thread_id)).open_questions()


async def survey(gate: Gate, *, every_s: float | None = None) -> None:
    """Index the threads that last ran under schema 1, or without the gate.

    The second takes a pass over the checkpoints. Where they are many it is made once, and again
    only by a caller who says how often.
    """
    unindexed = "watch IS NOT FALSE AND watch IS NULL AND phase <> 'running'"
    for thread_id, _, _ in await gate.tables.threads(unindexed):
        await _index(gate, thread_id)
    [(surveyed, many)] = await gate.tables.read(
        "SELECT surveyed, EXISTS (SELECT 1 FROM checkpoints LIMIT 1 OFFSET ?) "
        "FROM resumegate_schema",
        _FEW_CHECKPOINTS,
    )
    last = gate.surveyed_at
    due = every_s is not None and (last is None or time.monotonic() - last >= every_s)
    if surveyed and many and not due:
        return
    for thread_id in await gate.store.rowless_threads():
        await _index(gate, thread_id)
    gate.surveyed_at = time.monotonic()
    if not surveyed:
        await gate.tables.commit("setup", Statement("UPDATE resumegate_schema SET surveyed = TRUE"))


async def set_up(gate: Gate) -> None:
    await gate.tables.set_up()
    await survey(gate, every_s=0)


async def _index(gate: Gate, thread_id: str) -> None:
    reading = await gate.read(thread_id)
    read = reading.row.thread
    if reading.leased or reading.frontier.misfit or not (reading.head or read.revision):
        return
    columns = {"watch": reading.is_stalled(), **index_columns(reading.open_questions())}
    if read.revision:
        guard = Statement(
            f"UPDATE {gate.tables.sql.threads} SET watch = ?, asked_ms = ?, due_ms = ? "
            "WHERE thread_id = ? AND revision = ?",
            (*columns.values(), thread_id, read.revision),
        )
    else:
        guard = gate.tables.sql.swap(thread_id, read, Thread(revision=1), pruned=True, **columns)
    await gate.tables.commit("setup", guard)
