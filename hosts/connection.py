"""The orchestrator's end of the stream to one host's agent, and to the processes that it starts."""

import base64
import contextlib
import itertools
import re
import signal
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import Any

from resumebench.errors import BadInput, HostLost, InstrumentError
from resumebench.hosts import bundle
from resumebench.hosts.clock import Clock, Ping
from resumebench.hosts.host import Host, Stream
from resumebench.hosts.log import Log
from resumebench.hosts.remote import shortage
from resumebench.hosts.remote.agent import identity
from resumebench.hosts.remote.confinement.enclosure import Enclosure
from resumebench.hosts.remote.wire import HEARTBEAT_S, LEASE_S, Decoder, Message, encode
from resumebench.secrets import redact

_BOOT_S = 60
_REPLY_S = 30
_FIRST_PINGS = 8
# Few enough bytes are under way that a heartbeat behind them is on time at 1 Mbit/s.
_UPLOAD_PIECE_BYTES = 1 << 16
_UPLOAD_PIECES_UNDER_WAY = 6
_LONGEST_LINE = 1 << 16


class Process:
    """The handle on one process that an agent started."""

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

    def signal(self, signal_name: str, at_ns: int | None = None, group: bool = False) -> int | None:
        """Have the agent send a signal, now or at `at_ns`. Returns when it was really sent, or
        None if the process had ended. Both instants are on the orchestrator's clock."""
        order = {"name": self.name, "signal_name": signal_name, "group": group}
        sent_ns = self.connection.request("signal", at_ns, **order)
        return None if sent_ns is None else self.connection.clock.from_host(sent_ns)

    def discard(self) -> None:
        """SIGKILL, without waiting to hear of it."""
        if not self.ended:
            self.connection.submit("signal", name=self.name, signal_name="SIGKILL")

    def wait(self, timeout_s: float) -> int | None:
        self._until(lambda: self.ended, "still running", timeout_s)
        return self.status

    def succeed(self, timeout_s: float, otherwise: str) -> str:
        """Wait for a process that has to exit with 0. Returns the last line that it printed."""
        if self.wait(timeout_s) != 0:
            raise self.failure(otherwise)
        return self.lines[-1] if self.lines else ""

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


class Connection:
    def __init__(self, host: Host, stream: Stream, log: Log) -> None:
        self.host = host
        self.log = log
        self.clock = Clock()
        self.lost: str | None = None
        self.home = ""  # the agent's private folder
        self.pid = 0  # the agent's, on its host
        self.on_refusal: Callable[[Message], None] = lambda contact: None
        self.python = ""  # the agent's interpreter
        self.facts: dict[str, Any] = {}
        self._stream = stream
        self._numbers = itertools.count(1)
        self._requests: dict[int, Future[Any]] = {}
        self._processes: dict[str, Process] = {}
        self._writing = threading.Lock()
        self._booted = threading.Event()
        self._over = threading.Event()
        self._unheard_beats = 0
        self._python_started = False

    def request(self, op: str, at_ns: int | None = None, **args: Any) -> Any:
        """Have the agent perform `op`, now or at an instant of the orchestrator's clock."""
        return self.reply_to(self.submit(op, at_ns, **args), at_ns)

    def submit(self, op: str, at_ns: int | None = None, **args: Any) -> Future[Any]:
        number = next(self._numbers)
        reply = self._requests[number] = Future()
        due_ns = at_ns and self.clock.to_host(at_ns)
        self.send({"op": op, "id": number, "at_ns": due_ns, "args": args})
        if self.lost:
            self.give_up(self.lost)
        return reply

    def send(self, message: Message) -> None:
        line = encode(message)
        try:
            with self._writing:
                if not self.lost:
                    self._stream.write(line)
        except (OSError, ValueError, EOFError):
            self.lose("its stream is closed")

    def spawn(
        self,
        label: str,
        argv: Sequence[str],
        *,
        env: Mapping[str, str | None] | None = None,
        user: str | None = None,
        cwd: str | None = None,
        stop_signal: str = "SIGKILL",
        channel: bool = False,
        enclosure: Enclosure | None = None,
    ) -> Process:
        """Start a command that ends with the agent at the latest. None in `env` unsets a name.
        A user's code is given an `enclosure`."""
        options: Message = {
            "user": user,
            "cwd": cwd,
            "stop_signal": stop_signal,
            "channel": channel,
        }
        options |= {"enclosure": enclosure}
        return self._start("spawn", label, argv=list(argv), env=dict(env or {}), **options)

    def spawn_module(
        self, label: str, module: str, *arguments: str, python: str = "", **options: Any
    ) -> Process:
        """Run a bundled module's `main()`, in the agent's interpreter unless another is given."""
        command = bundle.module_command(python or self.python, self.home, module)
        return self.spawn(label, [*command, *arguments], **options)

    def fork(self, template: Process) -> Process:
        return self._start("fork", "worker", template=template.name)

    def folder(self, user: str | None = None, spare_bytes: int = shortage.SPARE_BYTES) -> str:
        """A new private folder on the host, which is removed when the agent ends. The run stops if
        less than `spare_bytes` is free there."""
        return str(self.request("folder", user=user, spare_bytes=spare_bytes))

    def upload(self, path: str, content: bytes, mode: int = 0o644) -> None:
        """Write a file on the host, or add to its end."""
        under_way: deque[Future[Any]] = deque()
        for start in range(0, len(content) or 1, _UPLOAD_PIECE_BYTES):
            piece = base64.b64encode(content[start : start + _UPLOAD_PIECE_BYTES])
            under_way.append(self.submit("write", path=path, data=piece.decode(), mode=mode))
            if len(under_way) >= _UPLOAD_PIECES_UNDER_WAY:
                self.reply_to(under_way.popleft())
        for reply in under_way:
            self.reply_to(reply)

    def await_loss(self) -> None:
        """Wait for the end of a host that was killed, so that all it had sent has been heard."""
        if not self._over.wait(_REPLY_S):
            raise InstrumentError(f'host "{self.host.name}" still answers after it was killed')

    def raise_if_lost(self) -> None:
        if self.lost:
            raise HostLost(self.lost)

    def reply_to(self, reply: Future[Any], at_ns: int | None = None) -> Any:
        due_s = max(0, (at_ns or 0) - time.monotonic_ns()) / 1e9
        try:
            return reply.result(due_s + _REPLY_S)
        except TimeoutError:
            raise HostLost(f'host "{self.host.name}": no reply after {_REPLY_S} s') from None

    def _start(self, op: str, label: str, **args: Any) -> Process:
        process = Process(self, f"{label} {next(self._numbers)}")
        self._processes[process.name] = process
        try:
            process.pid = self.request(op, name=process.name, **args)
        except InstrumentError:
            self._processes.pop(process.name, None)
            raise
        return process

    def _open(self) -> None:
        threading.Thread(target=self._listen, name=self.host.name, daemon=True).start()
        if not self._booted.wait(_BOOT_S):
            self.lose(f"its agent was not ready after {_BOOT_S} s")
            self._stream.cut_off()
        elif self.lost and not self._python_started:
            said = self._stream.last_errors().strip() or "it printed no error"
            raise BadInput(
                f'host "{self.host.name}": {_agent_python(self.host)} did not start ({said}). '
                "Install Python 3.10 or later there, or give the host's `python` the path of one."
            )
        self.raise_if_lost()
        self.clock.same_kernel = self.host.kind == "local" or _shares_our_clock(self.facts)
        for _ in range(_FIRST_PINGS):
            self._ping()
        # Two threads, because a write to a host that is cut off can block.
        threading.Thread(target=self._beat, daemon=True).start()
        threading.Thread(target=self._watch, daemon=True).start()

    def _ping(self) -> None:
        self.clock.observe(Ping(time.monotonic_ns(), self.request("ping"), time.monotonic_ns()))

    def _beat(self) -> None:
        while not self._over.wait(HEARTBEAT_S):
            with contextlib.suppress(InstrumentError):
                self._ping()

    def _watch(self) -> None:
        while not self._over.wait(HEARTBEAT_S):
            self._unheard_beats += 1
            if self._unheard_beats * HEARTBEAT_S > LEASE_S:
                self.lose(f"silent for {LEASE_S:g} s")
                self._stream.cut_off()

    def _listen(self) -> None:
        try:
            greeting, decoder = b"", Decoder()
            while chunk := self._stream.read():
                self._unheard_beats = 0
                if self._python_started:
                    for message in decoder.feed(chunk):
                        self._dispatch(message)
                # A login shell may print something first.
                elif bundle.BOOTED in (greeting := greeting[-len(bundle.BOOTED) :] + chunk):
                    self._python_started = True
                    self._stream.write(bundle.packed(self.host.kind == "local"))
            self.lose("its agent ended")
        except Exception as error:
            self.lose(shortage.behind(error) or f"its stream failed ({error!r})")

    def _dispatch(self, message: Message) -> None:
        if "shortage" in message:
            self.give_up(f'host "{self.host.name}": {message["shortage"]}')
        elif "refused" in message:
            self.on_refusal(message["refused"])
        elif "hello" in message:
            self.home, self.pid, self.python, self.facts = message["hello"]
            self._booted.set()
        elif "from" in message:
            find = self._processes.pop if message["event"] == "exit" else self._processes.get
            if process := find(message["from"], None):
                process.receive(message)
        elif reply := self._requests.pop(message["id"], None):
            if "error" in message:
                reply.set_exception(InstrumentError(f'host "{self.host.name}": {message["error"]}'))
            else:
                reply.set_result(message["result"])

    def lose(self, how: str) -> None:
        said = "" if self.lost else self._stream.last_errors().strip()
        self.give_up(f'host "{self.host.name}" was lost: {how}. {said}'.strip())

    def give_up(self, reason: str) -> None:
        """Whatever waits on the host, now or later, fails with HostLost."""
        self.lost = self.lost or redact(reason)
        self._over.set()
        self._booted.set()
        with contextlib.suppress(KeyError):
            while True:
                self._requests.popitem()[1].set_exception(HostLost(self.lost))
        with contextlib.suppress(KeyError):
            while True:
                self._processes.popitem()[1].receive({"event": "exit", "status": None})


def _agent_python(host: Host) -> str:
    return sys.executable if host.kind == "local" else host.python or "python3"


def _shares_our_clock(facts: Mapping[str, Any]) -> bool:
    ours = identity.describe()
    alike = all(ours.get(fact) == facts.get(fact) for fact in ("boot_id", "clock_offsets"))
    return alike and bool(ours["boot_id"])


@contextlib.contextmanager
def connect(host: Host, logs: Path) -> Iterator[Connection]:
    """Start an agent on `host`. Leaving the scope ends it, and all that it started."""
    with host.launch([_agent_python(host), "-c", bundle.BOOT]) as stream:
        file_name = re.sub(r"[^\w.@-]+", "_", host.name)[:60]
        connection = Connection(host, stream, Log(logs / f"{file_name}.log"))
        try:
            connection._open()
            yield connection
        finally:
            connection.lose("the run is over")
