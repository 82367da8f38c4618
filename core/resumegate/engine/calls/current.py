"""The call that the running code is within."""

from __future__ import annotations

import inspect
from collections.abc import Awaitable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TypeVar, cast

T = TypeVar("T")


@dataclass(frozen=True)
class CallInProgress:
    name: str
    key: str


_in_progress: ContextVar[CallInProgress | None] = ContextVar("resumegate_call", default=None)


def current_call() -> CallInProgress | None:
    """The `once` call that this code runs in. A tool gets its idempotency key from here."""
    return _in_progress.get()


@contextmanager
def in_progress(name: str, key: str) -> Iterator[None]:
    reset = _in_progress.set(CallInProgress(name, key))
    try:
        yield
    finally:
        _in_progress.reset(reset)


def refuse_async(name: str, call: object) -> None:
    if inspect.iscoroutinefunction(call):
        raise TypeError(f"once({name!r}) was given an async function: use `await aonce(...)`")


async def awaited(result: Awaitable[T] | T) -> T:
    return cast(T, await result if inspect.isawaitable(result) else result)
