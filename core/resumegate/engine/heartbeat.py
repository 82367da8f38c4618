"""Keeps a gate's leases alive while their nodes work, and does what a finalizer must not."""

from __future__ import annotations

import gc
import os
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Protocol

_LINGER_S = 10
_BEATS_PER_LEASE = 6

_collector = threading.local()
gc.callbacks.append(lambda phase, _, state=_collector: setattr(state, "running", phase == "start"))  # type: ignore[misc]


def in_collector() -> bool:
    """The collector runs between any two lines, even while this thread holds the store's lock."""
    return getattr(_collector, "running", False)


class Renewable(Protocol):
    def beat(self) -> None: ...


class Heartbeat:
    """One thread for all of a gate's leases. It starts with the first, and ends when long idle."""

    def __init__(self, lease_s: float) -> None:
        self._period_s = lease_s / _BEATS_PER_LEASE
        self._forget()

    def _forget(self) -> None:
        self._pid = os.getpid()
        self._lock = threading.Lock()
        self._leases: set[Renewable] = set()
        self._beating = False
        self._used_at = 0.0
        self._chores: SimpleQueue[Callable[[], object]] = SimpleQueue()

    def add(self, lease: Renewable) -> None:
        if self._pid != os.getpid():
            self._forget()  # A forked child has neither its parent's thread nor its leases.
        with self._lock:
            self._leases.add(lease)
            self._used_at = time.monotonic()
            if not self._beating:
                threading.Thread(target=self._run, name="resumegate-heartbeat", daemon=True).start()
                self._beating = True

    def discard(self, lease: Renewable) -> None:
        self._leases.discard(lease)  # Without the lock, since a finalizer may get here.

    def defer(self, chore: Callable[[], object]) -> None:
        """Have `chore` run in a thread of its own. Takes no lock. The caller must hold a lease."""
        self._chores.put(chore)

    def _run(self) -> None:
        while True:
            with suppress(Empty):
                chore = self._chores.get(timeout=self._period_s)
                threading.Thread(target=chore, name="resumegate-clean-up", daemon=True).start()
                del chore
            with self._lock:
                leases = self._leases.copy()
                if not leases and time.monotonic() - self._used_at > _LINGER_S:
                    self._beating = False
                    return
            while leases:
                # The saver's event loop may close at any moment; the other leases still need us.
                with suppress(RuntimeError):
                    leases.pop().beat()
