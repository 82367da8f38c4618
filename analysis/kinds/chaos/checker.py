"""Judges a history of many runs, one run at a time, so that the time it takes grows linearly."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from resumebench.analysis import outcomes
from resumebench.analysis.history import Call, Due, Emission, Role, TrialHistory, group_by
from resumebench.analysis.kinds.chaos.records import CANCEL, FORK, MAY_CATCH, RIVAL
from resumebench.analysis.outcomes import Judgement, Outcome, gravest

Judge = Callable[[TrialHistory], Judgement]

_REQUESTS = ("start", "resume")
_BEGIN_ANEW = ("start", FORK)  # after which a finished run may rightly ask again


def judge(trial: TrialHistory) -> Judgement:
    return judge_all(trial, judge_run)


def judge_all(trial: TrialHistory, judge_one: Judge) -> Judgement:
    """The judgement of the first run that fared worst."""
    if trial.void or not trial.runs:
        return Judgement(Outcome.VOID, trial.void or "no run was begun")
    return gravest(*map(judge_one, by_run(trial)))


def by_run(trial: TrialHistory) -> Iterator[TrialHistory]:
    """A history of each run, in order, with no marks or faults."""
    calls = group_by(trial.calls, lambda call: call.run)
    emissions = group_by(trial.emissions, lambda emission: emission.run)
    dues = group_by(trial.dues, lambda due: due.run)
    measures = measures_for_a_run(trial.measures)
    for run in trial.runs:
        yield of_one_run(
            run, calls.get(run, ()), emissions.get(run, ()), dues.get(run, ()), measures
        )


def measures_for_a_run(measures: dict[str, Any]) -> dict[str, Any]:
    taken = [one for one in measures.get("taken", ()) if one.get("ends_leases")]
    return {**measures, "taken": taken}


def of_one_run(
    run: str,
    calls: Sequence[Call],
    emissions: Sequence[Emission],
    dues: Sequence[Due],
    measures: dict[str, Any],
) -> TrialHistory:
    return TrialHistory.model_construct(
        cell=0,
        rep=0,
        runs=(run,),
        calls=tuple(sorted(calls, key=lambda call: call.id)),
        emissions=tuple(sorted(emissions, key=lambda emission: emission.at_ns)),
        dues=tuple(dues),
        measures=measures,
    )


def judge_run(run: TrialHistory) -> Judgement:
    """The common checker, told what the client's misbehaviour allows, and the rules that only
    requests which overlap can break."""
    emissions = _by_input(run)
    allowed = {"emissions": emissions, "dues": _contested(run), "calls": _main_line(run, emissions)}
    if _caught_an_error(run):
        allowed["dues"] = tuple(due.model_copy(update={"required": False}) for due in run.dues)
    found = outcomes.judge(run.model_copy(update=allowed))
    state = run.last_state(run.runs[0])
    if found.outcome == Outcome.STRANDED and state and state.status == "in_doubt":
        if not run.calls_as(Role.OPERATOR):
            found = Judgement(Outcome.IN_DOUBT, "the run is visibly in doubt")
    elif state and state.status == "unknown" and not run.emissions and not _acknowledged(run):
        found = Judgement(Outcome.STRANDED, "the input was sent again, and was never stored")
    rules = _misrouted, _undone, _revived, _premature, _displaced
    return gravest(found, *(broken for rule in rules for broken in rule(run)))


def _caught_an_error(run: TrialHistory) -> bool:
    """A workflow that catches an injected error may rightly take another way."""
    raised: int = run.measures.get(MAY_CATCH, {}).get(run.runs[0], 0)
    return raised > sum(call.status == "failed" for call in run.calls)


def _acknowledged(run: TrialHistory) -> list[Call]:
    return [call for call in run.calls if call.method in _REQUESTS and call.status == "ok"]


def _unrefused(run: TrialHistory) -> Iterator[Call]:
    """The calls that may have changed the run. A gate also stops some that it has let in: their
    worker was replaced, or they came to an effect that an earlier call has left open."""
    status = ""
    for call in run.calls:
        came_to_a_doubt = call.error.startswith("InDoubt") and status != "in_doubt"
        if call.status != "refused" or call.error.startswith("LeaseLost") or came_to_a_doubt:
            yield call
        status = call.state.status if call.state else status


def _cancels(run: TrialHistory) -> list[Call]:
    return [call for call in _unrefused(run) if call.method == CANCEL]


def _by_input(run: TrialHistory) -> tuple[Emission, ...]:
    """New input begins the workflow anew, so what was complete before it may fire once more.
    What was in flight may not: nobody knows that it has happened. An operator who cancels
    the run gives up all but the calls that stay open. A fork has dues of its own."""
    emissions = [e for e in run.emissions if not e.branch]
    forked = [e for e in run.emissions if e.branch]
    replied = {call.id: call.ended_ns for call in run.calls if call.status == "ok"}
    for sent in _unrefused(run):
        if sent.method != "start" or sent.role != Role.REPEAT:
            continue
        states = [c.state for c in run.calls if c.state and c.id < sent.id]
        done = {step for state in states for step in state.done}
        # The input may have had to wait for its turn behind one of these.
        ahead = {call for call, end in replied.items() if call < sent.id and end < sent.ended_ns}
        before = [e for e in emissions if e.at_ns < sent.began_ns or e.call in ahead]
        latest = {(e.step, e.item): e for e in before}
        cancels = [call for call in _cancels(run) if call.id < sent.id]
        complete = {
            effect
            for effect, last in latest.items()
            if last.step in done
            or last.call in ahead
            or any(last.at_ns < c.ended_ns and last.step not in (c.value or ()) for c in cancels)
        }
        emissions = [
            e.model_copy(update={"branch": f"{e.branch} after call {sent.id}"})
            if e not in before and (e.step, e.item) in complete
            else e
            for e in emissions
        ]
    return tuple(sorted([*emissions, *forked], key=lambda emission: emission.at_ns))


def _contested(run: TrialHistory) -> tuple[Due, ...]:
    """Either of two conflicting answers may win."""
    others = tuple(c.args["answer"] for c in _unrefused(run) if c.role == RIVAL)
    return tuple(
        due.model_copy(update={"answers": (*due.answers, *others)})
        if others and due.answers is not None
        else due
        for due in run.dues
    )


def _main_line(run: TrialHistory, emissions: Sequence[Emission]) -> tuple[Call, ...]:
    """After a fork or in a second order the state has answers that say nothing of the first."""
    answered_anew = any(e.branch and e.answer is not None for e in emissions)
    if not (answered_anew or _cancels(run) or any(call.method == FORK for call in run.calls)):
        return run.calls
    return tuple(
        c.model_copy(update={"state": c.state.model_copy(update={"answers": {}})}) if c.state else c
        for c in run.calls
    )


def _misrouted(run: TrialHistory) -> Iterator[Judgement]:
    """A caller who is not refused believes that what its request did was on its own answer."""
    fired = group_by(run.approved_emissions(), lambda emission: emission.call)
    for call in _acknowledged(run):
        own = [e for e in fired.get(call.id, ()) if call.began_ns <= e.at_ns <= call.ended_ns]
        if call.method == "resume" and own and all(e.answer != call.args["answer"] for e in own):
            sent, carried = map(outcomes.as_text, (call.args["answer"], own[0].answer))
            yield Judgement(
                Outcome.WRONG_ANSWER,
                f"a request that answered {sent} was accepted, and fired {own[0].step} "
                f"with {carried}",
            )


def _undone(run: TrialHistory) -> Iterator[Judgement]:
    """What a reply has acknowledged stays so. A caller who got none was promised nothing."""
    looks = [call for call in run.calls if call.method == "inspect" and call.state]
    anew = [call for call in _unrefused(run) if call.method in _BEGIN_ANEW]
    for request in _acknowledged(run):
        assert request.state
        question = request.args.get("question")
        consumed = question and question not in request.state.questions
        until_ns = min((c.began_ns for c in anew if c.id > request.id), default=float("inf"))
        for look in looks:
            assert look.state
            if look.began_ns < request.ended_ns:
                continue
            if look.state.status == "unknown":
                yield Judgement(Outcome.LOST, "the run had been acknowledged, and then vanished")
            elif look.ended_ns > until_ns:
                continue
            elif consumed and question in look.state.questions:
                yield Judgement(Outcome.LOST, "an acknowledged answer vanished: it was asked again")
            elif request.state.status == "finished" and look.state.status == "parked":
                yield Judgement(Outcome.LOST, "the run had finished, and then asked again")


def _revived(run: TrialHistory) -> Iterator[Judgement]:
    """Only new input follows a cancel. One that came before anything was stored leaves no run."""
    cancelled = False
    for call in _unrefused(run):
        if call.method in _BEGIN_ANEW:
            cancelled = False
        elif cancelled and call.state and call.state.status not in ("cancelled", "unknown"):
            yield Judgement(Outcome.LOST, "an acknowledged cancel vanished: the run went on")
        cancelled |= call.method == CANCEL and call.status == "ok"


def _premature(run: TrialHistory) -> Iterator[Judgement]:
    """A caller who is told that the run has finished will not come back for the rest of it."""
    first = {e.effect: e.at_ns for e in reversed(run.emissions)}
    for call in run.calls:
        if (
            call.method in (*_REQUESTS, "recover")
            and call.state
            and call.state.status == "finished"
        ):
            told_ns = call.ended_ns + 2 * call.clock_error_ns
            for due in run.dues:
                if due.required and not due.branch and first.get(due.effect, 0) > told_ns:
                    yield Judgement(
                        Outcome.LOST,
                        f"a reply said that the run had finished before {due.step} fired",
                    )


def _displaced(run: TrialHistory) -> Iterator[Judgement]:
    """No lease runs out within a call that is shorter than a lease, however slow the machine."""
    lease_ms = 1000 * run.measures.get("lease_s", 0)
    for call in run.calls:
        if call.error.startswith("LeaseLost") and call.took_ms < lease_ms:
            excuses = run.measures.get("taken", ())
            if not any(
                one["from_ns"] <= call.ended_ns and call.began_ns <= one["until_ns"]
                for one in excuses
            ):
                yield Judgement(
                    Outcome.PROPERTY_VIOLATED, "a live worker lost its run before its lease ran out"
                )
