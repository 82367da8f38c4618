"""The agent's own store: named facts of each run, in one table of SQLite or Postgres.

A fact is written by itself, so a worker that wakes up late cannot take a run back.
"""

import json
import sqlite3
import threading
from typing import Any

from resumebench.scenarios.subjects.interface import Setup

_TABLE = "CREATE TABLE IF NOT EXISTS facts (run TEXT, name TEXT, value TEXT, UNIQUE (run, name))"
_NOTE = "INSERT INTO facts VALUES (?, ?, ?) ON CONFLICT (run, name) DO UPDATE SET value = ?"
_BUSY_S = 30


class Store:
    def __init__(self, setup: Setup, path: str) -> None:
        self._lock = threading.Lock()
        self._connection: Any
        if setup.backend == "sqlite":
            how: Any = {"isolation_level": None, "check_same_thread": False}
            self._connection, self._mark = sqlite3.connect(path, _BUSY_S, **how), "?"
            self._run("PRAGMA synchronous = OFF")  # no fault cuts the power
            if setup.first:
                self._run("PRAGMA journal_mode = WAL")
        else:
            import psycopg

            self._connection, self._mark = psycopg.connect(setup.address, autocommit=True), "%s"
        if setup.first:
            self._run(_TABLE)

    def facts(self, run: str) -> dict[str, Any]:
        rows = self._run("SELECT name, value FROM facts WHERE run = ?", run)
        return {name: json.loads(value) for name, value in rows}

    def note(self, run: str, name: str, value: Any) -> None:
        self._run(_NOTE, run, name, json.dumps(value), json.dumps(value))

    def _run(self, sql: str, *params: str) -> list[Any]:
        with self._lock:
            cursor = self._connection.execute(sql.replace("?", self._mark), params)
            return list(cursor.fetchall()) if cursor.description else []
