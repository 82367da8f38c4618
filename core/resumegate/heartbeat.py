"""Keeps a gate's leases alive while their nodes work."""

from __future__ import annotations

import os
import threading
import time
from contextlib import suppress
from typing import Protocol

_LINGER_S = 10
_BEATS_PER_LEASE = 6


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
        with self._lock:
            self._leases.discard(lease)

    def _run(self) -> None:
        while True:
            time.sleep(self._period_s)
            with self._lock:
                leases = list(self._leases)
                if not leases and time.monotonic() - self._used_at > _LINGER_S:
                    self._beating = False
                    return
            while leases:
                # The saver's event loop may close at any moment; the other leases still need us.
                with suppress(RuntimeError):
                    leases.pop().beat()
