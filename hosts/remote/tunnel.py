"""One end of a tunnel: TCP connections carried as messages on an agent's stream.

Both ends are alike. One listens on its loopback for a route, and the other connects to that
route's target. So a host reaches a service with no port opened, whatever kind of host it is.
"""

import base64
import itertools
import selectors
import socket
import sys
import time
from collections.abc import Callable

from resumebench.hosts.host import LOOPBACK
from resumebench.hosts.remote.event_loop import Loop, Pipe
from resumebench.hosts.remote.wire import Decoder, Message, encode

TRAFFIC = ("open", "data", "close")
_CONNECT_S = 2
_FLUSH_AGAIN_NS = 20_000_000


def new_listener() -> socket.socket:
    return socket.create_server((LOOPBACK, 0), backlog=1024)


class End:
    """Every method runs on the loop's thread."""

    def __init__(self, loop: Loop, send: Callable[[Message], None]) -> None:
        self._loop = loop
        self._send = send
        self._targets: dict[int, tuple[str, int]] = {}
        self._listeners: list[socket.socket] = []
        self._flows: dict[str, Pipe] = {}
        self._numbers = itertools.count()

    def serve(self, route: int, address: str, port: int) -> None:
        self._targets[route] = (address, port)

    def listen(self, route: int, listener: socket.socket) -> None:
        def accept(events: int) -> None:
            try:
                client, _ = listener.accept()
            except OSError:
                return
            # Only one end listens for a route, so the two ends' names cannot collide.
            flow = f"{route}.{next(self._numbers)}"
            self._send({"event": "open", "route": route, "flow": flow})
            self._carry(flow, client)

        listener.setblocking(False)
        self._listeners.append(listener)
        self._loop.selector.register(listener, selectors.EVENT_READ, accept)

    def receive(self, message: Message) -> None:
        event, flow = message["event"], message["flow"]
        if event == "open":
            try:
                target = self._targets[message["route"]]
                self._carry(flow, socket.create_connection(target, _CONNECT_S))
            except (OSError, KeyError):
                self._send({"event": "close", "flow": flow})
        elif flow in self._flows and event == "data":
            self._flows[flow].write(base64.b64decode(message["data"]))
        elif flow in self._flows:
            self._close_when_flushed(self._flows.pop(flow))

    def close(self) -> None:
        for pipe in self._flows.values():
            pipe.close()
        for listener in self._listeners:
            listener.close()

    def _carry(self, flow: str, connection: socket.socket) -> None:
        def forward(chunk: bytes) -> None:
            if chunk:
                data = base64.b64encode(chunk).decode()
                self._send({"event": "data", "flow": flow, "data": data})
            elif self._flows.pop(flow, None):
                self._send({"event": "close", "flow": flow})

        connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._flows[flow] = Pipe(self._loop, connection.detach(), forward)

    def _close_when_flushed(self, pipe: Pipe) -> None:
        if pipe.backlog and not pipe.closed:
            due_ns = time.monotonic_ns() + _FLUSH_AGAIN_NS
            self._loop.call_at(due_ns, lambda: self._close_when_flushed(pipe))
        else:
            pipe.close()


def main() -> None:
    """The host's end, as a process that the agent supervises."""
    loop, decoder = Loop(), Decoder()

    def send(message: Message) -> None:
        agent.write(encode(message))

    def obey(chunk: bytes) -> None:
        for message in decoder.feed(chunk):
            if message["event"] in TRAFFIC:
                end.receive(message)
            elif message["event"] == "serve":
                end.serve(message["route"], *message["target"])
            else:
                end.listen(message["route"], listener := new_listener())
                send({"event": "listening", "port": listener.getsockname()[1]})

    end = End(loop, send)
    agent = Pipe(loop, int(sys.argv.pop()), obey)
    while not agent.closed:
        loop.turn(60)
