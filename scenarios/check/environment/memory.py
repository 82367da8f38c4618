"""A `store` for a graph that has none, as the Agent Server gives one. All workers share it."""

import asyncio
import sqlite3
import threading
import time
from collections.abc import Iterable
from typing import Any

from langgraph.store.base import BaseStore, Op, Result

from resumebench.scenarios.subjects.interface import Setup

_SET_UP_S = 20
_LOCK = "SELECT pg_try_advisory_lock(hashtext(current_schema() || ' store')) AS mine"


class SharedMemory(BaseStore):
    """It opens at its first use, since most graphs have no use for it."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._store: BaseStore | None = None
        self._lock = threading.Lock()

    def batch(self, ops: Iterable[Op]) -> list[Result]:
        with self._lock:
            opening = {"sqlite": _sqlite, "mongodb": _mongodb}.get(self._setup.backend, _postgres)
            self._store = self._store or opening(self._setup.address)
            return self._store.batch(ops)

    async def abatch(self, ops: Iterable[Op]) -> list[Result]:
        return await asyncio.to_thread(self.batch, ops)


def _sqlite(address: str) -> BaseStore:
    from langgraph.store.sqlite import SqliteStore

    connection = sqlite3.connect(
        f"{address}.memory", _SET_UP_S, isolation_level=None, check_same_thread=False
    )
    store = SqliteStore(connection)
    # Racers come here at once. The lock is another file's, as `setup` commits along the way.
    turn = sqlite3.connect(f"{address}.turn", _SET_UP_S, isolation_level=None)
    try:
        turn.execute("BEGIN EXCLUSIVE")
        store.setup()
    finally:
        turn.close()
    return store


def _mongodb(address: str) -> BaseStore:
    from langgraph.store.mongodb import MongoDBStore
    from pymongo import MongoClient

    store: BaseStore = MongoDBStore(MongoClient(address).get_default_database()["memory"])
    return store


def _postgres(address: str) -> BaseStore:
    import psycopg
    from langgraph.store.postgres import PostgresStore
    from psycopg.rows import dict_row

    connection: Any = psycopg.connect(address, autocommit=True, row_factory=dict_row)
    # To wait for the lock inside the server would block the holder's CREATE INDEX CONCURRENTLY.
    until_s = time.monotonic() + _SET_UP_S
    while not connection.execute(_LOCK).fetchone()["mine"] and time.monotonic() < until_s:
        time.sleep(0.01)
    store = PostgresStore(connection)
    store.setup()
    connection.execute("SELECT pg_advisory_unlock_all()")
    return store
