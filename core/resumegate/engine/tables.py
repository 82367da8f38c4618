"""The gate's rows, and the statements that it runs on them."""

from __future__ import annotations

import logging
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple, Protocol

from resumegate.engine import receipts, schema
from resumegate.engine.database import Database, InTransaction, Row, Statement
from resumegate.engine.errors import Refused, Unsupported
from resumegate.engine.receipts import Receipt
from resumegate.engine.status import LogEntry, moment

logger = logging.getLogger("resumegate")

AroundStore = Callable[[str], AbstractContextManager[Any]]
Packed = tuple[str, bytes]
"""A value as the serializer stores it."""

FORK = "fork"
"""The `place` of a fork's row in the log. Its `checkpoint_id` is the first of the new branch."""
BREAKPOINT = "breakpoint"
"""The `place` of a passed breakpoint."""
EXPIRED = "expired"
"""The `place` of a question that was closed unanswered."""

OURS = "(graph IS NULL OR graph = ?)"

_PATIENCE_TRIES, _PATIENCE_PAUSE_S = 50, 0.02


class Serializer(Protocol):
    def dumps_typed(self, obj: Any) -> Packed: ...
    def loads_typed(self, data: Any) -> Any: ...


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
    progress: str | None = None
    """JSON: where the run stands, in the terms of its framework."""
    logged: bool = False
    """Whether the log may hold anything. A thread's first answer is spared that read."""
    called: bool = False
    """The same, for receipts."""
    graph: str | None = None
    """The name of the graph that owns the thread, if that has one."""
    watch: bool = True
    """False once it has ended, or has parked with nothing to do but its stored questions."""


class Logged(NamedTuple):
    """An accepted answer, an expiry, a passed breakpoint or a fork."""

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
    bound: str | None = None
    """For `ask`: which question of which task, then ":" and a digest of what was shown."""


_LOGGED = ", ".join(Logged._fields)
ROW = ", ".join(("{now}", *Thread._fields, *ThreadRow._fields[2:]))
"""What to select for `thread_row`."""


def marks(values: Sequence[str]) -> str:
    """For `IN (...)`."""
    return ", ".join("?" * len(values)) or "''"


def _assignments(columns: dict[str, Any]) -> str:
    return "".join(f"{name} = ?, " for name in columns)


def swap(thread_id: str, read: Thread, thread: Thread, **columns: Any) -> Statement:
    """The core's `unchanged`, as a guard: store `thread` if nobody has written since `read`."""
    cancelled = None if thread.cancelled_at is None else f"{thread.cancelled_at:032x}"
    columns = thread._asdict() | {"cancelled_at": cancelled, "pruned": False} | columns
    if read.revision == 0:
        columns = {"logged": False, "called": False, "thread_id": thread_id} | columns
        return Statement(
            f"INSERT INTO resumegate_threads ({', '.join(columns)}) "
            f"VALUES ({', '.join('?' * len(columns))}) ON CONFLICT DO NOTHING",
            list(columns.values()),
        )
    return Statement(
        f"UPDATE resumegate_threads SET {_assignments(columns)[:-2]} "
        "WHERE thread_id = ? AND revision = ?",
        [*columns.values(), thread_id, read.revision],
    )


def renew(thread_id: str, token: int, lease_ms: int, **columns: Any) -> Statement:
    """The core's `renew`, as a guard."""
    return Statement(
        f"UPDATE resumegate_threads SET {_assignments(columns)}revision = revision + 1, "
        "expires_ms = CASE phase WHEN 'running' THEN {now} + ? ELSE expires_ms END "
        "WHERE thread_id = ? AND token = ?",
        (*columns.values(), lease_ms, thread_id, token),
    )


def release(thread_id: str, token: int, *, settled: bool, **columns: Any) -> Statement:
    """The core's `release`, as a guard."""
    return Statement(
        f"UPDATE resumegate_threads SET {_assignments(columns)}revision = revision + 1, "
        "phase = ?, expires_ms = {now} WHERE thread_id = ? AND token = ?",
        (*columns.values(), "settled" if settled else "broken", thread_id, token),
    )


def log_answer(thread_id: str, answer: Logged, actor: str) -> Statement:
    return Statement(
        f"INSERT INTO resumegate_answers (thread_id, {_LOGGED}, actor, at_ms) "
        "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, {now})",
        (thread_id, *answer, actor),
    )


def withdraw_answer(thread_id: str, answer: Logged, actor: str) -> list[Statement]:
    sql = "DELETE FROM resumegate_answers WHERE thread_id = ? AND ticket = ?"
    event = log_event(thread_id, "withdrawn", answer.ticket, (answer.type, answer.value), actor)
    return [Statement(sql, (thread_id, answer.ticket)), event]


def log_event(
    thread_id: str, verdict: str, ticket: str | None, value: Packed, actor: str
) -> Statement:
    return Statement(
        "INSERT INTO resumegate_events (thread_id, verdict, ticket, type, value, actor, at_ms) "
        "VALUES (?, ?, ?, ?, ?, ?, {now})",
        (thread_id, verdict, ticket, *value, actor),
    )


def store_step(thread_id: str, ns: str, step: str) -> Statement:
    return Statement(
        "INSERT INTO resumegate_steps (thread_id, ns, step) VALUES (?, ?, ?) "
        "ON CONFLICT (thread_id, ns) DO UPDATE SET step = excluded.step",
        (thread_id, ns, step),
    )


def drop_steps(thread_id: str) -> Statement:
    return Statement("DELETE FROM resumegate_steps WHERE thread_id = ?", (thread_id,))


def drop_records(thread_id: str) -> list[Statement]:
    """All but what keeps a fork, a call with an identity or an unseen one from repeating."""
    return [
        Statement(
            "DELETE FROM resumegate_receipts WHERE thread_id = ? "
            "AND (lasting IS NOT TRUE OR state = 'twin') AND coalesce(state, '') <> 'unseen'",
            (thread_id,),
        ),
        Statement("DELETE FROM resumegate_events WHERE thread_id = ?", (thread_id,)),
        Statement(
            "DELETE FROM resumegate_answers WHERE thread_id = ? AND place <> ?", (thread_id, FORK)
        ),
        drop_steps(thread_id),
    ]


def forget(thread_id: str, read: Thread) -> tuple[Statement, list[Statement]]:
    """What the trigger does when a thread is deleted, for a store that has none."""
    *deletes, reset = (sql.format(thread="= ?") for sql in schema.FORGET)
    guard = Statement(f"{reset} AND revision = ?", (thread_id, read.revision))
    return guard, [Statement(sql, (thread_id,)) for sql in deletes]


class Tables:
    """Runs the gate's own transactions, each inside the user's `around_store`."""

    def __init__(
        self, database: Database, serializer: Serializer, around: AroundStore | None
    ) -> None:
        self.database = database
        self.pack = serializer.dumps_typed
        self._serializer = serializer
        self._around: AroundStore = around or nullcontext
        self._ready = False

    def unpack(self, kind: str | None, value: bytes | None) -> Any:
        return self._serializer.loads_typed((kind, value))

    def can_be_read_by_others(self) -> bool:
        """Whether a saver's statement may read them: they exist, and no hook expects the read."""
        return self._ready and self._around is nullcontext

    async def set_up(self) -> None:
        with self._around("setup"):
            version = await self.database.migrate()
        if version != schema.VERSION:
            raise Unsupported(
                f"the gate's tables have schema version {version}, and this resumegate knows "
                f"version {schema.VERSION}: upgrade resumegate"
            )
        self._ready = True

    async def commit(self, name: str, guard: Statement, also: Sequence[Statement] = ()) -> bool:
        """An admission or an intent is followed by effects, so no rollback may undo it."""
        alone = name in ("intent", "failure") or (name == "admit" and self.database.can_be_nested)
        with self._around(name):
            for _ in range(_PATIENCE_TRIES):
                try:
                    return await self.database.commit(guard, also, alone=alone)
                except InTransaction:
                    await self.database.sleep(_PATIENCE_PAUSE_S)  # It may be another thread's.
        raise Unsupported(
            "the application has a transaction open on the saver's connection, and its rollback "
            "would make the gate forget what it let happen. Commit first, or give the saver a "
            "connection of its own"
        )

    async def touch(self, guard: Statement) -> bool | None:
        """Renew a lease. None if the application's transaction is in the way."""
        with self._around("heartbeat"):
            try:
                return await self.database.touch(guard)
            except InTransaction:
                return None

    async def read(self, sql: str, *params: Any) -> list[Row]:
        if not self._ready:
            await self.set_up()
        with self._around("read"):
            return await self.database.query(Statement(sql, params))

    async def thread(self, thread_id: str) -> ThreadRow:
        [row] = await self.read(
            f"SELECT {ROW} FROM (SELECT 1) one LEFT JOIN resumegate_threads ON thread_id = ?",
            thread_id,
        )
        return thread_row(row)

    async def threads(self, where: str, *params: Any) -> list[tuple[str, int | None, ThreadRow]]:
        """Id, `asked_ms` and row of the threads that the clause selects."""
        sql = f"SELECT thread_id, asked_ms, {ROW} FROM resumegate_threads WHERE {where}"
        return [(row[0], row[1], thread_row(row[2:])) for row in await self.read(sql, *params)]

    async def watched(self, graph: str | None) -> list[str]:
        """The threads that may be stalled, the longest silent first."""
        calling = "thread_id IN (SELECT thread_id FROM resumegate_receipts WHERE state = 'open')"
        unleased = "(phase <> 'running' OR expires_ms <= {now})"
        rows = [
            row
            for where in ("watch IS NOT FALSE", calling)
            for row in await self.threads(f"{where} AND {unleased} AND {OURS}", graph)
        ]
        rows.sort(key=lambda row: row[2].thread.expires_ms)
        return list(dict.fromkeys(row[0] for row in rows))

    async def idle(self, older_than_s: float, batch: int) -> AsyncIterator[tuple[str, ThreadRow]]:
        """The threads that may be pruned, read in batches."""
        if not 0 <= older_than_s < 1e12 or batch < 1:
            raise ValueError("prune needs older_than_s of 0 or more, and a batch of 1 or more")
        idle = "? AND NOT pruned AND expires_ms <= {now} - ? ORDER BY thread_id LIMIT ?"
        after, beyond, older_than_ms = "", ">=", round(older_than_s * 1000)
        while rows := await self.threads(f"thread_id {beyond} {idle}", after, older_than_ms, batch):
            for thread_id, _, row in rows:
                yield thread_id, row
            after, beyond = rows[-1][0], ">"

    async def log_refusal(
        self, thread_id: str, error: Refused, answers: Mapping[str, Any], actor: str
    ) -> None:
        """The refusal matters more than its record, so this does not raise."""
        first, *others = (
            log_event(thread_id, type(error).__name__, ticket or None, self.pack(answer), actor)
            for ticket, answer in answers.items()
        )
        try:
            await self.commit("refusal", first, others)
        except Exception as failure:
            logger.warning("could not log a refusal on %r: %s", thread_id, failure)

    async def log(
        self, thread_id: str, since: int, checkpoint_id: str, tickets: Sequence[str]
    ) -> dict[str, Logged]:
        """The rows of the current stretch, of one checkpoint, and of the given tickets."""
        rows = await self.read(
            f"SELECT {_LOGGED} FROM resumegate_answers WHERE thread_id = ? "
            f"AND (token >= ? OR checkpoint_id = ? OR ticket IN ({marks(tickets)})) ORDER BY token",
            *(thread_id, since, checkpoint_id, *tickets),
        )
        return {row[0]: Logged(*row) for row in rows}

    async def whole_log(self, thread_id: str) -> list[LogEntry]:
        """Every answer and event, oldest first."""
        rows = await self.read(
            "SELECT at_ms, actor, CASE WHEN place IN (?, ?) THEN place ELSE 'accepted' END, "
            "ticket, type, value, 0, token FROM resumegate_answers WHERE thread_id = ? UNION ALL "
            "SELECT at_ms, actor, verdict, ticket, type, value, 1, id "
            "FROM resumegate_events WHERE thread_id = ? ORDER BY 1, 7, 8",
            *(FORK, EXPIRED, thread_id, thread_id),
        )
        return [
            LogEntry(moment(row[0]), row[1], row[2], row[3], self.unpack(*row[4:6])) for row in rows
        ]

    async def receipts(self, thread_id: str, where: str, *params: Any) -> list[Receipt]:
        rows = await self.read(
            f"SELECT {receipts.COLUMNS} FROM resumegate_receipts WHERE thread_id = ? "
            f"AND ({where}) ORDER BY task_ns, name, key",
            *(thread_id, *params),
        )
        return [Receipt.of(row) for row in rows]

    async def steps(self, thread_id: str) -> list[Row]:
        sql = "SELECT ns, step FROM resumegate_steps WHERE thread_id = ?"
        return await self.read(sql, thread_id)


def thread_row(row: Row) -> ThreadRow:
    now_ms, *lease, answered, cancelled, progress, logged, called, graph, watch = row
    if answered is None:
        return ThreadRow(now_ms, Thread())
    thread = Thread._make((*lease, bool(answered), cancelled and int(cancelled, 16)))
    # NULL, in a row of schema 1, stands for "perhaps".
    return ThreadRow(now_ms, thread, progress, bool(logged), called != 0, graph, watch != 0)
