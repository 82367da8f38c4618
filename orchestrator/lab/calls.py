"""A call on a worker that has not been answered yet, and a hold that stops one at a point."""

import threading
import time
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from resumebench.analysis.history import Call, State
from resumebench.errors import CallFailed, InstrumentError, WorkerDied, WorkerHung
from resumebench.hosts.remote.wire import Message
from resumebench.orchestrator.lab.trial import Missed
from resumebench.scenarios.subjects.interface import Unsupported
from resumebench.secrets import redact

if TYPE_CHECKING:
    from resumebench.orchestrator.lab.worker import Worker

_STATE_METHODS = frozenset({"start", "resume", "recover", "inspect", "release"})


class Pending:
    def __init__(
        self, worker: "Worker", asked: dict[str, Any], at_ns: int | None, recorded: bool = True
    ) -> None:
        self.worker = worker
        self.id: int = asked["id"]
        self.began_ns = at_ns or time.monotonic_ns()  # until the worker says when it really did
        self.holds: dict[str, Hold] = {}
        self.points: set[str] = set()  # those that it has come to, if it is traced
        self.stepwise = False  # it stops at points that have no hold yet
        self._waived = False
        self._asked = asked
        self._due_ns = at_ns
        self._trial = worker.trial if recorded else None
        self._record: Call | None = None
        self._broken: str | None = None
        self._raised = ("", "")  # the class and the message of the subject's error
        self._changed = threading.Condition()

    @property
    def done(self) -> bool:
        return self._record is not None

    @property
    def method(self) -> str:
        return str(self._asked["method"])

    @property
    def stands(self) -> bool:
        """Whether it has come to a hold, and has not been let go."""
        return any(hold.ack is not None and not hold.released for hold in self.holds.values())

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

    def question(self) -> str:
        """The question that a run has to be parked at."""
        state = self.state()
        if not state.questions:
            raise InstrumentError(f"the workflow did not park at a question: it is {state.status}")
        return state.questions[0]

    def until(self, happened: Callable[[], bool], timeout_s: float | None = None) -> None:
        timeout_s = timeout_s or self.worker.timeout_s
        if not self.within(happened, timeout_s):
            raise self.worker.process.failure(
                f"hangs: no answer to {self._asked['method']} after {timeout_s:g} s "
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

    def take_step(self, point: str, pid: int, ack: int) -> None:
        hold = Hold(point)
        hold.call, hold.pid, hold.ack = self, pid, ack
        with self._changed:
            self.holds[point] = hold
            if self._waived:
                hold.waive()

    def waive_steps(self) -> None:
        """Let a stepwise call pass the points where it stands, and all that are to come."""
        with self._changed:
            self._waived = True
            for hold in self.holds.values():
                if not hold.waived:
                    hold.waive()

    def notify(self) -> None:
        with self._changed:
            self._changed.notify_all()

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
            if self._asked["method"] in _STATE_METHODS or _is_state(value):
                self.end("ok", ended_ns, state=State.model_validate(value))
            else:
                self.end("ok", ended_ns, value=value)
        except ValidationError:
            self._broken = f"returned {value!r:.200} from {self._asked['method']}, not a State"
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
        self._record = record
        self.notify()


class Hold:
    """Stops the thread that passes a point, until it is released or its worker is killed."""

    def __init__(self, point: str, settle: bool = False, expected: bool = False) -> None:
        self.point = point
        self.settle = settle
        self.expected = expected
        self.waived = self.released = False
        self.pid: int | None = None  # the worker's, on its host
        self.call: Pending | None = None
        self.ack: int | None = None

    def reached(self, timeout_s: float | None = None) -> None:
        """Wait for the worker to stand at the point. Raises Missed if its call ends first."""
        if not self.stands(timeout_s):
            raise Missed(f'the worker never passed "{self.point}"')

    def stands(self, timeout_s: float | None = None) -> bool:
        """Wait for the worker to stand at the point, or for its call to end. Says which."""
        call = self.call
        assert call, "a hold applies to the worker's next call"
        call.until(lambda: self.ack is not None or call.done, timeout_s)
        if self.ack is None:
            call.wait()
        return self.ack is not None

    def release(self, *, fail: bool | str = False) -> None:
        """Let the worker go on; with `fail`, by raising an error there. A text says which."""
        assert self.call
        self.released = True
        self.call.worker.process.send({"ack": self.ack, "fail": fail})

    def waive(self) -> None:
        """Let the worker pass, whether it stands at the point or has yet to come to it."""
        self.waived = True
        if self.ack is not None:
            self.release()


def gather(calls: Iterable[Pending]) -> list[Call]:
    """Send every call, and only then wait for them."""
    return [call.wait() for call in list(calls)]


def _is_state(value: Any) -> bool:
    return isinstance(value, dict) and value.keys() == State.model_fields.keys()
