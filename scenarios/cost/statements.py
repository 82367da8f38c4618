"""Counts what a call asks of its database, below the framework and the gate alike.

A statement is one that ran, BEGIN and COMMIT aside. A commit is a transaction that wrote. Watching
slows the driver, so a worker that counts is never one that is timed.
"""

import contextlib
import re
import sqlite3
import tempfile
import weakref
from collections.abc import Callable
from typing import Any, Protocol

from resumebench.scenarios.subjects.interface import Setup

_CONTROL = frozenset({"BEGIN", "START", "COMMIT", "END", "ROLLBACK", "SAVEPOINT", "RELEASE"})
_WRITES = frozenset({"INSERT", "UPDATE", "DELETE", "REPLACE"})
_COMPLETED = re.compile(rb'\tB\t\d+\tCommandComplete\t "(\w+)')


class Counter(Protocol):
    def count(self, call: Callable[[], object]) -> dict[str, int]: ...


class SqliteCounter:
    """Hears of each statement through SQLite's trace callback."""

    def __init__(self) -> None:
        self._statements = self._commits = 0
        connect = sqlite3.connect

        def traced(*args: Any, **kwargs: Any) -> sqlite3.Connection:
            connection: sqlite3.Connection = connect(*args, **kwargs)
            connection.set_trace_callback(self._listener(connection))
            return connection

        sqlite3.connect = sqlite3.dbapi2.connect = traced  # type: ignore[assignment]

    def count(self, call: Callable[[], object]) -> dict[str, int]:
        self._statements = self._commits = 0
        call()
        return {"statements": self._statements, "commits": self._commits}

    def _listener(self, connection: sqlite3.Connection) -> Callable[[str], None]:
        wrote = False

        def heard(statement: str) -> None:
            nonlocal wrote
            verb = "".join(re.findall(r"^\W*(\w+)", statement)).upper()
            self._statements += verb not in _CONTROL
            wrote = wrote or verb in _WRITES
            if verb in ("COMMIT", "END", "ROLLBACK") or not connection.in_transaction:
                self._commits += wrote and verb != "ROLLBACK"
                wrote = False

        return heard


class PostgresCounter:
    """Reads libpq's trace of the wire, and the server's count of transactions that wrote."""

    def __init__(self, address: str) -> None:
        import psycopg

        self._observer = psycopg.connect(address, autocommit=True)
        self._connections: weakref.WeakSet[Any] = weakref.WeakSet()
        self._note_instances(psycopg.Connection)
        self._note_instances(psycopg.AsyncConnection)

    def count(self, call: Callable[[], object]) -> dict[str, int]:
        with contextlib.ExitStack() as files:
            traces = {
                connection.pgconn: files.enter_context(tempfile.TemporaryFile())
                for connection in self._connections
                if not connection.closed
            }
            for wire, file in traces.items():
                wire.trace(file.fileno())
            before = self._next_transaction()
            try:
                call()
            finally:
                for wire in traces:
                    wire.untrace()
            commits = self._next_transaction() - before
            for file in traces.values():
                file.seek(0)
            trace = b"".join(file.read() for file in traces.values())
        return {
            "statements": sum(verb.decode() not in _CONTROL for verb in _COMPLETED.findall(trace)),
            "commits": commits,
            "round_trips": trace.count(b"\tReadyForQuery\t"),
        }

    def _next_transaction(self) -> int:
        row = self._observer.execute("SELECT txid_snapshot_xmax(txid_current_snapshot())")
        return int(row.fetchall()[0][0])

    def _note_instances(self, connection_class: Any) -> None:
        construct = connection_class.__init__

        def noted(connection: Any, *args: Any, **kwargs: Any) -> None:
            construct(connection, *args, **kwargs)
            self._connections.add(connection)

        connection_class.__init__ = noted


def watch(setup: Setup) -> Counter:
    """Call this before the subject opens its connections."""
    return SqliteCounter() if setup.backend == "sqlite" else PostgresCounter(setup.address)
