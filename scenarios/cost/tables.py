"""Weighs and fills a SQL store without knowing whose tables it holds."""

import contextlib
import sqlite3
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from resumebench.scenarios.subjects.interface import Setup, Unsupported

_BUSY_S = 30
_SQLITE_COLUMNS = """
    SELECT t.name, c.name, c.pk = 1 AND upper(c.type) = 'INTEGER'
        AND (SELECT max(pk) FROM pragma_table_info(t.name)) = 1
    FROM sqlite_master t, pragma_table_info(t.name) c
    WHERE t.type = 'table' AND t.name NOT LIKE 'sqlite_%' ORDER BY t.rowid, c.cid"""
_POSTGRES_COLUMNS = """
    SELECT table_name, column_name, is_identity = 'YES' OR is_generated = 'ALWAYS'
        OR coalesce(column_default, '') LIKE 'nextval%'
    FROM information_schema.columns JOIN pg_class ON relname = table_name
    WHERE table_schema = current_schema() AND relnamespace = current_schema()::regnamespace
        AND relkind = 'r' ORDER BY pg_class.oid, ordinal_position"""


@dataclass(frozen=True)
class Column:
    quoted: str
    generated: bool  # the database gives it its value


def _name(identifier: str) -> str:
    return '"' + identifier.replace('"', '""') + '"'


def _text(value: str) -> str:
    return "'" + value.replace("'", "''") + "'"


class Database:
    def __init__(self, connection: Any, is_sqlite: bool) -> None:
        self.execute = connection.execute
        self.is_sqlite = is_sqlite
        # In order of creation, so that a row comes after those it refers to.
        self.tables: dict[str, list[Column]] = {}
        for table, column, generated in self.execute(
            _SQLITE_COLUMNS if is_sqlite else _POSTGRES_COLUMNS
        ).fetchall():
            self.tables.setdefault(table, []).append(Column(_name(column), bool(generated)))

    def number(self, query: str) -> int:
        return int(self.execute(query).fetchall()[0][0] or 0)


@contextlib.contextmanager
def _opened(setup: Setup) -> Iterator[Database]:
    connection: Any
    if setup.backend == "sqlite":
        connection = sqlite3.connect(setup.address, timeout=_BUSY_S, isolation_level=None)
    else:
        import psycopg

        connection = psycopg.connect(setup.address, autocommit=True)
    with contextlib.closing(connection):
        yield Database(connection, setup.backend == "sqlite")


def weigh(setup: Setup) -> dict[str, Any]:
    """Each table's rows and the bytes of their values, and the pages of the whole store."""
    with _opened(setup) as database:
        size = "length(CAST({} AS BLOB))" if database.is_sqlite else "pg_column_size({})"
        rows, stored = {}, {}
        for table, columns in database.tables.items():
            sizes = " + ".join(f"coalesce({size.format(c.quoted)}, 0)" for c in columns)
            rows[table] = database.number(f"SELECT count(*) FROM {_name(table)}")
            stored[table] = database.number(f"SELECT sum({sizes}) FROM {_name(table)}")
        if database.is_sqlite:
            disk = database.number("PRAGMA page_count") * database.number("PRAGMA page_size")
        else:
            disk = sum(
                database.number(f"SELECT pg_total_relation_size({_text(_name(table))})")
                for table in database.tables
            )
    return {"rows": rows, "bytes": stored, "disk_bytes": disk}


def copy_run(setup: Setup, source: str, copies: int) -> str:
    """Copy every row that names the run, in every table, under new ids. Returns the last id."""
    digits = len(str(copies))
    with _opened(setup) as database:
        # Numbers of one length sort as text, so that each index is filled in order.
        first = 10**digits
        numbers = (
            f"WITH RECURSIVE copies(n) AS (SELECT {first} UNION ALL "
            f"SELECT n + 1 FROM copies WHERE n < {first + copies - 1}) "
        )
        inserts = [_insert(database, table, source) for table in database.tables]
        if not any(inserts):
            raise Unsupported("no table holds the run's id, so stored_runs cannot copy it")
        for insert in filter(None, inserts):
            try:
                database.execute(numbers + insert)
            except Exception as error:
                if not any(kind.__name__ == "IntegrityError" for kind in type(error).__mro__):
                    raise
                raise Unsupported(f"stored_runs cannot copy this run's rows: {error}") from None
        # Leave no upkeep for the database to do while it is being timed.
        if database.is_sqlite:
            database.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        else:
            database.execute(f"VACUUM ANALYZE {', '.join(map(_name, database.tables))}")
    return f"{source}~{first + copies - 1}"


def _insert(database: Database, table: str, source: str) -> str | None:
    def names_run(column: str) -> str:
        return f"CAST(original.{column} AS TEXT) = {_text(source)}"

    columns = [column.quoted for column in database.tables[table] if not column.generated]
    originals = f"{_name(table)} AS original"
    naming = [
        column
        for column in columns
        if database.number(f"SELECT count(*) FROM {originals} WHERE {names_run(column)}")
    ]
    if not naming:
        return None
    values = [f"{_text(source + '~')} || n" if c in naming else f"original.{c}" for c in columns]
    return (
        f", originals AS MATERIALIZED (SELECT * FROM {originals} WHERE {names_run(naming[0])}) "
        f"INSERT INTO {_name(table)} ({', '.join(columns)}) "
        f"SELECT {', '.join(values)} FROM copies CROSS JOIN originals AS original"
    )
