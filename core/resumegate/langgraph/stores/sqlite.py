"""The fence for SqliteSaver and AsyncSqliteSaver."""

from __future__ import annotations

import sqlite3
import time
from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from langgraph.checkpoint.sqlite import SqliteSaver

from resumegate.engine.store import sqlite
from resumegate.engine.store.database import Row, Statement
from resumegate.langgraph.stores.base import FencedWrite, Store, fenced_write

T = TypeVar("T")

_SETUP_PATIENCE_S = 30


class SqliteStore(Store):
    writes_table = "writes"

    @staticmethod
    def hooks(saver_class: Any) -> dict[str, Any]:
        @contextmanager
        def cursor(saver: Any, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
            write = fenced_write.get()
            if write is None or not transaction:
                with saver_class.cursor(saver, transaction) as cur:
                    yield cur
                return
            # The stock cursor commits even after an error, so it is not given the transaction.
            with saver_class.cursor(saver, False) as cur, sqlite.transaction(cur.connection):
                write.settle(sqlite.guarded(cur.connection, write.guard, write.also))
                yield cur

        return {"cursor": cursor}

    async def _run(self, work: Callable[..., T], *args: Any) -> T:
        with self.saver.lock:
            return work(self.saver.conn, *args)

    async def _set_up_saver(self) -> None:
        with self.saver.lock:
            self.saver.setup()

    async def migrate(self, prefix: str) -> int:
        # Switching a new file to WAL fails at once, without waiting, if another process is at it.
        deadline = time.monotonic() + _SETUP_PATIENCE_S
        while True:
            try:
                await self._set_up_saver()
                return await self._run(sqlite.migrate, prefix)
            except sqlite3.OperationalError as error:
                if "locked" not in str(error) or time.monotonic() > deadline:
                    raise
                await self.sleep(0.01)

    async def query(self, statement: Statement) -> list[Row]:
        return await self._run(sqlite.query, statement)

    async def commit(
        self, guard: Statement, also: Sequence[Statement] = (), *, alone: bool = False
    ) -> bool:
        return await self._run(sqlite.commit, guard, also, alone)

    async def touch(self, guard: Statement) -> bool:
        return await self._run(sqlite.touch, guard)

    async def scrub(self) -> None:
        await self._run(sqlite.scrub)


class AsyncSqliteStore(SqliteStore):
    def __init__(self, saver: Any) -> None:
        super().__init__(saver)
        self.loop = saver.loop

    @staticmethod
    def hooks(saver_class: Any) -> dict[str, Any]:
        def get_conn(saver: Any) -> Any:
            conn, write = saver.__dict__["conn"], fenced_write.get()
            return conn if write is None else _Recorder(conn, write)

        def set_conn(saver: Any, conn: Any) -> None:
            saver.__dict__["conn"] = conn

        return {"conn": property(get_conn, set_conn)}

    async def _run(self, work: Callable[..., T], *args: Any) -> T:
        async def locked() -> T:
            async with self.saver.lock:
                return await _in_its_thread(self.saver.__dict__["conn"], work, *args)

        return await self.on_loop(locked())

    async def read(self, config: Any) -> Any:
        """The sync saver reads the same tables, in one job where aiosqlite would take six."""

        def get_tuple(conn: sqlite3.Connection) -> Any:
            reader = SqliteSaver(conn, serde=self.saver.serde)
            reader.is_setup = True
            return reader.get_tuple(config)

        if self.is_stock() and self.saver.is_setup and "aget_tuple" not in vars(self.saver):
            return await self._run(get_tuple)
        return await super().read(config)

    async def _set_up_saver(self) -> None:
        await self.on_loop(self.saver.setup())


async def _in_its_thread(conn: Any, work: Callable[..., T], *args: Any) -> T:
    """A whole transaction is one job for aiosqlite, so cancelling a task cannot leave it open."""
    result: T = await conn._execute(work, conn._conn, *args)
    return result


class _Recorder:
    """Stands in for an aiosqlite connection or cursor: holds inserts back until `commit`."""

    def __init__(self, conn: Any, write: FencedWrite) -> None:
        self._conn = conn
        self._write = write
        self._reader: Any = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._reader or self._conn, name)

    def __await__(self) -> Generator[Any, None, _Recorder]:
        return self.__aenter__().__await__()

    async def __aenter__(self) -> _Recorder:
        return self

    async def __aexit__(self, *_: object) -> None:
        if self._reader:
            await self._reader.close()

    def __aiter__(self) -> Any:
        return self._reader.__aiter__()

    def cursor(self) -> _Recorder:
        return _RecordingCursor(self._conn, self._write)

    def execute(self, sql: str, params: Sequence[Any] = ()) -> Any:
        if sql.lstrip().upper().startswith("INSERT"):
            return self.executemany(sql, [params])
        return self._pass_on(sql, params)

    def _pass_on(self, sql: str, params: Sequence[Any]) -> Any:
        return self._conn.execute(sql, params)

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> _Recorder:
        self._write.also = [*self._write.also, *(Statement(sql, row) for row in rows)]
        return self

    async def commit(self) -> None:
        write = self._write
        if write.record_only:
            return
        also, write.also = write.also, ()
        write.settle(await _in_its_thread(self._conn, sqlite.commit, write.guard, also))


class _RecordingCursor(_Recorder):
    async def _pass_on(self, sql: str, params: Sequence[Any]) -> Any:
        self._reader = await self._conn.execute(sql, params)
        return self
