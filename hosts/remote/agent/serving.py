"""The agent: one supervisor per host, which starts, signals and reaps every process of a run.

It imports no framework, so nothing under test can hang it. When its input ends or its lease runs
out, it ends all that it started and removes its folders.
"""

import base64
import codecs
import contextlib
import ctypes
import functools
import os
import pwd
import shutil
import signal
import socket
import stat
import subprocess
import sys
import tempfile
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from resumebench.hosts.remote import shortage
from resumebench.hosts.remote.agent import identity
from resumebench.hosts.remote.confinement import seccomp
from resumebench.hosts.remote.confinement.enclosure import Enclosure
from resumebench.hosts.remote.confinement.kin import Kin
from resumebench.hosts.remote.confinement.warden import Warden
from resumebench.hosts.remote.event_loop import Loop, Pipe
from resumebench.hosts.remote.wire import LEASE_S, Decoder, Message, encode

_STOP_GRACE_S = 2.0
_DISK_WATCH_NS = 100_000_000
_OUTPUT_BACKLOG_BYTES = 1 << 20
_PR_SET_PDEATHSIG = 1


@dataclass
class Child:
    name: str
    pid: int | None = None
    channel: Pipe | None = None
    output: Pipe | None = None
    process: "subprocess.Popen[bytes] | None" = None  # None for a worker that a template forked
    template: "Child | None" = None
    stop_signal: int = signal.SIGKILL
    forking: "deque[Child]" = field(default_factory=deque)


class Agent:
    def __init__(self, home: str, from_orchestrator: int, to_orchestrator: int) -> None:
        self._loop = Loop()
        self._home = home
        self._folders = [home]
        self._disks = {str(Path(home).parent): shortage.SPARE_BYTES}  # what must stay free, where
        self._watched_ns = 0
        self._children: dict[str, Child] = {}
        self._kin = Kin(home)
        self._decoder = Decoder()
        self._heard_s = time.monotonic()
        self._input = Pipe(self._loop, from_orchestrator, self._receive)
        self._uplink = Pipe(self._loop, to_orchestrator)
        self._operations: dict[str, Callable[..., Any]] = {
            "ping": time.monotonic_ns,
            "folder": self._folder,
            "write": self._write,
            "replace": self._replace,
            "spawn": self._spawn,
            "fork": self._fork,
            "signal": self._signal,
            "confinement": seccomp.lack,
            "admit": self._kin.admit,
        }

    def serve(self) -> None:
        wake_read, wake_write = os.pipe()
        os.set_blocking(wake_write, False)
        signal.set_wakeup_fd(wake_write, warn_on_full_buffer=False)
        signal.signal(signal.SIGCHLD, lambda *_: None)
        for ending in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
            signal.signal(ending, lambda *_: self._loop.call_at(0, self._input.close))
        Pipe(self._loop, wake_read, lambda _: self._reap())
        hello = [self._home, os.getpid(), sys.executable, identity.describe()]
        self._uplink.write(encode({"hello": hello}))
        try:
            while not self._input.closed and time.monotonic() - self._heard_s < LEASE_S:
                self._loop.turn(0.1)
                if time.monotonic_ns() - self._watched_ns > _DISK_WATCH_NS:
                    self._watch_disks()
        finally:
            self._end_everything()

    def _receive(self, chunk: bytes) -> None:
        self._heard_s = time.monotonic()
        for message in self._decoder.feed(chunk):
            if "to" in message:
                child = self._children.get(message.pop("to"))
                if child and child.channel:
                    child.channel.write(encode(message))
            elif message.get("at_ns"):
                self._loop.call_at(message["at_ns"], lambda due=message: self._perform(due))  # type: ignore[misc]
            else:
                self._perform(message)

    def _perform(self, request: Message) -> None:
        try:
            reply = {"result": self._operations[request["op"]](**request["args"])}
        except (OSError, KeyError, ValueError, subprocess.SubprocessError) as error:
            lack = shortage.behind(error)
            reply = {"shortage": lack} if lack else {"error": f"{type(error).__name__}: {error}"}
        self._uplink.write(encode({"id": request["id"], **reply}))

    def _tell(self, child: Child, event: Message) -> None:
        if event.get("event") in ("reply", "exit"):
            self._watch_disks()  # first, so that no trial can end unaware of a shortage
        self._uplink.write(encode({**event, "from": child.name}))

    def _tell_refused(self, child: Child, contact: Message, pid: int) -> None:
        started = {0, *(known.pid for known in self._children.values())}
        origin = {"by": child.name, "in_a_child": pid not in started}
        self._uplink.write(encode({"refused": contact | origin}))

    def _watch_disks(self) -> None:
        self._watched_ns = time.monotonic_ns()
        for disk, spare_bytes in self._disks.items():
            if lack := shortage.in_folder(disk, spare_bytes):
                self._uplink.write(encode({"shortage": lack}))

    def _folder(self, user: str | None, spare_bytes: int) -> str:
        """A private folder, for `user` if one is given, that is removed when the agent ends."""
        parent = Path(tempfile.gettempdir()).resolve()
        if user and not all(p.stat().st_mode & stat.S_IXOTH for p in (parent, *parent.parents)):
            parent = Path("/tmp")
        self._folders.append(tempfile.mkdtemp(prefix=f"{Path(self._home).name}-", dir=parent))
        self._disks[str(parent)] = max(spare_bytes, self._disks.get(str(parent), 0))
        if user:
            shutil.chown(self._folders[-1], user)
        return self._folders[-1]

    def _write(self, path: str, data: str, mode: int) -> None:
        """Append to a file, so that a large one can come in pieces between heartbeats."""
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        with Path(path).open("ab") as file:
            os.fchmod(file.fileno(), mode)
            file.write(base64.b64decode(data))

    def _replace(self, path: str, text: str) -> None:
        """A reader sees the old text or the new, and never a part."""
        draft = Path(f"{path}.new")
        draft.write_text(text)
        draft.chmod(0o644)
        draft.replace(path)

    def _spawn(
        self,
        name: str,
        argv: list[str],
        env: dict[str, str | None],
        user: str | None,
        cwd: str | None,
        stop_signal: str,
        channel: bool,
        enclosure: Message | None,
    ) -> int:
        """Start a command in a process group of its own. With `channel`, its last argument is
        the descriptor of a socket that carries its messages."""
        child = Child(name, stop_signal=signal.Signals[stop_signal])
        account = pwd.getpwnam(user) if user else None
        enclosed = Enclosure(**enclosure) if enclosure else None
        env = enclosed.prepare(env) if enclosed else {**os.environ, **env}
        with contextlib.ExitStack() as far_ends:
            near, far = map(far_ends.enter_context, socket.socketpair())

            def prepare() -> None:
                _end_with_parent(child.stop_signal)
                if enclosed and enclosed.confined:
                    seccomp.confine(far)

            output = self._open_output(child, far_ends)
            passed = [self._open_channel(child, far_ends)] if channel else []
            child.process = subprocess.Popen(
                [*argv, *map(str, passed)],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                pass_fds=passed,
                cwd=cwd,
                env={k: v for k, v in env.items() if v is not None},
                user=account.pw_uid if account else None,
                group=account.pw_gid if account else None,
                extra_groups=[] if account else None,
                start_new_session=True,
                preexec_fn=prepare,
            )
            if enclosed and enclosed.confined:
                refused = functools.partial(self._tell_refused, child)
                Warden(self._loop, seccomp.Listener(near), self._kin, enclosed, refused)
        child.pid = child.process.pid
        self._children[name] = child
        return child.pid

    def _fork(self, name: str, template: str) -> None:
        parent = self._children[template]
        assert parent.channel is not None
        child = Child(name, template=parent)
        with contextlib.ExitStack() as far_ends:
            ends = [self._open_channel(child, far_ends), self._open_output(child, far_ends)]
            with socket.socket(fileno=os.dup(parent.channel.descriptor)) as carrier:
                socket.send_fds(carrier, [b"f"], ends)
        parent.forking.append(child)
        self._children[name] = child

    def _signal(self, name: str, signal_name: str, group: bool = False) -> int | None:
        """The instant at which the signal was sent, or None if the process had already ended."""
        child = self._children.get(name)
        if child is None or child.pid is None:
            return None
        sent_ns = time.monotonic_ns()
        try:
            (os.killpg if group else os.kill)(child.pid, signal.Signals[signal_name])
        except ProcessLookupError:
            return None
        return sent_ns

    def _open_output(self, child: Child, far_ends: contextlib.ExitStack) -> int:
        near, far = os.pipe()
        far_ends.callback(os.close, far)
        decoder = codecs.getincrementaldecoder("utf-8")("replace")

        def relay(chunk: bytes) -> None:
            # A flood of prints is dropped rather than left to delay the protocol.
            if chunk and len(self._uplink.backlog) < _OUTPUT_BACKLOG_BYTES:
                self._tell(child, {"event": "output", "text": decoder.decode(chunk)})

        child.output = Pipe(self._loop, near, relay)
        return far

    def _open_channel(self, child: Child, far_ends: contextlib.ExitStack) -> int:
        near, far = socket.socketpair()
        far_ends.enter_context(far)
        decoder = Decoder()

        def relay(chunk: bytes) -> None:
            try:
                messages = decoder.feed(chunk)
            except ValueError:
                self._tell(child, {"event": "output", "text": "wrote garbage to its channel\n"})
                self._signal(child.name, "SIGKILL")
                return
            for message in messages:
                self._heard_from(child, message)

        child.channel = Pipe(self._loop, near.detach(), relay)
        return far.fileno()

    def _heard_from(self, child: Child, message: Message) -> None:
        if message.get("event") == "forked":
            child.forking.popleft().pid = message["pid"]
        elif message.get("event") == "reaped":
            for worker in list(self._children.values()):
                if worker.template is child and worker.pid == message["pid"]:
                    self._report_exit(worker, message["status"])
        else:
            self._tell(child, message)

    def _reap(self) -> None:
        for child in list(self._children.values()):
            if child.process and child.process.poll() is not None:
                _kill_group(child.process.pid)
                self._report_exit(child, child.process.returncode)

    def _report_exit(self, child: Child, status: int | None) -> None:
        for pipe in (child.channel, child.output):
            if pipe:
                pipe.drain()
                pipe.close()
        del self._children[child.name]
        self._tell(child, {"event": "exit", "status": status})
        for orphan in [other for other in self._children.values() if other.template is child]:
            self._report_exit(orphan, None)

    def _end_everything(self) -> None:
        running = [(c.process, c.stop_signal) for c in self._children.values() if c.process]
        for process, stop_signal in running:
            process.send_signal(stop_signal)
            process.send_signal(signal.SIGCONT)
        deadline_s = time.monotonic() + _STOP_GRACE_S
        for process, _ in running:
            with contextlib.suppress(subprocess.TimeoutExpired):
                process.wait(max(0, deadline_s - time.monotonic()))
            _kill_group(process.pid)
        for folder in self._folders:
            shutil.rmtree(folder, ignore_errors=True)


def _kill_group(leader: int) -> None:
    with contextlib.suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _end_with_parent(stop_signal: int) -> None:
    """Covers the one case that the agent cannot: its own SIGKILL."""
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, int(stop_signal))


def main(home: str) -> None:
    import resource

    # Two descriptors per worker outgrow the usual soft limit of 1,024.
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.suppress(ValueError, OSError):
        resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, min(hard, 10_000)), hard))
    private_input, private_output = os.dup(0), os.dup(1)
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    Agent(home, private_input, private_output).serve()
