"""What the gate needs of a database.

The gate's logic is written once, as coroutines. On a sync connection they never suspend, so
`Database.block` runs them without an event loop.
"""

from __future__ import annotations

import asyncio
import inspect
import os
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, TypeVar

from resumegate.engine.errors import Unsupported, upgrade_step

T = TypeVar("T")
Row = tuple[Any, ...]

_thread = threading.local()


class Statement(NamedTuple):
    """SQL with `?` for each parameter and `{now}` for the database's clock in ms."""

    sql: str
    params: Sequence[Any] = ()


class InTransaction(Exception):
    """The application has a transaction open on the connection, and could roll this write back."""


class Conflict(Exception):
    """A unique index has refused the transaction, because another thread's has come first."""


class Database(ABC):
    loop: asyncio.AbstractEventLoop | None = None
    """Where an async connection lives."""
    can_be_nested = False
    """Whether a write joins the application's open transaction, rather than committing it."""
    pid: int | None = None
    """The process that has the application's connection. A pool has none until its first use."""

    def check_process(self) -> None:
        """After a fork, SQLite has lost its locks and Postgres would mix up two clients."""
        self.pid = self.pid or os.getpid()
        if self.pid != os.getpid():
            raise Unsupported(
                "this connection was opened before the process was forked, and would let two "
                "workers take one answer. Open it, and make the gate, in each worker after the "
                f"fork{upgrade_step('Forked workers')}"
            )

    def close(self) -> None:  # noqa: B027
        """Close what the gate itself has opened."""

    async def scrub(self) -> None:  # noqa: B027
        """Leave no erased value in the files, where a client can see to that."""

    @abstractmethod
    async def migrate(self, prefix: str) -> int:
        """Make or upgrade the tables, and return their version. Safe in many processes at once."""

    @abstractmethod
    async def query(self, statement: Statement) -> list[Row]: ...

    @abstractmethod
    async def commit(
        self, guard: Statement, also: Sequence[Statement] = (), *, alone: bool = False
    ) -> bool:
        """In one transaction, run `guard`, and `also` if it changed a row. Say whether it did.

        With `alone`, raise `InTransaction` rather than be part of the application's transaction.
        """

    async def touch(self, guard: Statement) -> bool:
        """Commit `guard` alone, from a thread that may meet the application at any moment."""
        return await self.commit(guard, alone=True)

    def new_lock(self) -> AbstractAsyncContextManager[Any]:
        """A lock to be taken within `on_loop`."""
        return _ThreadLock() if self.loop is None else asyncio.Lock()

    async def sleep(self, seconds: float) -> None:
        if is_blocking():
            time.sleep(seconds)
        else:
            await asyncio.sleep(seconds)

    async def on_loop(self, work: Coroutine[Any, Any, T]) -> T:
        """Await `work` where the connection lives. From any other thread this blocks."""
        if self.loop is None or asyncio._get_running_loop() is self.loop:
            return await work
        if not self.loop.is_running():
            work.close()
            raise RuntimeError("the event loop that the saver was made in is not running")
        return asyncio.run_coroutine_threadsafe(work, self.loop).result()

    def block(self, work: Coroutine[Any, Any, T]) -> T:
        """Run one of the gate's coroutines from sync code."""
        if self.loop is not None and asyncio._get_running_loop() is self.loop:
            work.close()
            raise asyncio.InvalidStateError(
                "a sync call would block the saver's event loop: "
                "await its async twin (ainvoke, astatus, aonce, ...)"
            )
        before, _thread.blocking = is_blocking(), True
        try:
            work.send(None)
        except StopIteration as done:
            result: T = done.value
            return result
        finally:
            _thread.blocking = before
        raise AssertionError("a blocking call was suspended")

    def spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        """Run `work` for a background thread, which must never wait for an event loop."""

        async def run() -> None:
            await work()

        if self.loop is None:
            self.block(run())
        elif self.loop.is_running():
            asyncio.run_coroutine_threadsafe(run(), self.loop)


def is_blocking() -> bool:
    """Whether this coroutine is run by `Database.block`, and so may not suspend."""
    return getattr(_thread, "blocking", False)


async def off_loop(function: Callable[..., T], *args: Any) -> T:
    """Call a function that blocks, without blocking an event loop."""
    return function(*args) if is_blocking() else await asyncio.to_thread(function, *args)


async def call_users(function: Callable[..., Any], *args: Any) -> Any:
    """Call a function that may be sync or async, from either kind of caller."""
    if not is_blocking():
        result = await asyncio.to_thread(function, *args)
        return await result if inspect.iscoroutine(result) else result
    _thread.blocking = False  # It may run an event loop of its own, and use the gate there.
    try:
        result = function(*args)
        return asyncio.run(result) if inspect.iscoroutine(result) else result
    finally:
        _thread.blocking = True


class _ThreadLock:
    def __init__(self) -> None:
        self._lock = threading.Lock()

    async def __aenter__(self) -> None:
        self._lock.acquire()

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()
