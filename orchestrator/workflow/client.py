"""A careful client: brings a run to its end with documented calls only, or shows that none can."""

import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from resumebench.analysis.history import State
from resumebench.orchestrator.lab.calls import Pending, gather
from resumebench.orchestrator.lab.trial import Trial
from resumebench.orchestrator.lab.worker import Worker

APPROVE, REJECT = True, False

_TRIES = 3
_PATIENCE = 1.25  # leases, after which a dead owner's has surely run out
_TRIES_PER_LEASE = 4
_MOST_REQUESTS = 200


@dataclass(frozen=True)
class Client:
    """The client of one run. All that it remembers is in the trial's calls."""

    trial: Trial
    run: str
    # From a parked state, and the number of its first question in the run, counted from 0.
    answer_to: Callable[[State, int], Any]
    lease_s: float

    def send(self, worker: Worker, state: State | None, **how: Any) -> Pending:
        """The input if there is no state yet, and otherwise the answer that the run waits for."""
        if state is None:
            return worker.start(self.run, **how)
        question = state.questions[0]
        states = [c.state for c in list(self.trial.calls) if c.run == self.run and c.state]
        asked = list(dict.fromkeys(s.questions[0] for s in [*states, state] if s.questions))
        answer = self.answer_to(state, asked.index(question))
        return worker.resume(self.run, question, answer, **how)

    def walk(self, worker: Worker, at_ns: int | None = None) -> Iterator[Pending]:
        """The run's requests, each sent when asked for, until it ends or one of them fails."""
        state = None
        for _ in range(_MOST_REQUESTS):
            yield (request := self.send(worker, state, at_ns=None if state else at_ns))
            state = request.wait().state
            if state is None or not state.questions:
                return

    def look(self, worker: Worker, role: str = "client") -> State | None:
        """None if the run cannot be read."""
        return worker.inspect(self.run, role=role).wait().state

    def finish(
        self, workers: Sequence[Worker], *, operator: bool = True, first_look: str = "client"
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
            replies = gather(worker.start(self.run, role="client") for worker in workers)
            if any(reply.status != "refused" for reply in replies):
                return
            if (state := self.look(workers[0])) and state.status == "in_doubt":
                return

    def attempts(self) -> Iterator[bool]:
        """Paces the tries at one call. The last begins after any lease has run out."""
        until_s, tries = time.monotonic() + _PATIENCE * self.lease_s, 0
        while True:
            last = (tries := tries + 1) >= _TRIES and time.monotonic() >= until_s
            yield True
            if last:
                return
            time.sleep(max(0, min(self.lease_s / _TRIES_PER_LEASE, until_s - time.monotonic())))

    def _is_over(self, state: State | None, operator: bool) -> bool:
        if state and state.status == "unknown":
            # Starting anew would hide that an acknowledged run was lost.
            requests = [c for c in list(self.trial.calls) if c.method in ("start", "resume")]
            return any(c.run == self.run and c.status == "ok" for c in requests)
        return state is not None and state.status in (
            "finished",
            *([] if operator else ["in_doubt"]),
        )

    def _advance(self, workers: Sequence[Worker], state: State) -> None:
        if state.status == "unknown":
            # From one worker only: a second input would be a second run, by anyone's rules.
            self.send(workers[0], None, role="client").wait()
        elif state.status == "in_doubt":
            if "release" in workers[0].methods:
                fired = self.trial.fired(self.run)
                workers[0].call("release", run=self.run, fired=fired, role="operator").wait()
        elif state.questions:
            gather(self.send(worker, state, role="client") for worker in workers)
        else:
            gather(worker.recover(self.run, role="client") for worker in workers)


def finish(client: Worker, trial: Trial, run: str, answer: Any, lease_s: float) -> None:
    """Finish a run whose earlier owners have ended, giving one answer to every question."""
    Client(trial, run, lambda state, number: answer, lease_s).finish([client])
