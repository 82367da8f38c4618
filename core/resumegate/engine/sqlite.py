"""The gate's transactions on a SQLite connection. The caller keeps other threads off it."""

from __future__ import annotations

import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import lru_cache

from resumegate.engine import schema
from resumegate.engine.database import InTransaction, Row, Statement

_NOW = "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"


@lru_cache(maxsize=256)
def _dialect(sql: str) -> str:
    return sql.replace("{now}", _NOW)


def query(conn: sqlite3.Connection, statement: Statement) -> list[Row]:
    cursor = conn.cursor()
    cursor.row_factory = None
    return cursor.execute(_dialect(statement.sql), statement.params).fetchall()


@contextmanager
def transaction(conn: sqlite3.Connection) -> Iterator[None]:
    if not conn.in_transaction:
        conn.execute("BEGIN IMMEDIATE")
    try:
        yield
        conn.execute("COMMIT")
    except BaseException:
        if conn.in_transaction:
            conn.execute("ROLLBACK")
        raise


def guarded(conn: sqlite3.Connection, guard: Statement, also: Sequence[Statement]) -> bool:
    if not conn.execute(_dialect(guard.sql), guard.params).rowcount:
        return False
    for statement in also:
        conn.execute(_dialect(statement.sql), statement.params)
    return True


def commit(
    conn: sqlite3.Connection, guard: Statement, also: Sequence[Statement], alone: bool = False
) -> bool:
    if alone and conn.in_transaction:
        raise InTransaction
    with transaction(conn):
        return guarded(conn, guard, also)


def touch(conn: sqlite3.Connection, guard: Statement) -> bool:
    """One statement and no COMMIT, so that it cannot end a transaction that begins meanwhile."""
    if conn.in_transaction:
        raise InTransaction
    # Behind WITH, the driver does not take it for a write and opens no transaction for it.
    sql = f"WITH unused AS (SELECT 1) {guard.sql} RETURNING 1"
    return bool(query(conn, Statement(sql, guard.params)))


def migrate(conn: sqlite3.Connection, *, approvals: bool = False) -> int:
    named = schema.of_approvals if approvals else str
    table = named("resumegate_schema")
    if _version(conn, table) < schema.VERSION:
        with transaction(conn):
            for version in schema.migrations("sqlite", _version(conn, table), approvals=approvals):
                for sql in version:
                    conn.execute(named(sql))
    return _version(conn, table)


def _version(conn: sqlite3.Connection, table: str) -> int:
    if not query(conn, Statement("SELECT 1 FROM sqlite_master WHERE name = ?", (table,))):
        return 0
    return int(query(conn, Statement(f"SELECT max(version) FROM {table}"))[0][0])
