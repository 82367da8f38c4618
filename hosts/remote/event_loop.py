"""The agent's event loop. It never blocks on a peer, so a frozen one cannot stop the lease."""

import heapq
import itertools
import os
import selectors
import time
from collections.abc import Callable

# epoll rounds timeouts up to a millisecond, so the last stretch before a timer is polled.
_POLL_BELOW_NS = 1_200_000


class Loop:
    def __init__(self) -> None:
        self.selector = selectors.DefaultSelector()
        self._timers: list[tuple[int, int, Callable[[], None]]] = []
        self._serials = itertools.count()

    def call_at(self, due_ns: int, action: Callable[[], None]) -> None:
        heapq.heappush(self._timers, (due_ns, next(self._serials), action))

    def turn(self, longest_s: float) -> None:
        if self._timers:
            quiet_ns = self._timers[0][0] - time.monotonic_ns() - _POLL_BELOW_NS
            longest_s = min(longest_s, max(0, quiet_ns) / 1e9)
        for key, events in self.selector.select(longest_s):
            # An earlier handler of this turn may have closed it, and another taken its number.
            now = self.selector.get_map().get(key.fd)
            if now and now.data == key.data:
                key.data(events)
        while self._timers and self._timers[0][0] <= time.monotonic_ns():
            heapq.heappop(self._timers)[2]()


class Pipe:
    """A descriptor with buffered writes. `on_data` gets each chunk read, then b"" at the end."""

    def __init__(
        self, loop: Loop, descriptor: int, on_data: Callable[[bytes], None] | None = None
    ) -> None:
        os.set_blocking(descriptor, False)
        self.descriptor = descriptor
        self.backlog = bytearray()
        self.closed = False
        self._selector = loop.selector
        self._on_data = on_data
        self._watched = 0
        self._watch()

    def write(self, data: bytes) -> None:
        if not self.closed:
            self.backlog += data
            self._flush()

    def drain(self) -> None:
        """Deliver what a process wrote before it ended. Bounded: its children may write on."""
        for _ in range(64):
            if not self._read():
                return

    def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._watch()
            os.close(self.descriptor)

    def _ready(self, events: int) -> None:
        if events & selectors.EVENT_WRITE and not self.closed:
            self._flush()
        if events & selectors.EVENT_READ:
            self._read()

    def _read(self) -> bool:
        if self.closed or self._on_data is None:
            return False
        try:
            chunk = os.read(self.descriptor, 1 << 16)
        except BlockingIOError:
            return False
        except OSError:
            chunk = b""
        if not chunk:
            self.close()
        self._on_data(chunk)
        return bool(chunk)

    def _flush(self) -> None:
        try:
            del self.backlog[: os.write(self.descriptor, self.backlog)]
        except BlockingIOError:
            pass
        except OSError:
            self.backlog.clear()  # the peer is gone; its end is reported by the reading side
        self._watch()

    def _watch(self) -> None:
        wanted = 0
        if not self.closed:
            wanted |= selectors.EVENT_READ if self._on_data else 0
            wanted |= selectors.EVENT_WRITE if self.backlog else 0
        if wanted != self._watched:
            if self._watched:
                self._selector.unregister(self.descriptor)
            if wanted:
                self._selector.register(self.descriptor, wanted, self._ready)
            self._watched = wanted
