"""Answers the calls of one confined process and its descendants, on the agent's loop."""

import contextlib
import errno
import functools
import os
import selectors
import socket
import threading
import time
from collections.abc import Callable

from resumebench.hosts.remote.confinement import network
from resumebench.hosts.remote.confinement.enclosure import Enclosure
from resumebench.hosts.remote.confinement.files import Files, resolve
from resumebench.hosts.remote.confinement.kin import Kin, processes, stage_of, status_of
from resumebench.hosts.remote.confinement.seccomp import Listener, Stopped
from resumebench.hosts.remote.confinement.sink import Sink
from resumebench.hosts.remote.confinement.stacks import Line, Stacks
from resumebench.hosts.remote.confinement.verdict import ALLOWED, Verdict
from resumebench.hosts.remote.event_loop import Loop
from resumebench.hosts.remote.wire import Message, encode

_MOST_STACKS, _MOST_NOTED = 40, 200
_LOOK_AGAIN_NS = 2_000_000


class Warden:
    """`refused` is told of each refusal, and of its process, before the agent passes on anything
    that comes of it."""

    def __init__(
        self,
        loop: Loop,
        listener: Listener,
        kin: Kin,
        enclosure: Enclosure,
        refused: Callable[[Message, int], None],
    ) -> None:
        self._loop, self._listener, self._kin = loop, listener, kin
        self._enclosure, self._refused = enclosure, refused
        self._files = Files(kin, enclosure.copies, enclosure.writes)
        self._network = network.Network(kin, enclosure.hosts)
        self._stacks = Stacks(kin, enclosure.stacks, enclosure.copy_of(enclosure.project))
        self._sink: Sink | None = None
        self._noted: set[tuple[Verdict, Line | None]] = set()
        self._refusals = 0
        self._closed = False
        loop.selector.register(listener.descriptor, selectors.EVENT_READ, self._take)

    def _take(self, _: int) -> None:
        try:
            if stopped := self._listener.next():
                self._decide(stopped)
        except EOFError:
            self._closed = True
            self._loop.selector.unregister(self._listener.descriptor)
            self._listener.close()
            if self._sink:
                self._sink.close()

    def _decide(self, stopped: Stopped, looked_up: bool = False) -> None:
        verdict: Verdict | None
        try:
            if stopped.call.places:
                verdict = self._files.judge(stopped)
            elif stopped.call.name == "kill":
                verdict = self._judge_signal(stopped.integer(0))
            else:
                verdict = self._judge_sockets(stopped, looked_up)
        except PermissionError:
            verdict = Verdict(errno.EACCES, "process", "run a program whose calls cannot be read")
        except (OSError, ValueError, OverflowError):  # its arguments are bad, or it has ended
            verdict = Verdict(errno.EINVAL)
        if verdict is None:
            return
        if verdict.error is None:
            self._listener.let_through(stopped)
            self._note(verdict, None)
        elif self._listener.awaits(stopped):  # of one that has ended, nothing can be read rightly
            fail = functools.partial(self._listener.answer, stopped, verdict.error)
            self._refuse(verdict, stopped.thread, fail)

    def _judge_signal(self, pid: int) -> Verdict:
        """A negative id is that of a group, whose leader may have ended."""
        members = [pid] if pid > 0 else [p for p in processes() if pid == -1 or _group(p) == -pid]
        for member in members:
            if not self._kin.has_process(member) and stage_of(member) == "running":
                return Verdict(errno.EPERM, "process", f"send a signal to process {member}")
        return ALLOWED

    def _judge_sockets(self, stopped: Stopped, looked_up: bool) -> Verdict | None:
        """None if the answer comes later."""
        verdict = ALLOWED
        for aim in network.aims(stopped):
            if stopped.call.name == "bind":
                makes_a_file = aim.family == socket.AF_UNIX and aim.path[:1] not in ("", "@")
                path = makes_a_file and resolve(stopped.thread, aim.path, follows=False)
                return self._files.judge_path(path, exists=False) if path else ALLOWED
            if not (verdict := self._network.judge(stopped, aim)).error:
                continue
            if not looked_up and (looking := self._network.look_up_for(aim)):
                self._decide_after(looking, stopped)
                return None
            if stopped.call.name == "connect" and "UDP" in (sort := network.protocol_of(stopped)):
                self._sink = self._sink or Sink(self._loop)
                heard = functools.partial(self._heard, stopped.thread, aim, verdict)
                self._sink.divert(self._listener, stopped, sort.endswith("6"), heard)
                return Verdict(0)
            break
        return verdict

    def _decide_after(self, looking: threading.Thread, stopped: Stopped) -> None:
        if looking.is_alive():
            again = functools.partial(self._decide_after, looking, stopped)
            self._loop.call_at(time.monotonic_ns() + _LOOK_AGAIN_NS, again)
        elif not self._closed:
            self._decide(stopped, looked_up=True)

    def _heard(self, thread: int, aim: network.Aim, verdict: Verdict, data: bytes) -> bytes | None:
        """Only a resolver is sure to stand where it sent the datagram."""
        if aim.endpoint[1] != network.NAME_SERVICE:
            self._note(verdict, None)
            return None
        self._refuse(self._network.judge_query(data), thread, lambda: None)
        return b"no"  # too short for an answer, so it gives up at once

    def _refuse(self, verdict: Verdict, thread: int, fail: Callable[[], None]) -> None:
        self._refusals += bool(verdict.name)
        process = 0
        with contextlib.suppress(OSError, ValueError):
            process = int(status_of(thread, "Tgid"))
        if verdict.name and self._refusals <= _MOST_STACKS:
            self._note(verdict, self._stacks.line_of(thread, verdict.name, fail), process)
        else:
            fail()
            self._note(verdict, None, process)

    def _note(self, verdict: Verdict, line: Line | None, process: int = 0) -> None:
        if not verdict.name or (verdict, line) in self._noted:
            return
        refused = verdict.error is not None
        shown = self._enclosure.as_the_users
        contact: Message = {"kind": verdict.kind, "name": shown(verdict.name), "refused": refused}
        contact["line"] = line and (shown(line[0]), line[1])
        if refused:
            self._refused(contact, process)
        if refused or len(self._noted) < _MOST_NOTED:
            self._noted.add((verdict, line))
            with contextlib.suppress(OSError), self._enclosure.contacts.open("ab") as file:
                file.write(encode(contact))


def _group(pid: int) -> int | None:
    try:
        return os.getpgid(pid)
    except OSError:
        return None
