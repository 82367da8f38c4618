"""The table of questions. A row is open until an answer names it, and goes when that is done."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from resumegate.engine.questions import Asked
from resumegate.engine.store.database import Statement
from resumegate.engine.store.records import Logged
from resumegate.engine.store.statements import Statements, marks
from resumegate.engine.store.tables import Tables

_GIVEN = "id", "ticket", "value", "takes", "permits", "framework", "framework_id", "guessed"
_FIELDS = *_GIVEN, "thread_id", "asked_ms", "due_ms"


@dataclass(kw_only=True)
class Question(Asked):
    id: str
    thread_id: str
    permits: str
    framework: str | None = None
    """The adapter that asked it, if one did."""
    framework_id: str | None = None
    """The framework's id for it. It is the ticket too, unless the framework has used it before."""
    guessed: bool = False
    """It was asked outside any block, so its run may be known to the application by another id."""
    answered: bool = False
    read_ms: int = 0


def is_open(sql: Statements) -> str:
    return f"NOT EXISTS (SELECT 1 FROM {sql.answers} WHERE question = asked.id)"


async def select(tables: Tables, where: str, *params: Any) -> list[Question]:
    """Among this application's questions. The clause calls their table `asked`."""
    sql = tables.sql
    rows = await tables.read(
        f"SELECT {', '.join(_FIELDS)}, NOT {is_open(sql)}, {{now}} FROM {sql.questions} asked "
        f"WHERE {tables.ours.sql} AND {where}",
        *(*tables.ours.params, *params),
    )
    found = [
        Question(**dict(zip((*_FIELDS, "answered", "read_ms"), row, strict=True))) for row in rows
    ]
    for question in found:
        question.thread_id = sql.thread_id(question.thread_id)
    return found


def insert(
    sql: Statements, question: Question, owner: str | None, expiry_ms: int | None
) -> Statement:
    """As a guard: it fails if the run has a question with that ticket, or an answer to one."""
    stored_id = sql.stored_id(question.thread_id)
    given = [*(getattr(question, name) for name in _GIVEN), stored_id, owner]
    return Statement(
        f"INSERT INTO {sql.questions} ({', '.join(_GIVEN)}, thread_id, owner, asked_ms, due_ms) "
        f"SELECT {marks(given)}, {{now}}, {{now}} + ? WHERE NOT EXISTS (SELECT 1 FROM "
        f"{sql.answers} WHERE thread_id = ? AND ticket = ?) ON CONFLICT DO NOTHING",
        (*given, expiry_ms, stored_id, question.ticket),
    )


def restore(sql: Statements, thread_id: str, answer: Logged, owner: str | None) -> Statement:
    """The row of an answer that is unfinished again, which `withdraw` would reopen."""
    given = answer.question, answer.ticket, answer.shown, answer.permits, sql.stored_id(thread_id)
    return Statement(
        f"INSERT INTO {sql.questions} (id, ticket, value, permits, thread_id, owner, guessed, "
        "asked_ms) VALUES (?, ?, ?, ?, ?, ?, FALSE, {now}) ON CONFLICT DO NOTHING",
        (*given, owner),
    )


def delete(sql: Statements, ids: Collection[str | None]) -> list[Statement]:
    known = list(filter(None, ids))
    return (
        [Statement(f"DELETE FROM {sql.questions} WHERE id IN ({marks(known)})", known)]
        if known
        else []
    )
