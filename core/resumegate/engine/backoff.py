"""How long a request goes on trying."""

from __future__ import annotations

import time

from resumegate.engine.store.database import Database

_MOST_CONFLICTS = 100

_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.002, 0.1


class Backoff:
    def __init__(self, database: Database, wait_s: float) -> None:
        self._database = database
        self._deadline = time.monotonic() + wait_s
        self._pause_s = _FIRST_PAUSE_S
        self._conflicts = 0

    async def allows_another(self, *, waiting: bool) -> bool:
        """After finding the lease taken if `waiting`, or else after meeting another's write."""
        in_time = time.monotonic() < self._deadline
        if not waiting:
            self._conflicts += 1
            return in_time or self._conflicts < _MOST_CONFLICTS
        if in_time:
            await self._database.sleep(self._pause_s)
            self._pause_s = min(2 * self._pause_s, _LONGEST_PAUSE_S)
        return in_time
