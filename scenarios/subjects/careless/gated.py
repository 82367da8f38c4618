"""The agent behind `Approvals`, with no adapter, and the calls that its operators make."""

import contextlib
import time
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from resumebench.scenarios.subjects.careless.agent import (
    FORGETTINGS,
    RENAMED,
    SHOWN,
    Agent,
    AnswerFailed,
    Call,
    Rejected,
)
from resumebench.scenarios.subjects.careless.mistakes import MISTAKES
from resumebench.scenarios.subjects.careless.store import Store
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State
from resumebench.scenarios.subjects.plans import NOT_POINTS, Effects
from resumegate import Approvals, NotPermitted, Pruned, Refused, WrongState

# In leases. The receiver's margin covers the jumps of the clocks, two leases each way.
_KEY_TRUSTED, _KEY_KEPT = 1.5, 5.6


@dataclass
class _Request:
    run: str
    store_failed: bool = False


_request: ContextVar[_Request] = ContextVar("careless_request")


class MistakeStopped(Exception):
    """The gate has stopped a call that the agent was told to get wrong."""


class Gated:
    """A ticket is a step's name, and how often the run had been cancelled when it was asked."""

    def __init__(self, steps: Sequence[str], setup: Setup, probe: Probe) -> None:
        self._probe, self._lease_s = probe, setup.options["lease_s"]
        self._idempotent = bool(setup.options.get("idempotent"))
        self._approvals = Approvals(
            setup.address,
            lease_s=self._lease_s,
            wait_s=self._lease_s,
            key_ttl_s=_KEY_TRUSTED * self._lease_s,
            around_store=self._around_store,
        )
        if setup.first:
            self._approvals.setup()
        self._store = Store(setup, f"{setup.address}.agent")
        self._agent = Agent(steps, self._store, probe, self._once)

    def start(self, run: str, mistake: str = "") -> State:
        with self._block(run, self._approvals.turn(run), mistake):
            cancels = sum(entry.verdict == "cancel" for entry in self._approvals.log(run))
            return self._ask(run, self._agent.go_on(run, mistake), str(cancels))

    def resume(self, run: str, question: str | None, answer: Any, mistake: str = "") -> State:
        if question is None:
            raise Refusal("an answer has to name its question")
        step, _, cancels = question.partition("/")
        with self._block(run, self._approvals.answer(run, question, answer), mistake):
            state = self._agent.answer(run, step, answer, mistake)
            # Only the block that has carried its answer out can tell the next question's ticket.
            return self._ask(run, state, cancels) if step in state.done else State("running")

    def recover(self, run: str, mistake: str = "") -> State:
        for entry in self._approvals.unfinished(run)[:1]:
            return self.resume(run, entry.ticket, entry.answer, mistake)
        if (state := self.inspect(run)).status not in ("running", "in_doubt"):
            return state
        return self.start(run, mistake)

    def inspect(self, run: str) -> State:
        status = self._approvals.status(run)
        state = replace(self._agent.state(self._store.facts(run)), questions=())
        if status.state in ("unknown", "cancelled", "running", "in_doubt"):
            return replace(state, status=status.state)
        # An open call that is idempotent is listed too. It needs nobody unless it stops the run.
        if status.doubts and (status.state == "parked" or "InDoubt" in (status.error or "")):
            return replace(state, status="in_doubt")
        if status.state == "parked":
            return replace(state, status="parked", questions=[q.ticket for q in status.questions])
        return state if status.state == state.status else replace(state, status="running")

    def release(self, run: str, fired: Sequence[str]) -> State:
        with _serving(run):
            for doubt in self._approvals.status(run).doubts:
                if isinstance(doubt.details, Pruned):
                    raise Refusal("without its details, the operator cannot look the call up")
                if str(doubt.once).removesuffix(RENAMED) in fired:
                    self._approvals.resolve(run, doubt.key, None)
                else:
                    self._approvals.retry(run, doubt.key)
        return self.recover(run)

    def sweep(self, run: str) -> State:
        self._sweep(run, lambda ticket: None)
        return self.inspect(run)

    def withdraw(self, run: str, question: str, during_sweep: bool = False) -> None:
        """`during_sweep`: just when a sweep has read the answer, and is about to send it."""
        withdrawn = []

        def withdraw(ticket: str) -> None:
            self._approvals.withdraw(run, question)
            withdrawn.append(ticket)

        with _serving(run):
            self._sweep(run, withdraw) if during_sweep else withdraw(question)
        if not withdrawn:
            raise Refusal("the sweep found no answer that could be withdrawn")

    def prune(self, run: str) -> None:
        with _serving(run):
            self._approvals.prune(0)

    def call_off(self, run: str) -> list[str]:
        """Cancel the run. It goes on where it stood, so no step may fire a second time."""
        with _serving(run):
            self._approvals.cancel(run)
        return list(self._agent.steps)

    def call_late(self, run: str) -> None:
        """Make the next call, or else the last, from a task that has outlived its block."""
        facts = self._store.facts(run)
        step = self._agent.next_step(facts) or self._agent.steps[-1]
        with _serving(run):
            self._agent.call(run, facts, Call(step, step, SHOWN), True)

    def forget_keys(self, run: str) -> None:
        """Wait until the receiver has dropped the run's keys."""
        time.sleep(_KEY_KEPT * self._lease_s)
        self._store.note(run, FORGETTINGS, self._store.facts(run).get(FORGETTINGS, 0) + 1)

    def mistakes(self) -> list[str]:
        return list(MISTAKES)

    def _sweep(self, run: str, before: Callable[[str], None]) -> None:
        def resend(run_id: str, ticket: str, answer: Any) -> None:
            # The operator of another run must know of every call that is on its way there.
            if run_id != run:
                raise WrongState("it is left to its own client")
            before(ticket)
            self.resume(run, ticket, answer)

        with _serving(run):
            self._approvals.sweep(resend)

    def _ask(self, run: str, state: State, cancels: str) -> State:
        tickets = [f"{step}/{cancels}" for step in state.questions]
        for step, ticket in zip(state.questions, tickets, strict=True):
            self._approvals.ask(run, ticket, SHOWN, permits=(step, SHOWN))
        return replace(state, questions=tickets)

    def _once(self, run: str, call: Call, make: Callable[[str], None]) -> None:
        how = {"name": call.name, "details": call.details, "identity": call.identity}
        how |= {"needs_approval": call.details is not None, "idempotent": self._idempotent}
        try:
            self._approvals.once(run, call.id, make, **how)
        except NotPermitted as denial:
            if denial.rejected:
                raise Rejected from None
            raise

    @contextlib.contextmanager
    def _block(self, run: str, block: Any, mistake: str) -> Iterator[None]:
        """Only who is not let in is refused. What the block raises later is a failure."""
        with _serving(run) as request, contextlib.ExitStack() as entered:
            entered.enter_context(block)
            try:
                with entered.pop_all():
                    yield
            except (NotPermitted, WrongState) as stop:
                if mistake:
                    raise MistakeStopped(f"injected at {mistake!r}: {stop}") from None
                raise _Failure(stop) from None
            except Refused as stop:
                raise _Failure(stop) from None
            except AnswerFailed:
                if request.store_failed:
                    raise OSError("the gate could not store how the block ended") from None
                raise

    @contextlib.contextmanager
    def _around_store(self, name: str) -> Iterator[None]:
        if name in NOT_POINTS or not (request := _request.get(None)):
            yield
            return
        try:
            with Effects(self._probe, request.run).operation(f"gate {name}"):
                yield
        except Exception:
            request.store_failed = True
            raise


class _Failure(Refusal):
    reply_status = "failed"


@contextlib.contextmanager
def _serving(run: str) -> Iterator[_Request]:
    token = _request.set(request := _Request(run))
    try:
        yield request
    except Refused as refusal:
        raise Refusal(refusal) from refusal
    except Rejected:
        raise Refusal("its question got a no") from None
    finally:
        _request.reset(token)
