"""The store of `Approvals` on Postgres: by URL, or through the application's own pool."""

from __future__ import annotations

import asyncio
import os
import select
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus
from psycopg_pool import AsyncConnectionPool, PoolTimeout

from resumegate.engine.errors import Unsupported
from resumegate.engine.store.database import Database, Row, Statement, is_blocking, off_loop
from resumegate.engine.store.postgres import Postgres, arun_on, run_on

_MOST_CONNECTIONS, _WAIT_S = 10, 30
# Unless the URL has its own, so that a server that is cut off gives an error and not a hang.
_LIMITS = {"connect_timeout": 10, "tcp_user_timeout": 30_000, "keepalives_idle": 10}


def open_postgres(store: Any) -> Database:
    if isinstance(store, str):
        return _ByUrl(store)
    return _AsyncPool(store) if isinstance(store, AsyncConnectionPool) else _Pool(store)


class _Pool(Postgres):
    def __init__(self, pool: Any) -> None:
        self._pool = pool

    def _connection(self) -> AbstractContextManager[Any]:
        connection: AbstractContextManager[Any] = self._pool.connection()
        return connection

    async def _run(self, statements: Sequence[Statement], alone: bool = False) -> list[Row]:
        def run() -> list[Row]:
            with self._connection() as conn, conn.cursor() as cur:
                return run_on(cur, statements, alone)

        return await off_loop(run)


class _AsyncPool(_Pool):
    async def query(self, statement: Statement) -> list[Row]:
        # Every use begins with a read, which tells us where the pool's connections live.
        if self.loop is None and is_blocking():
            raise Unsupported("the pool is async, so begin with `await approvals.asetup()`")
        self.loop = self.loop or asyncio.get_running_loop()
        return await super().query(statement)

    async def _run(self, statements: Sequence[Statement], alone: bool = False) -> list[Row]:
        async with self._pool.connection() as conn, conn.cursor() as cur:
            return await arun_on(cur, statements, alone)


class _ByUrl(_Pool):
    def __init__(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = {**_LIMITS, **conninfo_to_dict(url)}
        except psycopg.ProgrammingError:
            # libpq's own message quotes the text, password and all.
            raise Unsupported("the Postgres URL cannot be read. Is its password escaped?") from None
        # Without prepared statements it works behind PgBouncer too.
        self._options |= {"autocommit": True, "prepare_threshold": None}
        self._by_process: dict[int, _Connections] = {}
        weakref.finalize(self, _close, self._by_process)

    def check_process(self) -> None:
        """Each process has connections of its own."""

    def _connection(self) -> AbstractContextManager[Any]:
        pid = os.getpid()
        ours = self._by_process.get(pid) or self._by_process.setdefault(pid, _Connections())
        return ours.one(self._options)

    def close(self) -> None:
        _close(self._by_process)


class _Connections:
    """psycopg's pool would hide why it cannot connect, and after a restart of the server it sleeps
    longer after each dead connection, until it times out."""

    def __init__(self) -> None:
        self.idle: list[psycopg.Connection[Any]] = []
        self._free = threading.BoundedSemaphore(_MOST_CONNECTIONS)

    @contextmanager
    def one(self, options: dict[str, Any]) -> Iterator[psycopg.Connection[Any]]:
        if not self._free.acquire(timeout=_WAIT_S):
            raise PoolTimeout(f"the gate's connections have all been in use for {_WAIT_S} s")
        try:
            conn = self._live_one() or psycopg.connect(**options)
            try:
                yield conn
            finally:
                is_sound = conn.info.transaction_status == TransactionStatus.IDLE
                self.idle.append(conn) if is_sound else conn.close()
        finally:
            self._free.release()

    def _live_one(self) -> psycopg.Connection[Any] | None:
        """A server writes to an idle connection only to end it."""
        while True:
            try:
                conn = self.idle.pop()
            except IndexError:
                return None
            incoming = select.poll()
            incoming.register(conn.fileno(), select.POLLIN)
            if not incoming.poll(0):
                return conn
            conn.close()


def _close(by_process: dict[int, _Connections]) -> None:
    if connections := by_process.pop(os.getpid(), None):
        for conn in connections.idle:
            conn.close()
