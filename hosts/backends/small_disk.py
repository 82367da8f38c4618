"""A disk for one store or one server's tables, which a fault can fill."""

import contextlib
import queue
import threading
from collections.abc import Iterator

from resumebench.hosts.backends import Unavailable
from resumebench.hosts.connection import Connection
from resumebench.hosts.remote.faults import small_disk
from resumebench.hosts.remote.wire import Message

_REPLY_S = 60


class SmallDisk:
    """It goes when its process and those that have entered it end, with the agent at the latest."""

    def __init__(self, connection: Connection, user: str | None = None) -> None:
        folder = connection.folder(user)
        self._process = connection.spawn_module(
            "disk", small_disk.__name__, folder, user or "", channel=True
        )
        ready = self._process.wait_until_ready(_REPLY_S)
        if "error" in ready:
            raise Unavailable(
                f'a full disk needs a user namespace, and host "{connection.host.name}" '
                f"gives none ({ready['error']})"
            )
        self.path: str = ready["path"]
        self._replies: queue.SimpleQueue[Message] = queue.SimpleQueue()
        self._process.on_event = self._hear
        self._fillers = 0
        self._lock = threading.Lock()

    @contextlib.contextmanager
    def filled(self) -> Iterator[bool]:
        """Gives whether the kernel counts no free block. It is full until the last scope ends."""
        full = self._count_filler(1)
        try:
            yield full
        finally:
            self._count_filler(-1)

    def close(self) -> None:
        self._process.discard()

    def _hear(self, event: Message) -> None:
        if event["event"] in ("resized", "exit"):
            self._replies.put(event)

    def _count_filler(self, change: int) -> bool:
        with self._lock:
            self._fillers += change
            if self._process.ended:  # it went with a server that has been failed over
                return False
            self._process.send({"full": self._fillers > 0})
            try:
                return bool(self._replies.get(timeout=_REPLY_S).get("full"))
            except queue.Empty:
                raise self._process.failure(f"gave no reply in {_REPLY_S} s") from None
