"""The store of `Approvals` on Postgres: by URL, or through the application's own pool."""

from __future__ import annotations

import asyncio
import os
import threading
import weakref
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import AsyncConnectionPool, ConnectionPool

from resumegate.approvals.stores import OwnDatabase, renamed
from resumegate.engine.database import Row, Statement, is_blocking, off_loop
from resumegate.engine.errors import Unsupported
from resumegate.engine.postgres import Postgres, arun_on, run_on

_MOST_CONNECTIONS = 10
# Unless the URL has its own, so that a server that is cut off gives an error and not a hang.
_LIMITS = {"connect_timeout": 10, "tcp_user_timeout": 30_000, "keepalives_idle": 10}


def open_postgres(store: Any) -> OwnDatabase:
    if isinstance(store, str):
        return _ByUrl(store)
    return _AsyncPool(store) if isinstance(store, AsyncConnectionPool) else _Pool(store)


class _Pool(Postgres, OwnDatabase):
    approvals = True

    def __init__(self, pool: Any) -> None:
        self._given = pool

    def _pool(self) -> Any:
        return self._given

    async def _run(self, statements: Sequence[Statement], alone: bool = False) -> list[Row]:
        def run() -> list[Row]:
            with self._pool().connection() as conn, conn.cursor() as cur:
                return run_on(cur, list(map(renamed, statements)), alone)

        return await off_loop(run)


class _ByUrl(_Pool):
    def __init__(self, url: str) -> None:
        try:
            self._options: dict[str, Any] = {**_LIMITS, **conninfo_to_dict(url)}
        except psycopg.ProgrammingError:
            # libpq's own message quotes the text, password and all.
            raise Unsupported("the Postgres URL cannot be read. Is its password escaped?") from None
        # Without prepared statements it works behind PgBouncer too.
        self._options |= {"autocommit": True, "prepare_threshold": None}
        self._lock = threading.Lock()
        self._pools: dict[int, ConnectionPool] = {}  # By process: a pool does not survive a fork.
        weakref.finalize(self, _close, self._pools)

    def _pool(self) -> ConnectionPool:
        if pool := self._pools.get(os.getpid()):
            return pool
        # A pool hides why it cannot connect, and only times out.
        psycopg.connect(**self._options).close()
        with self._lock:
            if os.getpid() not in self._pools:
                self._pools[os.getpid()] = ConnectionPool(
                    kwargs=self._options,
                    min_size=1,
                    max_size=_MOST_CONNECTIONS,
                    check=ConnectionPool.check_connection,
                    timeout=10,
                    open=True,
                )
            return self._pools[os.getpid()]

    def close(self) -> None:
        _close(self._pools)


def _close(pools: dict[int, ConnectionPool]) -> None:
    if pool := pools.pop(os.getpid(), None):
        pool.close()


class _AsyncPool(_Pool):
    async def query(self, statement: Statement) -> list[Row]:
        # Every use begins with a read, which tells us where the pool's connections live.
        if self.loop is None and is_blocking():
            raise Unsupported("the pool is async, so begin with `await approvals.asetup()`")
        self.loop = self.loop or asyncio.get_running_loop()
        return await super().query(statement)

    async def _run(self, statements: Sequence[Statement], alone: bool = False) -> list[Row]:
        async with self._given.connection() as conn, conn.cursor() as cur:
            return await arun_on(cur, list(map(renamed, statements)), alone)
