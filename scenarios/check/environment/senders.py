"""Watches this process's connections to its receiver, for what the receiver cannot see: the node
and the line that sent a request, and the sender's timeout."""

import asyncio
import contextlib
import contextvars
import socket
from dataclasses import dataclass, field
from typing import Any

from resumebench.scenarios.check.project import users_line

_LONGEST_TIMEOUT_S = 1000


@dataclass
class Sender:
    """Without a connection it is another program, or a library with network code of its own."""

    connection: socket.socket | None = None
    context: contextvars.Context = field(default_factory=contextvars.Context)
    line: tuple[str, int] | None = None
    loop: asyncio.AbstractEventLoop | None = None
    timed_out: bool = False
    skipped_s: float = 0

    def note(self) -> None:
        self.context = contextvars.copy_context()
        self.line = users_line() or self.line
        self.skipped_s = 0
        with contextlib.suppress(RuntimeError):
            self.loop = asyncio.get_running_loop()

    def hurry(self) -> None:
        """Bring the sender's own timeout forward, since an SDK's can be minutes long. One that
        has none waits on."""
        with contextlib.suppress(OSError, RuntimeError):  # it has just given up
            if self.connection and self.connection.gettimeout():
                self.timed_out = True
                self.connection.shutdown(socket.SHUT_RD)
            elif self.loop and self.skipped_s < _LONGEST_TIMEOUT_S:
                step_s = 1 + self.skipped_s / 2
                self.skipped_s += step_s
                self.loop.call_soon_threadsafe(self._skip, self.loop, step_s)

    def _skip(self, loop: asyncio.AbstractEventLoop, step_s: float) -> None:
        if self.connection and self.connection.fileno() >= 0:
            clock = loop.time
            setattr(loop, "time", lambda: clock() + step_s)  # noqa: B010


def watch_senders(receiver: tuple[str, int], alias: tuple[str, int]) -> dict[int, Sender]:
    """The senders by their ports, kept up to date. Connections to `alias` go to the receiver."""
    senders: dict[int, Sender] = {}
    connect = socket.socket.connect

    class Watched(socket.socket):
        __slots__ = ()

        def send(self, *args: Any) -> int:
            self._sender().note()
            return super().send(*args)

        def sendall(self, *args: Any) -> None:
            self._sender().note()
            super().sendall(*args)

        def sendmsg(self, *args: Any) -> int:
            self._sender().note()
            return super().sendmsg(*args)

        def recv(self, *args: Any) -> bytes:
            return super().recv(*args) or self._at_the_end(b"")

        def recv_into(self, *args: Any, **kwargs: Any) -> int:
            return super().recv_into(*args, **kwargs) or self._at_the_end(0)

        def _at_the_end(self, nothing: Any) -> Any:
            if self._sender().timed_out:
                raise TimeoutError("timed out")
            return nothing

        def _sender(self) -> Sender:
            return senders[self.getsockname()[1]]

    def connecting(connection: socket.socket, address: Any) -> None:
        if address not in (receiver, alias) or type(connection) is not socket.socket:
            return connect(connection, address)
        try:
            return connect(connection, receiver)
        finally:
            senders[connection.getsockname()[1]] = sender = Sender(connection)
            sender.note()
            connection.__class__ = Watched

    setattr(socket.socket, connect.__name__, connecting)
    return senders
