"""The client of one run under faults: it knows where the run stands, and what to send next."""

import math
from collections.abc import Iterator

from resumebench.analysis.history import FORK, Call, Role, State
from resumebench.errors import WorkerDied
from resumebench.orchestrator.kinds.chaos.seats import Request, Seat
from resumebench.orchestrator.kinds.chaos.stage import Stage
from resumebench.orchestrator.lab.calls import Pending
from resumebench.orchestrator.workflow.client import Client

_MOST_SETBACKS = 20  # in one stretch of going on: other runs' faults may hit each request
_MOST_STAGES = 200
_FOR_NOW = ("Busy", "LeaseLost", "InDoubt")  # refusals after which a fork may be half made


class Customer:
    def __init__(self, stage: Stage, client: Client) -> None:
        self.client, self.run = client, client.run
        self.asked: list[State] = []  # the run as it parked at each question
        self.position: float = 0  # the number of the request that is due or unfinished
        self._stage = stage
        self._state: State | None = State(status="unknown")  # None if it has to be read
        self._sent: list[tuple[Pending, Seat]] = []  # those whose reply has not been seen
        self._setbacks = self._stretch_ns = 0
        # A frozen worker may hold a lock that all others need. So a call that gets no reply tells
        # the run's story to heal its faults, and no more is sent until it has.
        self.blocked = False
        self.has_the_store = False  # a fault of this run hits every run

    @property
    def open_calls(self) -> list[Pending]:
        return [call for call, _ in self._sent if not call.done]

    def calls_to(self, method: str) -> list[Call]:
        return [call for call in self.client.crew.trial.calls_of(self.run) if call.method == method]

    def send(self, request: Request, seat: Seat | None = None, hold_at: str = "") -> Pending:
        seat = seat or self._stage.seats.shared()
        self._sent.append((call := seat.send(request, hold_at), seat))
        self._state = None
        return call

    def reply(self, call: Pending) -> Call | None:
        """None if it has not come in that time. The worker of a failed call is replaced, as its
        supervisor would, since it may have lost its connections for good."""
        if not call.ends_within(self._stage.patience_s):
            self._setbacks += 1
            self.blocked = True
            return None
        seat = next((seat for sent, seat in self._sent if sent is call), None)
        self._sent = [pair for pair in self._sent if pair[0] is not call]
        self._state = None
        try:
            record = call.wait()
        except WorkerDied:
            if not self._stage.taken:
                raise
            call.worker.retire()  # a framework may leave it to its supervisor to get over a fault
            record = call.wait()
        if record.status in ("failed", "died"):
            self._setbacks += 1
            if seat and "injected at" not in record.error:
                seat.spoilt = True
                if not self.has_the_store:
                    self._stage.wait_for_the_store()
        return record

    def ask(self, request: Request, seat: Seat | None = None) -> Call | None:
        record = self.reply(self.send(request, seat))
        if record and record.state:
            self._saw(record.state)
        return record

    def state(self, afresh: bool = False) -> State | None:
        """None if the run cannot be read now."""
        if afresh or self._state is None or self._sent:
            if self.blocked:
                return None
            for call in [call for call, _ in self._sent if call.done]:
                self.reply(call)
            self.ask(lambda worker: worker.inspect(self.run, role=Role.CLIENT))
        return self._state

    def next_request(self) -> Request | None:
        """What a careful client would send now, if anything."""
        # An effect that the operator does not find in the ledger must not be on its way there.
        at_work = [call for call in self.open_calls if call.method != "inspect"]
        if not (state := self.state()) or state.status == "finished":
            return None
        if state.status == "unknown":
            # A second input would begin a second run, and would hide that the first was lost.
            if at_work or self.client.was_acknowledged():
                return None
            return lambda worker: worker.start(self.run, role=Role.CLIENT)
        if state.status == "cancelled":
            return None if at_work else lambda worker: worker.start(self.run, role=Role.REPEAT)
        if state.status == "in_doubt":
            operable = "release" in self._stage.methods
            return self.client.release if operable and not at_work else None
        if state.questions and (fork := self._half_made_fork()):
            return lambda worker: worker.call(FORK, run=self.run, role=fork.role, **fork.args)
        if state.questions:
            return lambda worker: self.client.answer(worker, state, role=Role.CLIENT)
        return lambda worker: worker.recover(self.run, role=Role.CLIENT)

    def requests(self) -> Iterator[Request]:
        """The run's next requests, for as long as they get it anywhere. Each is to be sent."""
        seen: list[object] = []
        self._stretch_ns = self._stage.now_ns()
        self._setbacks, attempts = 0, self.client.attempts()
        while not self._stage.aborted.is_set() and len(seen) < _MOST_STAGES:
            request, state = self.next_request(), self._state
            if self.blocked or (state and not request):
                return
            progress = state and (state.status, state.questions, state.done)
            stage = (progress, min(self._setbacks, _MOST_SETBACKS))
            if stage not in seen:
                seen.append(stage)
                attempts = self.client.attempts()
            if not next(attempts, False):
                return
            if request:
                yield request

    def go_on(self, to: float = math.inf) -> None:
        """Until the request of that number is due."""
        for request in self.requests():
            if self.position >= to:
                return
            self.ask(request)

    def is_at_rest(self) -> bool:
        return self.state() is not None and self.next_request() is None

    def waits_in_vain(self) -> bool:
        """Whether the last two recoveries each waited long for the run, and left it as it was."""
        calls = [c for c in self.client.crew.trial.calls_of(self.run) if c.method != "inspect"]
        states = [c.state for c in calls[-2:] if c.took_ms > 1000 * self._stage.patience_s]
        first = states[0] if len(states) == 2 else None
        return first is not None and first.status == "running" and first == states[1]

    def was_disturbed(self) -> bool:
        """Whether a fault of the whole store fell into the latest stretch of going on."""
        return self._stage.store_was_hit_since(self._stretch_ns)

    def wait_for_all(self) -> None:
        """With every fault of this run healed, a call that does not end has hung."""
        for call in self.open_calls:
            call.until(lambda: call.done)  # noqa: B023
        self.blocked = False

    def _half_made_fork(self) -> Call | None:
        """Its branch asks the first question again, and the usual answer would pay again."""
        last = next(reversed(self.calls_to(FORK)), None)
        cut_short = last and (last.status in ("failed", "died") or last.error.startswith(_FOR_NOW))
        return last if cut_short else None

    def _saw(self, state: State) -> None:
        self._state = state
        known = [seen.questions[0] for seen in self.asked]
        if state.questions and state.questions[0] not in known and not self._half_made_fork():
            self.asked.append(state)
        self.position = math.inf if state.status == "finished" else len(self.asked)
