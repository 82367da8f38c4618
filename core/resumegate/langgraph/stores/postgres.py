"""The fence for PostgresSaver and AsyncPostgresSaver."""

from __future__ import annotations

import re
from collections.abc import AsyncIterator, Iterable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

from resumegate.engine.errors import Unsupported
from resumegate.engine.store.database import Row, Statement
from resumegate.engine.store.postgres import Postgres, arun_on, dialect, run_on
from resumegate.engine.store.records import ThreadRow
from resumegate.engine.store.tables import ROW, thread_row
from resumegate.langgraph.stores.base import Recorder, Store, fenced_write


class _AsyncRecorder(Recorder):
    async def execute(self, sql: str, params: Sequence[Any] = ()) -> None:
        super().execute(sql, params)

    async def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> None:
        super().executemany(sql, rows)


_rows_read: ContextVar[list[Any]] = ContextVar("resumegate_rows_read")


@cache
def _reading_rows(saver_class: Any) -> type:
    """A saver whose reads bring the gate's row along, which spares a round trip."""
    row = dialect(
        f"select (SELECT json_build_array({ROW}) FROM resumegate_threads gated "
        "WHERE gated.thread_id = checkpoints.thread_id) AS resumegate_row,"
    )

    def load(saver: Any, value: Any) -> Any:
        _rows_read.get().append(value.get("resumegate_row"))
        return saver_class._load_checkpoint_tuple(saver, value)

    select = getattr(saver_class, "SELECT_SQL", "")
    members = {
        "SELECT_SQL": re.sub(r"(?i)^\s*select\b", row, select),
        "_load_checkpoint_tuple": load,
    }
    return type(saver_class.__name__, (saver_class,), members)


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

    async def read_with_row(self, config: Any) -> tuple[ThreadRow, Any] | None:
        if not self.is_stock() or vars(self.saver).keys() & {"get_tuple", "aget_tuple"}:
            return None
        saver_class: type = type(self.saver)
        reader: Any = object.__new__(_reading_rows(saver_class))
        reader.__dict__ = self.saver.__dict__
        rows: list[Any] = []
        reset = _rows_read.set(rows)
        try:
            head = await self._read_from(reader, config)
        finally:
            _rows_read.reset(reset)
        return (thread_row(rows[0]), head) if rows and rows[0] else None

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
