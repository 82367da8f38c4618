"""The time of day of those processes on a host that were started under libfaketime."""

import contextlib
import threading
from collections.abc import Iterator

from resumebench.hosts.connection import Connection
from resumebench.hosts.remote.faults import faketime


class FakeClock:
    def __init__(self, connection: Connection, folder: str) -> None:
        self._connection, self._file = connection, faketime.offset_file(folder)
        self._offset_s = 0.0
        self._lock = threading.Lock()
        self._shift(0)

    @contextlib.contextmanager
    def shifted(self, by_s: float) -> Iterator[None]:
        """Shifts that overlap add up."""
        self._shift(by_s)
        try:
            yield
        finally:
            if not self._connection.lost:
                self._shift(-by_s)

    def _shift(self, by_s: float) -> None:
        with self._lock:
            self._offset_s += by_s
            self._connection.request("replace", path=self._file, text=f"{self._offset_s:+.3f}\n")
