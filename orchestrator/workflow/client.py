"""The client of one run. It knows where the run stands, and what a careful client sends next."""

import itertools
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

from resumebench.analysis.history import FORK, MESSAGE, Call, Role, State
from resumebench.errors import InstrumentError
from resumebench.orchestrator.lab import Crew, Pending, Worker
from resumebench.orchestrator.workflow.interface import Workflow

_TRIES, _TRIES_PER_LEASE = 3, 4
PAST_A_LEASE = 1.25  # leases, after which a dead owner's has surely run out
_MOST_REQUESTS = 200
_MOST_SETBACKS = 20  # in one stretch of going on
_FOR_NOW = ("Busy", "LeaseLost", "InDoubt")  # refusals after which a fork may be half made


class Request(NamedTuple):
    method: str
    args: Mapping[str, Any] = {}
    role: str | None = None  # or else that of its sender
    by_all: bool = False  # where several workers recover a run, each of them sends it


class Senders:
    """The workers that make a client's calls. A call that gets no reply from these has hung."""

    role: str | None = Role.CLIENT  # None for each worker's own
    first_look = Role.CLIENT  # the role in which they first read the run

    def __init__(self, *workers: Worker) -> None:
        self._workers = workers

    def next(self) -> Sequence[Worker]:
        return self._workers

    def stopped(self) -> bool:
        return False

    def wait(self, call: Pending, happened: Callable[[], bool]) -> bool:
        """False if the call seems to be waiting for a fault to end."""
        call.until(happened)
        return True

    def excuses(self, call: Pending) -> bool:
        """Whether this call, which has ended, may have met the fault of another run."""
        return False


class Client:
    def __init__(self, crew: Crew, workflow: Workflow, run: str, answered: Sequence[str] = ()):
        """`answered` are the questions that another client of the run has had."""
        self.crew, self.workflow, self.run = crew, workflow, run
        self.senders = Senders()
        self.by_ticket = True  # whether an answer names its question
        self.blocked = False  # a call got no reply, so nothing more is sent until faults are healed
        self.latest: Pending | None = None
        self._answered = answered
        self._unseen: list[Pending] = []  # calls whose reply it has not looked at
        self._state: State | None = State(status="unknown")  # None if it has to be read
        self._was_read = False  # or else the state is a reply's
        self._setbacks = 0

    @classmethod
    def begin(cls, crew: Crew, workflow: Workflow, expect: bool = True) -> "Client":
        """The client of a new run, whose effects the trial then expects."""
        workflow.prepare(crew.trial)
        run = crew.trial.new_run()
        crew.trial.expect(*(workflow.dues(run) if expect else ()))
        return cls(crew, workflow, run)

    def calls_to(self, *methods: str) -> list[Call]:
        return [call for call in self.crew.trial.calls_of(self.run) if call.method in methods]

    @property
    def open_calls(self) -> list[Pending]:
        return [call for call in self._unseen if not call.done]

    @property
    def asked(self) -> list[State]:
        """The run as it parked at each question."""
        states = (call.state for call in self.crew.trial.calls_of(self.run) if call.state)
        first: dict[str, State] = {}
        for state in (state for state in states if state.questions):
            first.setdefault(state.questions[0], state)
        return list(first.values())

    @property
    def position(self) -> float:
        """The number of the request that is due or unfinished."""
        states = [call.state for call in self.crew.trial.calls_of(self.run) if call.state]
        return math.inf if states and states[-1].status == "finished" else len(self.asked)

    def answering(self, state: State, answer: Any = ..., role: str | None = None) -> Request:
        """To the first open question, by default as the workflow calls for."""
        question = state.questions[0]
        if answer is ...:
            known = [*self._answered, *(seen.questions[0] for seen in [*self.asked, state])]
            answer = self.workflow.answer(state, list(dict.fromkeys(known)).index(question))
        address = self.workflow.address(question, self.by_ticket)
        return Request("resume", {**address, "answer": answer}, role, by_all=True)

    def send(self, request: Request, worker: Worker, **how: Any) -> Pending:
        method, args, role, _ = request
        self.latest = worker.call(method, run=self.run, role=role, **args, **how)
        self._unseen.append(self.latest)
        self._state = None
        return self.latest

    def answer(self, worker: Worker, state: State, answer: Any = ..., **how: Any) -> Pending:
        return self.send(self.answering(state, answer), worker, **how)

    def look(self, worker: Worker) -> State | None:
        """None if the run cannot be read."""
        self.ask(Request("inspect", role=Role.CLIENT), [worker])
        return self._state

    def plain_requests(self) -> Iterator[Request]:
        """The input, and the answer that each reply asks for, until one fails or the run ends."""
        if self.latest is None:
            yield Request("start")
        for _ in range(_MOST_REQUESTS):
            if not (self.latest and (state := self.latest.wait().state) and state.questions):
                return
            yield self.answering(state)

    def walk(self, worker: Worker, count: int | None = None) -> Iterator[Pending]:
        """That many plain requests, each sent when it is asked for."""
        return (self.send(one, worker) for one in itertools.islice(self.plain_requests(), count))

    def park(self, worker: Worker, question: int = 1) -> State:
        """Start the run, which has to come to that question."""
        *_, state = (call.state() for call in self.walk(worker, question))
        if not state.questions:
            raise InstrumentError(f"the workflow did not park at a question: it is {state.status}")
        return state

    def reply(self, call: Pending) -> Call | None:
        """None if it has not come."""
        if not self.senders.wait(call, lambda: call.done):
            self._setbacks, self.blocked = self._setbacks + 1, True
            return None
        if call in self._unseen:
            self._setbacks += self.senders.excuses(call)
            self.forget(call)
        return call.wait()

    def forget(self, *calls: Pending) -> None:
        """Wait no more for these, and read the run before anything else is sent."""
        self._unseen = [call for call in self._unseen if call not in calls]
        self._state = None

    def ask(self, request: Request, workers: Sequence[Worker] = ()) -> Call | None:
        """Send it, by default from the client's own senders, and wait for the replies."""
        if not workers:
            workers, role = self.senders.next(), request.role or self.senders.role
            request = request._replace(role=role)
        calls = [self.send(request, worker) for worker in workers[: None if request.by_all else 1]]
        replies = list(map(self.reply, calls))
        if replies[0] and not replies[1:]:
            self._state, self._was_read = replies[0].state, request.method == "inspect"
        return min(replies, key=lambda reply: reply is not None and reply.status == "refused")

    def state(self, read: bool = False) -> State | None:
        """None if the run cannot be read now. With `read`, a reply's word for it is not enough."""
        for call in [call for call in self._unseen if call.done]:
            self.reply(call)
        if self._state is None or self._unseen or (read and not self._was_read):
            if self.blocked:
                return None
            role, self.senders.first_look = self.senders.first_look, Role.CLIENT
            self.ask(Request("inspect", role=role))
        return self._state

    def next_request(self, state: State) -> Request | None:
        """What a careful client sends to a run in that state, if anything."""
        # An effect that the operator does not find in the ledger must not be on its way there.
        at_work = any(call.method != "inspect" for call in self.open_calls)
        match state.status:
            case "finished":
                return None
            case "unknown":
                # A second input would begin a second run, and would hide that the first was lost.
                was_stored = any(call.status == "ok" for call in self.calls_to("start", "resume"))
                return None if at_work or was_stored else Request("start")
            case "cancelled":
                return None if at_work else Request("start", role=Role.REPEAT)
            case "in_doubt":
                if at_work or "release" not in self.senders.next()[0].methods:
                    return None
                fired = map(self.workflow.as_fired, self.crew.trial.emissions_of(self.run))
                return Request("release", {"fired": list(fired)}, Role.OPERATOR)
        if not state.questions:
            return Request("recover", by_all=True)
        # A half-made fork asks the first question again, and the usual answer would pay again.
        for fork in self.calls_to(FORK)[-1:]:
            if fork.status in ("failed", "died") or fork.error.startswith(_FOR_NOW):
                return Request(FORK, fork.args, fork.role)
        return self.answering(state)

    def requests(self, to: float = math.inf, read: bool = False) -> Iterator[Request]:
        """The careful requests, each of which is to be sent. They end when the request of that
        number is due, or when they no longer get the run anywhere."""
        seen: list[object] = []
        self._setbacks, attempts = 0, self.attempts()
        if self.calls_to(MESSAGE):
            return  # what it asks from then on is another order's
        while not self.senders.stopped() and len(seen) < _MOST_REQUESTS:
            request = self.next_request(state) if (state := self.state(read)) else None
            if self.blocked or (state and not request) or (to < math.inf and self.position >= to):
                return
            progress = state and (state.status, state.questions, state.done)
            if (reached := (progress, min(self._setbacks, _MOST_SETBACKS))) not in seen:
                seen.append(reached)
                attempts = self.attempts()
            if not next(attempts, False):
                return
            if request:
                yield request

    def go_on(self, to: float = math.inf, read: bool = False) -> None:
        for request in self.requests(to, read):
            self.ask(request)

    def finish(self, *workers: Worker, first_look: Role = Role.CLIENT) -> None:
        """Have these bring the run to its end with documented calls only, or show that none can.
        They read it before and after each."""
        self.senders = Senders(*workers)
        self.senders.first_look = first_look
        self.forget()
        self.go_on(read=True)

    def await_calls(self) -> None:
        """With every fault of this run healed, a call that does not end has hung."""
        for call in self.open_calls:
            call.until(lambda: call.done)  # noqa: B023
        self.blocked = False

    def attempts(self) -> Iterator[bool]:
        """Paces the tries at one call. The last begins after any lease has run out."""
        lease_s = self.crew.arm.lease_s
        until_s, tries = time.monotonic() + PAST_A_LEASE * lease_s + self.crew.overrun_s, 0
        while True:
            last = (tries := tries + 1) >= _TRIES and time.monotonic() >= until_s
            yield True
            if last:
                return
            time.sleep(max(0, min(lease_s / _TRIES_PER_LEASE, until_s - time.monotonic())))
