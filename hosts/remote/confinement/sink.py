"""Where the datagrams of a refused UDP socket go.

Connecting such a socket sends nothing, and `getaddrinfo` does it only to sort its addresses. What
is written to it afterwards passes no filter. So it is replaced by one that leads here, and a
contact is a datagram that arrives.
"""

import contextlib
import os
import selectors
import socket
from collections.abc import Callable
from pathlib import Path

from resumebench.hosts.host import LOOPBACK
from resumebench.hosts.remote.confinement.seccomp import Listener, Stopped
from resumebench.hosts.remote.event_loop import Loop

_MOST_AT_ONCE = 64

Heard = Callable[[bytes], bytes | None]  # gets a socket's first datagram, and may reply


class Sink:
    def __init__(self, loop: Loop) -> None:
        self._loop = loop
        self._socket = socket.socket(socket.AF_INET, socket.SOCK_DGRAM)
        self._socket.bind((LOOPBACK, 0))
        self._socket.setblocking(False)
        self._heard: dict[int, Heard] = {}  # by the sender's port
        loop.selector.register(self._socket, selectors.EVENT_READ, lambda _: self.drain())

    def divert(self, listener: Listener, stopped: Stopped, is_v6: bool, heard: Heard) -> None:
        theirs, port = stopped.integer(0), self._socket.getsockname()[1]
        told = Path(f"/proc/{stopped.thread}/fdinfo/{theirs}").read_text()
        with socket.socket(socket.AF_INET6 if is_v6 else socket.AF_INET, socket.SOCK_DGRAM) as ours:
            ours.setblocking(not int(told.partition("flags:")[2].split()[0], 8) & os.O_NONBLOCK)
            ours.connect((f"::ffff:{LOOPBACK}" if is_v6 else LOOPBACK, port))
            self._heard[ours.getsockname()[1]] = heard
            listener.replace(stopped, theirs, ours.fileno())

    def drain(self) -> None:
        with contextlib.suppress(BlockingIOError):
            for _ in range(_MOST_AT_ONCE):
                datagram, sender = self._socket.recvfrom(1024)
                if (heard := self._heard.pop(sender[1], None)) and (reply := heard(datagram)):
                    self._socket.sendto(reply, sender)

    def close(self) -> None:
        self.drain()
        self._loop.selector.unregister(self._socket)
        self._socket.close()
