"""A careful client: brings a run to its end with documented calls only, or shows that none can."""

import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from resumebench.analysis.history import Role, State
from resumebench.orchestrator.lab import Crew, Missed, Worker
from resumebench.orchestrator.lab.calls import Hold, Pending, gather
from resumebench.orchestrator.workflow.interface import Workflow

_TRIES = 3
_PATIENCE = 1.25  # leases, after which a dead owner's has surely run out
_TRIES_PER_LEASE = 4
_MOST_REQUESTS = 200


@dataclass
class Client:
    """The client of one run."""

    crew: Crew
    workflow: Workflow
    run: str
    latest: Pending | None = None  # the request that `proceed` sent last

    @classmethod
    def begin(cls, crew: Crew, workflow: Workflow) -> "Client":
        """The client of a new run, whose effects the trial then expects."""
        crew.trial.expect(*workflow.dues(run := crew.trial.new_run()))
        return cls(crew, workflow, run)

    def answer(
        self, worker: Worker, state: State, answer: Any = ..., by_ticket: bool = True, **how: Any
    ) -> Pending:
        """Answer the first open question, by default as the workflow calls for."""
        question = state.questions[0]
        if answer is ...:
            states = [call.state for call in self.crew.trial.calls_of(self.run) if call.state]
            asked = list(dict.fromkeys(s.questions[0] for s in [*states, state] if s.questions))
            answer = self.workflow.answer(state, asked.index(question))
        address = self.workflow.address(question, by_ticket)
        return worker.resume(self.run, answer=answer, **address, **how)

    def proceed(self, worker: Worker, **how: Any) -> Pending | None:
        """Send the input, or the answer that the last reply asks for. None once the run has ended
        or a request has failed."""
        if self.latest is None:
            self.latest = worker.start(self.run, **how)
        elif (state := self.latest.wait().state) and state.questions:
            self.latest = self.answer(worker, state, **how)
        else:
            return None
        return self.latest

    def walk(self, worker: Worker, count: int | None = None) -> Iterator[Pending]:
        """The run's next requests, each sent when it is asked for."""
        for _ in range(_MOST_REQUESTS if count is None else count):
            if not (request := self.proceed(worker)):
                return
            yield request

    def park(self, worker: Worker) -> State:
        """Start the run, which has to come to a question."""
        (request,) = self.walk(worker, 1)
        request.question()
        return request.state()

    def proceed_to(self, worker: Worker, point: str, expected: bool = False) -> Hold | None:
        """Send the next request, and wait until it stands at the point and the worker's other
        threads have done all that they can. None if it ends without passing the point."""
        hold = worker.hold(point, settle=True, expected=expected)
        if not self.proceed(worker):
            raise Missed(f'the run ended before "{point}"')
        return hold if hold.stands() else None

    def look(self, worker: Worker, role: str = Role.CLIENT) -> State | None:
        """None if the run cannot be read."""
        return worker.inspect(self.run, role=role).wait().state

    def finish(
        self, workers: Sequence[Worker], *, operator: bool = True, first_look: str = Role.CLIENT
    ) -> None:
        """Inspect the run, have the workers make the call that its state asks for, and repeat.
        Ends on an inspection. `operator` must be false while an earlier owner may be at work."""
        seen: list[Any] = []
        state = self.look(workers[0], first_look)
        attempts = self.attempts()
        while not self._is_over(state, operator) and len(seen) < _MOST_REQUESTS:
            if (stage := state and (state.status, state.questions, state.done)) not in seen:
                seen.append(stage)
                attempts = self.attempts()
            if not next(attempts, False):
                return
            if state:
                self._advance(workers, state)
            state = self.look(workers[0])

    def resubmit(self, workers: Sequence[Worker]) -> None:
        """Send the input again whatever is stored, and keep at it while the run is leased."""
        for _ in self.attempts():
            replies = gather(worker.start(self.run, role=Role.CLIENT) for worker in workers)
            if any(reply.status != "refused" for reply in replies):
                return
            if (state := self.look(workers[0])) and state.status == "in_doubt":
                return

    def release(self, worker: Worker) -> Pending:
        """As an operator would, who has asked the receiver which effects have fired."""
        fired = list(map(self.workflow.as_fired, self.crew.trial.emissions_of(self.run)))
        return worker.call("release", run=self.run, fired=fired, role=Role.OPERATOR)

    def was_acknowledged(self) -> bool:
        calls = self.crew.trial.calls_of(self.run)
        return any(call.method in ("start", "resume") and call.status == "ok" for call in calls)

    def attempts(self) -> Iterator[bool]:
        """Paces the tries at one call. The last begins after any lease has run out."""
        lease_s = self.crew.cell.lease_s
        until_s, tries = time.monotonic() + _PATIENCE * lease_s + self.crew.overrun_s, 0
        while True:
            last = (tries := tries + 1) >= _TRIES and time.monotonic() >= until_s
            yield True
            if last:
                return
            time.sleep(max(0, min(lease_s / _TRIES_PER_LEASE, until_s - time.monotonic())))

    def _is_over(self, state: State | None, operator: bool) -> bool:
        if state and state.status == "unknown":
            return self.was_acknowledged()  # starting anew would hide that the run was lost
        return state is not None and state.status in (
            "finished",
            *([] if operator else ["in_doubt"]),
        )

    def _advance(self, workers: Sequence[Worker], state: State) -> None:
        if state.status == "unknown":
            # From one worker only: a second input would be a second run, by anyone's rules.
            workers[0].start(self.run, role=Role.CLIENT).wait()
        elif state.status == "cancelled":
            workers[0].start(self.run, role=Role.REPEAT).wait()
        elif state.status == "in_doubt":
            if "release" in workers[0].methods:
                self.release(workers[0]).wait()
        elif state.questions:
            gather(self.answer(worker, state, role=Role.CLIENT) for worker in workers)
        else:
            gather(worker.recover(self.run, role=Role.CLIENT) for worker in workers)
