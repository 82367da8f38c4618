"""Calls the user's functions, sync or async, and cancels one as a client would.

All run on the thread that imported their file, as in a script, since a SQLite connection serves
no other. Only requests that overlap have threads of their own. Between requests another thread
runs the event loop, as a server would.
"""

import asyncio
import inspect
import threading
from collections.abc import Awaitable, Callable
from typing import Any

from resumebench.scenarios.subjects.ctrl_c import Abandoned, CtrlC


class Caller:
    def __init__(self) -> None:
        # One loop serves all requests, because clients and locks belong to the loop that made them.
        self.loop = asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        self._turn = threading.Condition()
        self._is_driven = self._is_idling = False  # by a caller, and by the thread between them
        self._callers = 0
        self._idler = threading.Thread(target=self._idle, daemon=True)
        self._task: asyncio.Task[Any] | None = None
        self._ctrl_c = CtrlC()

    @property
    def is_async(self) -> bool:
        """Whether anything has been awaited yet."""
        return self._idler.ident is not None

    def call(self, function: Callable[..., Any], *args: Any) -> Any:
        result = function(*args)
        return self.wait(result) if inspect.isawaitable(result) else result

    def call_cancellably(self, function: Callable[..., Any], *args: Any) -> Any:
        """On the main thread only."""

        async def as_the_task(result: Awaitable[Any]) -> Any:
            self._task = asyncio.current_task()
            return await result

        self._task = None
        with self._ctrl_c.expected():
            result = function(*args)
            return self.wait(as_the_task(result)) if inspect.isawaitable(result) else result

    def cancel(self) -> bool:
        """Cancel the request's task, or interrupt it as Ctrl-C does. Says whether that landed."""
        if self._task:
            is_under_way = not self._task.done()
            self.loop.call_soon_threadsafe(self._task.cancel)
            return is_under_way
        return self._ctrl_c.press()

    def wait(self, result: Awaitable[Any]) -> Any:
        """The caller runs the loop until it has its result, unless another is doing so."""

        async def outcome() -> tuple[Any, BaseException | None]:
            try:
                return await result, None
            except asyncio.CancelledError:
                return None, Abandoned("the task was cancelled")
            except BaseException as error:  # a SystemExit would stop the loop under other callers
                return None, error

        with self._turn:
            if self._is_idling and not self._callers:
                self.loop.call_soon_threadsafe(self.loop.stop)
            self._callers += 1
            if not self.is_async:
                self._idler.start()
            self._turn.wait_for(lambda: not self._is_idling)
            future = asyncio.run_coroutine_threadsafe(outcome(), self.loop)
            future.add_done_callback(lambda _: self._wake())
            self._turn.wait_for(lambda: future.done() or not self._is_driven)
            drives = not future.done()
            self._is_driven |= drives
        try:
            if drives:
                self.loop.run_until_complete(asyncio.wrap_future(future, loop=self.loop))
        finally:
            with self._turn:
                self._is_driven &= not drives
                self._callers -= 1
                self._turn.notify_all()
        value, error = future.result()
        if error:
            raise error
        return value

    def _idle(self) -> None:
        while True:
            with self._turn:
                self._turn.wait_for(lambda: not self._callers)
                self._is_idling = True
            self.loop.run_forever()
            self._is_idling = False
            self._wake()

    def _wake(self) -> None:
        with self._turn:
            self._turn.notify_all()
