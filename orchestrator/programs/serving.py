"""What a load is sent to. A program that runs in workers gets an HTTP port on each."""

from collections.abc import Mapping, Sequence
from typing import Any

from resumebench.hosts.connection import Connection
from resumebench.hosts.host import Endpoint
from resumebench.hosts.remote.wire import Message
from resumebench.orchestrator.lab import Crew, Worker, gather


class Servers:
    packages: tuple[str, ...] = ()  # that a generator needs besides Locust
    urls: Sequence[str] = ()  # for background traffic, once a load is expected

    def __init__(self, crew: Crew, count: int) -> None:
        self.crew = crew
        self.generate_on = crew.lab.fleet.connections
        self.workers = crew.workers("server", count)

    def expect(self, runs: list[str], among_others: bool) -> list[str]:
        """A load begins. Returns the names under which the generators are to start these runs.
        `among_others` says that there is background traffic, which may have runs of its own."""
        self._endpoints = [_listen(worker, 0) for worker in self.workers]
        return runs

    def destination(self, generator: Connection) -> Message:
        """The part of a generator's plan that says where to send its orders."""
        routes = [
            self.crew.lab.fleet.route(generator, endpoint, at=worker.process.connection)
            for worker, endpoint in zip(self.workers, self._endpoints, strict=True)
        ]
        return {"services": routes}

    def replace(self, place: int) -> None:
        """That worker has been killed."""
        self.workers[place] = self.crew.worker("server", place, fresh=True)
        _listen(self.workers[place], self._endpoints[place].port)

    def drain(self, notes: Mapping[str, Any]) -> int:
        """The load is over. `notes` are what the generators have kept of each run. Returns how
        many effects the background traffic has had."""
        gather(worker.call("drain") for worker in self.workers)
        return 0


def _listen(worker: Worker, port: int) -> Endpoint:
    address = worker.process.connection.host.private_address
    return Endpoint(address, worker.call("listen", address=address, port=port).value())
