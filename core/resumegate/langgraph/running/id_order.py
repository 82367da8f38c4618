"""Keeps a run's checkpoint ids rising, whatever the clocks of its workers say.

LangGraph makes an id of the time, and a saver takes the greatest for the newest. A worker whose
clock is behind would store checkpoints that nobody reads, and their steps would run again.
"""

from __future__ import annotations

import threading
from collections.abc import Iterable


class IdOrder:
    def __init__(self, stored: Iterable[str]) -> None:
        self._lock = threading.Lock()
        self._newest = max(stored, default="")

    def note(self, stored: str) -> None:
        with self._lock:
            self._newest = max(self._newest, stored)

    def next_for(self, made: str) -> str:
        """The id that LangGraph `made`, or else one just after the newest."""
        with self._lock:
            last = self._newest
            if made <= last:
                # A UUID of version 6 begins with its time, around the version's digit.
                time = f"{int(last[:8] + last[9:13] + last[15:18], 16) + 1:015x}"
                made = f"{time[:8]}-{time[8:12]}-{last[14]}{time[12:]}{made[18:]}"
            self._newest = made
            return made
