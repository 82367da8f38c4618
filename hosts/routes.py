"""How a host, or the orchestrator, finds a service that runs somewhere else."""

import contextlib
import functools
import itertools
import os
import queue
import threading
from collections.abc import Callable

from resumebench.hosts.connection import Connection
from resumebench.hosts.host import LOOPBACK, Endpoint
from resumebench.hosts.remote import tunnel
from resumebench.hosts.remote.event_loop import Loop, Pipe
from resumebench.hosts.remote.wire import Message

_LISTEN_S = 60


class Tunnel:
    """The orchestrator's end of the tunnel to one host. It lasts as long as the connection."""

    def __init__(self, connection: Connection) -> None:
        self._process = connection.spawn_module("tunnel", tunnel.__name__, channel=True)
        self._loop = Loop()
        self._end = tunnel.End(self._loop, self._process.send)
        self._routes = itertools.count()
        self._ports: queue.SimpleQueue[int | None] = queue.SimpleQueue()
        self._queued: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        wake_read, wake_write = os.pipe()
        os.set_blocking(wake_write, False)
        self._wake = os.fdopen(wake_write, "wb", buffering=0)
        self._woken = Pipe(self._loop, wake_read, self._run_queued)
        self._process.on_event = self._hear
        threading.Thread(target=self._turn, daemon=True).start()

    def outward(self, service: Endpoint) -> Endpoint:
        """Put a service that the orchestrator can reach on the host's loopback."""
        route = next(self._routes)
        self._on_loop(lambda: self._end.serve(route, *service))
        self._process.send({"event": "listen", "route": route})
        with contextlib.suppress(queue.Empty):
            if not self._process.ended and (port := self._ports.get(timeout=_LISTEN_S)):
                return Endpoint(LOOPBACK, port)
        raise self._process.failure("did not start listening")

    def inward(self, service: Endpoint) -> Endpoint:
        """Put a service that the host can reach on the orchestrator's loopback."""
        route, listener = next(self._routes), tunnel.new_listener()
        self._process.send({"event": "serve", "route": route, "target": list(service)})
        self._on_loop(lambda: self._end.listen(route, listener))
        return Endpoint(*listener.getsockname())

    def _hear(self, event: Message) -> None:
        # A host may use the routes that it was given, and cannot order new ones.
        if event["event"] in tunnel.TRAFFIC:
            self._on_loop(functools.partial(self._end.receive, event))
        elif event["event"] == "listening":
            self._ports.put(event["port"])
        elif event["event"] == "exit":
            # Or its workers' failures would be put down to the subject.
            self._process.connection.lose("its tunnel ended")
            self._ports.put(None)
            self._on_loop(self._woken.close)

    def _on_loop(self, action: Callable[[], None]) -> None:
        self._queued.put(action)
        with contextlib.suppress(OSError, ValueError):  # the loop has ended
            self._wake.write(b".")

    def _run_queued(self, _: bytes) -> None:
        while not self._queued.empty():
            self._queued.get()()

    def _turn(self) -> None:
        try:
            while not self._woken.closed:
                self._loop.turn(60)
        finally:
            self._process.connection.lose("its tunnel failed")
            self._end.close()
            self._wake.close()
            self._loop.selector.close()


class Routes:
    def __init__(self) -> None:
        self._tunnel = functools.cache(Tunnel)
        self._known: dict[tuple[Connection | None, Endpoint, Connection | None], Endpoint] = {}
        self._lock = threading.RLock()

    def find(
        self, client: Connection | None, service: Endpoint, server: Connection | None
    ) -> Endpoint:
        """Where `client` finds what `server` knows as `service`. None is the orchestrator."""
        client, server = _away(client), _away(server)
        if client is server or (client and server and _neighbours(client, server, service)):
            return service
        key = (client, service, server)
        with self._lock:
            if key not in self._known:
                if client:
                    found = self._tunnel(client).outward(self.find(None, service, server))
                else:
                    assert server
                    found = self._tunnel(server).inward(service)
                self._known[key] = found
            return self._known[key]


def _away(connection: Connection | None) -> Connection | None:
    return None if connection is None or connection.host.kind == "local" else connection


def _neighbours(client: Connection, server: Connection, service: Endpoint) -> bool:
    """Whether both are on the private network on which the service listens."""
    addresses = (client.host.private_address, service.address)
    return client.host.kind == server.host.kind and LOOPBACK not in addresses
