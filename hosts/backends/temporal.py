"""The Temporal backend: a throwaway development server on loopback, supervised by the agent."""

import contextlib
import secrets
from dataclasses import dataclass

from resumebench.hosts.backends.server import Program, Server
from resumebench.hosts.connection import Connection, Process
from resumebench.hosts.fleet import Fleet
from resumebench.hosts.host import LOOPBACK, Endpoint

TEMPORAL = Program("temporal", "RESUMEBENCH_TEMPORAL", "temporalio-cli")
_SETTINGS = [
    "frontend.enableServerVersionCheck=false",
    # One partition, or a task could wait in one that a short-lived worker does not poll.
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
]


@dataclass(frozen=True)
class Prefix:
    """A store is a prefix of workflow ids and task queues: a new namespace takes seconds."""

    server: "DevServer"
    name: str

    def address(self, connection: Connection) -> str:
        host, port = self.server.endpoint_for(connection)
        return f"{host}:{port}/{self.name}"


class DevServer:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._program = TEMPORAL.require('backend "temporal" needs the Temporal CLI')
        self._server = Server(fleet, self._spawn, "Metrics:")  # the last line of its greeting
        greeting = self._server.process.lines
        self._version = next((line for line in greeting if "(Server " in line), "unknown").strip()

    def endpoint_for(self, connection: Connection) -> Endpoint:
        return self._fleet.route(connection, Endpoint(LOOPBACK, self._server.port))

    def new_store(self) -> Prefix:
        return Prefix(self, secrets.token_hex(4))

    def describe(self) -> dict[str, str]:
        return {"server": "throwaway, in memory", "version": self._version}

    def _spawn(self, port: int) -> Process:
        connection = self._fleet.local_agent()
        folder = connection.folder()
        command = [self._program, "server", "start-dev", "--headless", f"--ip={LOOPBACK}"]
        return connection.spawn(
            "Temporal",
            [*command, f"--port={port}", *(f"--dynamic-config-value={s}" for s in _SETTINGS)],
            env={"TEMPORAL_VERSION_CHECK_DISABLED": "1", "HOME": folder, "XDG_CONFIG_HOME": folder},
            cwd=folder,
        )


def open_temporal(fleet: Fleet, dsn: str | None) -> contextlib.nullcontext[DevServer]:
    return contextlib.nullcontext(DevServer(fleet))
