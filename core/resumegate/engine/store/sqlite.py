"""The gate's transactions on a SQLite connection. The caller keeps other threads off it."""

from __future__ import annotations

import os
import sqlite3
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import lru_cache

from resumegate.engine.store import schema
from resumegate.engine.store.database import Conflict, InTransaction, Row, Statement

_NOW = "CAST((julianday('now') - 2440587.5) * 86400000 AS INTEGER)"
_creating = threading.Lock()
_FULL, _SYNCHRONOUS = 2, Statement("PRAGMA synchronous")


@lru_cache(maxsize=256)
def _dialect(sql: str) -> str:
    return sql.replace("{now}", _NOW)


def create_privately(path: str) -> None:
    """Make the file, if it is new, for its owner alone. SQLite gives its other files that mode."""
    # Closing it would drop the locks of a thread that has connected meanwhile.
    with _creating, suppress(OSError):
        os.close(os.open(path, os.O_CREAT | os.O_EXCL, 0o600))


def query(conn: sqlite3.Connection, statement: Statement) -> list[Row]:
    cursor = conn.cursor()
    cursor.row_factory = None
    return cursor.execute(_dialect(statement.sql), statement.params).fetchall()


@contextmanager
def transaction(conn: sqlite3.Connection) -> Iterator[None]:
    """Below `synchronous = FULL` a power cut can undo a commit, so this raises it meanwhile."""
    level = _FULL if conn.in_transaction else query(conn, _SYNCHRONOUS)[0][0]
    if level < _FULL:
        conn.execute(f"PRAGMA synchronous = {_FULL}")
    try:
        if not conn.in_transaction:
            conn.execute("BEGIN IMMEDIATE")
        yield
        conn.execute("COMMIT")
    except BaseException:
        if conn.in_transaction:
            conn.execute("ROLLBACK")
        raise
    finally:
        if level < _FULL:
            conn.execute(f"PRAGMA synchronous = {level}")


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
    try:
        with transaction(conn):
            return guarded(conn, guard, also)
    except sqlite3.IntegrityError as error:
        if "UNIQUE" in str(error):
            raise Conflict from error
        raise


def scrub(conn: sqlite3.Connection) -> None:
    query(conn, Statement("PRAGMA wal_checkpoint(TRUNCATE)"))


def touch(conn: sqlite3.Connection, guard: Statement) -> bool:
    """One statement and no COMMIT, so that it cannot end a transaction that begins meanwhile."""
    if conn.in_transaction:
        raise InTransaction
    # Behind WITH, the driver does not take it for a write and opens no transaction for it.
    sql = f"WITH unused AS (SELECT 1) {guard.sql} RETURNING 1"
    return bool(query(conn, Statement(sql, guard.params)))


def migrate(conn: sqlite3.Connection, prefix: str) -> int:
    table = f"{prefix}schema"
    if _version(conn, table) < schema.VERSION:
        with transaction(conn):
            for version in schema.migrations("sqlite", prefix, _version(conn, table)):
                for sql in version:
                    conn.execute(sql)
    return _version(conn, table)


def _version(conn: sqlite3.Connection, table: str) -> int:
    if not query(conn, Statement("SELECT 1 FROM sqlite_master WHERE name = ?", (table,))):
        return 0
    return int(query(conn, Statement(f"SELECT max(version) FROM {table}"))[0][0])
