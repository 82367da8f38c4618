"""The wire protocol's framing: one JSON object per line, on every link and every host.

Orchestrator to agent:  {"op": NAME, "id": N, "args": {...}}  or  {"to": PROCESS, ...}
Agent to orchestrator:  {"id": N, "result" | "error": ...}    or  {"from": PROCESS, "event": ...}
                        {"hello": [HOME, PID, PYTHON, FACTS]} once, {"refused": CONTACT} for what
                        confined code may not do, and {"shortage": TEXT} to end the run
"""

import dataclasses
import json
import socket
import threading
from collections.abc import Iterator, Mapping
from typing import Any

Message = dict[str, Any]

HEARTBEAT_S = 1.0
# An agent that hears nothing for this long ends all that it started, and so does its peer.
LEASE_S = 7.0


def _plain(value: object) -> object:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return repr(value)


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_plain)


def encode(message: Mapping[str, Any]) -> bytes:
    return _ENCODER.encode(message).encode() + b"\n"


class Decoder:
    """Turns chunks of a byte stream, cut anywhere, back into messages."""

    def __init__(self) -> None:
        self._partial = bytearray()

    def feed(self, chunk: bytes) -> list[Message]:
        self._partial += chunk
        if b"\n" not in chunk:
            return []
        *lines, self._partial = self._partial.split(b"\n")
        return [json.loads(line) for line in lines]


class Channel:
    """A template's or worker's end of its private socket to the agent."""

    def __init__(self, descriptor: int) -> None:
        self.socket = socket.socket(fileno=descriptor)
        self.socket.set_inheritable(False)
        self._sending = threading.Lock()

    def send(self, message: Mapping[str, Any]) -> None:
        line = encode(message)
        with self._sending:
            self.socket.sendall(line)

    def __iter__(self) -> Iterator[Message]:
        decoder = Decoder()
        while chunk := self.socket.recv(1 << 16):
            yield from decoder.feed(chunk)
