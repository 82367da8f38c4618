"""The runs that have stopped short, and the questions that are open, across all threads.

Both come from partial indexes, so they take no longer among many threads that have ended.
"""

from __future__ import annotations

import time

from resumegate.engine import tables
from resumegate.engine.database import Statement
from resumegate.engine.status import Pending, Status, moment
from resumegate.engine.tables import OURS, Thread, ThreadRow
from resumegate.langgraph.gate import Gate
from resumegate.langgraph.stored.progress import Asked, Progress, index_columns
from resumegate.langgraph.stored.reading import Reading, question_of

MOST_PENDING = 10_000

_FEW_CHECKPOINTS = 5000
_SURVEY_EVERY_S = 600


async def stalled(gate: Gate) -> dict[str, Reading]:
    """The longest silent first."""
    await survey(gate)
    watched = await gate.tables.watched(gate.settings.name)
    readings = {id_: await gate.steady_reading(id_) for id_ in watched}
    return {id_: reading for id_, reading in readings.items() if is_stalled(reading)}


async def stalled_statuses(gate: Gate) -> dict[str, Status]:
    return {thread_id: reading.status() for thread_id, reading in (await stalled(gate)).items()}


def is_stalled(reading: Reading) -> bool:
    return reading.state in ("interrupted", "in_doubt") or bool(reading.doubts())


async def pending(gate: Gate, limit: int, after: str | Pending | None) -> list[Pending]:
    """The thread that has waited longest comes first."""
    if not 1 <= limit <= MOST_PENDING:
        raise ValueError(f"limit must be between 1 and {MOST_PENDING}")
    last = _position(after)
    await survey(gate)
    found: list[Pending] = []
    start, beyond = last[:2], ">="
    while len(found) < limit:
        rows = await gate.tables.threads(
            f"asked_ms IS NOT NULL AND (asked_ms, thread_id) {beyond} (?, ?) AND {OURS} "
            "ORDER BY asked_ms, thread_id LIMIT ?",
            *(*start, gate.settings.name, limit - len(found)),
        )
        if not rows:
            break
        for thread_id, asked_ms, row in rows:
            start, beyond = (asked_ms or 0, thread_id), ">"
            for asked in sorted(
                await _open_questions(gate, thread_id, row), key=lambda q: q.ticket
            ):
                if start != last[:2] or asked.ticket > last[2]:
                    found.append(_pending(gate, start, asked, row.now_ms))
    return found[:limit]


def _position(after: str | Pending | None) -> tuple[int, str, str]:
    if after is None:
        return -1, "", ""
    try:
        asked_ms, ticket, thread_id = getattr(after, "cursor", str(after)).split(":", 2)
        return int(asked_ms), thread_id, ticket
    except ValueError:
        raise ValueError("after takes a question that pending returned, or its cursor") from None


async def _open_questions(gate: Gate, thread_id: str, row: ThreadRow) -> list[Asked]:
    progress = Progress.loads(row.progress)
    if progress.step and not row.watch and gate.store.tables_see_deletes:
        return progress.questions
    return (await gate.steady_reading(thread_id)).open_questions()


def _pending(gate: Gate, thread: tuple[int, str], asked: Asked, now_ms: int) -> Pending:
    question = question_of(gate.tables, asked)
    return Pending(
        thread[1],
        asked.ticket,
        question.value,
        asked.node,
        question.breakpoint,
        moment(asked.asked_ms),
        max(0, now_ms - asked.asked_ms) / 1000,
        question.expires_at,
        f"{thread[0]}:{asked.ticket}:{thread[1]}",
    )


async def overdue(gate: Gate) -> list[str]:
    where = f"asked_ms IS NOT NULL AND due_ms <= {{now}} AND {OURS} ORDER BY asked_ms"
    return [row[0] for row in await gate.tables.threads(where, gate.settings.name)]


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


async def resurvey(gate: Gate) -> None:
    await survey(gate, every_s=_SURVEY_EVERY_S)


async def _index(gate: Gate, thread_id: str) -> None:
    reading = await gate.read(thread_id)
    read = reading.row.thread
    if reading.leased or reading.frontier.misfit or not (reading.head or read.revision):
        return
    columns = {"watch": is_stalled(reading), **index_columns(reading.open_questions())}
    if read.revision:
        guard = Statement(
            "UPDATE resumegate_threads SET watch = ?, asked_ms = ?, due_ms = ? "
            "WHERE thread_id = ? AND revision = ?",
            (*columns.values(), thread_id, read.revision),
        )
    else:
        guard = tables.swap(thread_id, read, Thread(revision=1), pruned=True, **columns)
    await gate.tables.commit("setup", guard)
