"""Writes that fail in a SQLite file of the program's own, whichever language it is written in."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol, cast

from resumebench.orchestrator.faults.fault import Aim, Fault
from resumebench.orchestrator.lab import Missed
from resumebench.orchestrator.programs.sqlite_files import sqlite_files
from resumebench.scenarios.subjects.interface import Unsupported

# A trigger gives this as a JSON path, which is a plain error that quotes it. RAISE would give a
# constraint's error, and programs rightly take that for "the row is there already".
_FAILURE = "write_failure_injected_by_resumebench"
_TABLES = (
    "SELECT name FROM sqlite_master WHERE type = 'table' AND substr(name, 1, 7) != 'sqlite_' "
    "AND sql NOT LIKE 'CREATE VIRTUAL%'"
)
_LOCK_S, _HEALING_S = 3, 30


class _WithFolder(Protocol):
    """The crew of a program that has the ability "folder"."""

    @property
    def folder(self) -> str: ...


@dataclass(frozen=True)
class FailWrites(Fault):
    file: str  # in the trial's {folder}
    needs = ("folder",)

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        folder = cast(_WithFolder, aim.site.crew).folder
        if self.file not in sqlite_files(folder):
            raise Unsupported(f"the program has not made {self.file} by then")
        with failing_writes(Path(folder, self.file)) as refuses:
            aim.landed(refuses, f"{self.file} still took writes", on=self.file)
            yield
        aim.site.crew.trial.fault("healed", self.file)


@contextmanager
def failing_writes(path: Path) -> Iterator[bool]:
    """Every INSERT, UPDATE and DELETE fails within the scope. Gives whether one was seen to."""
    address = f"{path.resolve().as_uri()}?mode=rw"
    with closing(sqlite3.connect(address, _LOCK_S, isolation_level=None, uri=True)) as database:
        try:
            tables = [_quoted(name) for (name,) in database.execute(_TABLES)]
            triggers = {
                f"{_FAILURE}_{verb}_{number}": f"BEFORE {verb} ON {table}"
                for number, table in enumerate(tables)
                for verb in ("INSERT", "UPDATE", "DELETE")
            }
            body = f"BEGIN SELECT json_extract('{{}}', '{_FAILURE}'); END"
            _commit(database, [f"CREATE TRIGGER {n} {on} {body}" for n, on in triggers.items()])
        except sqlite3.Error as error:
            raise Unsupported(f"{path.name} cannot be changed at that point: {error}") from None
        if not tables:
            raise Unsupported(f"{path.name} has no table by then")
        try:
            yield any(_refuses_a_write(database, table) for table in tables)
        finally:
            try:
                database.execute(f"PRAGMA busy_timeout = {_HEALING_S * 1000}")
                _commit(database, [f"DROP TRIGGER IF EXISTS {name}" for name in triggers])
            except sqlite3.Error as error:
                raise Missed(f"{path.name} could not be made writable again: {error}") from None


def _commit(database: sqlite3.Connection, statements: list[str]) -> None:
    database.executescript(";".join(["BEGIN IMMEDIATE", *statements, "COMMIT"]))


def _refuses_a_write(database: sqlite3.Connection, table: str) -> bool:
    try:
        database.executescript(f"BEGIN IMMEDIATE; INSERT INTO {table} DEFAULT VALUES")
    except sqlite3.Error as error:
        return _FAILURE in str(error)
    finally:
        database.rollback()
    return False


def _quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'
