"""Puts any subject but LangGraph behind `resumegate.Approvals`, as the gate's recipes advise.

def open(setup, probe):
    gate = open_gate(setup, probe)          # None without a gate
    subject = Framework(setup, probe, gate)  # which puts its effects through gate.approvals
    return gate.around(subject) if gate else subject
"""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import replace
from typing import Any

from resumebench.scenarios.subjects.interface import (
    Probe,
    Refusal,
    Setup,
    State,
    Subject,
    Unsupported,
)
from resumebench.scenarios.subjects.plans import NOT_POINTS, Effects, importing

_run: ContextVar[str | None] = ContextVar("gated_run", default=None)


def importing_gate(adapter: str, *modules: str) -> Callable[[], None]:
    return importing(f"resumegate.adapters.{adapter}", "resumegate.approvals", *modules)


def open_gate(setup: Setup, probe: Probe) -> "Gate | None":
    return Gate(setup, probe) if setup.gate == "resumegate" else None


class Gate:
    """`approvals` is in the subject's Postgres, or else in a file beside its store."""

    def __init__(self, setup: Setup, probe: Probe) -> None:
        from resumegate import Approvals

        self._probe = probe
        self.idempotent = bool(setup.options.get("idempotent"))  # whether the receiver is
        # The gate would switch a shared SQLite file to WAL, and so change the framework's speed.
        ending = {"files": "/gate.sqlite", "sqlite": ".gate"}.get(setup.backend, "")
        self.approvals = Approvals(
            setup.gate_address or setup.address + ending,
            lease_s=setup.options["lease_s"],
            around_store=self._around_store if setup.options.get("crashes") else None,
        )

    def around(
        self,
        subject: Subject,
        step_of: Callable[[str], str] = str,
        result_of: Callable[[str], Any] = lambda name: None,
    ) -> "Gated":
        """From the name of a `once` call, the step that it emits and the result that it gives."""
        return Gated(subject, self.approvals, step_of, result_of)

    def perform(self, effects: Effects, step: str, answer: Any = None) -> None:
        """Perform a step inside `once`, under the key that the gate gives it."""
        from resumegate import current_call

        call = current_call()
        if call is None:
            raise RuntimeError(f"{step} is about to run outside the gate")
        effects.perform(step, answer, key=call.key)

    def _around_store(self, name: str) -> contextlib.AbstractContextManager[None]:
        if name in NOT_POINTS or (run := _run.get()) is None:
            return contextlib.nullcontext()
        return Effects(self._probe, run).operation(f"gate {name}")


class Gated:
    """Each request runs in a block of the gate's, and recovery sends an unfinished answer again.

    The subject's `resume` must raise Refusal for a question that is not open in its store.
    """

    def __init__(
        self,
        subject: Subject,
        approvals: Any,
        step_of: Callable[[str], str],
        result_of: Callable[[str], Any],
    ) -> None:
        self._subject, self._approvals = subject, approvals
        self._step_of, self._result_of = step_of, result_of

    def abilities(self) -> Any:
        """What a framework documents excuses nothing behind the gate."""
        own = self._subject.abilities()  # type: ignore[attr-defined]
        lacks = {"fork": "the gate gives each question one answer"}
        lacks |= {name: why for name, why in own.lacks.items() if name != "question_ids"}
        return replace(own, documented={}, lacks=lacks)

    def start(self, run: str) -> State:
        with self._within(run, self._approvals.turn(run)):
            state = self._subject.inspect(run)
            return self._go_on(
                run, self._subject.start(run) if state.status == "unknown" else state
            )

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        state, refusal = self._answer(run, question or self._only_question(run), answer)
        if refusal:
            raise refusal
        return state

    def recover(self, run: str) -> State:
        for entry in self._approvals.unfinished(run)[:1]:
            return self._answer(run, entry.ticket, entry.answer)[0]
        if (state := self.inspect(run)).status != "running":
            return state
        with self._within(run, self._approvals.turn(run)):
            return self._go_on(run, self._subject.inspect(run))

    def inspect(self, run: str) -> State:
        at_gate = self._approvals.status(run).state
        return as_held(self._subject.inspect(run), at_gate)

    def release(self, run: str, fired: Sequence[str]) -> State:
        self.settle_doubts(run, fired)
        return self.recover(run)

    def settle_doubts(self, run: str, fired: Sequence[str]) -> None:
        with serving(run):
            settle(self._approvals, run, lambda name: self._step_of(name) in fired, self._result_of)

    def _answer(self, run: str, question: str, answer: Any) -> tuple[State, Refusal | None]:
        """The block ends well if the question is not open: its first try may have got past it."""
        refusal = None
        with self._within(run, self._approvals.answer(run, question, answer)):
            try:
                state = self._subject.resume(run, question, answer)
            except Refusal as turned_away:
                state, refusal = self._subject.inspect(run), turned_away
            return self._go_on(run, state), refusal

    def _go_on(self, run: str, state: State) -> State:
        return self._subject.recover(run) if state.status == "running" else state

    def _only_question(self, run: str) -> str:
        """The gate takes no answer without its question, so the subject looks that up."""
        asked = self._subject.inspect(run).questions
        answered = [e.ticket for e in self._approvals.log(run) if e.verdict == "accepted"]
        known = {*asked, *answered}
        if len(known) > 1:
            raise Unsupported("with several questions, an answer has to name its own")
        if not known:
            raise Refusal("the run has asked nothing")
        return str(known.pop())

    @contextlib.contextmanager
    def _within(self, run: str, block: Any) -> Iterator[None]:
        """Only who is not let in is refused. What the block raises later is a failure, because by
        then its answer is accepted."""
        with serving(run), contextlib.ExitStack() as stack:
            with _refusals():
                stack.enter_context(block)
            yield


def as_held(state: State, at_gate: str) -> State:
    """A run that the gate has not finished with waits for no answer, whatever its store says."""
    if at_gate in ("running", "interrupted", "in_doubt"):
        status = "in_doubt" if at_gate == "in_doubt" else "running"
        return replace(state, status=status, questions=())  # type: ignore[arg-type]
    return state


def settle(
    approvals: Any, run_id: str, has_fired: Callable[[str], bool], result_of: Callable[[str], Any]
) -> None:
    """End the run's doubts, as an operator who has asked the receiver about each call's name."""
    with _refusals():
        for doubt in approvals.status(run_id).doubts:
            if has_fired(doubt.once):
                approvals.resolve(run_id, doubt.key, result_of(doubt.once))
            else:
                approvals.retry(run_id, doubt.key)


@contextlib.contextmanager
def serving(run: str) -> Iterator[None]:
    """Within this, the gate's transactions are points of the run."""
    token = _run.set(run)
    try:
        yield
    finally:
        _run.reset(token)


@contextlib.contextmanager
def _refusals() -> Iterator[None]:
    from resumegate import Refused

    try:
        yield
    except Refused as refusal:
        raise Refusal(refusal) from refusal
