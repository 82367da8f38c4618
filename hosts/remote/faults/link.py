"""A TCP relay between one worker and its database, which can be cut, slowed or made to forget."""

import contextlib
import re
import socket
import threading
import time
from collections.abc import Callable

_CONNECT_S = 10
_TABLE = rb'\s*(?:ONLY\s+)?((?:"[^"]*"|[^\s(;,"])+)'
_WRITES = [
    re.compile(statement, re.I)
    for statement in (
        rb"\b(?:(?:INSERT|MERGE)\s+INTO|DELETE\s+FROM)\b" + _TABLE,
        rb"\bUPDATE\b" + _TABLE + rb'\s+(?:[\w"]+\s+){0,2}SET\b',
        rb"(?:^|;)\s*COPY\b" + _TABLE + rb"\s*(?:\([^)]*\))?\s*FROM\b",
        rb"(?:^|;)\s*TRUNCATE\b(?:\s+TABLE\b)?" + _TABLE,
    )
]
_FROM_THE_CLIENT = re.compile(rb"\bFROM\s+STDIN\b", re.I)
_BOUNDS = re.compile(rb"(?:^|;)\s*(BEGIN|START|COMMIT|END(?=\s*;|\s*$)|ROLLBACK(?!\s+TO))\b", re.I)
_QUOTED = re.compile(rb"(\$(?:[A-Za-z_]\w*)?\$).*?\1|'[^']*'|--[^\n]*|/\*.*?\*/", re.DOTALL)
# In Postgres's wire protocol: an error or a rollback, and being outside any transaction.
_UNDONE = re.compile(rb"C\0\0\0.ROLLBACK\0|SERROR\0", re.DOTALL)
_IDLE = b"Z\0\0\0\x05I"
_TLS_RECORD = 0x16


def _deeds(text: bytes) -> list[tuple[str, str]]:
    """In order: each write with its table, each word that begins or ends a transaction, and a
    COPY where the server waits for the client's rows."""
    bare = _QUOTED.sub(lambda quoted: b" " * len(quoted[0]), text)  # a function has a BEGIN too
    found = [(m.start(1), m[1].decode().upper(), "") for m in _BOUNDS.finditer(bare)]
    # A write may be in the body of a DO block, but not in a comment or a plain string.
    code = _QUOTED.sub(lambda quoted: quoted[0] if quoted[1] else b" " * len(quoted[0]), text)
    for write in (write for pattern in _WRITES for write in pattern.finditer(code)):
        table = write[1].decode(errors="replace").replace('"', "").rpartition(".")[2]
        found.append((write.start(1), "", table[:63] or "a table"))
    found += [(rows.start(), "COPY", "") for rows in _FROM_THE_CLIENT.finditer(bare)]
    return [(deed, table) for _, deed, table in sorted(found)]


class CommitWatch:
    """Follows one Postgres connection, to tell which request commits a write and which reply
    confirms it. It reads statements, because the server reports a write inside WITH as a SELECT."""

    def __init__(self) -> None:
        self._unread = self._since_idle = b""
        self.table = ""  # the first that the latest commit wrote to
        self._prepared: dict[bytes, list[tuple[str, str]]] = {}  # by name: what it does
        self._uncommitted = ""  # likewise, of the transaction that is open
        self._in_transaction = False
        self._writing = False
        self._copying = False  # the server waits for rows
        self._after_copy: list[tuple[str, str]] = []  # what it will do once it has them
        self._encrypted = False

    def note_request(self, chunk: bytes) -> bool:
        """Whether the server will commit a write once it has this."""
        commits = False
        self._unread += chunk
        while len(self._unread) > 4 and not self._encrypted:
            self._encrypted = self._unread[0] == _TLS_RECORD
            start = 1 if self._unread[0] else 0  # the opening messages have no type
            end = start + max(4, int.from_bytes(self._unread[start : start + 4], "big"))
            if len(self._unread) < end:
                break
            kind, body = self._unread[:start], self._unread[start + 4 : end]
            self._unread = self._unread[end:]
            first, second, *_ = [*body.split(b"\0", 2), b""]
            if kind in (b"P", b"Q") and self._copying:  # the server refused that COPY
                self._after_copy, self._copying = [], False
                self._follow([("FAILED", "")])
            if kind == b"P":
                self._prepared[first] = _deeds(second)
            elif kind == b"B":
                commits |= self._follow(self._prepared.get(second, []))
            elif kind == b"Q":
                commits |= self._follow(_deeds(first))
            elif kind in (b"c", b"f"):  # the rows have ended, or the client has failed them
                rest, self._after_copy, self._copying = self._after_copy, [], False
                commits |= self._follow(rest if kind == b"c" else [("FAILED", "")])
            # The server ignores a Sync while it waits for rows.
            if kind == b"Q" or (kind == b"S" and not self._copying):
                commits |= self._follow([("DONE", "")])
        if self._encrypted:
            self._unread = b""
        return commits

    def _follow(self, deeds: list[tuple[str, str]]) -> bool:
        commits = False
        for deed, table in deeds:
            if self._copying:
                self._after_copy.append((deed, table))
            elif table:
                self._writing, self._uncommitted = True, self._uncommitted or table
            elif deed == "COPY":
                self._copying = True
            elif deed in ("BEGIN", "START"):
                self._in_transaction = True
            elif not (self._in_transaction and deed in ("DONE", "FAILED")):
                if self._uncommitted and deed in ("COMMIT", "END", "DONE"):
                    commits, self.table = True, self._uncommitted
                self._in_transaction, self._uncommitted = False, ""
        return commits

    def confirms_commit(self, chunk: bytes) -> bool:
        if self._encrypted:
            return False
        *ended, self._since_idle = (self._since_idle + chunk).split(_IDLE)
        # Preparing a statement is answered too, with nothing completed.
        ended = [said for said in ended if b"C\0\0\0" in said or _UNDONE.search(said)]
        # Only the last word counts: a rollback to a savepoint may come before a commit.
        lasts = [said[max(0, said.rfind(b"C\0\0\0")) :] for said in ended]
        confirmed = self._writing and any(not _UNDONE.search(last) for last in lasts)
        self._writing &= not ended
        return confirmed


class Link:
    def __init__(
        self,
        host: str,
        port: int,
        address: str = "127.0.0.1",
        at_commit: Callable[[str, str], bool] = lambda side, table: True,
    ) -> None:
        """`at_commit` is called "before" a commit is passed on, and "after" it, before its reply
        is. It may block. If it returns False, the connection ends instead."""
        self._at_commit = at_commit
        self.delay_s = 0.0  # in each direction
        self.delayed = 0
        self.flowing = threading.Event()
        self.stalled = threading.Event()  # something waits for the link to flow again
        self.swallowing = False  # the reply to the next commit
        self.swallowed_ns: int | None = None
        self._upstream = host, port
        self._pairs: set[tuple[socket.socket, socket.socket]] = set()
        self._listener = socket.create_server((address, 0))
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
                    if watch.note_request(chunk) and not self._at_commit("before", watch.table):
                        break
                elif watch.confirms_commit(chunk):
                    if self.swallowing:
                        self.swallowing = False
                        self.swallowed_ns = time.monotonic_ns()
                        break
                    if not self._at_commit("after", watch.table):
                        break
                target.sendall(chunk)
        self._end(pair)

    def _end(self, pair: tuple[socket.socket, socket.socket]) -> None:
        self._pairs.discard(pair)
        for end in pair:
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
