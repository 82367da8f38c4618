"""The Temporal backend: a throwaway development server on loopback, supervised by the agent."""

import contextlib
import os
import secrets
import shutil
from dataclasses import dataclass

from resumebench.errors import InstrumentError
from resumebench.hosts.backends.server import Server
from resumebench.hosts.connection import Connection, Process
from resumebench.hosts.fleet import Fleet
from resumebench.hosts.host import LOOPBACK, Endpoint

PROGRAM_VARIABLE = "RESUMEBENCH_TEMPORAL"
_SETTINGS = [
    "frontend.enableServerVersionCheck=false",
    # One partition, or a task could wait in one that a short-lived worker does not poll.
    "matching.numTaskqueueReadPartitions=1",
    "matching.numTaskqueueWritePartitions=1",
]


def find_program() -> str | None:
    found = shutil.which(os.environ.get(PROGRAM_VARIABLE) or "temporal")
    return found and os.path.abspath(found)  # noqa: PTH100 (a link's name may matter)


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
        program = find_program()
        if program is None:
            named = os.environ.get(PROGRAM_VARIABLE)
            lack = f'{PROGRAM_VARIABLE} names "{named}", which is not a program'
            raise InstrumentError(
                f'backend "temporal" needs the Temporal CLI, and '
                f"{lack if named else 'there is no temporal on the PATH'}. Install it (brew "
                "install temporal, or micromamba create -p DIR -c conda-forge temporalio-cli), "
                f"then put it on the PATH or set {PROGRAM_VARIABLE} to its path."
            )
        self._fleet = fleet
        self._program = program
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
