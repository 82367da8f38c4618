"""The Postgres backend. Each store is a schema of its own, and nothing else is touched."""

import contextlib
import ipaddress
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import psycopg
from psycopg import sql
from psycopg.conninfo import conninfo_to_dict, make_conninfo

from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.backends import Crashable, Relayable
from resumebench.hosts.backends.postgres_server import ThrowawayServer
from resumebench.hosts.connection import Connection
from resumebench.hosts.fleet import Fleet
from resumebench.hosts.host import LOOPBACK, Endpoint
from resumebench.hosts.remote.agent import owner
from resumebench.secrets import redact, remember

_CONNECT_S = 10
_STATEMENT_MS = 30_000
_SETTINGS = ("server_version", "fsync", "synchronous_commit", "max_connections")


def parse_dsn(dsn: str) -> dict[str, Any]:
    try:
        parts: dict[str, Any] = conninfo_to_dict(dsn)
    except psycopg.Error:
        # The parser's own message quotes the text, password and all.
        raise BadInput(
            "--dsn is not a Postgres connection string. "
            "Write it as postgresql://USER:PASSWORD@HOST:PORT/DATABASE."
        ) from None
    if "@" in parts.get("host", "")[1:] or not parts.get("port", "0").replace(",", "").isdigit():
        raise BadInput("--dsn: check the port, and write @ and / in a password as %40 and %2F.")
    remember(parts.get("password", ""))
    return parts


@contextlib.contextmanager
def _session(parts: dict[str, Any]) -> Iterator[psycopg.Connection[Any]]:
    try:
        with psycopg.connect(make_conninfo(**parts), autocommit=True) as session:
            session.execute(f"SET statement_timeout = {_STATEMENT_MS}")
            yield session
    except psycopg.Error as error:
        where = f"{parts.get('host', 'the local socket')}:{parts.get('port', 5432)}"
        raise InstrumentError(redact(f"Postgres database at {where}: {error}")) from None


def drop_abandoned(dsn: str) -> Iterator[str]:
    """Drop the schemas of runs that have ended, and name each."""
    query = """SELECT nspname, obj_description(oid, 'pg_namespace') FROM pg_namespace
               WHERE starts_with(nspname, 'resumebench_')"""
    with _session({"connect_timeout": _CONNECT_S, **parse_dsn(dsn)}) as session:
        for name, made_by in session.execute(query).fetchall():
            if owner.has_ended(made_by or ""):
                session.execute(sql.SQL("DROP SCHEMA {} CASCADE").format(sql.Identifier(name)))
                yield f"schema {name}"


@dataclass(frozen=True)
class Schema(Relayable, Crashable):
    backend: "Postgres"
    name: str
    tablespace: str = ""

    def address(self, connection: Connection) -> str:
        parts = _in_schema(self.backend.parts_for(connection), self.name)
        if self.tablespace:
            parts["options"] += f" -c default_tablespace={self.tablespace}"
        return make_conninfo(**parts)

    def server(self, connection: Connection) -> Endpoint:
        parts = self.backend.parts_for(connection)
        if connection.host.kind == "local" or "," in parts["host"]:
            return self.backend.found
        return Endpoint(parts.get("hostaddr") or parts["host"], int(parts["port"]))

    def address_via(self, connection: Connection, port: int) -> str:
        # With `hostaddr` set, `host` still names the server for TLS and for the password file.
        found = self.server(connection).address
        name = self.backend.parts_for(connection).get("host", found).partition(",")[0]
        host = LOOPBACK if found.startswith("/") else name
        return make_conninfo(self.address(connection), host=host, hostaddr=LOOPBACK, port=port)

    def is_encrypted(self) -> bool:
        with self.backend.session() as session:
            return session.pgconn.ssl_in_use

    def is_ours(self) -> bool:
        return self.backend.server is not None

    @contextlib.contextmanager
    def crashed(self) -> Iterator[None]:
        def started_at() -> Any:
            with self.backend.session() as session:
                return session.execute("SELECT pg_postmaster_start_time()").fetchall()

        server = self.backend.server
        assert server
        with server.steering:
            before = server.is_down or started_at()
            server.crash()
        try:
            yield
        finally:
            with server.steering:
                server.start()
                if not server.is_down and started_at() == before:
                    raise InstrumentError("Postgres did not restart")


def _in_schema(parts: dict[str, Any], name: str) -> dict[str, Any]:
    return {**parts, "options": f"{parts.get('options', '')} -c search_path={name}".strip()}


class Postgres:
    def __init__(self, fleet: Fleet, dsn: str | None) -> None:
        self._fleet = fleet
        self._schemas: list[str] = []
        # None for a server that the user gave: that one is never stopped or restarted.
        self.server = None if dsn else ThrowawayServer(fleet)
        self._parts: dict[str, Any] = {"connect_timeout": _CONNECT_S}
        if self.server:
            address, port = self.server.endpoint
            login = {"user": self.server.user, "password": self.server.password}
            self._parts |= {"host": address, "port": port, "dbname": "postgres", **login}
            self._parts |= {"sslmode": "disable", "gssencmode": "disable"}
        else:
            self._parts |= parse_dsn(dsn or "")
        with self.session() as session:
            query = "SELECT name, setting FROM pg_settings WHERE name = ANY(%s)"
            self._settings = dict(session.execute(query, [list(_SETTINGS)]).fetchall())
            info = session.info
            self.found = Endpoint(info.hostaddr or info.host, info.port)
            # What the string left to this machine's user name, variables and ~/.pgpass.
            found = {"host": info.host, "port": info.port, "user": info.user, "dbname": info.dbname}
            self._defaults = found | ({"password": info.password} if info.password else {})
            remember(info.password)

    def parts_for(self, connection: Connection) -> dict[str, Any]:
        if self.server:
            address, port = self.server.endpoint_for(connection)
            return {**self._parts, "host": address, "port": port}
        if connection.host.kind == "local":  # a user's code sees no PGHOST, and no ~/.pgpass
            return {**self._defaults, **self._parts}
        given = self.found
        if given.address.startswith(("/", "@")):
            raise BadInput(
                f'host "{connection.host.name}" cannot use a socket file of this machine. '
                "Give --dsn the server's address, as in postgresql://USER:PASSWORD@HOST/DATABASE."
            )
        if not ipaddress.ip_address(given.address).is_loopback:
            return {**self._defaults, **self._parts}
        # To another host, a loopback address would mean another server.
        address, port = self._fleet.route(connection, given)
        parts = {**self._defaults, **self._parts, "host": address, "port": port}
        return parts | ({"hostaddr": address} if "hostaddr" in parts else {})

    def new_store(self) -> Schema:
        name = f"resumebench_{secrets.token_hex(6)}"
        with self.session() as session:
            self._schemas.append(name)
            statement = sql.SQL("CREATE SCHEMA {0}; COMMENT ON SCHEMA {0} IS {1}")
            session.execute(statement.format(sql.Identifier(name), owner.this_process()))
        if not self.server:
            self._check_confinement(name)
        return Schema(self, name)

    def _check_confinement(self, schema: str) -> None:
        """A pooler may refuse the search path, or drop it and send our tables into `public`."""
        try:
            with _session(_in_schema(self._parts, schema)) as session:
                if session.execute("SELECT current_schema()").fetchone() == (schema,):
                    return
            found = "Its connections ignore search_path"
        except InstrumentError as error:
            found = str(error).strip()
        raise BadInput(
            "--dsn: the run cannot be kept to a schema of its own there. Name the Postgres server "
            f"itself, not a pooler such as PgBouncer. ({found})"
        )

    def describe(self) -> dict[str, str]:
        return {"server": "throwaway" if self.server else "given by --dsn", **self._settings}

    def session(
        self, at: Endpoint | None = None
    ) -> contextlib.AbstractContextManager[psycopg.Connection[Any]]:
        """`at` is where a replica listens."""
        where = {"host": at.address, "port": at.port} if at else {}
        return _session({"tcp_user_timeout": _STATEMENT_MS, **self._parts, **where})

    def drop_schemas(self) -> None:
        if self.server or not self._schemas:
            return
        names = sql.SQL(", ").join(map(sql.Identifier, self._schemas))
        with self.session() as session:
            session.execute(sql.SQL("DROP SCHEMA IF EXISTS {} CASCADE").format(names))


def _check(fleet: Fleet, untouched: psycopg.Connection[Any]) -> None:
    """If a connection that no fault touches has broken, so have the workers' own."""
    try:
        untouched.execute("SELECT 1")
    except psycopg.Error as error:
        fleet.give_up(f"The server given by --dsn dropped the run's connection: {error}")


@contextlib.contextmanager
def open_postgres(fleet: Fleet, dsn: str | None) -> Iterator[Postgres]:
    backend = Postgres(fleet, dsn)
    if dsn:
        fleet.checks.append(partial(_check, fleet, fleet.scope.enter_context(backend.session())))
    try:
        yield backend
    except BaseException:
        with contextlib.suppress(InstrumentError):  # the first failure is the one to report
            backend.drop_schemas()
        raise
    backend.drop_schemas()
