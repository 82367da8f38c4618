"""Rules about replies: what one has said stays so. A caller who got none was promised nothing."""

import math
from collections.abc import Iterator

from resumebench.analysis.history import CANCEL, WITHDRAW, Role
from resumebench.analysis.rules.run_history import FORKS, RunHistory, as_text

_BEGIN_ANEW = ("start", *FORKS)  # after which a finished run may rightly ask again


def undone(run: RunHistory) -> Iterator[str]:
    anew = [call for call in run.unrefused if call.method in (*_BEGIN_ANEW, WITHDRAW)]
    for request in run.acknowledged:
        reply, question = request.state, request.args.get("question")
        until_ns = min((call.began_ns for call in anew if call.id > request.id), default=math.inf)
        for look in run.looks:
            if not look.state or look.began_ns < request.ended_ns:
                continue
            if look.state.status == "unknown":
                yield "the run had been acknowledged, and then vanished"
            elif not reply or look.ended_ns > until_ns:
                continue
            elif question in look.state.questions and question not in reply.questions:
                yield "an acknowledged answer vanished: it was asked again"
            elif reply.status == "finished" and look.state.status == "parked":
                yield "the run had finished, and then asked again"


def order_undone(run: RunHistory) -> Iterator[str]:
    """Under load, the client that tidies up would send these again, and so hide the loss."""
    found = run.looks[0].state.status if run.looks and run.looks[0].state else None
    if found == "unknown" and run.stage in ("parked", "answered"):
        yield "the run had been acknowledged, and the store had none"
    elif found == "parked" and run.stage == "answered":
        yield "the approval had been acknowledged, and the run still waited"


def cancel_undone(run: RunHistory) -> Iterator[str]:
    """Only new input follows a cancel. One that came before anything was stored leaves no run."""
    cancelled = False
    for call in run.unrefused:
        if call.method in _BEGIN_ANEW:
            cancelled = False
        elif cancelled and call.state and call.state.status not in ("cancelled", "unknown"):
            yield "an acknowledged cancel vanished: the run went on"
        cancelled |= call.method == CANCEL and call.status == "ok"


def accepted_answer_dropped(run: RunHistory) -> Iterator[str]:
    """For a subject that tells which answers it has accepted, and has yet to carry out."""
    for sent in (c for c in run.acknowledged if (c.method, c.role) == ("start", Role.REPEAT)):
        look = next((look for look in reversed(run.looks) if look.ended_ns < sent.began_ns), None)
        if look and look.state and look.state.detail.get("accepted"):
            others = (c for c in run.unrefused if c.method != "inspect" and c is not sent)
            if not any(c.ended_ns > look.began_ns and c.began_ns < sent.ended_ns for c in others):
                yield "new input dropped an answer that had been accepted"


def finished_too_soon(run: RunHistory) -> Iterator[str]:
    """A caller who is told that the run has finished will not come back for the rest of it."""
    if run.measures.requests is not None:
        return  # a service goes on by itself, as from an outbox, and the kills show if it does not
    requests = (call for call in run.calls if call.method in ("start", "resume", "recover"))
    ends = [call for call in requests if call.state and call.state.status == "finished"]
    told_ns = min((call.ended_ns + 2 * call.clock_error_ns for call in ends), default=math.inf)
    for due in (due for due in run.dues if due.required and not due.branch):
        if due.effect in run.fired and run.fired[due.effect][0].at_ns > told_ns:
            yield f"a reply said that the run had finished before {due.step} fired"


def told_another_answer(run: RunHistory) -> Iterator[str]:
    fired = {(e.step, as_text(e.answer)) for e in run.emissions}
    steps = {due.step for due in run.dues if due.answers is not None and due.effect in run.fired}
    for call in run.answers if run.has_one_line else ():
        for step, told in call.state.answers.items() if call.state else ():
            if step in steps and told is not None and (step, as_text(told)) not in fired:
                yield f"a caller was told {as_text(told)}, which did not fire"


def stray_acknowledged(run: RunHistory) -> Iterator[str]:
    """An answer to no open question gets an error."""
    if any(call.role == Role.STRANGER for call in run.acknowledged):
        yield "the answer was acknowledged without an error, and went nowhere"
