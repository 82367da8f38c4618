"""The fault sqlite_write_fails, as a connection that was open before it sees it."""

import sqlite3
from contextlib import closing

import pytest

from resumebench.orchestrator.faults import sqlite_writes
from resumebench.orchestrator.programs.sqlite_files import sqlite_files
from resumebench.scenarios.subjects.interface import Unsupported

TABLE = '"odd "" name"'
WRITES = [f"INSERT INTO {TABLE} VALUES (1)", f"UPDATE {TABLE} SET n = 2", f"DELETE FROM {TABLE}"]


@pytest.fixture(params=["wal", "delete"])
def program(request, tmp_path):
    with closing(sqlite3.connect(tmp_path / "a?b", isolation_level=None)) as database:
        database.executescript(f"PRAGMA journal_mode = {request.param}; CREATE TABLE {TABLE} (n)")
        yield database


def test_writes_fail_until_it_is_healed_and_reads_go_on(program, tmp_path):
    for write in reversed(WRITES):  # which leaves a row, and the statements in its cache
        program.execute(write)
    with sqlite_writes.failing_writes(tmp_path / "a?b") as landed:
        assert landed
        for write in WRITES:
            with pytest.raises(sqlite3.OperationalError, match="injected"):
                program.execute(write)
        assert program.execute(f"SELECT * FROM {TABLE}").fetchall() == [(1,)]
    assert [program.execute(write).rowcount for write in WRITES] == [1, 2, 2]
    assert program.execute("SELECT type FROM sqlite_master").fetchall() == [("table",)]


def test_it_does_not_fit_a_program_that_holds_the_write_lock(program, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite_writes, "_LOCK_S", 0)
    program.execute("BEGIN IMMEDIATE")
    with pytest.raises(Unsupported, match="locked"), sqlite_writes.failing_writes(tmp_path / "a?b"):
        pass


def test_databases_are_found_by_content_and_no_link_is_followed(program, tmp_path):
    (tmp_path / "notes.db").write_text("no database")
    (inner := tmp_path / "inner").mkdir()
    (inner / "link.db").symlink_to(tmp_path / "a?b")
    (inner / "up").symlink_to(tmp_path)
    assert (sqlite_files(tmp_path), sqlite_files(inner)) == (["a?b"], [])
