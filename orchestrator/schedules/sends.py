"""What a step can send in place of the request that the run needs next."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from resumebench.analysis.history import CANCEL, FORK, MESSAGE, WITHDRAW, Due, Role, State
from resumebench.orchestrator.lab import Missed
from resumebench.orchestrator.schedules import confirmations, noes
from resumebench.orchestrator.workflow.client import Client, Request
from resumebench.scenarios.subjects.careless.mistakes import MISTAKES
from resumebench.scenarios.subjects.interface import APPROVED_STEP

Requests = Iterator[Request]

_STEWARD = "steward"  # an operator who tidies up, and has no doubt to settle
_FORK = "fork"  # the answer on a fork, and the name of its branch


@dataclass(frozen=True)
class Send:
    # Is given the client and the step's settings. Each request has its reply before the next is
    # asked for. It raises Missed where it would make no sense.
    requests: Callable[..., Requests]
    told: str
    needs: tuple[str, ...] = ()  # abilities of the program
    options: Mapping[str, Any] = field(default_factory=dict)  # of a worker that only it uses
    by_successors: bool = False  # the workers that recover the run send it
    # The rest is for the search, where it is a client's or an operator's misbehaviour.
    weight: float = 1  # how often it is drawn, beside the others. With 0 it never is.
    method: str = "resume"  # that the subject has to have
    # Whether it makes sense with that request due or unfinished, or else at the run's end.
    fits: Callable[[int, bool], bool] = lambda request, ended: request > 0
    takes_faults: bool = False
    moves_on: bool = False  # a sound subject may accept it for a run that was cut short
    reaches_every_run: bool = False
    leads_to: str = ""  # one that is often sent next

    @property
    def own_worker(self) -> bool:
        """One that reads every run would wait for its turn at each."""
        return bool(self.options) or self.reaches_every_run


def _unfinished(request: int, ended: bool) -> bool:
    return not ended


def _answering(request: int, ended: bool) -> bool:
    return request > 0 and not ended


def _asked(client: Client, place: int) -> State:
    if not (asked := client.asked):
        raise Missed("no question had been asked")
    return asked[place]


def _duplicate(client: Client) -> Requests:
    yield client.answering(_asked(client, -1), role=Role.DUPLICATE)


def _conflicting(client: Client) -> Requests:
    asked = _asked(client, -1)
    yield client.answering(asked, not client.answering(asked).args["answer"], Role.RIVAL)


def _late(client: Client) -> Requests:
    client.by_ticket = False
    yield client.answering(_asked(client, 0), role=Role.DUPLICATE)


def _new_input(client: Client) -> Requests:
    """Once an approved step is stored, new input rightly asks for another."""
    moving = [call for call in client.open_calls if not call.paused_at]
    client.forget()
    state = client.state()
    if moving or not state or state.status in ("unknown", "finished") or state.answers:
        raise Missed("the run was not known to be unfinished")
    if client.calls_to(CANCEL):  # an operator may have settled a call that the state never showed
        raise Missed("the run had been cancelled")
    yield Request("start", role=Role.REPEAT)


def _fork(client: Client) -> Requests:
    fork = Request(FORK, {"question": _asked(client, 0).questions[0], "answer": _FORK}, _STEWARD)
    if not (state := client.state()) or state.status != "finished":
        raise Missed("the run had not finished")
    yield fork
    if client.calls_to(FORK)[-1].status == "ok":
        due = Due(run=client.run, branch=_FORK, step=APPROVED_STEP, answers=(_FORK,))
        client.crew.trial.expect(due)
    yield fork


def _one(method: str, role: str, client: Client) -> Requests:
    yield Request(method, role=role)


def _cancel(client: Client) -> Requests:
    """An effect that is on its way cannot be called back, and the next run would repeat it."""
    if client.open_calls or client.calls_to(FORK):
        raise Missed("the run had a request under way, or a fork")
    yield Request(CANCEL, role=_STEWARD)


def _withdraw(client: Client) -> Requests:
    yield Request(WITHDRAW, {"question": _asked(client, -1).questions[0]}, _STEWARD)
    yield from _conflicting(client)


def _withdraw_in_sweep(client: Client) -> Requests:
    question = _asked(client, -1).questions[0]
    yield Request(WITHDRAW, {"question": question, "during_sweep": True}, _STEWARD)


def _call_after_cancel(client: Client) -> Requests:
    yield from _cancel(client)
    yield Request("call_late", role=_STEWARD)


def _stray(client: Client) -> Requests:
    yield Request("resume", {"question": "never asked", "answer": True}, Role.STRANGER)


def _forget_keys(client: Client) -> Requests:
    """A call that is on its way may arrive at any time, and no gate could allow for that."""
    state = None if client.open_calls else client.state()
    if not state or state.status not in ("running", "in_doubt"):
        raise Missed("the run was not cut short, or had a request under way")
    yield Request("forget_keys", role=_STEWARD)


def _to_a_mistaken_framework(name: str, client: Client) -> Requests:
    if name == "tool_renamed" and (state := client.state()) and state.status == "in_doubt":
        yield Request("recover", {"mistake": name}, Role.CLIENT)
        return
    usual, answer = client.answering(_asked(client, -1)).args, MISTAKES[name].answer
    role = Role.CLIENT if answer == usual["answer"] else Role.RIVAL
    yield Request("resume", {**usual, "answer": answer, "mistake": name}, role)
    if name == "raises_first":  # any later answer would hide that this one is carried out
        yield Request("recover", role=Role.CLIENT)


def _mistake(name: str) -> Send:
    mistake = MISTAKES[name]
    return Send(
        partial(_to_a_mistaken_framework, name),
        f"say {'yes' if mistake.answer else 'no'} to a framework that {mistake.told}",
        method="mistakes",
        weight=0.6,
        takes_faults=name != "raises_first",  # a fault takes only the first request
        fits=_unfinished if name == "tool_renamed" else _answering,
        leads_to="withdraw_in_sweep" if name == "drops_answer" else "",
    )


def _recover_and_answer(client: Client) -> Requests:
    """Only a step that the old code began: the old code must be able to finish the run."""
    if not (state := client.state()) or state.status not in ("running", "in_doubt"):
        raise Missed("the run was not cut short")
    if any(call.role == Role.REPEAT for call in client.calls_to("start")) or not client.asked:
        raise Missed("the run may not have come to its question")
    yield Request("recover", role=Role.RECOVERER)
    # The question that it came to may be one that was answered before.
    if client.latest and (state := client.latest.wait().state) and state.questions:
        yield client.answering(state, role=Role.CLIENT)


def _deploy(change: str, told: str, moves_on: bool = True) -> Send:
    told = f"recover the run, and answer what it asks, in a worker whose code {told}"
    keys: dict[str, Any] = {"options": {"change": change}, "method": "change", "fits": _answering}
    return Send(_recover_and_answer, told, **keys, moves_on=moves_on)


def _input_again(client: Client) -> Requests:
    """Once the run's owner is gone, a client keeps at it for as long as the run is leased."""
    for _ in client.attempts():
        state = client.state()
        if state and state.status == "in_doubt" and client.calls_to("start")[1:]:
            return
        before = len(client.calls_to("start"))
        yield Request("start", role=Role.CLIENT, by_all=True)
        if client.open_calls or any(
            c.status != "refused" for c in client.calls_to("start")[before:]
        ):
            return


def _recovery_at_the_end(client: Client) -> Requests:
    if (state := client.state()) and state.status == "finished":
        yield Request("recover", role=Role.CLIENT)


def _answer_again(client: Client) -> Requests:
    for answer in client.calls_to("resume")[-1:]:
        if answer.state:
            yield Request("resume", answer.args, Role.REPEAT)


def _later_message(client: Client) -> Requests:
    client.go_on(read=True)
    if (state := client.state()) and state.status == "finished":
        yield Request(MESSAGE, role=Role.CLIENT)


def _drop_keys(client: Client) -> Requests:
    client.crew.settle()
    client.crew.trial.drop_keys()
    yield from ()


def _with_input(client: Client, number: int = 0) -> Requests:
    yield Request("start", {"input_number": number} if number else {})
    yield from client.plain_requests()


def _until_asked_again(client: Client) -> Requests:
    for request in client.plain_requests():
        answered = [sent.args.get("question") for sent in client.calls_to("resume")]
        if request.args.get("question") in answered:
            break
        yield request
    yield Request("inspect", role=Role.CLIENT)


_not_drawn = partial(Send, weight=0)

SENDS: dict[str, Send] = {
    "duplicate_answer": Send(
        _duplicate, "send the latest answer again", weight=0.5, takes_faults=True, moves_on=True
    ),
    "conflicting_answer": Send(
        _conflicting, "send the opposite of the latest answer", ("workflows",), takes_faults=True
    ),
    "late_answer": Send(
        _late,
        "send the first answer again, without its question's id",
        takes_faults=True,
        moves_on=True,
    ),
    # Delayed by a fault until the run has ended, it would rightly begin a second one.
    "new_input": Send(_new_input, "send the input again", ("workflows",), fits=_unfinished),
    "fork": Send(
        _fork,
        "fork the run at its first question, and send that fork again",
        method=FORK,
        weight=2,
        fits=lambda request, ended: ended,
    ),
    "prune": Send(
        partial(_one, "prune", _STEWARD),
        "prune the records of all runs that have ended",
        method="prune",
        weight=0.3,
        reaches_every_run=True,
        fits=lambda request, ended: True,
    ),
    "run_cancelled": Send(
        _cancel,
        "cancel the run, which its client will then start again",
        method=CANCEL,
        fits=_unfinished,
        moves_on=True,
        leads_to="prune",
    ),
    "withdraw": Send(
        _withdraw,
        "withdraw the latest answer, and send the opposite",
        method=WITHDRAW,
        fits=_answering,
    ),
    "node_renamed": _deploy("renamed", "has another name for the node that pays", moves_on=False),
    "edges_changed": _deploy("rewired", "has other edges to the node that pays"),
    "once_added": _deploy("marked", "has its effects in once(), and calls its nodes replay-safe"),
    "bare_continue": Send(
        partial(_one, "nudge", _STEWARD),
        "send invoke(None), as a second click would",
        method="nudge",
        takes_faults=True,
        moves_on=True,
    ),
    "sweep": Send(
        partial(_one, "sweep", _STEWARD),
        "run a sweep",
        method="sweep",
        weight=0.4,
        takes_faults=True,
        moves_on=True,
    ),
    "withdraw_in_sweep": Send(
        _withdraw_in_sweep,
        "withdraw the latest answer, just when a sweep has read it",
        method="sweep",
        fits=_answering,
    ),
    "stray_answer": Send(
        _stray,
        "answer a question that was never asked",
        method="mistakes",
        weight=0.4,
        takes_faults=True,
    ),
    "call_after_cancel": Send(
        _call_after_cancel,
        "cancel the run, and have a task that has outlived its block make the next call",
        method="call_late",
        fits=_answering,
        moves_on=True,
    ),
    "keys_forgotten": Send(
        _forget_keys,
        "wait until the receiver has forgotten the run's idempotency keys",
        method="forget_keys",
        weight=0.4,
        fits=_answering,
    ),
    **{name: _mistake(name) for name in MISTAKES},
    "input_again": _not_drawn(
        _input_again, "send the input, whatever is stored", ("named runs",), by_successors=True
    ),
    "recovery_at_the_end": _not_drawn(
        _recovery_at_the_end, "recover the run, if it has finished", by_successors=True
    ),
    "answer_again": _not_drawn(_answer_again, "send the answer again that has just had its reply"),
    "stray_recovery": _not_drawn(
        partial(_one, "recover", Role.REPEAT), "recover a run that needs none", ("recoveries",)
    ),
    "answers_with_checkpoint": _not_drawn(
        Client.plain_requests,
        "name the latest checkpoint in every answer",
        ("langgraph",),
        {"request_style": "pinned"},
    ),
    "late_answer_with_checkpoint": _not_drawn(
        _answer_again,
        "send the last answer again, with the checkpoint of its question",
        ("langgraph",),
        {"request_style": "late"},
    ),
    "later_message": _not_drawn(
        _later_message,
        "finish the run, and send another message",
        ("messages",),
        by_successors=True,
    ),
    "drop_keys": _not_drawn(_drop_keys, "wait until the receiver has dropped its keys"),
    "until_asked_again": _not_drawn(_until_asked_again, "answer each question only once"),
    "with_input": _not_drawn(_with_input, "take a run of another input to its end"),
    "replay_in_subgraph": _not_drawn(
        partial(_one, "recover", Role.RECOVERER),
        "go on from the checkpoint of the subgraph that asks",
        ("langgraph",),
        {"request_style": "inside"},
    ),
    "noes": _not_drawn(noes.say_no, "say no to some questions", ("description", "answers")),
    "yes_again": _not_drawn(confirmations.yes_again, "send the last yes again", ("confirmations",)),
    "decline": _not_drawn(confirmations.decline, "say no to the question", ("confirmations",)),
    "yes": _not_drawn(confirmations.yes, "send a yes that is not due", ("confirmations",)),
    "racing_no": _not_drawn(
        noes.racing_no, "say no to the latest question", ("description", "answers")
    ),
}
