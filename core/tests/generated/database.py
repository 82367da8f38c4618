"""A stock saver whose connection offers a chance to be killed around each write."""

import asyncio
import sqlite3
from functools import partial

import aiosqlite
import psycopg
from langgraph.checkpoint.postgres import PostgresSaver
from langgraph.checkpoint.postgres.aio import AsyncPostgresSaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver

_EXPIRE = "UPDATE resumegate_threads SET expires_ms = 0 WHERE thread_id = '{}'"
# A killed worker's last statement may still be running. Its lock goes when that has ended.
_AWAIT_THE_DEAD = "SELECT pg_advisory_lock(hashtext('{}'))"


class Database:
    """One worker's connection, which ends with its process."""

    def __init__(self, folder, dsn, is_async, at_store):
        self.thread_id = folder.name
        self._loop = asyncio.new_event_loop() if is_async else None
        opening = self._postgres(dsn, at_store) if dsn else self._sqlite(folder / "db", at_store)
        self.saver = (self._loop or asyncio.new_event_loop()).run_until_complete(opening)
        if dsn:
            self._execute(_AWAIT_THE_DEAD.format(self.thread_id))

    def wait(self, work):
        return self._loop.run_until_complete(work)

    def call(self, graph, method, *args, **options):
        """A method of the graph, or on an async saver its async twin."""
        if self._loop:
            return self.wait(getattr(graph, f"a{method}")(*args, **options))
        return getattr(graph, method)(*args, **options)

    def each(self, graph, method, *args, **options):
        """Like `call`, for a method that yields. Closing this closes that."""
        if not self._loop:
            yield from getattr(graph, method)(*args, **options)
            return
        items, end = getattr(graph, f"a{method}")(*args, **options), object()
        try:
            while (item := self.wait(anext(items, end))) is not end:
                yield item
        finally:
            self.wait(items.aclose())

    def expire_lease(self):
        """Stands for waiting until a dead worker's lease has run out."""
        self._execute(_EXPIRE.format(self.thread_id))

    def _execute(self, statement):
        for step in (partial(self.saver.conn.execute, statement), self.saver.conn.commit):
            self.wait(_awaited(step())) if self._loop else step()

    async def _sqlite(self, path, at_store):
        class Connection(sqlite3.Connection):
            def __init__(self, *args, **options):
                super().__init__(*args, **options)
                self.execute("PRAGMA synchronous = OFF")  # A killed process loses nothing by it.
                self.set_trace_callback(lambda s: s.startswith(("BEGIN", "COMMIT")) and at_store())

        if self._loop:
            return AsyncSqliteSaver(await aiosqlite.connect(path, factory=Connection))
        return SqliteSaver(sqlite3.connect(path, check_same_thread=False, factory=Connection))

    async def _postgres(self, dsn, at_store):
        def around(query):
            if not str(query).lstrip().upper().startswith("SELECT"):
                at_store()

        class Cursor(psycopg.Cursor):
            def execute(self, query, *args, **options):
                around(query)
                super().execute(query, *args, **options)
                around(query)
                return self

        class AsyncCursor(psycopg.AsyncCursor):
            async def execute(self, query, *args, **options):
                around(query)
                await super().execute(query, *args, **options)
                around(query)
                return self

        if self._loop:
            connect = psycopg.AsyncConnection.connect
            conn = await connect(dsn, autocommit=True, cursor_factory=AsyncCursor)
            return AsyncPostgresSaver(conn)
        return PostgresSaver(psycopg.connect(dsn, autocommit=True, cursor_factory=Cursor))


async def _awaited(awaitable):
    return await awaitable
