"""What the gate needs of a database, reached through the saver's own connection.

The gate's logic is written once, as coroutines. A sync store's coroutines never suspend, so
`Store.block` runs them without an event loop.
"""

from __future__ import annotations

import asyncio
import copy
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache
from typing import Any, ClassVar, NamedTuple, TypeVar

from resumegate.errors import LeaseLost, Unsupported

T = TypeVar("T")
Row = tuple[Any, ...]


class Statement(NamedTuple):
    """SQL with `?` for each parameter and `{now}` for the database's clock in ms."""

    sql: str
    params: Sequence[Any] = ()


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


class Store(ABC):
    loop: asyncio.AbstractEventLoop | None = None
    writes_table: ClassVar[str]

    def __init__(self, saver: Any) -> None:
        self.saver = saver
        # The twin shares the saver's attributes and overrides, and adds the fence underneath them.
        classes: tuple[type, type] = type(saver), type(self)
        self._twin: Any = object.__new__(_hooked_class(*classes))
        self._twin.__dict__ = saver.__dict__

    @staticmethod
    @abstractmethod
    def hooks(saver_class: Any) -> dict[str, Any]:
        """Members for a subclass of the saver whose writes obey `fenced_write`."""

    @abstractmethod
    async def create_tables(self, statements: Sequence[str]) -> None:
        """Run `statements` unless the tables exist; safe when many processes do so at once."""

    @abstractmethod
    async def query(self, statement: Statement) -> list[Row]: ...

    @abstractmethod
    async def commit(self, guard: Statement, also: Sequence[Statement] = ()) -> bool:
        """In one transaction, run `guard`, and `also` if it changed a row. Say whether it did."""

    def with_saver(self, saver: Any) -> Store:
        """The same store, for a copy of the saver that has another serializer."""
        other = copy.copy(self)
        Store.__init__(other, saver)
        return other

    async def read(self, config: Any) -> Any:
        if self.loop is None:
            return self.saver.get_tuple(config)
        return await self.on_loop(self.saver.aget_tuple(config))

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

    def new_lock(self) -> AbstractAsyncContextManager[Any]:
        """A lock to be taken within `on_loop`."""
        return _ThreadLock() if self.loop is None else asyncio.Lock()

    async def sleep(self, seconds: float) -> None:
        if self.loop is not None and _running_loop() is self.loop:
            await asyncio.sleep(seconds)
        else:
            time.sleep(seconds)

    async def on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work` where the saver lives. From any other thread this blocks."""
        if self.loop is None or _running_loop() is self.loop:
            return await work
        if not self.loop.is_running():
            work.close()
            raise RuntimeError("the event loop that the saver was made in is not running")
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def block(self, work: Coroutine[Any, Any, T]) -> T:
        """Run one of the gate's coroutines from sync code."""
        if self.loop is not None and _running_loop() is self.loop:
            work.close()
            raise asyncio.InvalidStateError(
                "a sync call would block the saver's event loop: "
                "await its async twin (ainvoke, astatus, aonce, ...)"
            )
        try:
            work.send(None)
        except StopIteration as done:
            result: T = done.value
            return result
        raise AssertionError("a blocking call was suspended")

    def spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` for a background thread, which must never wait for an event loop."""

        async def run() -> None:
            await work()

        if self.loop is None:
            self.block(run())
        elif self.loop.is_running():
            asyncio.run_coroutine_threadsafe(run(), self.loop)


def _running_loop() -> asyncio.AbstractEventLoop | None:
    return asyncio._get_running_loop()


class _ThreadLock:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        self._lock.acquire()

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()
