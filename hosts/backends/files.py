"""Backends that live in a host's file system: a SQLite database, or a folder."""

import contextlib
from dataclasses import dataclass

from resumebench.errors import BadInput
from resumebench.hosts.connection import Connection
from resumebench.hosts.fleet import Fleet


@dataclass(frozen=True)
class FileStore:
    path: str

    def address(self, connection: Connection) -> str:
        return self.path


class FileBackend:
    def __init__(self, name: str, fleet: Fleet, file_name: str) -> None:
        hosts = [connection.host for connection in fleet.connections]
        if len(hosts) > 1 and (apart := [host for host in hosts if host.kind != "local"]):
            raise BadInput(
                f'backend "{name}" lives in one machine\'s files, which host "{apart[-1].name}" '
                'does not share with the others. Use backend = "postgres" across hosts.'
            )
        self._connection = fleet.connections[0]
        self._file_name = file_name

    def new_store(self) -> FileStore:
        return FileStore(self._connection.folder() + self._file_name)

    def describe(self) -> dict[str, str]:
        return {"location": "a temporary folder"}


def open_sqlite(fleet: Fleet, dsn: str | None) -> contextlib.nullcontext[FileBackend]:
    return contextlib.nullcontext(FileBackend("sqlite", fleet, "/store.sqlite"))


def open_folders(fleet: Fleet, dsn: str | None) -> contextlib.nullcontext[FileBackend]:
    return contextlib.nullcontext(FileBackend("files", fleet, ""))
