"""Where the datagrams of a refused UDP socket go.

Connecting such a socket sends nothing, and `getaddrinfo` does it only to sort its addresses. What
is written to it afterwards passes no filter. So it is replaced by one that leads here, and a
contact is a datagram that arrives.
"""

import contextlib
import selectors
import socket
from collections.abc import Callable
from pathlib import Path

from resumebench.hosts.host import LOOPBACK
from resumebench.hosts.remote.confinement.seccomp import Listener, Stopped
from resumebench.hosts.remote.event_loop import Loop

_O_NONBLOCK = 0o4000
_MOST_KEPT = 64

Heard = Callable[[bytes, Callable[[], None]], None]  # gets the datagram, and a way to hang up


class Sink:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((LOOPBACK, 0))
        self._socket.setblocking(False)
        self._heard: dict[int, Heard] = {}  # by the sender's port
        self._latest: dict[int, socket.socket] = {}
        loop.selector.register(self._socket, selectors.EVENT_READ, lambda _: self.drain())

    def divert(self, listener: Listener, stopped: Stopped, is_v6: bool, heard: Heard) -> None:
        theirs = stopped.integer(0)
        told = Path(f"/proc/{stopped.thread}/fdinfo/{theirs}").read_text()
        ours = socket.socket(socket.AF_INET6 if is_v6 else socket.AF_INET, socket.SOCK_DGRAM)
        ours.setblocking(not int(told.partition("flags:")[2].split()[0], 8) & _O_NONBLOCK)
        ours.connect((f"::ffff:{LOOPBACK}" if is_v6 else LOOPBACK, self._socket.getsockname()[1]))
        port = ours.getsockname()[1]
        self._heard[port], self._latest[port] = heard, ours
        listener.replace(stopped, theirs, ours.fileno())
        if len(self._latest) > _MOST_KEPT:
            self._latest.pop(next(iter(self._latest))).close()

    def drain(self) -> None:
        for _ in range(_MOST_KEPT):
            try:
                datagram, (_, port) = self._socket.recvfrom(1024)
            except OSError:
                return
            if heard := self._heard.pop(port, None):
                heard(datagram, lambda port=port: self._hang_up(port))  # type: ignore[misc]

    def close(self) -> None:
        self.drain()
        self._loop.selector.unregister(self._socket)
        for opened in (self._socket, *self._latest.values()):
            opened.close()

    def _hang_up(self, port: int) -> None:
        """Or a resolver would wait for its answer until it timed out."""
        with contextlib.suppress(KeyError, OSError):
            self._latest[port].shutdown(socket.SHUT_RDWR)
