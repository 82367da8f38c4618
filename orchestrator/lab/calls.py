"""A call on a worker that has not been answered yet, and a pause that stops one at a point."""

import contextlib
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from pydantic import ValidationError

from resumebench.analysis.history import Call, State
from resumebench.errors import CallFailed, WorkerDied, WorkerHung
from resumebench.hosts.connection import Process
from resumebench.hosts.remote.wire import Message
from resumebench.orchestrator.lab.trial import Missed, Trial
from resumebench.scenarios.subjects.interface import Unsupported
from resumebench.secrets import redact

_STATE_METHODS = frozenset({"start", "resume", "recover", "inspect", "release"})


class Callee(Protocol):
    """What a call needs of its worker."""

    name: str
    process: Process
    timeout_s: float
    retired: bool

    def await_rest(self) -> None: ...


class Pending:
    def __init__(
        self, worker: Callee, asked: dict[str, Any], at_ns: int | None, trial: Trial | None
    ) -> None:
        self.worker = worker
        self.id: int = asked["id"]
        self.method: str = asked["method"]
        self.began_ns = at_ns or time.monotonic_ns()  # until the worker says when it really did
        self.pauses: dict[str, Pause] = {}
        self.points: set[str] = set()  # those that it has come to, if it is traced
        self._waived = False
        self._asked = asked
        self._due_ns = at_ns
        self._trial = trial
        self._record: Call | None = None
        self._broken: str | None = None
        self._raised = ("", "")  # the class and the message of the subject's error
        self._changed = threading.Condition()

    @property
    def done(self) -> bool:
        return self._record is not None

    @property
    def paused_at(self) -> "Pause | None":
        """The pause that it has come to, if it has not been let go."""
        return next((pause for pause in list(self.pauses.values()) if pause.stands), None)

    def stands_or_ended(self) -> bool:
        return bool(self.paused_at) or self.done

    def wait(self, timeout_s: float | None = None) -> Call:
        """The call's record. Raises if the worker hung, died unasked or lacks the ability."""
        self.until(lambda: self.done, timeout_s)
        assert self._record
        if self._record.status == "died" and not self.worker.retired:
            raise self.worker.process.failure(
                f"{self._record.error} in {self._record.method}", WorkerDied
            )
        if self._broken:
            raise self.worker.process.failure(self._broken)
        if self._record.status == "unsupported":
            raise Unsupported(self._record.error)
        return self._record

    def value(self, timeout_s: float | None = None) -> Any:
        """The result of a call that has to succeed for the trial to mean anything."""
        call = self.wait(timeout_s)
        if call.status != "ok":
            process = self.worker.process
            message = f'host "{call.host}": {call.method} failed in {process.name}: {call.error}'
            raise CallFailed(message, *self._raised, log=str(process.connection.log.path))
        return call.state or call.value

    def state(self) -> State:
        state: State = self.value()
        return state

    def until(self, happened: Callable[[], bool], timeout_s: float | None = None) -> None:
        timeout_s = timeout_s or self.worker.timeout_s
        if not self.within(happened, timeout_s):
            raise self.worker.process.failure(
                f"hangs: no answer to {self.method} after {timeout_s:g} s "
                "(the key timeout_s sets this limit)",
                WorkerHung,
            )

    def within(self, happened: Callable[[], bool], timeout_s: float) -> bool:
        early_s = max(0, (self._due_ns or 0) - time.monotonic_ns()) / 1e9
        with self._changed:
            return self._changed.wait_for(happened, early_s + timeout_s)

    def ends_within(self, timeout_s: float) -> bool:
        """For a call that may rightly be waiting for something else, and so is not hung."""
        return self.within(lambda: self.done, timeout_s)

    def unless_waiting(self, idle_s: float, happened: Callable[[], bool] | None = None) -> bool:
        """Wait for the call to end, or for that to happen, unless it is waiting for something
        else. It is once `idle_s` have passed and its worker is at rest, which on a busy machine
        comes later."""
        happened = happened or (lambda: self.done)
        if not self.within(happened, idle_s):
            self.worker.await_rest()
        return happened()

    def came_to(self, point: str, pid: int | None, ack: int | None) -> None:
        """With an `ack` the worker waits there, which a stepwise call does without a pause."""
        with self._changed:
            if ack is not None:
                pause = self.pauses.setdefault(point, Pause(point))
                pause.call, pause.pid, pause.ack = self, pid, ack
                if pause.waived or self._waived:
                    pause.waive()
            self.points.add(point)
            self._changed.notify_all()

    def waive_all(self) -> None:
        """Let it pass the points where it stands, and all that are to come."""
        with self._changed:
            self._waived = True
            for pause in self.pauses.values():
                pause.waive()

    def answered(self, reply: Message) -> None:
        clock = self.worker.process.connection.clock
        self.began_ns = clock.from_host(reply["began_ns"])
        ended_ns = clock.from_host(reply["ended_ns"])
        if error := reply.get("error"):
            self.worker.process.connection.log.write(self.worker.process.name, error["traceback"])
            self._raised = (error["type"], redact(error["message"]))
            named = "" if error["status"] == "unsupported" else f"{error['type']}: "
            self.end(error["status"], ended_ns, error=redact(named + error["message"]))
            return
        try:
            value = reply["value"]
            if self.method in _STATE_METHODS or _is_state(value):
                self.end("ok", ended_ns, state=State.model_validate(value))
            else:
                self.end("ok", ended_ns, value=value)
        except ValidationError:
            self._broken = f"returned {value!r:.200} from {self.method}, not a State"
            self.end("failed", ended_ns, error=self._broken)

    def end(self, status: Any, ended_ns: int, **result: Any) -> None:
        zero_ns = self._trial.began_ns if self._trial else 0
        record = Call(
            **self._asked,
            **result,
            status=status,
            due_ns=self._due_ns and self._due_ns - zero_ns,
            began_ns=min(self.began_ns, ended_ns) - zero_ns,
            ended_ns=ended_ns - zero_ns,
            clock_error_ns=self.worker.process.connection.clock.error_ns,
        )
        if self._trial:
            self._trial.calls.append(record)
        with self._changed:
            self._record = record
            self._changed.notify_all()


class Pause:
    """Stops the thread that passes a point, until it is released or its worker is killed. A second
    passing is named "POINT #2"."""

    def __init__(self, point: str, *, settle: bool = False, expected: bool = False) -> None:
        self.point = point
        self.settle = settle  # first the worker's other threads do all that they can
        self.expected = expected  # the call waits for the point, even if its reply has come
        self.waived = self.released = False
        self.pid: int | None = None  # the worker's, on its host
        self.call: Pending | None = None
        self.ack: int | None = None

    @property
    def stands(self) -> bool:
        return self.ack is not None and not self.released

    def reached(self) -> None:
        """Wait for the worker to stand at the point. Raises Missed if its call ends first."""
        call = self.call
        assert call
        call.until(lambda: self.stands or call.done)
        if not self.stands:
            call.wait()
            raise Missed(f'the worker never passed "{self.point}"')

    def release(self, *, fail: bool | str = False) -> None:
        """Let the worker go on; with `fail`, by raising an error there. A text says which."""
        assert self.call
        self.released = True
        self.call.worker.process.send({"ack": self.ack, "fail": fail})

    def waive(self) -> None:
        """Let the worker pass, whether it stands at the point or has yet to come to it."""
        self.waived = True
        if self.stands:
            self.release()


def gather(calls: Iterable[Pending]) -> list[Call]:
    """Send every call, and only then wait for them."""
    return [call.wait() for call in list(calls)]


@contextlib.contextmanager
def threads(count: int) -> Iterator[ThreadPoolExecutor]:
    """Leaving does not wait for them. After Ctrl-C, their work ends when the lab closes."""
    pool = ThreadPoolExecutor(count)
    try:
        yield pool
    finally:
        pool.shutdown(wait=False, cancel_futures=True)


def _is_state(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == State.model_fields.keys()
