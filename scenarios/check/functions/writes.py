"""Makes a point of each write of the user's program to a file or to SQLite.

Racers that meet before the first have both read that the question is open, which finds a claim
that is not atomic. A kill before each finds the state that the earlier ones leave.
"""

import contextlib
import functools
import os
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

POINT = "before write"

_WRITES = re.compile(
    r"\s*(INSERT|UPDATE|DELETE|REPLACE|BEGIN\s+(IMMEDIATE|EXCLUSIVE)"
    r"|WITH\b.*\b(INSERT\s|UPDATE\s|DELETE\s))",
    re.IGNORECASE | re.DOTALL,
)
_BEGINS = re.compile(r"\s*BEGIN", re.IGNORECASE)
_ENDS = re.compile(r"\s*(COMMIT|END|ROLLBACK(?!.*\bTO\b))", re.IGNORECASE)
_CHANGING = os.O_WRONLY | os.O_RDWR | os.O_CREAT

_listeners: list[Callable[[], None]] = []


def listen(folders: Sequence[str], listener: Callable[[], None]) -> None:
    """For the rest of this process. Of files, only those within the folders count."""
    within = tuple(os.path.join(os.path.realpath(folder), "") for folder in folders)  # noqa: PTH118

    def hook(event: str, args: tuple[Any, ...]) -> None:
        changes = args[2] & _CHANGING if event == "open" else event in ("os.rename", "os.remove")
        if changes and not isinstance(args[0], int) and not _by_the_gate():
            path = os.path.realpath(os.fsdecode(args[0]))
            if path.startswith(within) and not os.path.isdir(path):  # noqa: PTH112
                listener()

    _listeners.append(listener)
    sys.addaudithook(hook)


def announce() -> None:
    for listener in _listeners:
        listener()


def watch_sqlite() -> None:
    """Before any library has taken `connect` from its module."""
    with contextlib.suppress(ImportError):
        import sqlite3

        connect = sqlite3.connect

        @functools.wraps(connect)
        def watched(*args: Any, **kwargs: Any) -> Any:
            connection = connect(*args, **kwargs)
            if _listeners and not _by_the_gate():
                connection.set_trace_callback(Transactions(announce).heard)
            return connection

        for module in (sqlite3, sqlite3.dbapi2):
            setattr(module, "connect", watched)  # noqa: B010


class Transactions:
    """Finds the first write of each transaction. SQLite tells of it before it takes its lock."""

    def __init__(self, before_write: Callable[[], None]) -> None:
        self._before_write = before_write
        self._is_open = self._has_written = False

    def heard(self, statement: str) -> None:
        if _ENDS.match(statement):
            self._is_open = self._has_written = False
        elif _BEGINS.match(statement):
            self._is_open, self._has_written = True, False
        if not self._has_written and _WRITES.match(statement):
            self._has_written = self._is_open
            self._before_write()


@contextlib.contextmanager
def around_the_gates(transaction: str) -> Iterator[None]:
    """Reads change nothing, and the others left out come at no fixed place in a run."""
    if transaction not in ("read", "setup", "heartbeat", "refusal"):
        announce()
    yield


def _by_the_gate() -> bool:
    return str(sys._getframe(2).f_globals.get("__name__")).startswith("resumegate.")
