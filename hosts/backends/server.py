"""A server that a run starts for itself, which an agent supervises."""

import os
import shutil
import socket
from collections.abc import Callable
from dataclasses import dataclass

from resumebench.errors import InstrumentError
from resumebench.hosts.connection import Process
from resumebench.hosts.fleet import Fleet
from resumebench.hosts.host import LOOPBACK
from resumebench.hosts.remote.wire import Message

_START_S = 180
_PORT_TRIES = 3


@dataclass(frozen=True)
class Program:
    name: str
    variable: str  # that may have its path
    package: str  # of conda-forge

    def find(self) -> str | None:
        found = shutil.which(os.environ.get(self.variable) or self.name)
        return found and os.path.abspath(found)  # noqa: PTH100 (a link's name may matter)

    def require(self, need: str) -> str:
        if found := self.find():
            return found
        lack = f"there is no {self.name} on the PATH"
        if named := os.environ.get(self.variable):
            lack = f'{self.variable} names "{named}", which is not a program'
        raise InstrumentError(
            f"{need}, and {lack}. Install it (micromamba create -p DIR -c conda-forge "
            f"{self.package}), then put it on the PATH or set {self.variable} to its path."
        )


def free_port() -> int:
    with socket.create_server((LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


class Server:
    """`spawn` starts it on a port, and it prints `ready_line` once it listens."""

    def __init__(self, fleet: Fleet, spawn: Callable[[int], Process], ready_line: str) -> None:
        self._fleet, self._spawn, self._ready_line = fleet, spawn, ready_line
        self.writes_refused = 0  # by a full disk, as its log tells
        # Another program may take the port between our choosing it and the server's binding it.
        for tries_left in reversed(range(_PORT_TRIES)):
            self.port = free_port()
            self.process = spawn(self.port)
            try:
                self._await_ready()
                break
            except InstrumentError:
                if not (tries_left and self.process.status):
                    raise

    def restart(self) -> None:
        self.process = self._spawn(self.port)
        self._await_ready()

    def stop(self, signal_name: str) -> None:
        self.process.on_event = lambda event: None
        self.process.signal(signal_name)
        self.process.wait(_START_S)

    def _await_ready(self) -> None:
        self.process.wait_for_line(self._ready_line, _START_S)
        self.process.on_event = self._hear

    def _hear(self, event: Message) -> None:
        if event["event"] == "output":
            self.writes_refused += event["text"].count("No space left on device")
        elif event["event"] == "exit":  # unasked, so the errors that follow are not the subject's
            process = self.process
            ending = f"{process.how_it_ended()}, and the run needs that server"
            self._fleet.give_up(process.connection.lost or process.failure(ending).without_log())
