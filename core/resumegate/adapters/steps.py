"""For workflows, whose steps are code: the step that is running, and the questions that it asks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakSet

from resumegate.approvals import asking
from resumegate.approvals.decisions import Decision, Permitted, as_pairs
from resumegate.approvals.gate import Gate
from resumegate.approvals.holds import Hold, enclosing
from resumegate.approvals.values import as_json
from resumegate.engine.calls.permits import EACH_CALL
from resumegate.engine.fingerprints import key_of
from resumegate.engine.questions import expiry_ms

_WORDS = {
    **dict.fromkeys(("yes", "y", "approve", "approved"), True),
    **dict.fromkeys(("no", "n", "reject", "rejected"), False),
}


def read_answer(answer: Any) -> Decision:
    """Only a bare word is read: "Yes, but half" is no yes to the whole."""
    if isinstance(answer, Mapping) and len(answer) == 1:
        answer = answer.get("approved", answer.get("response"))
    if isinstance(answer, str):
        return _WORDS.get(answer.strip().rstrip(".!").casefold())
    return answer if isinstance(answer, bool) else None


@dataclass
class Step:
    """One run of a step's code. `parent` is the step that has started its workflow, if one has."""

    parent: Step | None = None
    run_id: str | None = None
    """The framework's name for the run, if that lasts."""
    answered: Sequence[str] = ()
    """The questions whose answers its own code has been given, oldest first."""
    permits: Permitted = EACH_CALL
    expiry_ms: int | None = None
    error: Exception | None = None
    """Why the gate has stopped it. It is raised at its end, even if its code has caught it."""

    def stop(self, error: Exception) -> None:
        self.error = self.error or error
        if self.parent:
            self.parent.stop(error)

    def check(self) -> None:
        if self.error:
            raise self.error

    def set_terms(self, permits: Permitted, expires_s: float | None) -> None:
        self.permits, self.expiry_ms = as_pairs(permits), expiry_ms(expires_s)  # type: ignore[assignment]


@dataclass
class Questions:
    """Makes one framework's questions known. Outside a block, nothing says which gate a workflow
    belongs to, so each gate is told that has an effect of this framework."""

    framework: str
    gates: WeakSet[Gate] = field(default_factory=WeakSet)

    async def note(self, step: Step, question_id: str, shown: Any) -> None:
        """The framework is about to store the question. If this fails, it must not."""
        within = next(iter(enclosing.get()), None)
        gates = [within.gate] if within else {gate.address: gate for gate in self.gates}.values()
        question = question_id, as_json(shown), step.permits, step.expiry_ms
        try:
            if hold := open_block():
                await hold.before_a_save()
            for gate in gates:
                run_id = within.run_id if within else step.run_id
                await asking.note_parked(gate, self.framework, run_id, *question)
        except Exception as error:
            step.stop(error)
            raise
        step.permits, step.expiry_ms = EACH_CALL, None


def open_block() -> Hold | None:
    """A workflow that stays in memory has begun in one block, and goes on in the run's next."""
    if (within := next(iter(enclosing.get()), None)) is None:
        return None
    return within.gate.holds.get(within.run_id) if within.has_ended else within


def following_id(*question: Any) -> str | None:
    """For a framework that draws its ids: one that is the same whenever this answer leads to this
    question. Otherwise each try after a crash would leave a question that nothing waits on."""
    hold = open_block()
    return key_of(hold.run_id, hold.place, as_json(question)) if hold and hold.answers else None


def is_ticket_of(ticket: str, question_id: str) -> bool:
    """The gate or the application may have put a prefix before the framework's id."""
    return ticket == question_id or ticket.endswith(f":{question_id}")


def as_answered(question_ids: Sequence[str]) -> list[str]:
    """Within the block of an answer, its question is listed under the id that the answer used."""
    tickets = [row.ticket for row in hold.answers] if (hold := open_block()) else []
    again = [ticket for ticket in tickets if ticket.startswith("again-")]
    return [next((t for t in again if is_ticket_of(t, each)), each) for each in question_ids]
