"""The gate's transactions on Postgres.

A guard and its writes go to the server as one statement. That is one round trip, it needs no
session state, and a client that freezes or is cut off cannot be holding a lock.
"""

from __future__ import annotations

import itertools
import re
from abc import abstractmethod
from collections.abc import Sequence
from functools import lru_cache
from typing import Any

import psycopg
from psycopg.errors import (
    DeadlockDetected,
    InsufficientPrivilege,
    SerializationFailure,
    UniqueViolation,
)
from psycopg.pq import TransactionStatus
from psycopg.rows import tuple_row

from resumegate.engine.errors import Unsupported
from resumegate.engine.store import schema
from resumegate.engine.store.database import Conflict, Database, InTransaction, Row, Statement

_NOW = "(date_part('epoch', clock_timestamp()) * 1000)::bigint"
_ROWS_PER_STATEMENT = 32
_ATTEMPTS = 10
_MOST_CACHED_PARAMS = 50
_RAW: dict[type, Any] = {
    psycopg.Cursor: psycopg.RawCursor,
    psycopg.AsyncCursor: psycopg.AsyncRawCursor,
}
_INSERT = re.compile(r"(INSERT INTO [^()]+\([^()]+\)) VALUES \(([^()]+)\)( ON CONFLICT [^;]+)?;?")
_PASSED = "EXISTS (SELECT FROM guard)"
# A write too large for one statement is a transaction, which a frozen client must not keep open.
_BOUND_IDLING = Statement("SELECT set_config('idle_in_transaction_session_timeout', '5s', true)")
# For this transaction alone. Otherwise a crash of the server could undo what has been acknowledged.
_DURABLY = (
    "CASE WHEN current_setting('synchronous_commit') IN ('off', 'local') "
    "THEN set_config('synchronous_commit', 'on', true) END"
)
_FIND_BESIDE_SAVER = (
    "SELECT to_regclass(relnamespace::regnamespace || '.' || ?) IS NOT NULL "
    "FROM pg_class WHERE oid = to_regclass('checkpoints')"
)
_FIND_OWN = "SELECT to_regclass(?) IS NOT NULL"
# Whoever gets the lock second fails at the version's first statement, and changes nothing.
_MIGRATE = """DO $$ BEGIN
    PERFORM set_config('lock_timeout', '30s', true);
    PERFORM pg_advisory_xact_lock(hashtext('resumegate'));
    {};
EXCEPTION WHEN duplicate_table OR duplicate_column THEN NULL;
END $$"""
_BESIDE_SAVER = (
    "PERFORM set_config('search_path', relnamespace::regnamespace || ', pg_temp', true) "
    "FROM pg_class WHERE oid = 'checkpoints'::regclass"
)


@lru_cache(maxsize=256)
def dialect(sql: str) -> str:
    return sql.replace("?", "%s").replace("{now}", _NOW)


@lru_cache(maxsize=256)
def _numbered(sql: str) -> str:
    numbers = itertools.count(1)
    return re.sub("%s", lambda _: f"${next(numbers)}", dialect(sql))


def _quickest(cur: Any, statement: Statement) -> tuple[Any, str]:
    """psycopg parses a statement of many parameters anew each time, unless they are numbered.

    A cursor of the application's own class keeps its ways, such as never preparing.
    """
    raw = _RAW.get(type(cur)) if len(statement.params) > _MOST_CACHED_PARAMS else None
    if raw is None:
        return cur, dialect(statement.sql)
    return raw(cur.connection, row_factory=tuple_row), _numbered(statement.sql)


def _if_passed(sql: str) -> str:
    sql = " ".join(sql.split())
    if insert := _INSERT.fullmatch(sql):
        return f"{insert[1]} SELECT {insert[2]} FROM guard{insert[3] or ''}"
    if sql.startswith(("DELETE FROM resumegate_", "UPDATE resumegate_")):
        return f"{sql} AND {_PASSED}"
    raise Unsupported(f"the gate cannot fence this statement of the saver's: {sql}")


@lru_cache(maxsize=256)
def _joined(guard: str, *also: str) -> str:
    writes = "".join(f", w{at} AS ({_if_passed(sql)})" for at, sql in enumerate(also))
    return f"WITH guard AS ({guard}){writes} SELECT {_PASSED}, {_DURABLY}"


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


def _refuse_transaction(connection: Any) -> None:
    """Only a pool's connections may lack autocommit, and those are shared with nobody."""
    if connection.autocommit and connection.pgconn.transaction_status == TransactionStatus.INTRANS:
        raise InTransaction


def run_on(cur: Any, statements: Sequence[Statement], alone: bool, pipe: Any = None) -> list[Row]:
    """`Postgres._run` on a cursor, whose connection may be in a pipeline."""
    cur.row_factory = tuple_row
    if alone:
        _refuse_transaction(cur.connection)

    def run(statement: Statement) -> list[Row]:
        cursor, sql = _quickest(cur, statement)
        try:
            cursor.execute(sql, statement.params)
        finally:
            if pipe:
                pipe.sync()
        return cursor.fetchall() if cursor.pgresult.nfields else []

    if len(statements) == 1:
        rows = run(statements[0])
        if alone:
            _refuse_transaction(cur.connection)  # Another thread may have begun one since.
        return rows
    with cur.connection.transaction():
        run(_BOUND_IDLING)
        rows = run(statements[0])
        for statement in statements[1:] if rows[0][0] else ():
            run(statement)
        return rows


async def arun_on(
    cur: Any, statements: Sequence[Statement], alone: bool, pipe: Any = None
) -> list[Row]:
    cur.row_factory = tuple_row
    if alone:
        _refuse_transaction(cur.connection)

    async def run(statement: Statement) -> list[Row]:
        cursor, sql = _quickest(cur, statement)
        try:
            await cursor.execute(sql, statement.params)
        finally:
            if pipe:
                await pipe.sync()
        return await cursor.fetchall() if cursor.pgresult.nfields else []

    if len(statements) == 1:
        rows = await run(statements[0])
        if alone:
            _refuse_transaction(cur.connection)
        return rows
    async with cur.connection.transaction():
        await run(_BOUND_IDLING)
        rows = await run(statements[0])
        for statement in statements[1:] if rows[0][0] else ():
            await run(statement)
        return rows


class Postgres(Database):
    can_be_nested = True

    @abstractmethod
    async def _run(self, statements: Sequence[Statement], alone: bool = False) -> list[Row]:
        """Run the statements as one transaction, and return the rows of the first."""

    async def migrate(self, prefix: str) -> int:
        is_own, table = prefix == schema.OWN, f"{prefix}schema"
        found = await self.query(Statement(_FIND_OWN if is_own else _FIND_BESIDE_SAVER, (table,)))
        if not found:
            raise Unsupported("the saver has no tables on this search_path: call its setup() first")
        current = Statement(f"SELECT max(version) FROM {table}")
        version: int = (await self.query(current))[0][0] if found[0][0] else 0
        if version >= schema.VERSION:
            return version
        try:
            for statements in schema.migrations("postgres", prefix, version):
                script = ";\n".join(statements if is_own else [_BESIDE_SAVER, *statements])
                await self._retrying([Statement(_MIGRATE.format(script))], True)
        except InsufficientPrivilege as error:
            flags = " --approvals" * is_own + (f" --from {version}" if version else "")
            owner = "a role that may" if is_own else "the owner of the saver's tables"
            raise Unsupported(
                f"this role may not {'upgrade' if version else 'make'} the gate's tables "
                f"({error.diag.message_primary}). As {owner}, call setup() "
                f"or run the script that `resumegate ddl postgres{flags}` prints"
            ) from None
        return int((await self.query(current))[0][0])

    async def query(self, statement: Statement) -> list[Row]:
        return await self.on_loop(self._run([statement]))

    async def commit(
        self, guard: Statement, also: Sequence[Statement] = (), *, alone: bool = False
    ) -> bool:
        try:
            return bool((await self._retrying(_as_statements(guard, also), alone))[0][0])
        except UniqueViolation as error:
            raise Conflict from error

    async def _retrying(self, statements: Sequence[Statement], alone: bool) -> list[Row]:
        for _ in range(_ATTEMPTS - 1):
            try:
                return await self.on_loop(self._run(statements, alone))
            except (SerializationFailure, DeadlockDetected):
                continue  # Above READ COMMITTED, or in a migration, meeting a writer is an error.
        return await self.on_loop(self._run(statements, alone))
