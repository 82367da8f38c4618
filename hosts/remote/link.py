"""A TCP relay between one worker and its database, which can be cut, slowed or made to forget."""

import contextlib
import re
import socket
import threading
import time

_CONNECT_S = 10
_WRITES = re.compile(rb"\b(INSERT\s+INTO|DELETE\s+FROM|UPDATE\s+\S+\s+(\w+\s+){0,2}SET)\b", re.I)
# In Postgres's wire protocol: an error or a rollback, and being outside any transaction.
_UNDONE = re.compile(rb"C\0\0\0.ROLLBACK\0|SERROR\0", re.DOTALL)
_IDLE = b"Z\0\0\0\x05I"
_TLS_RECORD = 0x16


class CommitWatch:
    """Follows one Postgres connection, to tell which reply confirms a committed write. It reads
    the statements, because the server reports a write inside WITH as a SELECT."""

    def __init__(self) -> None:
        self._unread = self._since_idle = b""
        self._prepared: dict[bytes, bool] = {}  # by name: whether it writes
        self._writing = False
        self._encrypted = False

    def note_request(self, chunk: bytes) -> None:
        self._unread += chunk
        while len(self._unread) > 4 and not self._encrypted:
            self._encrypted = self._unread[0] == _TLS_RECORD
            start = 1 if self._unread[0] else 0  # the opening messages have no type
            end = start + max(4, int.from_bytes(self._unread[start : start + 4], "big"))
            if len(self._unread) < end:
                return
            kind, body = self._unread[:start], self._unread[start + 4 : end]
            self._unread = self._unread[end:]
            first, second, *_ = [*body.split(b"\0", 2), b""]
            if kind == b"P":
                self._prepared[first] = bool(_WRITES.search(second))
            elif kind == b"B":
                self._writing |= self._prepared.get(second, False)
            elif kind == b"Q":
                self._writing |= bool(_WRITES.search(first))
        if self._encrypted:
            self._unread = b""

    def confirms_commit(self, chunk: bytes) -> bool:
        if self._encrypted:
            return False
        *ended, self._since_idle = (self._since_idle + chunk).split(_IDLE)
        # Preparing a statement is answered too, with nothing completed.
        ended = [said for said in ended if b"C\0\0\0" in said or _UNDONE.search(said)]
        confirmed = self._writing and any(not _UNDONE.search(said) for said in ended)
        self._writing &= not ended
        return confirmed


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
            watch = CommitWatch()
            for way in ((pair, client, server, watch), (pair, server, client, watch)):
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
        watch: CommitWatch,
    ) -> None:
        with contextlib.suppress(OSError):
            while chunk := source.recv(1 << 16):
                if not self.flowing.is_set():
                    self.stalled.set()
                    self.flowing.wait()
                if self.delay_s:
                    self.delayed += 1
                    time.sleep(self.delay_s)
                if source is pair[0]:
                    watch.note_request(chunk)
                elif watch.confirms_commit(chunk) and self.swallowing:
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
