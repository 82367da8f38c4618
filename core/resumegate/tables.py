"""The gate's tables, and every statement that it runs on them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

from resumegate.errors import Unsupported
from resumegate.stores.base import Row, Statement, Store

SCHEMA_VERSION = 1

AroundStore = Callable[[str], AbstractContextManager[Any]]
Packed = tuple[str, bytes]
"""A value as the saver's serializer stores it."""

_SCHEMA = (
    "CREATE TABLE resumegate_schema (version INTEGER NOT NULL)",
    f"INSERT INTO resumegate_schema VALUES ({SCHEMA_VERSION})",
    """CREATE TABLE resumegate_threads (
        thread_id TEXT PRIMARY KEY, revision BIGINT NOT NULL, token BIGINT NOT NULL,
        phase TEXT NOT NULL, expires_ms BIGINT NOT NULL, since BIGINT NOT NULL,
        answered BOOLEAN NOT NULL, cancelled_at TEXT, breakpoints TEXT, logged BOOLEAN NOT NULL,
        pruned BOOLEAN NOT NULL) {clustered}""",
    """CREATE TABLE resumegate_answers (
        thread_id TEXT NOT NULL, ticket TEXT NOT NULL, token BIGINT NOT NULL,
        checkpoint_id TEXT NOT NULL, place TEXT NOT NULL, ordinal BIGINT NOT NULL,
        type TEXT NOT NULL, value {bytes} NOT NULL, extra_type TEXT, extra {bytes},
        actor TEXT NOT NULL, at_ms BIGINT NOT NULL, PRIMARY KEY (thread_id, ticket)) {clustered}""",
    """CREATE TABLE resumegate_events (
        thread_id TEXT NOT NULL, verdict TEXT NOT NULL, ticket TEXT, type TEXT NOT NULL,
        value {bytes} NOT NULL, actor TEXT NOT NULL, at_ms BIGINT NOT NULL)""",
    "CREATE INDEX resumegate_events_thread ON resumegate_events (thread_id)",
    """CREATE TABLE resumegate_receipts (
        thread_id TEXT NOT NULL, key TEXT NOT NULL, name TEXT NOT NULL, task_ns TEXT NOT NULL,
        checkpoint_id TEXT NOT NULL, idempotent BOOLEAN NOT NULL, type TEXT, value {bytes},
        PRIMARY KEY (thread_id, key)) {clustered}""",
)

FORK = "fork"
"""The `place` of a fork's row in the log. Its `checkpoint_id` is the first of the new branch."""
BREAKPOINT = "breakpoint"
"""The `place` of a passed breakpoint."""


class Thread(NamedTuple):
    """The core's `Thread`. The defaults stand for a thread without a row."""

    revision: int = 0
    token: int = 0
    phase: str = "ungated"
    expires_ms: int = 0
    since: int = 0
    answered: bool = False
    cancelled_at: int | None = None


class ThreadRow(NamedTuple):
    now_ms: int
    thread: Thread
    breakpoints: str | None = None
    """JSON: the breakpoints that the last call brought along, if it had any."""
    logged: bool = False
    """Whether the log may hold anything. A thread's first answer is spared that read."""


class Logged(NamedTuple):
    """An accepted answer, a passed breakpoint or a fork."""

    ticket: str
    token: int
    checkpoint_id: str
    place: str
    ordinal: int
    type: str
    value: bytes
    extra_type: str | None = None
    extra: bytes | None = None
    """The `update` and `goto` that came with the answer."""


class Receipt(NamedTuple):
    key: str
    name: str
    task_ns: str
    checkpoint_id: str
    """The root graph's checkpoint when the call was made."""
    idempotent: bool
    type: str | None = None
    value: bytes | None = None


_LOGGED = ", ".join(Logged._fields)
_RECEIPT = ", ".join(Receipt._fields)
_ROW = "revision, token, phase, expires_ms, since, answered, cancelled_at, breakpoints, logged"
_READ_THREAD = (
    f"SELECT {{now}}, {_ROW} FROM (SELECT 1) one LEFT JOIN resumegate_threads ON thread_id = ?"
)
_NEW_THREAD = (
    f"INSERT INTO resumegate_threads ({_ROW}, pruned, thread_id) "
    "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"
)
_SWAP_THREAD = (
    f"UPDATE resumegate_threads SET ({_ROW}, pruned) = (?, ?, ?, ?, ?, ?, ?, ?, ?, ?) "
    "WHERE thread_id = ? AND revision = ?"
)


def swap(thread_id: str, read: Thread, row: ThreadRow, *, pruned: bool = False) -> Statement:
    """The core's `unchanged`, as a guard: store `row` if nobody has written since `read`."""
    *fields, cancelled_at = row.thread
    cancelled = None if cancelled_at is None else f"{cancelled_at:032x}"
    params = [*fields, cancelled, row.breakpoints, row.logged, pruned, thread_id]
    if read.revision == 0:
        return Statement(_NEW_THREAD, params)
    return Statement(_SWAP_THREAD, [*params, read.revision])


def renew(thread_id: str, token: int, lease_ms: int) -> Statement:
    """The core's `renew`, as a guard."""
    return Statement(
        "UPDATE resumegate_threads SET revision = revision + 1, expires_ms = CASE phase "
        "WHEN 'running' THEN {now} + ? ELSE expires_ms END WHERE thread_id = ? AND token = ?",
        (lease_ms, thread_id, token),
    )


def release(thread_id: str, token: int, *, settled: bool) -> Statement:
    """The core's `release`, as a guard."""
    return Statement(
        "UPDATE resumegate_threads SET revision = revision + 1, phase = ?, expires_ms = {now} "
        "WHERE thread_id = ? AND token = ?",
        ("settled" if settled else "broken", thread_id, token),
    )


def log_answer(thread_id: str, answer: Logged, actor: str) -> Statement:
    return Statement(
        f"INSERT INTO resumegate_answers (thread_id, {_LOGGED}, actor, at_ms) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {now})",
        (thread_id, *answer, actor),
    )


def withdraw_answer(thread_id: str, ticket: str) -> Statement:
    sql = "DELETE FROM resumegate_answers WHERE thread_id = ? AND ticket = ?"
    return Statement(sql, (thread_id, ticket))


def log_event(
    thread_id: str, verdict: str, ticket: str | None, value: Packed, actor: str
) -> Statement:
    return Statement(
        "INSERT INTO resumegate_events (thread_id, verdict, ticket, type, value, actor, at_ms) "
        "VALUES (?, ?, ?, ?, ?, ?, {now})",
        (thread_id, verdict, ticket, *value, actor),
    )


def store_receipt(thread_id: str, receipt: Receipt) -> Statement:
    return Statement(
        f"INSERT INTO resumegate_receipts (thread_id, {_RECEIPT}) VALUES (?, ?, ?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (thread_id, key) DO UPDATE SET type = excluded.type, value = excluded.value",
        (thread_id, *receipt),
    )


def drop_open_intents(thread_id: str, checkpoint_id: str) -> Statement:
    return Statement(
        "DELETE FROM resumegate_receipts WHERE thread_id = ? AND checkpoint_id = ? "
        "AND type IS NULL",
        (thread_id, checkpoint_id),
    )


def drop_records(thread_id: str) -> list[Statement]:
    """All but the forks, whose rows are the only thing that keeps a resent one inert."""
    return [
        Statement("DELETE FROM resumegate_receipts WHERE thread_id = ?", (thread_id,)),
        Statement("DELETE FROM resumegate_events WHERE thread_id = ?", (thread_id,)),
        Statement(
            "DELETE FROM resumegate_answers WHERE thread_id = ? AND place <> ?", (thread_id, FORK)
        ),
    ]


class Tables:
    """Runs the gate's own transactions, each inside the user's `around_store`."""

    def __init__(self, store: Store, around: AroundStore | None) -> None:
        self.store = store
        self._around: AroundStore = around or nullcontext
        self._ready = False

    async def commit(self, name: str, guard: Statement, also: Sequence[Statement] = ()) -> bool:
        with self._around(name):
            return await self.store.commit(guard, also)

    async def _read(self, sql: str, *params: Any) -> list[Row]:
        if not self._ready:
            await self._set_up()
        with self._around("read"):
            return await self.store.query(Statement(sql, params))

    async def _set_up(self) -> None:
        with self._around("setup"):
            await self.store.create_tables(_SCHEMA)
            rows = await self.store.query(Statement("SELECT max(version) FROM resumegate_schema"))
        if rows[0][0] != SCHEMA_VERSION:
            raise Unsupported(
                f"the gate's tables have schema version {rows[0][0]}, and this resumegate knows "
                f"version {SCHEMA_VERSION}: upgrade resumegate"
            )
        self._ready = True

    async def thread(self, thread_id: str) -> ThreadRow:
        [(now_ms, *lease, answered, cancelled, breakpoints, logged)] = await self._read(
            _READ_THREAD, thread_id
        )
        if answered is None:
            return ThreadRow(now_ms, Thread())
        thread = Thread._make((*lease, bool(answered), cancelled and int(cancelled, 16)))
        return ThreadRow(now_ms, thread, breakpoints, bool(logged))

    async def log(
        self, thread_id: str, since: int, checkpoint_id: str, tickets: Sequence[str]
    ) -> dict[str, Logged]:
        """The rows of the current stretch, of one checkpoint, and of the given tickets."""
        named = ", ".join("?" * len(tickets)) or "''"
        rows = await self._read(
            f"SELECT {_LOGGED} FROM resumegate_answers WHERE thread_id = ? "
            f"AND (token >= ? OR checkpoint_id = ? OR ticket IN ({named})) ORDER BY token",
            *(thread_id, since, checkpoint_id, *tickets),
        )
        return {row[0]: Logged(*row) for row in rows}

    async def whole_log(self, thread_id: str) -> list[Row]:
        """Time, actor, verdict, ticket, type and value of every answer and event."""
        return await self._read(
            "SELECT at_ms, actor, CASE place WHEN ? THEN place ELSE 'accepted' END, ticket, type, "
            "value, token FROM resumegate_answers WHERE thread_id = ? UNION ALL "
            "SELECT at_ms, actor, verdict, ticket, type, value, 9223372036854775807 "
            "FROM resumegate_events WHERE thread_id = ? ORDER BY 1, 7",
            *(FORK, thread_id, thread_id),
        )

    async def receipt(self, thread_id: str, key: str) -> Receipt | None:
        sql = f"SELECT {_RECEIPT} FROM resumegate_receipts WHERE thread_id = ? AND key = ?"
        rows = await self._read(sql, thread_id, key)
        return Receipt(*rows[0]) if rows else None

    async def receipts(self, thread_id: str, checkpoint_id: str) -> list[Receipt]:
        rows = await self._read(
            f"SELECT {_RECEIPT} FROM resumegate_receipts WHERE thread_id = ? "
            "AND checkpoint_id = ? ORDER BY task_ns, name, key",
            *(thread_id, checkpoint_id),
        )
        return [Receipt(*row) for row in rows]

    async def unpruned(self, after: str | None, older_than_ms: int, limit: int) -> list[str]:
        beyond = ">=" if after is None else ">"
        rows = await self._read(
            f"SELECT thread_id FROM resumegate_threads WHERE thread_id {beyond} ? "
            "AND NOT pruned AND expires_ms <= {now} - ? ORDER BY thread_id LIMIT ?",
            *(after or "", older_than_ms, limit),
        )
        return [row[0] for row in rows]

    async def unsettled(self) -> list[str]:
        """Threads whose last holder has not parked or finished them, the longest silent first."""
        rows = await self._read(
            "SELECT thread_id FROM resumegate_threads WHERE phase <> 'settled' AND NOT pruned "
            "ORDER BY expires_ms"
        )
        return [row[0] for row in rows]

    async def namespaces(self, thread_id: str) -> list[str]:
        """Where the thread's subgraphs have checkpoints."""
        rows = await self._read(
            "SELECT DISTINCT checkpoint_ns FROM checkpoints WHERE thread_id = ? "
            "AND checkpoint_ns > ''",
            thread_id,
        )
        return sorted(row[0] for row in rows)

    async def answered_ungated(self, thread_id: str) -> bool:
        table = self.store.writes_table
        sql = f"SELECT 1 FROM {table} WHERE thread_id = ? AND channel = '__resume__' LIMIT 1"
        return bool(await self._read(sql, thread_id))
