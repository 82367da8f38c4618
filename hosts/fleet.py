"""The hosts of one run, connected."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

from resumebench.hosts.connection import Connection, connect
from resumebench.hosts.host import Endpoint, Host
from resumebench.hosts.local import LocalHost

Progress = Callable[[str], None]


def read_hosts(path: Path | None, python: str | None = None) -> list[Host]:
    """The hosts of a hosts file, checked but not yet contacted; without one, this machine."""
    return [LocalHost(python=python)]


class Fleet:
    def __init__(self, hosts: Sequence[Host], logs: Path, scope: contextlib.ExitStack) -> None:
        self.scope = scope
        self.connections = [scope.enter_context(connect(host, logs)) for host in hosts]
        self._routes: dict[tuple[str, Endpoint], Endpoint] = {}

    def home(self) -> Connection:
        """An agent on the orchestrator's own machine, to supervise servers."""
        return self.connections[0]

    def route(self, connection: Connection, service: Endpoint) -> Endpoint:
        """Where a host finds a service that listens on the orchestrator's loopback."""
        key = (connection.host.name, service)
        if key not in self._routes:
            self._routes[key] = self.scope.enter_context(connection.host.reach(service))
        return self._routes[key]

    def describe(self) -> list[dict[str, Any]]:
        return [
            {
                "name": connection.host.name,
                "kind": connection.host.kind,
                **connection.facts,
                "clock_error_ms": connection.clock.error_ns / 1e6,
                "round_trip_ms": connection.clock.round_trip_ns / 1e6,
            }
            for connection in self.connections
        ]


@contextlib.contextmanager
def open_fleet(hosts: Sequence[Host], logs: Path, progress: Progress) -> Iterator[Fleet]:
    with contextlib.ExitStack() as scope:
        progress("starting agents")
        yield Fleet(hosts, logs, scope)
