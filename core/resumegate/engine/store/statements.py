"""The statements that write the gate's tables."""

from __future__ import annotations

from collections.abc import Collection
from typing import Any

from resumegate.engine.store import schema
from resumegate.engine.store.database import Statement
from resumegate.engine.store.records import Logged, Receipt, Thread
from resumegate.engine.values import Packed

_SEPARATOR = "\x1f"


def marks(values: Collection[Any]) -> str:
    """For `IN (...)` and `VALUES (...)`. Nothing is in an empty list, not even an empty text."""
    return ", ".join("?" * len(values)) or "NULL"


def _assignments(columns: dict[str, Any]) -> str:
    return "".join(f"{name} = ?, " for name in columns)


class Statements:
    """Args:
    prefix: What the tables' names begin with.
    scope: Goes before each thread's id, so that applications can share the tables.
    """

    def __init__(self, prefix: str, scope: str | None = None) -> None:
        self.prefix = prefix
        self._scope = f"{scope}{_SEPARATOR}" if scope else ""
        self.threads, self.answers = f"{prefix}threads", f"{prefix}answers"
        self.events, self.receipts = f"{prefix}events", f"{prefix}receipts"
        self.steps, self.questions = f"{prefix}steps", f"{prefix}questions"
        self._log_answer = (
            f"INSERT INTO {self.answers} (thread_id, {', '.join(Logged._fields)}, actor, at_ms) "
            f"VALUES (?, {marks(Logged._fields)}, ?, {{now}})"
        )
        self._store_receipt = (
            f"INSERT INTO {self.receipts} (thread_id, {', '.join(Receipt._fields)}, at_ms, "
            f"keyed_ms) VALUES (?, {marks(Receipt._fields)}, {{now}}, {{now}}) "
            "ON CONFLICT (thread_id, key) DO UPDATE SET "
            + "".join(f"{name} = excluded.{name}, " for name in (*Receipt._fields[1:], "at_ms"))
            # A key's age counts from the first attempt that may have had an effect.
            + f"keyed_ms = CASE WHEN {self.receipts}.state IN ('void', 'cleared') "
            f"THEN excluded.keyed_ms ELSE {self.receipts}.keyed_ms END"
        )

    def stored_id(self, thread_id: str) -> str:
        return self._scope + thread_id

    def thread_id(self, stored_id: str) -> str:
        return stored_id.removeprefix(self._scope)

    def swap(self, thread_id: str, read: Thread, thread: Thread, **columns: Any) -> Statement:
        """The core's `unchanged`, as a guard: store `thread` if nobody has written since `read`."""
        cancelled = None if thread.cancelled_at is None else f"{thread.cancelled_at:032x}"
        columns = thread._asdict() | {"cancelled_at": cancelled, "pruned": False} | columns
        stored_id = self.stored_id(thread_id)
        if read.revision == 0:
            columns = {"logged": False, "called": False, "thread_id": stored_id} | columns
            return Statement(
                f"INSERT INTO {self.threads} ({', '.join(columns)}) "
                f"VALUES ({marks(columns)}) ON CONFLICT DO NOTHING",
                list(columns.values()),
            )
        return Statement(
            f"UPDATE {self.threads} SET {_assignments(columns)[:-2]} "
            "WHERE thread_id = ? AND revision = ?",
            [*columns.values(), stored_id, read.revision],
        )

    def renew(self, thread_id: str, token: int, lease_ms: int, **columns: Any) -> Statement:
        """The core's `renew`, as a guard."""
        return Statement(
            f"UPDATE {self.threads} SET {_assignments(columns)}revision = revision + 1, "
            "expires_ms = CASE phase WHEN 'running' THEN {now} + ? ELSE expires_ms END "
            "WHERE thread_id = ? AND token = ?",
            (*columns.values(), lease_ms, self.stored_id(thread_id), token),
        )

    def release(self, thread_id: str, token: int, *, settled: bool, **columns: Any) -> Statement:
        """The core's `release`, as a guard."""
        phase = "settled" if settled else "broken"
        return Statement(
            f"UPDATE {self.threads} SET {_assignments(columns)}revision = revision + 1, "
            "phase = ?, expires_ms = {now} WHERE thread_id = ? AND token = ?",
            (*columns.values(), phase, self.stored_id(thread_id), token),
        )

    def outdate(self, thread_id: str) -> Statement:
        """For a write outside any lease: an admission that was decided before it reads again."""
        sql = f"UPDATE {self.threads} SET revision = revision + 1 WHERE thread_id = ?"
        return Statement(sql, (self.stored_id(thread_id),))

    def log_answer(self, thread_id: str, answer: Logged, actor: str) -> Statement:
        return Statement(self._log_answer, (self.stored_id(thread_id), *answer, actor))

    def withdraw_answer(
        self, thread_id: str, answer: Logged, actor: str, verdict: str = "withdrawn"
    ) -> list[Statement]:
        """The answers that were sent with it go too."""
        where = "(ticket = ? OR checkpoint_id = ?)"
        return [
            self.delete(self.answers, thread_id, where, answer.ticket, answer.ticket),
            self.log_event(thread_id, verdict, answer.ticket, (answer.type, answer.value), actor),
        ]

    def log_event(
        self, thread_id: str, verdict: str, ticket: str | None, value: Packed, actor: str
    ) -> Statement:
        return Statement(
            f"INSERT INTO {self.events} (thread_id, verdict, ticket, type, value, actor, at_ms) "
            "VALUES (?, ?, ?, ?, ?, ?, {now})",
            (self.stored_id(thread_id), verdict, ticket, *value, actor),
        )

    def store_receipt(self, thread_id: str, receipt: Receipt) -> Statement:
        return Statement(self._store_receipt, (self.stored_id(thread_id), *receipt))

    def store_step(self, thread_id: str, ns: str, step: str) -> Statement:
        return Statement(
            f"INSERT INTO {self.steps} (thread_id, ns, step) VALUES (?, ?, ?) "
            "ON CONFLICT (thread_id, ns) DO UPDATE SET step = excluded.step",
            (self.stored_id(thread_id), ns, step),
        )

    def update(
        self, table: str, thread_id: str, column: str, equals: Any, **columns: Any
    ) -> Statement:
        return Statement(
            f"UPDATE {table} SET {_assignments(columns)[:-2]} WHERE thread_id = ? AND {column} = ?",
            (*columns.values(), self.stored_id(thread_id), equals),
        )

    def delete(self, table: str, thread_id: str, where: str = "TRUE", *params: Any) -> Statement:
        sql = f"DELETE FROM {table} WHERE thread_id = ? AND {where}"
        return Statement(sql, (self.stored_id(thread_id), *params))

    def after_deletion(self, thread_id: str, read: Thread) -> tuple[Statement, list[Statement]]:
        """What the trigger does when a thread is deleted, for a store that has none."""
        *others, reset = schema.on_deletion("= ?")
        guard = Statement(f"{reset} AND revision = ?", (thread_id, read.revision))
        return guard, [Statement(sql, (thread_id,)) for sql in others]
