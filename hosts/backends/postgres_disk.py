"""Postgres stores whose tables are on a disk that can be filled. The log stays on the real one,
so a write that needs a new page fails, and the server lives on."""

from dataclasses import replace

from psycopg import sql

from resumebench.hosts.backends.postgres import Postgres, Schema
from resumebench.hosts.remote.faults.small_disk import TABLESPACE

_ON_THE_DISK = """FROM pg_class c JOIN pg_tablespace s ON s.oid = c.reltablespace
                  WHERE s.spcname = %s AND c.relkind = 'r'"""


def new_store_on_small_disk(backend: Postgres) -> Schema:
    """Those made before it are dropped, since the disk takes memory."""
    server = backend.server
    assert server
    with backend.session() as session:
        if not server.cluster.disk:
            disk = server.new_disk()
            making = sql.SQL("CREATE TABLESPACE {} LOCATION {}")
            session.execute(making.format(sql.Identifier(TABLESPACE), disk.path))
            server.cluster.disk = disk
        query = f"SELECT DISTINCT relnamespace::regnamespace::text {_ON_THE_DISK}"
        for (schema,) in session.execute(query.encode(), [TABLESPACE]).fetchall():
            session.execute(f"DROP SCHEMA {schema} CASCADE".encode())
    return replace(backend.new_store(), tablespace=TABLESPACE)


def use_up_pages(backend: Postgres) -> None:
    """Have a new row go to a new page as soon as the last one is a tenth full. Otherwise a small
    run would fit in the pages that its tables have, and never meet the full disk."""
    with backend.session() as session:
        # A synchronous replica may be cut off at the same time.
        session.execute("SET synchronous_commit = local")
        query = f"SELECT c.oid::regclass::text {_ON_THE_DISK}"
        for (table,) in session.execute(query.encode(), [TABLESPACE]).fetchall():
            session.execute(f"ALTER TABLE {table} SET (fillfactor = 10)".encode())
