"""Backends: the stores that workers share. A new one is a module and a line in BACKENDS."""

import importlib
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Protocol, cast

if TYPE_CHECKING:
    from resumebench.hosts.connection import Connection
    from resumebench.hosts.fleet import Fleet

BACKENDS = {
    "sqlite": "resumebench.hosts.backends.files:open_sqlite",
    "postgres": "resumebench.hosts.backends.postgres:open_postgres",
    "files": "resumebench.hosts.backends.files:open_folders",
    "temporal": "resumebench.hosts.backends.temporal:open_temporal",
}


class Store(Protocol):
    def address(self, connection: "Connection") -> str:
        """What a subject on that host opens: a path or a connection string."""


class Backend(Protocol):
    def new_store(self) -> Store:
        """An empty store, which lasts as long as the backend."""

    def describe(self) -> dict[str, str]:
        """The version and the settings that bear on results, for the manifest."""


def open_backend(name: str, fleet: "Fleet", dsn: str | None) -> AbstractContextManager[Backend]:
    module, _, function = BACKENDS[name].partition(":")
    opener = getattr(importlib.import_module(module), function)
    return cast("AbstractContextManager[Backend]", opener(fleet, dsn))
