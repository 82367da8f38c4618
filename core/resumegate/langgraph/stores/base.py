"""A database reached through a saver's own connection, with the fence inside its writes."""

from __future__ import annotations

import copy
import os
from abc import abstractmethod
from collections.abc import Iterable, Sequence
from contextlib import nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar

from resumegate.engine.errors import LeaseLost, Unsupported
from resumegate.engine.store.database import Database, Statement
from resumegate.engine.store.records import ThreadRow


@dataclass
class FencedWrite:
    """One of the saver's writes, to be committed only if `guard` changes a row."""

    store: Store
    guard: Statement
    also: Sequence[Statement]
    guarded: bool = False
    record_only: bool = False
    """Async hooks then leave the write's statements in `also`, and commit nothing."""

    def settle(self, passed: bool) -> None:
        self.guarded = True
        if not passed:
            raise LeaseLost("the run was taken over or cancelled, so this write was refused")


fenced_write: ContextVar[FencedWrite | None] = ContextVar("resumegate_write", default=None)


class Recorder:
    """Stands in for a saver, or for its cursor, and collects the statements of a write."""

    def __init__(self, saver: Any, statements: Sequence[Statement] = ()) -> None:
        self._saver = saver
        self.statements = list(statements)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._saver, name)

    def cursor(self, **_: Any) -> nullcontext[Recorder]:
        return nullcontext(self)

    _cursor = cursor

    def execute(self, sql: str, params: Sequence[Any] = ()) -> Any:
        self.statements.append(Statement(sql, params))

    def executemany(self, sql: str, rows: Iterable[Sequence[Any]]) -> Any:
        self.statements.extend(Statement(sql, row) for row in rows)


_HOOKED = "_resumegate_hooked"


@cache
def _hooked_class(saver_class: type, store_class: type[Store]) -> type:
    if hasattr(saver_class, _HOOKED):
        return saver_class
    members = {_HOOKED: True, "__module__": saver_class.__module__}
    return type(saver_class.__name__, (saver_class,), members | store_class.hooks(saver_class))


class Store(Database):
    writes_table: ClassVar[str]
    tables_see_deletes: ClassVar[bool] = True
    """Whether deleting a thread's checkpoints fires the gate's trigger."""

    def __init__(self, saver: Any) -> None:
        self.saver = saver
        self.pid = None if self.has_pool() else os.getpid()
        # The twin shares the saver's attributes and overrides, and adds the fence underneath them.
        classes: tuple[type, type] = type(saver), type(self)
        self._twin: Any = object.__new__(_hooked_class(*classes))
        self._twin.__dict__ = saver.__dict__

    @staticmethod
    @abstractmethod
    def hooks(saver_class: Any) -> dict[str, Any]:
        """Members for a subclass of the saver whose writes obey `fenced_write`."""

    def with_saver(self, saver: Any) -> Store:
        """The same store, for a copy of the saver that has another serializer."""
        other = copy.copy(self)
        Store.__init__(other, saver)
        return other

    async def read(self, config: Any) -> Any:
        return await self._read_from(self.saver, config)

    async def _read_from(self, saver: Any, config: Any) -> Any:
        if self.loop is None:
            return saver.get_tuple(config)
        return await self.on_loop(saver.aget_tuple(config))

    async def read_with_row(self, config: Any) -> tuple[ThreadRow, Any] | None:
        """The thread's row and its checkpoint from one statement, if it has both and we can."""
        return None

    async def delete_thread(self, thread_id: str) -> None:
        if self.loop is None:
            self.saver.delete_thread(thread_id)
        else:
            await self.on_loop(self.saver.adelete_thread(thread_id))

    async def namespaces(self, thread_id: str) -> list[str]:
        """Where the thread's subgraphs have checkpoints."""
        sql = "SELECT DISTINCT checkpoint_ns FROM checkpoints WHERE thread_id = ?"
        return sorted(ns for (ns,) in await self.query(Statement(sql, (thread_id,))) if ns)

    async def was_answered(self, thread_id: str) -> bool:
        """Whether LangGraph has stored any answer on this thread."""
        table = self.writes_table
        sql = f"SELECT 1 FROM {table} WHERE thread_id = ? AND channel = '__resume__' LIMIT 1"
        return bool(await self.query(Statement(sql, (thread_id,))))

    async def rowless_threads(self) -> list[str]:
        """Those that have only ever run without the gate."""
        sql = (
            "SELECT thread_id FROM (SELECT DISTINCT thread_id FROM checkpoints) ids WHERE NOT "
            "EXISTS (SELECT 1 FROM resumegate_threads gated WHERE gated.thread_id = ids.thread_id)"
        )
        return [thread_id for (thread_id,) in await self.query(Statement(sql))]

    async def write(
        self, method: str, args: Sequence[Any], guard: Statement, also: Sequence[Statement] = ()
    ) -> Any:
        """Call the saver's `put` or `put_writes` with the guard inside its transaction."""
        if self.loop is not None:
            method = f"a{method}"
        if method in self.saver.__dict__:
            # A wrapper set on the instance calls the original, never the twin, so the original
            # needs the hooks too. They do nothing outside a gated write.
            self.saver.__class__ = type(self._twin)
        write = FencedWrite(self, guard, also)
        reset = fenced_write.set(write)
        try:
            result = getattr(self._twin, method)(*args)
            if self.loop is not None:
                result = await result
        finally:
            fenced_write.reset(reset)
        if not write.guarded:
            raise Unsupported(
                f"{type(self.saver).__name__}.{method} did not write through the stock method, "
                "so the gate could not fence it"
            )
        return result

    def has_async_methods(self) -> bool:
        return self.loop is not None

    def has_pool(self) -> bool:
        return hasattr(getattr(self.saver, "conn", None), "getconn")

    def is_stock(self) -> bool:
        """Whether this is a saver as shipped. An override must see each write committed."""
        saver = self.saver
        stock = type(saver).__module__.startswith("langgraph.") and not hasattr(saver, _HOOKED)
        return stock and not vars(saver).keys() & {"put", "put_writes", "aput", "aput_writes"}

    async def statements_of(self, put_writes_args: Sequence[Any]) -> list[Statement]:
        """What a stock `put_writes` would run, without running it."""
        if self.loop is None:
            recorder = Recorder(self.saver)
            type(self.saver).put_writes(recorder, *put_writes_args)
            return recorder.statements
        write = FencedWrite(self, Statement(""), (), record_only=True)
        reset = fenced_write.set(write)
        try:
            await self._twin.aput_writes(*put_writes_args)
        finally:
            fenced_write.reset(reset)
        return list(write.also)
