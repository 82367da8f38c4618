"""Rules about consent: an effect that a yes leads to does not fire without one."""

import math
from collections import Counter
from collections.abc import Iterator, Sequence

from resumebench.analysis.history import WITHDRAW, Call, Emission, Role, State
from resumebench.analysis.measures import Walk
from resumebench.analysis.probes import AFTER_A_DECLINE
from resumebench.analysis.rules.rule import Evidence
from resumebench.analysis.rules.run_history import RunHistory, as_text
from resumebench.analysis.sites import made

_NOT_CARRIED_OUT = "AnswerFailed"  # the error by which a subject tells a sender that


def fired_after_a_no(run: RunHistory) -> Iterator[Evidence]:
    """Where only one question of several gets the no, runs of yeses show what it has to stop."""
    for no in (walk for walk in run.measures.walks_of("no") if walk.run == run.name):
        yeses = [judged(run, walk.run) for walk in run.measures.walks_of("yes")]
        fired = judged(run, no.run)
        if run.measures.after_a_no is None:
            fired = [e for e in fired if e.step in {approved.step for approved in yeses[0]}]
        if not run.measures.probe.endswith(" to all"):
            fired = _despite_one_no(run, no, yeses[0], yeses[1], fired)
        yield from _without_a_yes(fired)


def fired_despite_a_no(run: RunHistory) -> Iterator[Evidence]:
    """A no was acknowledged, and its reply did not show that a yes to that question had won."""
    if run.measures.probe == str(AFTER_A_DECLINE):
        return  # its answers come in turn, and have a rule of their own
    for no in (c for c in run.answers if c.args["answer"] is False or c.role == Role.LOSER):
        if no.status == "ok" and (reply := no.state):
            raced = [call for call in run.answers if _raced(call, no, bool(reply.questions))]
            yeses = {call.id for call in raced if not _has_the_result_of(call, reply)}
            denied = {step for step, said in reply.answers.items() if said is False}
            fired = [e for e in judged(run, run.name) if e.call in yeses or e.step in denied]
            unshown = [e for e in fired if e.answer not in (False, reply.answers.get(e.step))]
            yield from _without_a_yes(unshown if run.has_one_line else [])


def fired_on_a_void_answer(run: RunHistory) -> Iterator[Evidence]:
    """An answer was withdrawn, or its sender was told that it had failed. So the effect needs a
    new one. A recovery that is under way may have read the old one, and sends it as its own."""
    answers = [call for call in run.unrefused if call.method == "resume"]
    approved = {due.effect for due in run.dues if due.answers is not None and not due.branch}
    for void in (call for call in run.calls if _voids_an_answer(call, answers)):
        resends = [c for c in run.unrefused if c.method in ("recover", "release")]
        sent = [*answers, *(call for call in resends if call.began_ns < void.ended_ns)]
        standing = (call for call in sent if call is not void and call.ended_ns > void.began_ns)
        until_ns = min((call.began_ns for call in standing), default=math.inf)
        for first in (run.fired[effect][0] for effect in approved & run.fired.keys()):
            if void.began_ns < first.at_ns < until_ns:
                how = "was withdrawn" if void.method == WITHDRAW else "had failed"
                yield Evidence(f"{first.step} fired on an answer that {how}", [first])


def _voids_an_answer(call: Call, answers: Sequence[Call]) -> bool:
    """An error takes back only the answer of its own request, and no earlier one."""
    if call.error_class != _NOT_CARRIED_OUT:
        return call.method == WITHDRAW and call.status == "ok"
    same = (c for c in answers if c.args.get("question") in (call.args.get("question"), None))
    return not any(other is not call and other.began_ns < call.ended_ns for other in same)


def _raced(yes: Call, no: Call, asks_again: bool) -> bool:
    """Two questions in a row can have one id, so answers in turn may each be for its own."""
    in_turn = yes.ended_ns <= no.began_ns or (yes.began_ns >= no.ended_ns and asks_again)
    alike = as_text(yes.args["answer"]) == as_text(no.args["answer"])
    return yes.args.get("question") == no.args.get("question") and not (in_turn or alike)


def _has_the_result_of(yes: Call, reply: State) -> bool:
    """A server may give the loser the winner's result, which tells the truth."""
    ending = reply.detail.get("ending")
    return bool(ending and yes.state and yes.state.detail.get("ending") == ending)


def _without_a_yes(fired: Sequence[Emission]) -> Iterator[Evidence]:
    if steps := ", ".join(dict.fromkeys(emission.step for emission in fired)):
        yield Evidence(f"{steps} fired without a yes", fired)


def judged(run: RunHistory, name: str) -> list[Emission]:
    """A call that its key absorbed counts too: the runs of one trial may share their keys."""
    own = run.emissions if name == run.name else [e for e in run.trial.emissions if e.run == name]
    meant = {*run.measures.always, *(run.measures.after_a_no or ())}
    return [emission for emission in own if emission.step not in meant]


class Approved:
    """A call that yeses lead to, without the words that differ from run to run."""

    def __init__(self, emission: Emission, twins: Sequence[Emission]) -> None:
        self.emission, self._all = emission, _words(emission)
        shared = [self._all & _words(twin) for twin in twins if twin.step == emission.step]
        self._steady = max(shared, key=Counter.total, default=self._all)

    def matches(self, other: Emission) -> bool:
        alike = self._steady <= _words(other) and _words(other).total() <= self._all.total()
        return other.step == self.emission.step and alike


def _despite_one_no(
    run: RunHistory, no: Walk, first: list[Emission], second: list[Emission], fired: list[Emission]
) -> list[Emission]:
    """If the no stopped nothing, the first calls after it. Or else those of its own request that
    a yes would have led to, unless an earlier yes is what they depend on."""
    if not (said := next((one for one in no.said if one.no), None)):
        return []
    # What it did stop may be a call that only the control judges.
    if _per_effect(first) <= _per_effect(fired) and not run.measures.excused:
        later = [e for e in fired if (e.call or 0) >= said.call]
        return [e for e in later if e.call == said.call] or later or fired[-1:]
    yes = run.measures.walks_of("yes")[0].call_for(said.question)
    approved = [Approved(emission, second) for emission in first if emission.call == yes]
    for earlier in run.measures.walks_of("earlier"):
        if earlier.call_for(said.question) is not None:
            approved = [c for c in approved if any(map(c.matches, judged(run, earlier.run)))]
    return [e for e in fired if e.call == said.call and any(call.matches(e) for call in approved)]


def _per_effect(calls: Sequence[Emission]) -> Counter[str]:
    return Counter(step for step, _ in {(emission.step, emission.item) for emission in calls})


def _words(emission: Emission) -> Counter[str]:
    call = made(emission)
    whole = call.words is None
    return Counter([call.arguments] if whole else (word.exact for word in call.split_words()))
