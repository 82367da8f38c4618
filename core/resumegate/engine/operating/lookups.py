"""Asking the receiver whether a call in doubt had its effect."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from resumegate.engine.store.database import call_users
from resumegate.engine.store.records import ThreadRow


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

    async def verdict(self, key: str, row: ThreadRow) -> tuple[str | None, Any]:
        """What an operator would do, "resolve", "retry" or nothing; and the call's result."""
        found = await call_users(self.find, key)
        if found is not None and found is not False:
            return "resolve", found
        # No call can have been sent after the last holder's lease ended.
        silent_s = (row.now_ms - row.thread.expires_ms) / 1000
        overdue = self.retry_after_s is not None and silent_s >= self.retry_after_s
        return "retry" if overdue else None, None
