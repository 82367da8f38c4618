"""Backends: the stores that workers share. A new one is a module and a line in BACKENDS."""

from contextlib import AbstractContextManager
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Literal, Protocol, cast

from resumebench.hosts.host import Endpoint

if TYPE_CHECKING:
    from resumebench.hosts.connection import Connection
    from resumebench.hosts.fleet import Fleet

# What faults can do with a backend's stores. "relay" and "crash" promise the protocols below,
# "lock" a SQLite file, "pool" a Postgres schema, and "remote" a store that outlives a host.
# "replica" and "clock" promise a Postgres server, and "disk" either database.
Ability = Literal["relay", "crash", "lock", "pool", "remote", "replica", "clock", "disk"]

# By name: the function of this package that opens it, and its abilities.
BACKENDS: dict[str, tuple[str, set[Ability]]] = {
    "sqlite": ("files:open_sqlite", {"lock", "disk"}),
    "postgres": (
        "postgres:open_postgres",
        {"relay", "crash", "pool", "remote", "replica", "clock", "disk"},
    ),
    "files": ("files:open_folders", set()),
    "temporal": ("temporal:open_temporal", {"remote"}),
}


class Unavailable(Exception):
    """A host or a server lacks what a fault needs. The message says what."""


class Store(Protocol):
    def address(self, connection: "Connection") -> str:
        """What a subject on that host opens: a path or a connection string."""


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


def open_backend(name: str, fleet: "Fleet", dsn: str | None) -> AbstractContextManager[Backend]:
    opener = resolve_name(f"{__name__}.{BACKENDS[name][0]}")
    return cast("AbstractContextManager[Backend]", opener(fleet, dsn))
