"""Tells when a worker has come to rest, and what it did on the way."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from resumebench.hosts.remote import activity
from resumebench.hosts.remote.wire import Message

REST = "(rest)"  # as a call's method
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.0003, 0.005
_UNSEEN_THREADS_S = 0.05


class Stepping:
    def __init__(self) -> None:
        self.processes: list[int] = []  # others that do its work, as the replicas of a service do
        self.but: Callable[[int], bool] | None = None  # picks descendants of those that do not
        self._away = 0
        self._stirs = 0
        self._touches: list[tuple[str, list[str]]] = []
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def away(self) -> Iterator[None]:
        """A thread that sleeps in here is awaiting a reply, and so is not at rest."""
        with self._lock:
            self._away, self._stirs = self._away + 1, self._stirs + 1
        try:
            yield
        finally:
            with self._lock:
                self._away -= 1

    def touched(self, how: str, tables: Iterable[str]) -> None:
        self._touches.append((how, sorted(tables)))

    def rest(self, at_most_s: float) -> Message:
        """The kernel says who is asleep, so a busy machine cannot pass for a worker at rest."""
        until_s, pause_s = time.monotonic() + at_most_s, _FIRST_PAUSE_S
        while True:
            time.sleep(pause_s if activity.CAN_SEE_THREADS else _UNSEEN_THREADS_S)
            if (at_rest := self._is_at_rest()) or time.monotonic() > until_s:
                touches, self._touches = self._touches, []
                return {"at_rest": at_rest, "touches": touches}
            pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)

    def _is_at_rest(self) -> bool:
        stirs = self._stirs
        unseen = not activity.CAN_SEE_THREADS
        asleep = not self._away and (unseen or activity.others_at_rest(self.processes, self.but))
        return asleep and stirs == self._stirs
