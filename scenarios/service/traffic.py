"""Which run, and which of the client's requests, a service's effect or commit is part of."""

import contextlib
import contextvars
import re
import secrets
import threading
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

from resumebench.scenarios.service.clients import uuid_of

_MOST_SENT = 200
_COMMIT_S, _LONGEST_PAUSE_S = 1, 600
_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"

_sending: contextvars.ContextVar[tuple[int, str]] = contextvars.ContextVar("since when, which run")


@dataclass(eq=False)
class Asked:
    """A request of the client. Its context is how the probe knows where it is to be paused."""

    run: str
    replica: int
    context: contextvars.Context = field(default_factory=contextvars.copy_context)
    replied: bool = False
    doing: list[tuple[str, int]] = field(default_factory=list)  # at which step, on which replica

    def within(self, call: Callable[..., object], *args: Any, **kwargs: Any) -> None:
        self.context.copy().run(call, self.run, *args, **kwargs)


@dataclass
class Run:
    name: str  # as the service knows it
    latest: Asked
    notes: dict[str, Any] = field(default_factory=dict)
    under_way: list[Asked] = field(default_factory=list)
    has_fired: bool = False
    has_an_answer: bool = False
    tallies: Counter[str] = field(default_factory=Counter)
    effect_s: float = 0  # how long its effects take, where a load generator makes its requests


class Traffic:
    def __init__(self) -> None:
        self.heard_s = 0.0  # when the receiver last had an effect
        self.last_to_act = 0  # the replica that made it
        self._nonce = secrets.token_hex(4)  # a service that is already running keeps old runs
        self._names = re.compile(rf"c\d+r\d+-\d+-{self._nonce}|{_UUID}")
        self._runs: dict[str, Run] = {}
        self._by_name: dict[str, Run] = {}
        self._latest = self._new_run("before the first")
        self._sent: deque[tuple[int, str, str]] = deque(maxlen=_MOST_SENT)
        self._committing = 0  # commits whose replies have yet to come
        self._lock = threading.Condition()

    @property
    def latest(self) -> Run:
        """The run that was last sent a request."""
        return self._latest

    def run(self, run: str) -> Run:
        with self._lock:
            return self._runs.get(run) or self._new_run(run)

    def run_named_in(self, text: str) -> Run | None:
        return next(filter(None, map(self._by_name.get, self._names.findall(text))), None)

    def tally(self, name: str) -> int:
        """How often the latest run has come to this before."""
        with self._lock:
            self._latest.tallies[name] += 1
            return self._latest.tallies[name] - 1

    def is_busy(self) -> bool:
        return bool(self._latest.under_way)

    @contextlib.contextmanager
    def request(self, run: str, replica: int) -> Iterator[Asked]:
        with self._lock:
            self._latest = known = self.run(run)
            known.latest = asked = Asked(run, replica)
            known.under_way.append(asked)
        token = _sending.set((time.monotonic_ns(), run))
        try:
            yield asked
        finally:
            _sending.reset(token)
            with self._lock:
                asked.replied = True
                known.under_way.remove(asked)

    @contextlib.contextmanager
    def acting(self, replica: int, step: str, run: Run | None = None) -> Iterator[Asked]:
        """The request that a replica's step is part of: one that is under way, best of all one that
        is not at that step already and was sent to this replica. Otherwise the run's latest."""

        def unlikeliness(asked: Asked) -> tuple[bool, bool]:
            return any(step == name for name, _ in asked.doing), asked.replica != replica

        with self._lock:
            run = run or self._latest
            asked = min(run.under_way, key=unlikeliness, default=run.latest)
            asked.doing.append((step, replica))
            if not step.startswith("commit "):
                self.heard_s, self.last_to_act, run.has_fired = time.monotonic(), replica, True
        try:
            yield asked
        finally:
            with self._lock:
                asked.doing.remove((step, replica))
                self._lock.notify_all()

    def note_commit(self, side: str) -> None:
        with self._lock:
            self._committing = max(0, self._committing + (1 if side == "before" else -1))
            self._lock.notify_all()

    def await_steps(self, asked: Asked) -> None:
        """A client can read what a commit wrote before the replica has that commit's reply. The
        request must last until then, or its last point would be missed."""
        with self._lock:
            if not self._lock.wait_for(lambda: not self._committing, _COMMIT_S):
                self._committing = 0  # it failed
            self._lock.wait_for(lambda: not asked.doing, _LONGEST_PAUSE_S)

    def standing_at(self, point: str, replica: int) -> int:
        """The replica that a request to `replica` has brought to the point."""
        step = re.sub(r"^(before|after) | #\d+$", "", point)
        with self._lock:
            requests = [*self._latest.under_way, self._latest.latest]
            requests.sort(key=lambda asked: asked.replica != replica)
            return next((on for one in requests for name, on in one.doing if name == step), replica)

    def note_sent(self, curl: str, status: int | None) -> None:
        """Reads are no part of a request, and are left out."""
        if sending := _sending.get(None):
            self._sent.append((*sending, f"{curl}  # {status or 'no reply'}"))

    def take_sent(self) -> list[tuple[int, str, str]]:
        sent, self._sent = self._sent, deque(maxlen=_MOST_SENT)
        return list(sent)

    def _new_run(self, run: str) -> Run:
        made = self._runs[run] = Run(f"{run}-{self._nonce}", Asked(run, 0))
        self._by_name[made.name] = self._by_name[str(uuid_of(made.name))] = made
        return made
