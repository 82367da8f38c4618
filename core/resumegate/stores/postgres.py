"""The fence for PostgresSaver and AsyncPostgresSaver.

A guard and its writes go to the server as one statement. That is one round trip, it needs no
session state, and a client that freezes or is cut off cannot be holding a lock.
"""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from functools import lru_cache
from typing import Any

from psycopg.errors import SerializationFailure
from psycopg.rows import tuple_row

from resumegate.errors import Unsupported
from resumegate.stores.base import Recorder, Row, Statement, Store, fenced_write

_NOW = "(date_part('epoch', clock_timestamp()) * 1000)::bigint"
_ROWS_PER_STATEMENT = 32
_ATTEMPTS = 10
_INSERT = re.compile(r"(INSERT INTO [^()]+\([^()]+\)) VALUES \(([^()]+)\)( ON CONFLICT [^;]+)?;?")
_PASSED = "EXISTS (SELECT FROM guard)"
# A write too large for one statement is a transaction, which a frozen client must not keep open.
_BOUND_IDLING = Statement("SELECT set_config('idle_in_transaction_session_timeout', '5s', true)")
_FIND_TABLES = Statement(
    "SELECT to_regclass(relnamespace::regnamespace || '.resumegate_schema') IS NOT NULL "
    "FROM pg_class WHERE oid = to_regclass('checkpoints')"
)
_CREATE_TABLES = """DO $$ BEGIN
    PERFORM set_config('lock_timeout', '30s', true);
    PERFORM pg_advisory_xact_lock(hashtext('resumegate'));
    PERFORM set_config('search_path', relnamespace::regnamespace::text, true)
        FROM pg_class WHERE oid = 'checkpoints'::regclass;
    {};
EXCEPTION WHEN duplicate_table THEN NULL;
END $$"""


@lru_cache(maxsize=256)
def _dialect(sql: str) -> str:
    return sql.replace("?", "%s").replace("{now}", _NOW)


def _if_passed(sql: str) -> str:
    sql = " ".join(sql.split())
    if insert := _INSERT.fullmatch(sql):
        return f"{insert[1]} SELECT {insert[2]} FROM guard{insert[3] or ''}"
    if sql.startswith("DELETE FROM resumegate_"):
        return f"{sql} AND {_PASSED}"
    raise Unsupported(f"the gate cannot fence this statement of the saver's: {sql}")


@lru_cache(maxsize=256)
def _joined(guard: str, *also: str) -> str:
    writes = "".join(f", w{at} AS ({_if_passed(sql)})" for at, sql in enumerate(also))
    return f"WITH guard AS ({guard}){writes} SELECT {_PASSED}"


def _as_statements(guard: Statement, also: Sequence[Statement]) -> list[Statement]:
    """The first says whether the guard passed. It then holds the row's lock for any others."""
    guard = Statement(f"{guard.sql} RETURNING 1", guard.params)
    statements = []
    for at in range(0, len(also) or 1, _ROWS_PER_STATEMENT):
        parts = [guard, *also[at : at + _ROWS_PER_STATEMENT]]
        sql = _joined(*[part.sql for part in parts])
        statements.append(Statement(sql, [param for part in parts for param in part.params]))
        guard = Statement("SELECT 1")
    return statements


class _AsyncRecorder(Recorder):
    async def execute(self, sql: str, params: Sequence[Any] = ()) -> None:
        super().execute(sql, params)

    async def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        super().executemany(sql, rows)


class PostgresStore(Store):
    writes_table = "checkpoint_writes"

    def __init__(self, saver: Any) -> None:
        if getattr(saver.conn, "autocommit", True) is False:
            raise Unsupported(
                "the saver's connection never commits, so no other worker would see its lease: "
                "connect with autocommit=True"
            )
        super().__init__(saver)

    @staticmethod
    def hooks(saver_class: Any) -> dict[str, Any]:
        @contextmanager
        def cursor(saver: Any, *, pipeline: bool = False) -> Iterator[Any]:
            write = fenced_write.get()
            if write is None or not pipeline:
                with saver_class._cursor(saver, pipeline=pipeline) as cur:
                    yield cur
                return
            yield (recorder := Recorder(None, write.also))
            write.settle(write.store.block(write.store.commit(write.guard, recorder.statements)))

        return {"_cursor": cursor}

    async def _run(self, statements: Sequence[Statement]) -> list[Row]:
        """Run the statements as one transaction, and return the rows of the first."""
        with self.saver._cursor() as cur:
            cur.row_factory = tuple_row

            def run(statement: Statement) -> list[Row]:
                try:
                    cur.execute(_dialect(statement.sql), statement.params)
                finally:
                    if self.saver.pipe:
                        self.saver.pipe.sync()
                return cur.fetchall() if cur.pgresult.nfields else []

            if len(statements) == 1:
                return run(statements[0])
            with cur.connection.transaction():
                run(_BOUND_IDLING)
                rows = run(statements[0])
                for statement in statements[1:] if rows[0][0] else ():
                    run(statement)
                return rows

    async def create_tables(self, statements: Sequence[str]) -> None:
        found = await self.query(_FIND_TABLES)
        if not found:
            raise Unsupported("the saver has no tables on this search_path: call its setup() first")
        if not found[0][0]:
            body = ";\n".join(sql.format(bytes="BYTEA", clustered="") for sql in statements)
            await self.query(Statement(_CREATE_TABLES.format(body)))

    async def query(self, statement: Statement) -> list[Row]:
        return await self.on_loop(self._run([statement]))

    async def commit(self, guard: Statement, also: Sequence[Statement] = ()) -> bool:
        statements = _as_statements(guard, also)
        for _ in range(_ATTEMPTS - 1):
            try:
                return bool((await self.on_loop(self._run(statements)))[0][0])
            except SerializationFailure:
                continue  # Above READ COMMITTED, meeting another writer is an error.
        return bool((await self.on_loop(self._run(statements)))[0][0])


class AsyncPostgresStore(PostgresStore):
    def __init__(self, saver: Any) -> None:
        super().__init__(saver)
        self.loop = saver.loop

    @staticmethod
    def hooks(saver_class: Any) -> dict[str, Any]:
        @asynccontextmanager
        async def cursor(saver: Any, *, pipeline: bool = False) -> AsyncIterator[Any]:
            write = fenced_write.get()
            if write is None or not pipeline:
                async with saver_class._cursor(saver, pipeline=pipeline) as cur:
                    yield cur
                return
            yield (recorder := _AsyncRecorder(None, write.also))
            if write.record_only:
                write.also = recorder.statements
            else:
                write.settle(await write.store.commit(write.guard, recorder.statements))

        return {"_cursor": cursor}

    async def _run(self, statements: Sequence[Statement]) -> list[Row]:
        async with self.saver._cursor() as cur:
            cur.row_factory = tuple_row

            async def run(statement: Statement) -> list[Row]:
                try:
                    await cur.execute(_dialect(statement.sql), statement.params)
                finally:
                    if self.saver.pipe:
                        await self.saver.pipe.sync()
                return await cur.fetchall() if cur.pgresult.nfields else []

            if len(statements) == 1:
                return await run(statements[0])
            async with cur.connection.transaction():
                await run(_BOUND_IDLING)
                rows = await run(statements[0])
                for statement in statements[1:] if rows[0][0] else ():
                    await run(statement)
                return rows
