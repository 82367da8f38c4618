"""Replicas on the hosts of a hosts file. The receiver and the client stay on this machine."""

import json
import os
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath

from resumebench.hosts.connection import Connection
from resumebench.hosts.host import LOOPBACK, Endpoint
from resumebench.hosts.remote.confinement.enclosure import Enclosure
from resumebench.orchestrator.lab.lab import Lab
from resumebench.orchestrator.programs.service.replicas import Replica
from resumebench.scenarios.service.description import Service

_LOOK_S = 60
_FREE_PORT_AND_PATH = f"""\
import json, os, socket
port = socket.create_server(({LOOPBACK!r}, 0)).getsockname()[1]
print(json.dumps([port, os.environ.get("PATH", os.defpath)]))
"""


class FarReplica(Replica):
    """It runs in a copy of the file's folder, and listens on its host's loopback."""

    def __init__(
        self,
        lab: Lab,
        connection: Connection,
        service: Service,
        file: Path,
        values: Mapping[str, str],
        receiver_port: int,
        enclosure: Enclosure,
    ) -> None:
        look = connection.spawn("free port", [connection.python, "-c", _FREE_PORT_AND_PATH])
        port, self._path = json.loads(look.succeed(_LOOK_S, "found no free port"))
        receiver = lab.fleet.route(connection, Endpoint(LOOPBACK, receiver_port))
        own = {"port": str(port), "receiver": "http://{}:{}".format(*receiver)}
        super().__init__(connection, service, file, {**values, **own}, enclosure)
        self.name += f" on {connection.host.name}"
        from_here = lab.fleet.route(None, Endpoint(LOOPBACK, port), connection)
        self.url = "http://{}:{}".format(*from_here)

    def freeze(self, is_stopped: Callable[[int], bool]) -> bool:
        """This machine's kernel knows nothing of it, so its agent's word has to do."""
        return self.signal("SIGSTOP")

    def _search_path(self) -> list[str]:
        python = self._connection.host.python
        named = [str(PurePosixPath(python).parent)] if python and os.sep in python else []
        return [*named, self._path]
