"""PgBouncer in transaction mode in front of one store, supervised by the local agent."""

import contextlib
import os
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import dataclass

import psycopg
from psycopg.conninfo import make_conninfo
from psycopg.rows import dict_row

from resumebench.errors import InstrumentError
from resumebench.hosts.backends.postgres import Schema
from resumebench.hosts.backends.postgres_server import unprivileged_user
from resumebench.hosts.backends.server import Server
from resumebench.hosts.connection import Connection, Process
from resumebench.hosts.fleet import Fleet
from resumebench.hosts.host import LOOPBACK, Endpoint
from resumebench.secrets import redact, remember

_NAME = "resumebench"
# Versions before 1.20 pass no search_path on, so each server connection sets it for itself.
_SETTINGS = """\
[databases]
{name} = {upstream} connect_query='SET search_path TO {schema}'
[pgbouncer]
pool_mode = transaction
default_pool_size = 4
listen_addr = {address}
listen_port = {port}
unix_socket_dir =
auth_type = scram-sha-256
auth_file = users.txt
stats_users = {name}
ignore_startup_parameters = options
"""


def find_pgbouncer() -> str | None:
    return shutil.which("pgbouncer", path=f"{os.environ.get('PATH', '')}{os.pathsep}/usr/sbin")


@dataclass(frozen=True)
class Bouncer:
    fleet: Fleet
    schema: Schema
    endpoint: Endpoint
    password: str

    def address(self, connection: Connection) -> str:
        endpoint = self.fleet.route(connection, self.endpoint)
        return self._conninfo(endpoint, _NAME, options=f"-c search_path={self.schema.name}")

    def bytes_received(self) -> int:
        """From its clients, by its own count."""
        conninfo = self._conninfo(self.endpoint, "pgbouncer")
        try:
            with psycopg.connect(conninfo, autocommit=True, row_factory=dict_row) as console:
                rows = console.execute("SHOW STATS").fetchall()
        except psycopg.Error as error:
            raise InstrumentError(redact(f"PgBouncer's console: {error}")) from None
        return sum(int(row["total_received"]) for row in rows if row["database"] == _NAME)

    def _conninfo(self, endpoint: Endpoint, dbname: str, **more: str) -> str:
        login = {"user": _NAME, "password": self.password, "dbname": dbname}
        plain = {"sslmode": "disable", "gssencmode": "disable", "connect_timeout": "30"}
        return make_conninfo(host=endpoint.address, port=endpoint.port, **login, **plain, **more)


@contextlib.contextmanager
def open_bouncer(program: str, fleet: Fleet, schema: Schema) -> Iterator[Bouncer]:
    agent, account, password = fleet.local_agent(), unprivileged_user(), secrets.token_hex(16)
    remember(password)
    upstream = _upstream(schema)

    def spawn(port: int) -> Process:
        folder = agent.folder(account)
        settings = _SETTINGS.format(
            name=_NAME, upstream=upstream, schema=schema.name, address=LOOPBACK, port=port
        )
        agent.upload(f"{folder}/pgbouncer.ini", settings.encode())
        agent.upload(f"{folder}/users.txt", f'"{_NAME}" "{password}"\n'.encode())
        return agent.spawn("PgBouncer", [program, "pgbouncer.ini"], user=account, cwd=folder)

    server = Server(fleet, spawn, "process up")
    try:
        yield Bouncer(fleet, schema, Endpoint(LOOPBACK, server.port), password)
    finally:
        server.stop("SIGKILL")


def _upstream(schema: Schema) -> str:
    with schema.backend.session() as session:
        info = session.info
        parts = {"host": info.hostaddr or info.host, "port": str(info.port)}
        parts |= {"dbname": info.dbname, "user": info.user, "password": info.password}
    quoted = {key: value.replace("'", "''") for key, value in parts.items() if value}
    return " ".join(f"{key}='{value}'" for key, value in quoted.items())
