"""The orchestrator's handle on one process that an agent started."""

import signal
import threading
from collections import deque
from collections.abc import Callable
from typing import TYPE_CHECKING

from resumebench.errors import InstrumentError
from resumebench.hosts.remote.wire import Message
from resumebench.secrets import redact

if TYPE_CHECKING:
    from resumebench.hosts.connection import Connection

_LONGEST_LINE = 1 << 16


class Process:
    def __init__(self, connection: "Connection", name: str) -> None:
        self.connection = connection
        self.name = name
        self.pid: int | None = None  # on its host; None for a forked worker
        self.ended = False
        self.status: int | None = None  # the wait status; None if it was lost with its supervisor
        self.ready: Message | None = None
        self.lines: deque[str] = deque(maxlen=40)
        self.on_event: Callable[[Message], None] = lambda event: None
        self._partial_line = ""
        self._changed = threading.Condition()

    def send(self, message: Message) -> None:
        self.connection.send({**message, "to": self.name})

    def signal(self, signal_name: str, at_ns: int | None = None) -> int | None:
        """Have the agent send a signal, now or at `at_ns`. Returns when it was really sent, or
        None if the process had ended. Both instants are on the orchestrator's clock."""
        sent_ns = self.connection.request(
            "signal", at_ns=at_ns, name=self.name, signal_name=signal_name
        )
        return None if sent_ns is None else self.connection.clock.from_host(sent_ns)

    def discard(self) -> None:
        """SIGKILL, without waiting to hear of it."""
        if not self.ended:
            self.connection.submit("signal", name=self.name, signal_name="SIGKILL")

    def wait(self, timeout_s: float) -> int | None:
        self._until(lambda: self.ended, "still running", timeout_s)
        return self.status

    def wait_for_line(self, text: str, timeout_s: float) -> str:
        def matches() -> list[str]:
            return [line for line in self.lines if text in line]

        with self._changed:
            self._until(lambda: bool(matches()), "not ready", timeout_s)
            return matches()[-1]

    def wait_until_ready(self, timeout_s: float) -> Message:
        self._until(lambda: self.ready is not None, "not ready", timeout_s)
        assert self.ready is not None
        return self.ready

    def failure(self, what: str, kind: type[InstrumentError] = InstrumentError) -> InstrumentError:
        self.connection.raise_if_lost()
        message = f'host "{self.connection.host.name}": {self.name} {what}.'
        if self.status == -signal.SIGKILL:
            message += " If nobody killed it, memory ran out: allow more, or use fewer workers."
        if last := [line[:300] for line in list(self.lines)[-12:]]:
            message += " Its last lines:\n  " + "\n  ".join(last)
        error = kind(redact(message))
        error.log = str(self.connection.log.path) if last else ""
        return error

    def how_it_ended(self) -> str:
        if self.status is None:
            return "was lost with the process that supervised it"
        if self.status < 0:
            return f"was killed by signal {-self.status} ({signal.strsignal(-self.status)})"
        return f"exited with status {self.status}"

    def receive(self, event: Message) -> None:
        """Called on the connection's reading thread."""
        if event["event"] in ("output", "exit", "ready"):
            with self._changed:
                if event["event"] == "output":
                    self._take_output(event["text"])
                elif event["event"] == "ready":
                    self.ready = event
                else:
                    self._take_output("\n" if self._partial_line else "")
                    self.ended, self.status = True, event["status"]
                self._changed.notify_all()
        self.on_event(event)

    def _take_output(self, text: str) -> None:
        # Whole lines only, or a secret cut in two would get past the redaction.
        *lines, self._partial_line = (self._partial_line + text).split("\n")
        self._partial_line = self._partial_line[:_LONGEST_LINE]
        self.lines.extend(lines)
        self.connection.log.write(self.name, "\n".join(lines))

    def _until(self, happened: Callable[[], bool], otherwise: str, timeout_s: float) -> None:
        with self._changed:
            if not self._changed.wait_for(lambda: happened() or self.ended, timeout_s):
                raise self.failure(f"{otherwise} after {timeout_s:g} s")
            if not happened():
                raise self.failure(self.how_it_ended())
