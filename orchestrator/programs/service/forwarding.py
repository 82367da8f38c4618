"""Publishes a container's port on loopback, which Docker does not do on an internal network."""

import contextlib
import socket
import threading
from collections.abc import Callable, Iterator

from resumebench.hosts.host import LOOPBACK, Endpoint

_CONNECT_S = 2


@contextlib.contextmanager
def forwarding(port: int, target: Callable[[], Endpoint | None]) -> Iterator[None]:
    def accept() -> None:
        with contextlib.suppress(OSError):
            while True:
                client, _ = listener.accept()
                threading.Thread(target=_carry, args=[client, target], daemon=True).start()

    with socket.create_server((LOOPBACK, port), backlog=1024) as listener:
        threading.Thread(target=accept, daemon=True).start()
        try:
            yield
        finally:
            listener.shutdown(socket.SHUT_RDWR)  # closing alone would not end `accept`


def _carry(client: socket.socket, target: Callable[[], Endpoint | None]) -> None:
    with client, contextlib.suppress(OSError):
        if endpoint := target():
            with socket.create_connection(endpoint, _CONNECT_S) as server:
                server.settimeout(None)
                threading.Thread(target=_pump, args=[client, server], daemon=True).start()
                _pump(server, client)
                client.shutdown(socket.SHUT_RDWR)


def _pump(source: socket.socket, sink: socket.socket) -> None:
    with contextlib.suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while chunk := source.recv(1 << 16):
            sink.sendall(chunk)
    with contextlib.suppress(OSError):
        sink.shutdown(socket.SHUT_WR)
