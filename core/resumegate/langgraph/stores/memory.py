"""The fence for InMemorySaver, whose gate keeps its tables in a SQLite database in memory."""

from __future__ import annotations

import sqlite3
import threading
import weakref
from collections.abc import Sequence
from typing import Any

from resumegate.engine.store import sqlite
from resumegate.engine.store.database import Row, Statement
from resumegate.langgraph.stores.base import FencedWrite, Store

# Every gate on one saver must see the same tables, and they go when it does.
_databases: dict[int, tuple[sqlite3.Connection, threading.RLock]] = {}
_opening = threading.Lock()


def _database_of(storage: object) -> tuple[sqlite3.Connection, threading.RLock]:
    conn = sqlite3.connect(":memory:", check_same_thread=False)
    conn.execute("CREATE TABLE checkpoints (thread_id TEXT)")  # The schema refers to it.
    at = id(storage)
    weakref.finalize(storage, lambda: _databases.pop(at)[0].close()).atexit = False
    return conn, threading.RLock()


class MemoryStore(Store):
    tables_see_deletes = False

    def __init__(self, saver: Any) -> None:
        super().__init__(saver)
        # Copies of a saver share its storage and its stack, and only the stack can be watched.
        with _opening:
            if id(saver.stack) not in _databases:
                _databases[id(saver.stack)] = _database_of(saver.stack)
        self._conn, self._lock = _databases[id(saver.stack)]

    @staticmethod
    def hooks(saver_class: Any) -> dict[str, Any]:
        return {}

    def check_process(self) -> None:
        """A forked worker has a copy of the runs, as it would without the gate."""

    async def migrate(self, prefix: str) -> int:
        with self._lock:
            return sqlite.migrate(self._conn, prefix)

    async def query(self, statement: Statement) -> list[Row]:
        with self._lock:
            return sqlite.query(self._conn, statement)

    async def commit(
        self, guard: Statement, also: Sequence[Statement] = (), *, alone: bool = False
    ) -> bool:
        with self._lock:
            return sqlite.commit(self._conn, guard, also)

    async def read(self, config: Any) -> Any:
        with self._lock:
            return self.saver.get_tuple(config)

    async def write(
        self, method: str, args: Sequence[Any], guard: Statement, also: Sequence[Statement] = ()
    ) -> Any:
        with self._lock, sqlite.transaction(self._conn):
            FencedWrite(self, guard, also).settle(sqlite.guarded(self._conn, guard, also))
            return getattr(self.saver, method)(*args)

    def has_async_methods(self) -> bool:
        return True

    def is_stock(self) -> bool:
        return False  # Its writes are no statements, so two cannot be joined.

    async def namespaces(self, thread_id: str) -> list[str]:
        return sorted(ns for ns in list(self.saver.storage.get(thread_id, ())) if ns)

    async def was_answered(self, thread_id: str) -> bool:
        stored = [rows for key, rows in list(self.saver.writes.items()) if key[0] == thread_id]
        return any(write[1] == "__resume__" for rows in stored for write in list(rows.values()))

    async def rowless_threads(self) -> list[str]:
        rows = await self.query(Statement("SELECT thread_id FROM resumegate_threads"))
        return sorted(set(map(str, list(self.saver.storage))) - {row[0] for row in rows})
