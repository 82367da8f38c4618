"""The stores that workers share. A new one is a module and a line in BACKENDS, or a user's."""

from collections.abc import Iterator, Set
from contextlib import AbstractContextManager
from dataclasses import dataclass
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal, Protocol, cast, runtime_checkable

from resumebench.errors import BadInput
from resumebench.hosts.backends import own
from resumebench.hosts.host import Endpoint
from resumebench.spelling import choose

if TYPE_CHECKING:
    from resumebench.hosts.connection import Connection
    from resumebench.hosts.fleet import Fleet

# What faults can do with a backend's stores. "relay" and "crash" promise the protocols below,
# "lock" a SQLite file, "pool" a Postgres schema, and "remote" a store that outlives a host.
# "replica" and "clock" promise a Postgres server, and "disk" either database.
Ability = Literal["relay", "crash", "lock", "pool", "remote", "replica", "clock", "disk"]


@dataclass(frozen=True)
class BackendEntry:
    name: str
    speaks: str  # the sort of store that a subject is told to open
    opener: str = ""  # the function of this package that opens it
    abilities: Set[Ability] = frozenset()
    file: Path | None = None  # the user's, instead of that function

    def takes(self, dsn: str) -> bool:
        """A cell on another sort of server than --dsn names gets a throwaway one."""
        return bool(self.file) or self.name == server_of(dsn)

    def open(self, fleet: "Fleet", dsn: str | None) -> AbstractContextManager["Backend"]:
        if self.file:
            return own.open_own(self.file, fleet, dsn)
        opener = resolve_name(f"{__name__}.{self.opener}")
        given = dsn if dsn and self.takes(dsn) else None
        return cast("AbstractContextManager[Backend]", opener(fleet, given))


def server_of(dsn: str) -> str:
    return "mongodb" if dsn.strip().lower().startswith("mongo") else "postgres"


_OF_A_SERVER: set[Ability] = {"relay", "crash", "pool", "remote", "replica", "clock", "disk"}
BACKENDS = {
    backend.name: backend
    for backend in (
        BackendEntry("sqlite", "sqlite", "files:open_sqlite", {"lock", "disk"}),
        BackendEntry("postgres", "postgres", "postgres:open_postgres", _OF_A_SERVER),
        BackendEntry("redis", "redis", "redis:open_redis", {"remote"}),
        BackendEntry("files", "files", "files:open_folders"),
        BackendEntry("temporal", "temporal", "temporal:open_temporal", {"remote"}),
        BackendEntry("mongodb", "mongodb", "mongodb:open_mongodb", {"remote"}),
    )
}


class Unavailable(Exception):
    """A host or a server lacks what a fault needs. The message says what."""


class Store(Protocol):
    def address(self, connection: "Connection") -> str:
        """What a subject on that host opens: a path or a connection string."""


@runtime_checkable
class WithoutTheGate(Protocol):
    """A store in which resumegate cannot keep its records."""

    @property
    def of_the_gate(self) -> Store: ...


class Relayable(Protocol):
    def server(self, connection: "Connection") -> Endpoint:
        """Where a relay on that host finds the store."""

    def address_via(self, connection: "Connection", port: int) -> str:
        """Its address through a relay on that host's loopback."""

    def is_encrypted(self) -> bool: ...


class Crashable(Protocol):
    def is_ours(self) -> bool:
        """A server that the user gave is never stopped."""

    def crashed(self) -> AbstractContextManager[None]:
        """Down within the scope, and proved to have started anew after it."""


class Backend(Protocol):
    def new_store(self) -> Store:
        """An empty store, which lasts as long as the backend."""

    def describe(self) -> dict[str, str]:
        """The version and the settings that bear on results, for the manifest."""


def check_dsn(dsn: str, backends: Set[str]) -> None:
    """Raises BadInput if it is malformed, or if none of these would use it."""
    if (server := server_of(dsn)) in backends:
        resolve_name(f"{__name__}.{server}:parse_dsn")(dsn)
    elif not any(backend_named(name).takes(dsn) for name in backends):
        raise BadInput(f"--dsn is given, but no cell uses it. Add --set backend={server}.")


def drop_abandoned(dsn: str) -> Iterator[str]:
    """Drop the stores that runs which have ended left on that server, and name each."""
    yield from resolve_name(f"{__name__}.{server_of(dsn)}:drop_abandoned")(dsn)


def backend_named(typed: str) -> BackendEntry:
    """Raises ValueError, with a message for the user."""
    if not typed.strip().endswith(".py"):
        return BACKENDS.get(typed) or BACKENDS[choose("backend", typed, BACKENDS)]
    if not (path := Path(typed.strip())).is_file():
        raise ValueError(f'store file "{path}" does not exist.')
    speaks = own.load(path.absolute(), path.read_bytes()).get("SPEAKS", path.stem)
    return BackendEntry(str(path), str(speaks), file=path.absolute())
