"""Takes HTTP requests, has each effect among them recorded, and only then replies, or fails to."""

import contextlib
import select
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Collection, Iterator
from dataclasses import dataclass
from enum import Enum
from http.server import BaseHTTPRequestHandler
from typing import Any

from resumebench.scenarios.receiver.messages import METHODS, Reply, Request

LARGEST_BODY_BYTES = 50_000_000
_LOOK_S = 0.02


class Mishap(str, Enum):
    """What can go wrong with a request. Only the first two leave it unapplied."""

    REFUSED = "refused"  # a 503
    OTHER_PARAMETERS = "other parameters"  # a 400: its key was first used with others
    LOST = "lost"  # the connection closes in place of the reply
    LATE = "late"  # no reply until the sender gives up
    ERROR = "error"  # a 500

    @classmethod
    def behind(cls, error: BaseException) -> "Mishap":
        """The mishap that a probe's injected error stands for. Any other error is raised."""
        fault: Any = error
        while fault and not hasattr(fault, "how"):
            fault = fault.__cause__ or fault.__context__
        if not fault:
            raise error
        if fault.how in list(cls):
            return cls(fault.how)
        return cls.REFUSED if fault.point.startswith("before ") else cls.LOST


_ERRORS = {
    Mishap.REFUSED: Reply.error("a fault that resumebench injected", 503),
    Mishap.ERROR: Reply.error("a fault that resumebench injected", 500),
    Mishap.OTHER_PARAMETERS: Reply.error(
        "resumebench's receiver has had this idempotency key with other parameters",
        400,
        "idempotency_error",
    ),
}


@dataclass(frozen=True)
class Receiver:
    effects: Collection[str]  # routes
    # Tells the ledger of a request on such a route. It may block, which pauses the request.
    record: Callable[[str, Request], Mishap | None]
    reply: Callable[[Request], Reply]  # to any request
    late_s: float = 3  # after which a sender that has not given up gets its reply
    while_late: Callable[[Request], None] = lambda request: None  # called again and again

    @contextlib.contextmanager
    def listening(self, address: str = "127.0.0.1", port: int = 0) -> Iterator[int]:
        """Gives the port, which by default is any free one."""
        with _Server((address, port), _Handler) as server:
            server.receiver = self
            threading.Thread(target=server.serve_forever, daemon=True).start()
            try:
                yield server.server_address[1]
            finally:
                server.shutdown()


class _Server(socketserver.ThreadingTCPServer):
    """Not an HTTPServer, which looks up its own name."""

    allow_reuse_address = daemon_threads = True
    request_queue_size = 1024
    receiver: Receiver


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # senders are killed, and give up
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """A path or a query may hold a secret."""

    def serve(self) -> None:
        receiver = self.server.receiver
        try:
            request = self._request()
        except ValueError as error:
            self.close_connection = True
            self._send(Reply.error(f"resumebench's receiver cannot read this: {error}", 400))
            return
        route = request.route_among(receiver.effects)
        mishap = receiver.record(route, request) if route else None
        if mishap == Mishap.LOST or (mishap == Mishap.LATE and self._gives_up(request)):
            self.close_connection = True
        elif mishap in _ERRORS:
            self._send(_ERRORS[mishap])
        else:
            self._send(receiver.reply(request))

    def _request(self) -> Request:
        headers = {name.lower(): value for name, value in self.headers.items()}
        body = b""
        if "chunked" in headers.get("transfer-encoding", "").lower():
            while size := int(self.rfile.readline().partition(b";")[0], 16):
                body += self._read(size + 2, len(body))[:-2]
            while self.rfile.readline().strip():
                pass
        else:
            body = self._read(int(headers.get("content-length", 0)))
        path, _, query = self.path.partition("?")
        return Request(self.command, path, query, headers, body, self.client_address[1])

    def _read(self, size: int, so_far: int = 0) -> bytes:
        if not 0 <= size <= LARGEST_BODY_BYTES - so_far:
            raise ValueError(f"the limit for a body is {LARGEST_BODY_BYTES:,} bytes")
        if len(content := self.rfile.read(size)) < size:
            raise ConnectionError("half a request is no effect")
        return content

    def _gives_up(self, request: Request) -> bool:
        receiver = self.server.receiver
        until_s = time.monotonic() + receiver.late_s
        while time.monotonic() < until_s:
            receiver.while_late(request)
            if select.select([self.connection], [], [], _LOOK_S)[0]:
                return not self.connection.recv(1, socket.MSG_PEEK)
        return False

    def _send(self, reply: Reply) -> None:
        body = b"" if reply.status in (204, 304) else reply.body
        self.send_response(reply.status)
        self.send_header("Content-Type", reply.content_type)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)


for _method in METHODS:
    setattr(_Handler, f"do_{_method}", _Handler.serve)
