"""Opens the store that `Approvals` is given, and is that store for a SQLite file."""

from __future__ import annotations

import os
import re
import sqlite3
import threading
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from resumegate.engine import sqlite
from resumegate.engine.database import Database, Row, Statement, off_loop
from resumegate.engine.errors import Unsupported
from resumegate.engine.schema import of_approvals

T = TypeVar("T")

# libpq's keywords come in any order. One taken for a path would give each machine its own gate.
POSTGRES = re.compile(
    r"(?s)\s*(postgres(ql)?://|(\w+\s*=.*\s)?(host|hostaddr|dbname|user|port|service)\s*=)"
)

_BUSY_S = 30


class OwnDatabase(Database):
    def close(self) -> None:
        """Close what this process has opened."""


def open_store(store: Any) -> OwnDatabase:
    is_pool = hasattr(store, "getconn") and hasattr(store, "connection")
    if is_pool or (isinstance(store, str) and POSTGRES.match(store)):
        try:
            from resumegate.approvals.postgres import open_postgres
        except ImportError as error:
            raise Unsupported(f"Postgres needs psycopg[binary,pool] installed: {error}") from None
        return open_postgres(store)
    path = os.fspath(store) if isinstance(store, (str, os.PathLike)) else ""
    path = path.removeprefix("sqlite:///")
    if not path or "://" in path:
        raise Unsupported(
            "Approvals takes the path of a SQLite file, a URL that starts with postgresql://, or "
            "a psycopg connection pool"
        )
    return _Sqlite(path)


def renamed(statement: Statement) -> Statement:
    return Statement(of_approvals(statement.sql), statement.params)


class _Sqlite(OwnDatabase):
    def __init__(self, path: str) -> None:
        # A later change of directory must not lead to another file, where nothing is answered.
        self._path = path if path == ":memory:" else os.path.realpath(path)
        # By process, because neither may be used on both sides of a fork.
        self._locks: dict[int, threading.Lock] = {}
        self._connections: dict[int, sqlite3.Connection] = {}

    def _using(self, work: Callable[[sqlite3.Connection], T]) -> T:
        pid = os.getpid()
        with self._locks.setdefault(pid, threading.Lock()):
            if pid not in self._connections:
                self._connections[pid] = self._connect()
            return work(self._connections[pid])

    def _connect(self) -> sqlite3.Connection:
        deadline = time.monotonic() + _BUSY_S
        while True:
            try:
                conn = sqlite3.connect(
                    self._path, _BUSY_S, isolation_level=None, check_same_thread=False
                )
                conn.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL")
                return conn
            except sqlite3.DatabaseError as error:
                # Workers that switch a new file to WAL together are not made to wait by SQLite.
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise type(error)(f"cannot open {self._path}: {error}") from None
                time.sleep(0.01)

    async def migrate(self) -> int:
        return await off_loop(self._using, lambda conn: sqlite.migrate(conn, approvals=True))

    async def query(self, statement: Statement) -> list[Row]:
        return await off_loop(self._using, lambda conn: sqlite.query(conn, renamed(statement)))

    async def commit(
        self, guard: Statement, also: Sequence[Statement] = (), *, alone: bool = False
    ) -> bool:
        guard, *others = map(renamed, (guard, *also))
        return await off_loop(self._using, lambda conn: sqlite.commit(conn, guard, others))

    def close(self) -> None:
        with self._locks.setdefault(os.getpid(), threading.Lock()):
            if conn := self._connections.pop(os.getpid(), None):
                conn.close()
