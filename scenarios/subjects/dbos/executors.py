"""Tells a dead DBOS executor from a live one, as a deployment's supervisor or Conductor would.

Each executor holds a lock of its name for as long as it lives.
"""

import fcntl
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path
from typing import Protocol

import psycopg


class Locks(Protocol):
    def attempt(self, name: str) -> AbstractContextManager[bool]:
        """Hold the lock if it is free, and say whether it was."""


class FileLocks:
    def __init__(self, database: str) -> None:
        self._database = database

    @contextmanager
    def attempt(self, name: str) -> Iterator[bool]:
        with Path(f"{self._database}.{name}.lock").open("w") as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                free = False
            else:
                free = True
            yield free


class AdvisoryLocks:
    def __init__(self, address: str) -> None:
        self._session = psycopg.connect(address, autocommit=True)
        # A session is granted its own lock again, so its threads have to be told apart here.
        self._held: set[str] = set()
        self._asking = threading.Lock()

    @contextmanager
    def attempt(self, name: str) -> Iterator[bool]:
        with self._asking:
            if free := name not in self._held and self._ask("pg_try_advisory_lock", name):
                self._held.add(name)
        try:
            yield free
        finally:
            if free:
                self._ask("pg_advisory_unlock", name)
                self._held.remove(name)

    def _ask(self, function: str, name: str) -> bool:
        query = f"SELECT {function}(hashtextextended(%s, 0))"
        return self._session.execute(query, [name]).fetchone() == (True,)
