"""Asking the receiver whether a call in doubt had its effect."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from resumegate.engine.database import is_blocking


@dataclass(frozen=True)
class Lookup:
    find: Callable[[str], Any]
    """Given a key, returns what the call would have, or None if the receiver has not applied it."""
    retry_after_s: float | None = None
    """How long a call can stay on its way. Before then, or without this, "no" settles nothing."""

    def __post_init__(self) -> None:
        if not callable(self.find):
            raise TypeError("a lookup is a function of the call's key")
        if self.retry_after_s is not None and not 0 <= self.retry_after_s < 1e12:
            raise ValueError("retry_after_s must be 0 or more")

    async def result(self, key: str) -> Any:
        """None for "no"."""
        found = self.find(key) if is_blocking() else await asyncio.to_thread(self.find, key)
        if inspect.iscoroutine(found):
            found = asyncio.run(found) if is_blocking() else await found
        return None if found is False else found
