"""The store of `Approvals` in a SQLite file."""

from __future__ import annotations

import os
import sqlite3
import threading
import time
import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

from resumegate.engine.store import sqlite
from resumegate.engine.store.database import Database, Row, Statement, off_loop

T = TypeVar("T")

_BUSY_S = 30
_IN_MEMORY = ":memory:"
_PRAGMAS = "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA secure_delete = ON"


class SqliteFile(Database):
    def __init__(self, path: str) -> None:
        # A later change of directory must not lead to another file, where nothing is answered.
        self._path = path if path == _IN_MEMORY else os.path.realpath(path)
        self._lock = threading.RLock()
        self._conn: sqlite3.Connection | None = None
        if path != _IN_MEMORY:
            with _forking:
                _files.add(self)

    def _using(self, work: Callable[..., T], *args: Any) -> T:
        with self._lock:
            self.check_process()
            self._conn = self._conn or self._connect()
            return work(self._conn, *args)

    def _connect(self) -> sqlite3.Connection:
        deadline = time.monotonic() + _BUSY_S
        while True:
            try:
                if self._path != _IN_MEMORY:
                    sqlite.create_privately(self._path)
                conn = sqlite3.connect(
                    self._path, _BUSY_S, isolation_level=None, check_same_thread=False
                )
                conn.executescript(_PRAGMAS)
                return conn
            except sqlite3.DatabaseError as error:
                # Workers that switch a new file to WAL together are not made to wait by SQLite.
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise type(error)(f"cannot open {self._path}: {error}") from None
                time.sleep(0.01)

    async def migrate(self, prefix: str) -> int:
        return await off_loop(self._using, sqlite.migrate, prefix)

    async def query(self, statement: Statement) -> list[Row]:
        return await off_loop(self._using, sqlite.query, statement)

    async def commit(
        self, guard: Statement, also: Sequence[Statement] = (), *, alone: bool = False
    ) -> bool:
        return await off_loop(self._using, sqlite.commit, guard, also)

    async def scrub(self) -> None:
        await off_loop(self._using, sqlite.scrub)

    def close(self) -> None:
        with self._lock:
            if self._conn:
                self._conn.close()
            self._conn = self.pid = None


# A child that inherits an open file believes that it holds its parent's locks, and so does any
# connection that it opens later. So each file is closed for a fork, and opened again on next use.
_files: weakref.WeakSet[SqliteFile] = weakref.WeakSet()
_forking = threading.RLock()
_held = ExitStack()


def _before_fork() -> None:
    _forking.acquire()
    for file in list(_files):
        _held.enter_context(file._lock)
        file.close()


def _after_fork() -> None:
    _held.close()
    _forking.release()


os.register_at_fork(before=_before_fork, after_in_parent=_after_fork, after_in_child=_after_fork)
