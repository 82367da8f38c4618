"""One gate's tables: its transactions, and what it reads."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable, Collection, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from resumegate import _core
from resumegate.engine.errors import Unsupported
from resumegate.engine.store import schema
from resumegate.engine.store.database import Database, InTransaction, Row, Statement
from resumegate.engine.store.records import Logged, Receipt, Thread, ThreadRow
from resumegate.engine.store.statements import Statements, marks

AroundStore = Callable[[str], AbstractContextManager[Any]]

ROW = ", ".join(("{now}", *Thread._fields, *ThreadRow._fields[2:]))
"""What to select for `thread_row`."""
NO_TOKEN = 2**62

_LOGGED = ", ".join(Logged._fields)
_RECEIPT = ", ".join((*Receipt._fields, "{now} - keyed_ms"))
_TRANSACTION_TRIES, _TRANSACTION_PAUSE_S = 50, 0.02


class Tables:
    """Runs the gate's own transactions, each inside the user's `around_store`.

    `ours` is the condition under which a row's `owner` is this gate.
    """

    def __init__(
        self,
        database: Database,
        sql: Statements,
        ours: Statement,
        key_ttl_s: float,
        around: AroundStore | None,
    ) -> None:
        self.database, self.sql, self.ours = database, sql, ours
        self.store_id = ""
        """Drawn when the tables were made. It is known from the first read on."""
        self._key_ttl_ms = round(key_ttl_s * 1000)
        self._around: AroundStore = around or nullcontext

    def can_be_read_by_others(self) -> bool:
        """Whether a saver's statement may read them: they exist, and no hook expects the read."""
        self.database.check_process()
        return bool(self.store_id) and self._around is nullcontext

    async def set_up(self) -> None:
        self.database.check_process()
        with self._around("setup"):
            version = await self.database.migrate(self.sql.prefix)
            if version != schema.VERSION:
                raise Unsupported(
                    f"the gate's tables have schema version {version}, and this resumegate knows "
                    f"version {schema.VERSION}: upgrade resumegate"
                )
            found = Statement(f"SELECT store_id FROM {self.sql.prefix}schema")
            [(self.store_id,)] = await self.database.query(found)

    async def commit(self, name: str, guard: Statement, also: Sequence[Statement] = ()) -> bool:
        """An admission or an intent is followed by effects, so no rollback may undo it."""
        alone = name in ("intent", "failure") or (name == "admit" and self.database.can_be_nested)
        with self._around(name):
            for _ in range(_TRANSACTION_TRIES):
                try:
                    return await self.database.commit(guard, also, alone=alone)
                except InTransaction:
                    await self.database.sleep(_TRANSACTION_PAUSE_S)  # It may be another thread's.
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
        self.database.check_process()
        if not self.store_id:
            await self.set_up()
        with self._around("read"):
            return await self.database.query(Statement(sql, params))

    async def rows_of(
        self, table: str, thread_id: str, columns: str, where: str = "TRUE", *params: Any
    ) -> list[Row]:
        sql = f"SELECT {columns} FROM {table} WHERE thread_id = ? AND ({where})"
        return await self.read(sql, self.sql.stored_id(thread_id), *params)

    async def thread(self, thread_id: str) -> ThreadRow:
        [row] = await self.read(
            f"SELECT {ROW} FROM (SELECT 1) one LEFT JOIN {self.sql.threads} ON thread_id = ?",
            self.sql.stored_id(thread_id),
        )
        return thread_row(row)

    async def threads(self, where: str, *params: Any) -> list[tuple[str, int | None, ThreadRow]]:
        """Id, `asked_ms` and row of this gate's threads that the clause selects."""
        rows = await self.read(
            f"SELECT thread_id, asked_ms, {ROW} FROM {self.sql.threads} "
            f"WHERE {self.ours.sql} AND {where}",
            *(*self.ours.params, *params),
        )
        return [(self.sql.thread_id(row[0]), row[1], thread_row(row[2:])) for row in rows]

    async def each_thread(
        self, batch: int, where: str = "TRUE", *params: Any
    ) -> AsyncIterator[str]:
        """The ids that the clause selects, read in batches."""
        after, beyond = "", ">="
        while rows := await self.threads(
            f"thread_id {beyond} ? AND {where} ORDER BY thread_id LIMIT ?", after, *params, batch
        ):
            for thread_id, _, _ in rows:
                yield thread_id
            after, beyond = self.sql.stored_id(rows[-1][0]), ">"

    async def log(
        self, thread_id: str, since: int, checkpoint_ids: Collection[str], tickets: Collection[str]
    ) -> dict[str, Logged]:
        """The rows from a token on, those of some checkpoints, and those of some tickets."""
        where = (
            f"token >= ? OR checkpoint_id IN ({marks(checkpoint_ids)}) "
            f"OR ticket IN ({marks(tickets)})"
        )
        params = since, *checkpoint_ids, *tickets
        rows = await self.rows_of(self.sql.answers, thread_id, _LOGGED, where, *params)
        return {row[0]: Logged(*row) for row in sorted(rows, key=lambda row: row[1])}

    async def receipts(self, thread_id: str, where: str = "TRUE", *params: Any) -> list[Receipt]:
        rows = await self.rows_of(self.sql.receipts, thread_id, _RECEIPT, where, *params)
        return sorted(map(self._receipt, rows), key=lambda r: (r.task_ns, r.name, r.key))

    async def shared_receipt(self, shared: str) -> tuple[str, Receipt] | None:
        """The call that has this identity across runs, and its thread."""
        sql = f"SELECT thread_id, {_RECEIPT} FROM {self.sql.receipts} WHERE shared = ? AND "
        for row in await self.read(sql + schema.HOLDS_IDENTITY, shared):
            return self.sql.thread_id(row[0]), self._receipt(row[1:])
        return None

    def _receipt(self, row: Row) -> Receipt:
        receipt = Receipt(*row[:-1])
        age_ms = None if row[-1] is None else max(row[-1], 0)
        return receipt._replace(
            state=receipt.state or ("failed" if receipt.type is None else "done"),  # schema 1
            idempotent=bool(receipt.idempotent) and _core.trusts_key(age_ms, self._key_ttl_ms),
        )


def thread_row(row: Row) -> ThreadRow:
    now_ms, *lease, answered, cancelled, progress, logged, called, owner, watch, pruned = row
    if answered is None:
        return ThreadRow(now_ms, Thread())
    thread = Thread._make((*lease, bool(answered), cancelled and int(cancelled, 16)))
    # NULL, in a row of schema 1, stands for "perhaps".
    flags = bool(logged), called != 0, owner, watch != 0, bool(pruned)
    return ThreadRow(now_ms, thread, progress, *flags)
