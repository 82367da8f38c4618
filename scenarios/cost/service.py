"""One worker process of an HTTP approval service, around any subject.

    POST /orders/RUN/start   []                  parks a new run
    POST /orders/RUN/answer  [QUESTION, ANSWER]  resumes it

A reply is 200 with the run's status and questions, 409 for a refusal, or 500. Each also says how
long the subject took.
"""

import contextlib
import json
import socketserver
import threading
import time
from collections.abc import Iterator
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler
from typing import Any

from resumebench.scenarios.cost.wrapper import Wrapper
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State, Subject

WRAPS_SUBJECT = True

_NOTICE_CLOSING_S = 0.1


class Server(socketserver.ThreadingTCPServer):
    allow_reuse_address = True  # a killed worker's successor takes its port
    daemon_threads = True
    request_queue_size = 1024

    def __init__(self, address: str, port: int, subject: Subject) -> None:
        super().__init__((address, port), Handler)
        self.subject = subject
        self._open = True
        self._serving = 0
        self._changed = threading.Condition()

    @contextlib.contextmanager
    def admission(self) -> Iterator[bool]:
        with self._changed:
            self._serving += 1
            admitted = self._open
        try:
            yield admitted
        finally:
            with self._changed:
                self._serving -= 1
                self._changed.notify_all()

    def drain(self) -> None:
        """Take no more requests, and see those under way out. The caller bounds the wait."""
        with self._changed:
            self._open = False
            self._changed.wait_for(lambda: not self._serving)
        self.shutdown()
        self.server_close()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    wbufsize = -1  # one write per reply
    server: Server

    def handle(self) -> None:
        with contextlib.suppress(ConnectionError):  # the generator hangs up when its time is over
            super().handle()

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        with self.server.admission() as admitted:
            began_ns = time.perf_counter_ns()
            closed = HTTPStatus.SERVICE_UNAVAILABLE, {"error": "the service is closing"}
            status, reply = self._serve(body) if admitted else closed
            service_us = (time.perf_counter_ns() - began_ns) // 1000
        content = json.dumps({**reply, "service_us": service_us}).encode()
        self.send_response_only(status)
        self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content)

    def _serve(self, body: bytes) -> tuple[HTTPStatus, dict[str, Any]]:
        state: State
        try:
            match self.path.split("/"):
                case ["", "orders", run, "start"]:
                    state = self.server.subject.start(run)
                case ["", "orders", run, "answer"]:
                    state = self.server.subject.resume(run, *json.loads(body))
                case _:
                    return HTTPStatus.NOT_FOUND, {"error": "no such path"}
        except Refusal as refusal:
            return HTTPStatus.CONFLICT, {"error": refusal.reply_type}
        except Exception as error:
            return HTTPStatus.INTERNAL_SERVER_ERROR, {"error": f"{type(error).__name__}: {error}"}
        return HTTPStatus.OK, {"status": state.status, "questions": list(state.questions)}


class Service(Wrapper):
    def listen(self, address: str, port: int) -> int:
        self._server = server = Server(address, port, self._subject)
        threading.Thread(target=server.serve_forever, args=[_NOTICE_CLOSING_S], daemon=True).start()
        return int(server.server_address[1])

    def drain(self) -> None:
        self._server.drain()


def open(setup: Setup, probe: Probe) -> Service:
    return Service(setup, probe)
