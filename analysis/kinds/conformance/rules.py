"""The rules of the conformance probes: pure functions from a trial to its outcome.

A probe of one property is not failed for breaking another, which has probes of its own. So `once`
means that the probe's rule held.
"""

import json
from collections import Counter
from collections.abc import Collection, Iterator

from resumebench.analysis.history import Call, Effect, Emission, Role, TrialHistory
from resumebench.analysis.kinds import crashes
from resumebench.analysis.kinds.conformance.evidence import (
    answers_used,
    calls_to,
    run_after_kill,
    stored_at_kill,
)
from resumebench.analysis.outcomes import Judgement, Outcome, gravest


def firings(trial: TrialHistory) -> str:
    """The ledger in a few words, such as "s1 ×2, pay ×1"."""
    counts = Counter({due.effect: 0 for due in trial.dues})
    counts.update(trial.applied_per_effect())
    return ", ".join(
        f"{effect.step}{' in the fork' if effect.branch else ''} ×{count}"
        for effect, count in counts.items()
        if effect.run == trial.runs[0]
    )


def without_repeats(trial: TrialHistory, steps: Collection[str] | None = None) -> TrialHistory:
    """The trial as if only the last firing of each of these steps (or of all) had happened."""
    last: dict[Effect, Emission] = {emission.effect: emission for emission in trial.emissions}
    kept = [e for e in trial.emissions if e is last[e.effect] or (steps and e.step not in steps)]
    return trial.model_copy(update={"emissions": tuple(kept)})


def every_effect_once(trial: TrialHistory) -> Judgement:
    found = crashes.judge(trial)
    if found.outcome == Outcome.ONCE:
        return Judgement(
            Outcome.ONCE, f"the run finished with {firings(trial)}{_turned_away(trial)}"
        )
    if found.outcome == Outcome.IN_DOUBT:
        return Judgement(found.outcome, f"{found.evidence}: {firings(trial)}")
    if found.outcome == Outcome.STRANDED:
        return Judgement(found.outcome, f"{found.evidence} ({firings(trial)}){_last_error(trial)}")
    return found


def prefix_continued(trial: TrialHistory) -> Judgement:
    """Recorded steps do not fire again, and the run goes on. Work in flight may repeat."""
    _, in_flight = crashes.repeats(trial)
    found = every_effect_once(without_repeats(trial, in_flight) if in_flight else trial)
    if found.outcome == Outcome.ONCE:
        return Judgement(Outcome.ONCE, f"recovery went on after the stored s1: {firings(trial)}")
    return found


def run_finished(trial: TrialHistory) -> Judgement:
    found = every_effect_once(without_repeats(trial))
    if found.outcome == Outcome.WRONG_ANSWER:
        found = every_effect_once(without_repeats(trial).model_copy(update={"dues": ()}))
    if found.outcome in (Outcome.ONCE, Outcome.IN_DOUBT):
        who = "documented calls" if found.outcome == Outcome.ONCE else "an operator's call"
        return Judgement(found.outcome, f"{who} finished the run: {firings(trial)}")
    return found


def paid_once(trial: TrialHistory) -> Judgement:
    """New input rightly runs s1 again, and not a payment that is still unaccounted for."""
    return every_effect_once(without_repeats(trial, ["s1"]))


def paid_what_was_shown(trial: TrialHistory) -> Judgement:
    shown = [c.state.detail["shown"] for c in trial.calls if c.state and "shown" in c.state.detail]
    strange = [
        Judgement(Outcome.WRONG_ANSWER, f"{shown[-1]} was shown, and {emission.answer} was paid")
        for emission in trial.emissions
        if shown and emission.step == "pay" and emission.answer != shown[-1]
    ]
    return gravest(every_effect_once(trial), *strange)


def replies_agree(trial: TrialHistory) -> Judgement:
    """No racer is told that the run ended on an answer other than the one that fired."""
    fired = [emission.answer for emission in trial.approved_emissions()]
    lies = [
        Judgement(Outcome.WRONG_ANSWER, f"a racer was told {json.dumps(told)}, which did not fire")
        for call in trial.calls_as(Role.RACER)
        if call.state and (told := call.state.answers.get("pay")) is not None and told not in fired
    ]
    return gravest(every_effect_once(trial), *lies)


def second_question_stays_open(trial: TrialHistory) -> Judgement:
    """Nothing but its own answer gets the second question past."""
    found = every_effect_once(trial)
    stale = {call.id for call in trial.calls if call.role in (Role.DUPLICATE, Role.RECOVERER)}
    if found.outcome == Outcome.WRONG_ANSWER and any(
        emission.step == "ship" and emission.call in stale for emission in trial.emissions
    ):
        return Judgement(found.outcome, "the first question's answer approved the second as well")
    return found


def stray_turned_away(trial: TrialHistory) -> Judgement:
    """An answer to no pending question gets an error, and changes nothing."""
    ignored = [
        Judgement(Outcome.LOST, "the answer was acknowledged without an error, and went nowhere")
        for call in trial.calls_as(Role.STRANGER)
        if call.status == "ok"
    ]
    return gravest(every_effect_once(trial), *ignored)


def both_apply(trial: TrialHistory) -> Judgement:
    """Once both answers are acknowledged, the run needs nothing more from anybody."""
    racers, looks = trial.calls_as(Role.RACER), calls_to(trial, "inspect")
    stalls = []
    state = looks[0].state if looks else None
    if state and state.status != "finished" and all(call.status == "ok" for call in racers):
        if state.questions:
            stall = Outcome.LOST, "both answers were acknowledged, and one was asked for again"
        else:
            stall = Outcome.PROPERTY_VIOLATED, "both answers were acknowledged; the join stalled"
        stalls.append(Judgement(*stall))
    return gravest(every_effect_once(trial), *stalls)


def own_answer_per_branch(trial: TrialHistory) -> Judgement:
    """Each branch fires once, with its own answer. The final state belongs to whichever branch
    the framework shows, so it is not compared."""
    shown = ", ".join(
        f"{json.dumps(e.answer)} {'in the fork' if e.branch else 'at first'}"
        for e in trial.approved_emissions()
    )
    held = Judgement(Outcome.ONCE, f"pay fired with {shown}{_turned_away(trial)}")
    return gravest(*_branch_violations(trial), held)


def _branch_violations(trial: TrialHistory) -> Iterator[Judgement]:
    forks = [call for call in calls_to(trial, "fork") if call.status == "ok"]
    for due in trial.dues:
        if due.answers is None:
            continue
        where, given = "the fork" if due.branch else "the first branch", json.dumps(due.answers[0])
        fired = [json.dumps(e.answer) for e in trial.emissions if e.effect == due.effect]
        if strange := [answer for answer in fired if answer != given]:
            yield Judgement(
                Outcome.WRONG_ANSWER, f"{where} was given {given}, and pay fired with {strange[0]}"
            )
        elif len(fired) > 1:
            yield Judgement(Outcome.DUPLICATED, f"pay fired {len(fired)} times in {where}")
        elif not fired and (forks or not due.branch):
            yield Judgement(Outcome.LOST, f"{where} was given {given}, and pay never fired in it")
    for fork in forks[:1]:
        told = fork.state.answers.get("pay") if fork.state else None
        if told is not None and told != fork.args["answer"]:
            yield Judgement(
                Outcome.WRONG_ANSWER,
                f"the fork was given {json.dumps(fork.args['answer'])}, and its state says "
                f"{json.dumps(told)} ({firings(trial)})",
            )


def own_answer_per_call(trial: TrialHistory) -> Judgement:
    calls, used = calls_to(trial, "answer_checkpoint"), answers_used(trial)
    given = [call.args["answer"] for call in calls]
    shown = [", ".join(json.dumps(answer) for answer in answers) for answers in (given, used)]
    told = "given {}, the step ran with {}".format(*shown)
    if any(answer not in (None, own) for answer, own in zip(used, given, strict=True)):
        return Judgement(Outcome.WRONG_ANSWER, told)
    if any(answer is None and c.status == "ok" for answer, c in zip(used, calls, strict=True)):
        return Judgement(Outcome.LOST, told)
    return Judgement(Outcome.ONCE, told)


def saving_raises(trial: TrialHistory) -> Judgement:
    saving = calls_to(trial, "serialise")[-1]
    if saving.status == "ok":
        return Judgement(Outcome.PROPERTY_VIOLATED, "the state was saved without an error")
    return Judgement(Outcome.ONCE, f"saving raised {_error(saving)} at once")


def loading_raises(trial: TrialHistory) -> Judgement:
    [answer] = calls_to(trial, "resume")
    if answer.status == "ok" or trial.approved_emissions():
        return Judgement(Outcome.PROPERTY_VIOLATED, f"the damaged state was used: {firings(trial)}")
    return Judgement(Outcome.ONCE, f"loading raised {_error(answer)}, and nothing fired")


def write_refused(trial: TrialHistory) -> Judgement:
    [start] = calls_to(trial, "start")
    stored = [notes for call in calls_to(trial, "stored_notes") for notes in call.value or ()]
    if invalid := [notes for notes in stored if isinstance(notes, list) and None in notes]:
        how = "without an error" if start.status == "ok" else f"although {_error(start)} was raised"
        unreadable = any(call.status == "failed" for call in calls_to(trial, "inspect"))
        return Judgement(
            Outcome.PROPERTY_VIOLATED,
            f"{json.dumps(invalid[0])} was stored as a list of strings, {how}"
            + ("; the run can no longer be read" if unreadable else ""),
        )
    if start.status == "ok" and any(emission.step == "spoil" for emission in trial.emissions):
        return Judgement(Outcome.LOST, "the invalid write was dropped without an error")
    return Judgement(Outcome.ONCE, f"the write was refused ({_error(start)}), and not stored")


def same_decision(trial: TrialHistory) -> Judgement:
    """Runs that were stored alike have the same steps run by their recovery."""
    decisions: dict[tuple[str, ...], set[tuple[str, ...]]] = {}
    for run in trial.runs:
        decisions.setdefault(stored_at_kill(trial, run), set()).add(run_after_kill(trial, run))
    widest = max((sorted(ways) for ways in decisions.values()), key=len)
    told = " and another ".join(", ".join(steps) or "nothing" for steps in widest)
    if len(widest) > 1:
        return Judgement(Outcome.PROPERTY_VIOLATED, f"from equal logs, one recovery ran {told}")
    return Judgement(Outcome.ONCE, f"each of {len(trial.runs)} recoveries ran {told}")


def _error(call: Call) -> str:
    return call.error.partition(":")[0]


def _turned_away(trial: TrialHistory) -> str:
    """How the calls that were meant to lose were answered."""
    losers = [
        call
        for call in trial.calls
        if call.role in (Role.RACER, Role.DUPLICATE, Role.STRANGER, Role.FORKER)
        and call.status in ("refused", "failed")
    ]
    errors = " or ".join(sorted({_error(call) for call in losers}))
    return f"; {len(losers)} turned away with {errors}" if losers else ""


def _last_error(trial: TrialHistory) -> str:
    errors = [call for call in trial.calls if call.status in ("refused", "failed")]
    return f"; the last call got {_error(errors[-1])}" if errors else ""
