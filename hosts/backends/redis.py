"""A throwaway Redis on loopback, for a gate that keeps its claims there."""

import contextlib
import shutil

from resumebench.errors import InstrumentError
from resumebench.hosts.backends.server import Server
from resumebench.hosts.connection import Connection, Process
from resumebench.hosts.fleet import Fleet
from resumebench.hosts.host import LOOPBACK, Endpoint

# Each write is on the disk before its reply, as a commit of SQLite or Postgres is.
_DURABLE = ["--appendonly", "yes", "--appendfsync", "always", "--save", ""]


class Redis:
    """Its stores are one database, so whoever uses it puts `store_id` in their keys."""

    def __init__(self, fleet: Fleet) -> None:
        if not (program := shutil.which("redis-server")):
            raise InstrumentError(
                "there is no redis-server on the PATH. On Debian: apt install redis-server."
            )
        self._fleet, self._program = fleet, program
        self._server = Server(fleet, self._spawn, "Ready to accept connections")

    def new_store(self) -> "Redis":
        return self

    def address(self, connection: Connection) -> str:
        host, port = self._fleet.route(connection, Endpoint(LOOPBACK, self._server.port))
        return f"redis://{host}:{port}"

    def describe(self) -> dict[str, str]:
        return {"server": "throwaway", "appendfsync": "always"}

    def _spawn(self, port: int) -> Process:
        connection = self._fleet.local_agent()
        command = [self._program, "--bind", LOOPBACK, "--port", str(port), *_DURABLE]
        return connection.spawn("Redis", command, cwd=connection.folder())


def open_redis(fleet: Fleet, dsn: str | None) -> contextlib.nullcontext[Redis]:
    return contextlib.nullcontext(Redis(fleet))
