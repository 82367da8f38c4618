"""The hosts of one run, connected."""

import contextlib
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TYPE_CHECKING, Any

from resumebench.errors import BadInput, HostLost, InstrumentError
from resumebench.hosts.connection import Connection, connect
from resumebench.hosts.gate_wheels import fit_gate
from resumebench.hosts.host import Endpoint, Host
from resumebench.hosts.hosts_file import MOST_HOSTS, Container, Listed, read_hosts
from resumebench.hosts.remote.wire import Message
from resumebench.hosts.routes import Routes
from resumebench.hosts.transports.local import LocalHost

if TYPE_CHECKING:
    from resumebench.hosts.transports.docker_host import Network

__all__ = ["Fleet", "Listed", "Progress", "open_fleet", "read_hosts"]

Progress = Callable[[str], None]

_AT_ONCE = 8  # sshd, a jump host's included, drops some logins when ten are under way


class Fleet:
    def __init__(self, logs: Path, progress: Progress, scope: contextlib.ExitStack) -> None:
        self.scope = scope
        self.connections: list[Connection] = []
        self.network: Network | None = None  # if any host is a container
        self.checks: list[Callable[[], None]] = []  # each gives the run up if it finds a failure
        self.on_refusal: Callable[[Message], None] = lambda contact: None
        self._logs = logs
        self._progress = progress
        self._routes = Routes()
        self._local_agent: Connection | None = None
        self._scopes: dict[Connection, contextlib.ExitStack] = {}
        self._lock = threading.Lock()

    def local_agent(self) -> Connection:
        """An agent on the orchestrator's own machine, to supervise servers."""
        with self._lock:
            if self._local_agent is None:
                listed = (c for c in self.connections if c.host.kind == "local")
                self._local_agent = next(listed, None) or self.join(LocalHost("orchestrator"))
            return self._local_agent

    def join(self, host: Host) -> Connection:
        """Start an agent that lasts as long as the run. No racer is dealt to it."""
        with contextlib.ExitStack() as scope:
            connection = scope.enter_context(connect(host, self._logs))
            if host.kind != "local":
                fit_gate(connection)
            self._scopes[connection] = scope.pop_all()
        connection.on_refusal = lambda contact: self.on_refusal(contact)
        # Confined code may use the servers and folders of every agent on its machine.
        here = [joined for joined in list(self._scopes) if joined.host.kind == "local"]
        for agent in here if here[1:] else ():
            agent.submit("admit", agents=[a.pid for a in here], files=[a.home for a in here])
        return connection

    def stop(self, reason: str) -> None:
        """Whatever waits on any agent fails, also on one that only supervises servers."""
        for connection in list(self._scopes):
            connection.give_up(reason)

    def give_up(self, reason: str) -> None:
        for connection in self.connections:
            connection.give_up(reason)

    def raise_if_unsound(self) -> None:
        """Raises HostLost if anything that the run relies on has failed, whether or not a call
        has run into it."""
        for check in self.checks:
            check()
        for connection in self.connections:
            connection.raise_if_lost()

    def route(
        self, connection: Connection | None, service: Endpoint, at: Connection | None = None
    ) -> Endpoint:
        """Where a host finds a service that listens at another. None is the orchestrator."""
        found = self._routes.find(connection, service, at)
        if connection and at and at is not connection:  # no process of its agent's listens there
            connection.submit("admit", hosts=["{}:{}".format(*found)])
        return found

    def kill(self, connection: Connection) -> None:
        """Kill a container with all that is in it, and return once its loss has been seen."""
        from resumebench.hosts.transports.docker_host import DockerHost

        if not isinstance(connection.host, DockerHost):
            raise InstrumentError(f'host "{connection.host.name}" is not a container.')
        connection.host.kill()
        connection.await_loss()

    def reconnect(self, connection: Connection) -> Connection:
        """Bring a lost host back, with a new agent that takes the old one's place."""
        self._scopes.pop(connection).close()
        try:
            successor = self.join(connection.host)
        except BadInput as error:
            raise HostLost(str(error)) from None
        self.connections[self.connections.index(connection)] = successor
        return successor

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

    def _open(self, listed: Sequence[Listed]) -> None:
        hosts = [self._container(h) if isinstance(h, Container) else h for h in listed]
        self.scope.callback(self._close)

        def join(host: Host) -> Connection:
            connection = self.join(host)
            if len(hosts) > 1:
                self._progress(f"{len(self._scopes)} of {len(hosts)} hosts ready: {host.name}")
            return connection

        self._progress("starting " + ", ".join(host.name for host in hosts))
        with ThreadPoolExecutor(_AT_ONCE) as pool:
            joining = [pool.submit(join, host) for host in hosts]
        errors = [error for attempt in joining if (error := attempt.exception())]
        if len(errors) > 1 and all(isinstance(error, BadInput) for error in errors):
            raise BadInput("\n".join(map(str, errors)))
        self.connections = [attempt.result() for attempt in joining]

    def _container(self, listed: Container) -> Host:
        from resumebench.hosts.transports.docker_host import DockerHost, open_network

        if self.network is None:
            self.network = self.scope.enter_context(open_network(listed.name, self._progress))
        base = self.network.images.base(listed.name, listed.image)
        return DockerHost(listed.name, self.network, base, listed.python)

    def _close(self) -> None:
        with ThreadPoolExecutor(MOST_HOSTS) as pool:
            list(pool.map(contextlib.ExitStack.close, list(self._scopes.values())))


@contextlib.contextmanager
def open_fleet(hosts: Sequence[Listed], logs: Path, progress: Progress) -> Iterator[Fleet]:
    with contextlib.ExitStack() as scope:
        fleet = Fleet(logs, progress, scope)
        fleet._open(hosts)
        yield fleet
