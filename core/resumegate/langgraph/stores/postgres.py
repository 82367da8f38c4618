"""The fence for PostgresSaver and AsyncPostgresSaver."""

from __future__ import annotations

from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from typing import Any

from resumegate.engine.database import Row, Statement
from resumegate.engine.errors import Unsupported
from resumegate.engine.postgres import Postgres, arun_on, run_on
from resumegate.langgraph.stores.base import Recorder, Store, fenced_write


class _AsyncRecorder(Recorder):
    async def execute(self, sql: str, params: Sequence[Any] = ()) -> None:
        super().execute(sql, params)

    async def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        super().executemany(sql, rows)


class PostgresStore(Postgres, Store):
    writes_table = "checkpoint_writes"

    def __init__(self, saver: Any) -> None:
        if getattr(saver.conn, "autocommit", True) is False:
            raise Unsupported(
                "the saver's connection never commits, so no other worker would see its lease: "
                "connect with autocommit=True"
            )
        super().__init__(saver)

    @staticmethod
    def hooks(saver_class: Any) -> dict[str, Any]:
        @contextmanager
        def cursor(saver: Any, *, pipeline: bool = False) -> Iterator[Any]:
            write = fenced_write.get()
            if write is None or not pipeline:
                with saver_class._cursor(saver, pipeline=pipeline) as cur:
                    yield cur
                return
            yield (recorder := Recorder(None, write.also))
            write.settle(write.store.block(write.store.commit(write.guard, recorder.statements)))

        return {"_cursor": cursor}

    async def _run(self, statements: Sequence[Statement], alone: bool = False) -> list[Row]:
        with self.saver._cursor() as cur:
            return run_on(cur, statements, alone, self.saver.pipe)


class AsyncPostgresStore(PostgresStore):
    def __init__(self, saver: Any) -> None:
        super().__init__(saver)
        self.loop = saver.loop

    @staticmethod
    def hooks(saver_class: Any) -> dict[str, Any]:
        @asynccontextmanager
        async def cursor(saver: Any, *, pipeline: bool = False) -> AsyncIterator[Any]:
            write = fenced_write.get()
            if write is None or not pipeline:
                async with saver_class._cursor(saver, pipeline=pipeline) as cur:
                    yield cur
                return
            yield (recorder := _AsyncRecorder(None, write.also))
            if write.record_only:
                write.also = recorder.statements
            else:
                write.settle(await write.store.commit(write.guard, recorder.statements))

        return {"_cursor": cursor}

    async def _run(self, statements: Sequence[Statement], alone: bool = False) -> list[Row]:
        async with self.saver._cursor() as cur:
            return await arun_on(cur, statements, alone, self.saver.pipe)
