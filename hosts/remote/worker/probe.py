"""The probe: how a subject, inside a worker, reports emissions and passes named points."""

import contextlib
import itertools
import os
import queue
import threading
import time
from collections import Counter
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from resumebench.hosts.remote import activity
from resumebench.hosts.remote.wire import Channel, Message
from resumebench.hosts.remote.worker.stepping import Stepping

_REMEMBERED_RUNS = 1024
_QUIET_S = 0.003 if activity.CAN_SEE_THREADS else 0.05
_STORE_REPLY_S = 0.3  # a thread that sleeps inside a store operation may be awaiting its reply
_LONGEST_SETTLING_S = 2


class InjectedFault(RuntimeError):
    """Raised at a point because the experiment asked for it."""

    def __init__(self, point: str, how: bool | str = True) -> None:
        super().__init__(f"injected at {point!r}")
        self.point, self.how = point, how


class ReplyLost(InjectedFault, ConnectionResetError):
    pass


class ReplyTimedOut(InjectedFault, TimeoutError):
    pass


# What a client library raises when its receiver hangs up or is silent. Retry policies go by class.
_AS_A_CLIENT_SEES_IT = {"lost": ReplyLost, "late": ReplyTimedOut}


@dataclass
class Script:
    """What the experiment wants of one call."""

    call: int | None = None
    node_ms: float = 0
    trace: bool = False
    pauses: list[str] = field(default_factory=list)
    settling: list[str] = field(default_factory=list)  # pauses that let other threads run on first
    expected: list[str] = field(default_factory=list)  # pauses that it has yet to come to, and will
    steps: str | None = None  # every point that begins with this is a pause too
    passed: Counter[str] = field(default_factory=Counter)
    inside: Counter[int] = field(default_factory=Counter)  # operations under way, by thread


_current: ContextVar[tuple[str | None, Script]] = ContextVar("script")


class Probe:
    def __init__(self, channel: Channel) -> None:
        self._channel = channel
        self._numbers = itertools.count()
        self._waiting: dict[int, queue.SimpleQueue[Message]] = {}
        self._scripts: dict[str | None, Script] = {}
        self._latest = Script()
        self.stepping = Stepping()
        self._lock = threading.Lock()

    def prepare(self, call: Message) -> None:
        run, script = call["args"].get("run"), Script(call["call"], **call.get("script", {}))
        _current.set((run, script))
        with self._lock:
            self._latest = self._scripts[run] = script
            if len(self._scripts) > _REMEMBERED_RUNS:
                del self._scripts[next(iter(self._scripts))]

    def begin(self, began_ns: int) -> None:
        """A traced call may be killed, and then no reply says when it began."""
        _, script = _current.get()
        if script.trace:
            self._channel.send({"event": "began", "call": script.call, "at_ns": began_ns})

    def acknowledge(self, message: Message) -> None:
        if waiter := self._waiting.pop(message["ack"], None):
            waiter.put(message)

    def node_ms(self, run: str) -> float:
        return self._script(run).node_ms

    def tracing(self, run: str) -> bool:
        return self._script(run).trace

    def work(self, run: str) -> None:
        if node_ms := self.node_ms(run):
            time.sleep(node_ms / 1000)

    def emit(
        self,
        run: str,
        step: str,
        answer: Any = None,
        *,
        item: str = "",
        branch: str = "",
        key: str | None = None,
    ) -> None:
        self.point(run, f"before {step}")
        effect = {"run": run, "branch": branch, "step": step, "item": item}
        receipt = self._ask(
            {
                "event": "emission",
                "call": self._script(run).call,
                "at_ns": time.monotonic_ns(),
                "emission": {**effect, "answer": answer, "key": key},
            }
        )
        self.point(run, f"after {step}")
        if how := receipt.get("fail"):  # the receiver has a stored reply for its key
            raise InjectedFault(f"after {step}", how)

    def point(self, run: str, name: str) -> None:
        script = self._script(run)
        if not script.trace:
            return
        with self._lock:
            script.inside[threading.get_ident()] += name.startswith("before ")
            script.inside[threading.get_ident()] -= name.startswith("after ")
            script.passed[name] += 1
            if script.passed[name] > 1:
                name = f"{name} #{script.passed[name]}"
            if name in script.expected:
                script.expected.remove(name)
        if name in script.settling:
            self._settle(script)
        mark = {"event": "point", "call": script.call, "name": name, "at_ns": time.monotonic_ns()}
        if name not in script.pauses and (
            script.steps is None or not name.startswith(script.steps)
        ):
            self._channel.send(mark)
        elif how := self._ask({**mark, "pid": os.getpid()}).get("fail"):
            raise _AS_A_CLIENT_SEES_IT.get(how, InjectedFault)(name, how)

    def await_expected(self, run: str, at_most_s: float) -> None:
        """For a subject that can reply before it has passed all the points of a request."""
        script, until_s = self._script(run), time.monotonic() + at_most_s
        while script.expected and time.monotonic() < until_s:
            time.sleep(0.002)

    def tally(self, run: str, name: str) -> int:
        return int(self._ask({"event": "tally", "run": run, "name": name})["before"])

    def claim(self, name: str) -> bool:
        return bool(self._ask({"event": "claim", "name": name})["granted"])

    def let_go(self, name: str, *, for_good: bool = False) -> None:
        self._ask({"event": "let go", "name": name, "for_good": for_good})

    def _settle(self, script: Script) -> None:
        """Wait until the other threads have done all that they can do without this one."""
        this = threading.get_ident()
        began_s = stirred_s = time.monotonic()
        seen = looks = 0
        while (now_s := time.monotonic()) - began_s < _LONGEST_SETTLING_S:
            asleep = activity.others_asleep() and not self._waiting
            with self._lock:
                passed = script.passed.total()
                under_way = any(n > 0 for thread, n in script.inside.items() if thread != this)
            looks += 1
            if passed != seen or not asleep:
                seen, looks, stirred_s = passed, 0, now_s
            elif looks > 2 and now_s - stirred_s > (_STORE_REPLY_S if under_way else _QUIET_S):
                return
            time.sleep(0.001)

    def _script(self, run: str) -> Script:
        """Frameworks run steps on threads of their own, where the caller's context is missing."""
        current_run, script = _current.get((None, None))
        if script and current_run == run:
            return script
        return self._scripts.get(run, self._latest)

    def _ask(self, message: Message) -> Message:
        """Block until the orchestrator has the message. The agent's lease bounds the wait."""
        number = next(self._numbers)
        waiter = self._waiting[number] = queue.SimpleQueue()
        with contextlib.nullcontext() if message["event"] == "point" else self.stepping.away():
            self._channel.send({**message, "ack": number})
            return waiter.get()
