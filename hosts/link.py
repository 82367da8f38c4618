"""A TCP relay between one worker and its database, which can be cut, slowed or made to forget."""

import contextlib
import re
import socket
import threading
import time

_CONNECT_S = 10
# In Postgres's wire protocol: a write has completed, and the session is outside any transaction.
_WROTE = re.compile(rb"C\0\0\0.(?:INSERT|UPDATE|DELETE) ", re.DOTALL)
_UNDONE = re.compile(rb"C\0\0\0.ROLLBACK\0|SERROR\0", re.DOTALL)
_IDLE = b"Z\0\0\0\x05I"


class CommitWatch:
    """Follows what a server sends on one connection."""

    def __init__(self) -> None:
        self._since_idle = b""

    def confirms_commit(self, chunk: bytes) -> bool:
        *transactions, self._since_idle = (self._since_idle + chunk).split(_IDLE)
        return any(_WROTE.search(said) and not _UNDONE.search(said) for said in transactions)


class Link:
    def __init__(self, host: str, port: int) -> None:
        self.delay_s = 0.0  # in each direction
        self.delayed = 0
        self.flowing = threading.Event()
        self.stalled = threading.Event()  # something waits for the link to flow again
        self.swallowing = False  # the reply to the next commit
        self.swallowed_ns: int | None = None
        self._upstream = host, port
        self._pairs: set[tuple[socket.socket, socket.socket]] = set()
        self._listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self._listener.getsockname()[1]
        self.flowing.set()
        threading.Thread(target=self._accept, daemon=True).start()

    def drop(self) -> int:
        """End every connection, and say how many there were. New ones are still taken."""
        pairs = list(self._pairs)
        for pair in pairs:
            self._end(pair)
        return len(pairs)

    def _accept(self) -> None:
        while True:
            client, _ = self._listener.accept()
            try:
                server = self._connect()
            except OSError:
                client.close()
                continue
            client.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._pairs.add(pair := (client, server))
            for way in ((pair, client, server, None), (pair, server, client, CommitWatch())):
                threading.Thread(target=self._relay, args=way, daemon=True).start()

    def _connect(self) -> socket.socket:
        host, port = self._upstream
        if host.startswith("/"):
            server = socket.socket(socket.AF_UNIX)
            server.connect(f"{host}/.s.PGSQL.{port}")
            return server
        server = socket.create_connection(self._upstream, _CONNECT_S)
        server.settimeout(None)
        server.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        return server

    def _relay(
        self,
        pair: tuple[socket.socket, socket.socket],
        source: socket.socket,
        target: socket.socket,
        watch: CommitWatch | None,
    ) -> None:
        with contextlib.suppress(OSError):
            while chunk := source.recv(1 << 16):
                if not self.flowing.is_set():
                    self.stalled.set()
                    self.flowing.wait()
                if self.delay_s:
                    self.delayed += 1
                    time.sleep(self.delay_s)
                if watch and watch.confirms_commit(chunk) and self.swallowing:
                    self.swallowing = False
                    self.swallowed_ns = time.monotonic_ns()
                    break
                target.sendall(chunk)
        self._end(pair)

    def _end(self, pair: tuple[socket.socket, socket.socket]) -> None:
        self._pairs.discard(pair)
        for end in pair:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
