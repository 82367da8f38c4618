"""The MongoDB backend. Each store is a database of its own, and nothing else is touched."""

import contextlib
import re
import secrets
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from pymongo import MongoClient
from pymongo.errors import OperationFailure, PyMongoError

from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.backends import Backend, Store
from resumebench.hosts.backends.files import FileBackend
from resumebench.hosts.backends.mongodb_server import Mongod
from resumebench.hosts.backends.mongodb_url import Url
from resumebench.hosts.backends.postgres import Postgres
from resumebench.hosts.connection import Connection
from resumebench.hosts.fleet import Fleet
from resumebench.hosts.remote.agent import owner
from resumebench.secrets import redact

_CONNECT_MS, _REPLY_MS = 10_000, 60_000
_PREFIX = "resumebench_"
_OWNER = "resumebench_owner"  # a collection, by which `clean` knows a database that was left
_UNAUTHORIZED = 13
_DETAILS = re.compile(r", Timeout: |, full error: | \(configured timeouts")

Client = MongoClient[dict[str, Any]]
parse_dsn = Url.parse


@contextlib.contextmanager
def _blamed(url: Url) -> Iterator[None]:
    try:
        yield
    except PyMongoError as error:
        if isinstance(error, OperationFailure) and error.code == _UNAUTHORIZED:
            raise BadInput(
                f"--dsn: the run makes and drops databases of its own, named {_PREFIX}*, and this "
                "login may not. Name a user with the roles readWriteAnyDatabase and "
                "dbAdminAnyDatabase."
            ) from None
        said = _DETAILS.split(str(error))[0]
        raise InstrumentError(redact(f"MongoDB at {url.hosts}: {said}")) from None


def _connect(url: Url) -> Client:
    with _blamed(url):
        return Client(url.text(), serverSelectionTimeoutMS=_CONNECT_MS, socketTimeoutMS=_REPLY_MS)


def drop_abandoned(dsn: str) -> Iterator[str]:
    """Drop the databases of runs that have ended, and name each."""
    with _blamed(url := Url.parse(dsn)), _connect(url) as client:
        for name in (name for name in client.list_database_names() if name.startswith(_PREFIX)):
            if owner.has_ended((client[name][_OWNER].find_one() or {}).get("process", "")):
                client.drop_database(name)
                yield f"database {name}"


@dataclass(frozen=True)
class Database:
    backend: "MongoDB"
    name: str

    def address(self, connection: Connection) -> str:
        return self.backend.url_for(connection, self.name)

    @cached_property
    def of_the_gate(self) -> Store:
        return self.backend.gate_backend.new_store()


class MongoDB:
    def __init__(self, fleet: Fleet, dsn: str | None) -> None:
        self._fleet = fleet
        self._made: list[str] = []  # on the user's server
        self.server = None if dsn else Mongod(fleet)
        self._url = Url.parse(self.server.url() if self.server else dsn or "")
        self._client = fleet.scope.enter_context(_connect(self._url))
        with _blamed(self._url):
            self._version = self._client.server_info()["version"]
            self._set = self._client.admin.command("hello").get("setName")

    @cached_property
    def gate_backend(self) -> Backend:
        """`Approvals` keeps its records in SQLite or Postgres, and only the second spans hosts."""
        if all(connection.host.kind == "local" for connection in self._fleet.connections):
            return FileBackend("sqlite", self._fleet, "/gate.sqlite")
        return Postgres(self._fleet, None)

    def throwaway(self) -> Mongod:
        if not self.server:
            raise BadInput(
                "{mongodb} is a throwaway server, since your code chooses its databases there. "
                "Leave out --dsn."
            )
        return self.server

    def url_for(self, connection: Connection, database: str) -> str:
        if connection.host.kind == "local" or not (here := self._url.on_this_machine()):
            return self._url.text(database)
        return self._url.through(self._fleet.route(connection, here)).text(database)

    def new_store(self) -> Database:
        name = f"{_PREFIX}{secrets.token_hex(6)}"
        if not self.server:
            self._made.append(name)
            with _blamed(self._url):
                if not self._made[1:]:  # before there is anything that it could not remove
                    self._client.drop_database(name)
                self._client[name][_OWNER].insert_one({"process": owner.this_process()})
        return Database(self, name)

    def describe(self) -> dict[str, str]:
        found = {
            "server": "throwaway" if self.server else "given by --dsn",
            "version": self._version,
            "replica set": "yes" if self._set else "no",
        }
        if gate := vars(self).get("gate_backend"):
            found["the gate's store"] = "postgres" if isinstance(gate, Postgres) else "sqlite"
        return found

    def check(self) -> None:
        """A server that has gone away must not pass for a fault of the subject."""
        try:
            with _blamed(self._url):
                self._client.admin.command("ping")
        except InstrumentError as error:
            self._fleet.give_up(f"The server given by --dsn no longer answers. {error}")

    def drop_databases(self) -> None:
        try:
            with _blamed(self._url):
                for name in self._made:
                    self._client.drop_database(name)
        except InstrumentError as error:
            left = "The run's databases are still there, and `resumebench clean --dsn` drops them."
            raise InstrumentError(f"{error}. {left}") from None


@contextlib.contextmanager
def open_mongodb(fleet: Fleet, dsn: str | None) -> Iterator[MongoDB]:
    backend = MongoDB(fleet, dsn)
    if dsn:
        fleet.checks.append(backend.check)
    try:
        yield backend
    except BaseException:
        with contextlib.suppress(BadInput, InstrumentError):  # the first failure is reported
            backend.drop_databases()
        raise
    backend.drop_databases()
