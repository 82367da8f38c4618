"""The module of a worker that does a fault to another on the same host, and proves it.

All that it holds ends with its process, so its faults are undone however a trial ends.
"""

import sqlite3
import time
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

from resumebench.hosts.remote import activity
from resumebench.hosts.remote.faults.link import Link

_PROOF_S = 10


class Saboteur:
    def __init__(self, address: str) -> None:
        self._address = address

    def relay(self, host: str, port: int) -> int:
        """Stand in front of a server. Returns the port on this host's loopback."""
        self._link = Link(host, port)
        return self._link.port

    def drop_connections(self) -> int:
        return self._link.drop()

    def cut(self) -> None:
        self._link.flowing.clear()

    def await_stall(self) -> bool:
        return self._link.stalled.wait(_PROOF_S)

    def heal(self) -> None:
        self._link.flowing.set()

    def slow_down(self, round_trip_ms: float) -> None:
        self._link.delay_s = round_trip_ms / 2000

    def count_delayed(self) -> int:
        return self._link.delayed

    def swallow_next_commit_reply(self) -> None:
        self._link.swallowing = True

    def swallowed_at(self) -> int | None:
        return self._link.swallowed_ns

    def lock_sqlite(self) -> bool:
        """Take the store's write lock. False if the subject keeps no database at its address."""
        if not Path(self._address).is_file():
            return False
        self._database = sqlite3.connect(
            self._address, _PROOF_S, isolation_level=None, check_same_thread=False
        )
        self._database.execute("BEGIN IMMEDIATE")
        return True

    def unlock_sqlite(self) -> None:
        self._database.close()

    def clock_lead_s(self) -> float:
        """How far the time of day is ahead of the monotonic clock. Only a jump changes that."""
        return time.time() - time.monotonic()

    def empty_sqlite_log(self) -> bool:
        """Give the write-ahead log's space back, so that the next write needs new blocks.
        False if the subject keeps no database at its address."""
        if not Path(self._address).is_file():
            return False
        # A writer that is frozen, or a disk that is full already, leaves the log as it is.
        with closing(sqlite3.connect(self._address, 1)) as database, suppress(sqlite3.Error):
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        return True

    await_stop = staticmethod(activity.await_stop)


def open(setup: Any, probe: Any) -> Saboteur:
    return Saboteur(setup.address)
