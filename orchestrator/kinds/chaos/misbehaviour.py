"""Requests that a careful client would not send, and an operator's that come at a bad time."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from resumebench.analysis.history import CANCEL, FORK, WITHDRAW, Due, Role, State
from resumebench.orchestrator.kinds.chaos.customer import Customer
from resumebench.orchestrator.kinds.chaos.seats import Request
from resumebench.orchestrator.lab import Missed, Worker
from resumebench.orchestrator.lab.calls import Pending
from resumebench.scenarios.subjects.careless.mistakes import MISTAKES, Mistake
from resumebench.scenarios.subjects.interface import APPROVED_STEP

_STEWARD = "steward"  # an operator who tidies up, and has no doubt to settle
_FORK = "fork"  # the answer on a fork, and the name of its branch


@dataclass(frozen=True)
class Misbehaviour:
    request: Callable[[Customer], Request]  # raises Missed where it would make no sense
    told: str
    needs: str = "resume"  # the subject's method
    weight: float = 1
    # Whether it makes sense with that request due or unfinished, or else at the run's end.
    fits: Callable[[int, bool], bool] = lambda request, ended: request > 0
    takes_faults: bool = True
    moves_on: bool = False  # a sound subject may accept it for a run that was cut short
    reaches_every_run: bool = False
    leads_to: str = ""  # one that is often sent next
    own_worker: bool = False  # which serves no other request meanwhile
    options: Mapping[str, Any] = field(default_factory=dict)  # of that worker
    # What follows its reply. A request that is given here is sent, and its reply awaited.
    then: Callable[[Customer], Request | None] = lambda customer: None


def _unfinished(request: int, ended: bool) -> bool:
    return not ended


def _answering(request: int, ended: bool) -> bool:
    return request > 0 and not ended


def _asked(customer: Customer, place: int) -> State:
    if not customer.asked:
        raise Missed("no question had been asked")
    return customer.asked[place]


def _duplicate(customer: Customer) -> Request:
    asked = _asked(customer, -1)
    return lambda worker: customer.client.answer(worker, asked, role=Role.DUPLICATE)


def _conflicting(customer: Customer) -> Request:
    client, asked = customer.client, _asked(customer, -1)
    answer = client.workflow.answer(asked, len(customer.asked) - 1)
    carried = any(due.answers is not None for due in client.workflow.dues(client.run))
    if not (isinstance(answer, bool) and carried):
        raise Missed("the workflow has no opposite answer whose effects are known")
    return lambda worker: client.answer(worker, asked, not answer, role=Role.RIVAL)


def _late(customer: Customer) -> Request:
    asked = _asked(customer, 0)
    return lambda w: customer.client.answer(w, asked, by_ticket=False, role=Role.DUPLICATE)


def _new_input(customer: Customer) -> Request:
    """Once an approved step is stored, new input rightly asks for another."""
    moving = [call for call in customer.open_calls if not call.stands]
    state = customer.state(afresh=True)
    if moving or not state or state.status in ("unknown", "finished") or state.answers:
        raise Missed("the run was not known to be unfinished")
    if customer.calls_to(CANCEL):  # an operator may have settled a call that the state never showed
        raise Missed("the run had been cancelled")
    return lambda worker: worker.start(customer.run, role=Role.REPEAT)


def _call(customer: Customer, method: str, **args: Any) -> Request:
    def request(worker: Worker) -> Pending:
        return worker.call(method, run=customer.run, role=_STEWARD, **args)

    return request


def _fork(customer: Customer) -> Request:
    question = _asked(customer, 0).questions[0]
    if not (state := customer.state()) or state.status != "finished":
        raise Missed("the run had not finished")
    return _call(customer, FORK, question=question, answer=_FORK)


def _fork_again(customer: Customer) -> Request | None:
    trial, sent = customer.client.crew.trial, customer.calls_to(FORK)
    if sent and sent[-1].status == "ok":
        trial.expect(Due(run=customer.run, branch=_FORK, step=APPROVED_STEP, answers=(_FORK,)))
    return _call(customer, FORK, **sent[-1].args) if sent else None


def _cancel(customer: Customer) -> Request:
    """An effect that is on its way cannot be called back, and the next run would repeat it."""
    if customer.open_calls or customer.calls_to(FORK):
        raise Missed("the run had a request under way, or a fork")
    return _call(customer, CANCEL)


def _withdraw(customer: Customer, **how: Any) -> Request:
    return _call(customer, WITHDRAW, question=_asked(customer, -1).questions[0], **how)


def _stray(customer: Customer) -> Request:
    return lambda worker: worker.resume(customer.run, "never asked", True, role=Role.STRANGER)


def _forget_keys(customer: Customer) -> Request:
    """A call that is on its way may arrive at any time, and no gate could allow for that."""
    state = None if customer.open_calls else customer.state()
    if not state or state.status not in ("running", "in_doubt"):
        raise Missed("the run was not cut short, or had a request under way")
    return _call(customer, "forget_keys")


def _mistaken(name: str, mistake: Mistake) -> Misbehaviour:
    def request(customer: Customer) -> Request:
        client, state = customer.client, customer.state()
        if name == "tool_renamed" and state and state.status == "in_doubt":
            return lambda worker: worker.recover(customer.run, role=Role.CLIENT, mistake=name)
        asked = _asked(customer, -1)
        usual = client.workflow.answer(asked, len(customer.asked) - 1)
        role = Role.CLIENT if mistake.answer == usual else Role.RIVAL
        return lambda w: client.answer(w, asked, mistake.answer, role=role, mistake=name)

    def recovery(customer: Customer) -> Request | None:
        """At once, since any later answer would hide that this one is carried out."""
        return lambda worker: worker.recover(customer.run, role=Role.CLIENT)

    return Misbehaviour(
        request,
        f"say {'yes' if mistake.answer else 'no'} to a framework that {mistake.told}",
        "mistakes",
        weight=0.6,
        fits=_unfinished if name == "tool_renamed" else _answering,
        leads_to="withdraw_in_sweep" if name == "drops_answer" else "",
        then=recovery if name == "raises_first" else lambda customer: None,
    )


def _recover(customer: Customer) -> Request:
    """Only a step that the old code began: the old code must be able to finish the run."""
    calls, state = customer.client.crew.trial.calls_of(customer.run), customer.state()
    if not state or state.status not in ("running", "in_doubt"):
        raise Missed("the run was not cut short")
    if any(call.role == Role.REPEAT for call in calls) or not customer.asked:
        raise Missed("the run may not have come to its question")
    return lambda worker: worker.recover(customer.run, role=Role.RECOVERER)


def _answer_it(customer: Customer) -> Request | None:
    """The question that the recovery came to, which may be one that was answered before."""
    calls = [call for call in customer.calls_to("recover") if call.role == Role.RECOVERER]
    if not ((state := calls[-1].state) and state.questions):
        return None
    return lambda worker: customer.client.answer(worker, state, role=Role.CLIENT)


def _deploy(change: str, told: str, moves_on: bool = True) -> Misbehaviour:
    return Misbehaviour(
        _recover,
        f"recover the run, and answer what it asks, in a worker whose code {told}",
        "change",
        fits=_answering,
        takes_faults=False,
        moves_on=moves_on,
        own_worker=True,
        options={"change": change},
        then=_answer_it,
    )


MISBEHAVIOURS: dict[str, Misbehaviour] = {
    "duplicate_answer": Misbehaviour(
        _duplicate, "send the latest answer again", weight=0.5, moves_on=True
    ),
    "conflicting_answer": Misbehaviour(_conflicting, "send the opposite of the latest answer"),
    "late_answer": Misbehaviour(
        _late, "send the first answer again, without its question's id", moves_on=True
    ),
    # Held up until the run has ended, it would rightly begin a second one.
    "new_input": Misbehaviour(
        _new_input, "send the input again", "start", fits=_unfinished, takes_faults=False
    ),
    "fork": Misbehaviour(
        _fork,
        "fork the run at its first question, and send that fork again",
        FORK,
        weight=2,
        fits=lambda request, ended: ended,
        takes_faults=False,
        then=_fork_again,
    ),
    "prune": Misbehaviour(
        lambda customer: _call(customer, "prune"),
        "prune the records of all runs that have ended",
        "prune",
        weight=0.3,
        reaches_every_run=True,
        fits=lambda request, ended: True,
        takes_faults=False,
        own_worker=True,  # it reads every run, and would wait for its turn at each
    ),
    "run_cancelled": Misbehaviour(
        _cancel,
        "cancel the run, which its client will then start again",
        CANCEL,
        fits=_unfinished,
        takes_faults=False,
        moves_on=True,
        leads_to="prune",
    ),
    "withdraw": Misbehaviour(
        _withdraw,
        "withdraw the latest answer, and send the opposite",
        WITHDRAW,
        fits=_answering,
        takes_faults=False,
        then=_conflicting,
    ),
    "node_renamed": _deploy("renamed", "has another name for the node that pays", moves_on=False),
    "edges_changed": _deploy("rewired", "has other edges to the node that pays"),
    "once_added": _deploy("marked", "has its effects in once(), and calls its nodes replay-safe"),
    "bare_continue": Misbehaviour(
        lambda customer: _call(customer, "nudge"),
        "send invoke(None), as a second click would",
        "nudge",
        moves_on=True,
    ),
    "sweep": Misbehaviour(
        lambda customer: _call(customer, "sweep"), "run a sweep", "sweep", 0.4, moves_on=True
    ),
    "withdraw_in_sweep": Misbehaviour(
        lambda customer: _withdraw(customer, during_sweep=True),
        "withdraw the latest answer, just when a sweep has read it",
        "sweep",
        fits=_answering,
        takes_faults=False,
    ),
    "stray_answer": Misbehaviour(
        _stray, "answer a question that was never asked", "mistakes", weight=0.4
    ),
    "call_after_cancel": Misbehaviour(
        _cancel,
        "cancel the run, and have a task that has outlived its block make the next call",
        "call_late",
        fits=_answering,
        takes_faults=False,
        moves_on=True,
        then=lambda customer: _call(customer, "call_late"),
    ),
    "keys_forgotten": Misbehaviour(
        _forget_keys,
        "wait until the receiver has forgotten the run's idempotency keys",
        "forget_keys",
        weight=0.4,
        fits=_answering,
        takes_faults=False,
    ),
    **{name: _mistaken(name, mistake) for name, mistake in MISTAKES.items()},
}
