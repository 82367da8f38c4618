"""How each probe is judged: by the common rules, or by a property that those know nothing of.

A probe of one property is not failed for breaking another, which has probes of its own. So a probe
may excuse some of what the rules find, and `once` means that its property was kept.
"""

import json
from collections import Counter
from collections.abc import Callable, Collection

from resumebench.analysis.history import Role, TrialHistory, group_by
from resumebench.analysis.kinds.conformance import evidence
from resumebench.analysis.kinds.crashes import repeats
from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.rules.rule import Judgement, gravest_first
from resumebench.analysis.rules.table import judgements

Judge = Callable[[TrialHistory], list[Judgement]]  # gravest first
_MEANT_TO_LOSE = (Role.RACER, Role.DUPLICATE, Role.STRANGER, Role.FORKER)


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
    """The trial as if each of these steps (or all) had fired once: at its first time, and with its
    last answer. A caller who was told an earlier answer, and did not race, is left out."""
    kept, undone = [], set()
    for first, *again in group_by(trial.emissions, lambda emission: emission.effect).values():
        if again and (not steps or first.step in steps):
            kept.append(again[-1].model_copy(update={"at_ns": first.at_ns}))
            undone |= {e.call for e in [first, *again[:-1]] if e.answer != again[-1].answer}
        else:
            kept += [first, *again]
    calls = tuple(call for call in trial.calls if call.id not in undone or call.role == Role.RACER)
    return trial.model_copy(update={"emissions": tuple(kept), "calls": calls})


def every_effect_once(trial: TrialHistory, sound: str = "") -> list[Judgement]:
    """The common rules, with the ledger in their evidence. `sound` is what a pass says."""
    first, *others = judgements(trial)
    unhappy, ledger = trial.unhappy_calls(), firings(trial)
    error = f"; the last call got {unhappy[-1].error_class}" if unhappy else ""
    told = {
        Outcome.ONCE: sound or f"the run finished with {ledger}{_turned_away(trial)}",
        Outcome.IN_DOUBT: f"{first.evidence}: {ledger}",
        Outcome.STRANDED: f"{first.evidence} ({ledger}){error}",
    }
    return [first._replace(evidence=told.get(first.outcome, first.evidence)), *others]


def prefix_continued(trial: TrialHistory) -> list[Judgement]:
    """Recorded steps do not fire again, and the run goes on. Work in flight may repeat."""
    _, in_flight = repeats(trial)
    sound = f"recovery went on after the stored s1: {firings(trial)}"
    return every_effect_once(without_repeats(trial, in_flight) if in_flight else trial, sound)


def run_finished(trial: TrialHistory) -> list[Judgement]:
    """With or without repeats, and whichever answer fired."""
    dues = tuple(due.model_copy(update={"answers": None}) for due in trial.dues)
    excused = without_repeats(trial).model_copy(update={"dues": dues})
    return every_effect_once(excused, f"documented calls finished the run: {firings(trial)}")


def paid_once(trial: TrialHistory) -> list[Judgement]:
    """New input rightly runs s1 again, and not a payment that is still unaccounted for."""
    return every_effect_once(without_repeats(trial, ["s1"]))


def second_question_stays_open(trial: TrialHistory) -> list[Judgement]:
    first, *others = every_effect_once(trial)
    stale = {call.id for call in trial.calls if call.role in (Role.DUPLICATE, Role.RECOVERER)}
    shipped = any(e.step == "ship" and e.call in stale for e in trial.emissions)
    if first.outcome == Outcome.WRONG_ANSWER and shipped:
        first = first._replace(evidence="the first question's answer approved the second as well")
    return [first, *others]


def both_apply(trial: TrialHistory) -> list[Judgement]:
    """Once both answers are acknowledged, the run needs nothing more from anybody."""
    state = next((call.state for call in trial.calls_to("inspect")), None)
    found = every_effect_once(trial)
    accepted = all(call.status == "ok" for call in trial.calls_as(Role.RACER))
    if accepted and state and state.questions:
        told = "both answers were acknowledged, and one was asked for again"
        found.insert(0, Judgement(Outcome.LOST, told))
    elif accepted and state and state.status != "finished":
        found += _violated("both answers were acknowledged; the join stalled")
    return gravest_first(found)


def own_answer_per_branch(trial: TrialHistory) -> list[Judgement]:
    """The final state belongs to whichever branch the framework shows. The fork's reply is its."""
    shown = ", ".join(
        f"{json.dumps(e.answer)} {'in the fork' if e.branch else 'at first'}"
        for e in trial.approved_emissions()
    )
    found = every_effect_once(trial, f"pay fired with {shown}{_turned_away(trial)}")
    for fork in [call for call in trial.calls_to("fork") if call.status == "ok"][:1]:
        said = fork.state.answers.get("pay") if fork.state else None
        if said is not None and said != (given := fork.args["answer"]):
            told = f"the fork was given {json.dumps(given)}, and its state says {json.dumps(said)}"
            found.append(Judgement(Outcome.WRONG_ANSWER, f"{told} ({firings(trial)})"))
    return gravest_first(found)


def own_answer_per_call(trial: TrialHistory) -> list[Judgement]:
    calls, used = trial.calls_to("answer_checkpoint"), evidence.answers_used(trial)
    given = [call.args["answer"] for call in calls]
    shown = [", ".join(json.dumps(answer) for answer in answers) for answers in (given, used)]
    told = "given {}, the step ran with {}".format(*shown)
    if any(answer not in (None, own) for answer, own in zip(used, given, strict=True)):
        return [Judgement(Outcome.WRONG_ANSWER, told)]
    if any(answer is None and c.status == "ok" for answer, c in zip(used, calls, strict=True)):
        return [Judgement(Outcome.LOST, told)]
    return _kept(told)


def saving_raises(trial: TrialHistory) -> list[Judgement]:
    saving = trial.calls_to("serialise")[-1]
    if saving.status == "ok":
        return _violated("the state was saved without an error")
    return _kept(f"saving raised {saving.error_class} at once")


def loading_raises(trial: TrialHistory) -> list[Judgement]:
    [answer] = trial.calls_to("resume")
    if answer.status == "ok" or trial.approved_emissions():
        return _violated(f"the damaged state was used: {firings(trial)}")
    return _kept(f"loading raised {answer.error_class}, and nothing fired")


def write_refused(trial: TrialHistory) -> list[Judgement]:
    [start] = trial.calls_to("start")
    stored = [notes for call in trial.calls_to("stored_notes") for notes in call.value or ()]
    if invalid := [notes for notes in stored if isinstance(notes, list) and None in notes]:
        how = (
            "without an error"
            if start.status == "ok"
            else f"although {start.error_class} was raised"
        )
        unreadable = any(call.status == "failed" for call in trial.calls_to("inspect"))
        return _violated(
            f"{json.dumps(invalid[0])} was stored as a list of strings, {how}"
            + ("; the run can no longer be read" if unreadable else ""),
        )
    if start.status == "ok" and trial.times_fired("spoil"):
        return [Judgement(Outcome.LOST, "the invalid write was dropped without an error")]
    return _kept(f"the write was refused ({start.error_class}), and not stored")


def same_decision(trial: TrialHistory) -> list[Judgement]:
    """Runs that were stored alike have the same steps run by their recovery."""
    alike = group_by(trial.runs, lambda run: evidence.stored_at_kill(trial, run)).values()
    ways = [sorted({evidence.run_after_kill(trial, run) for run in runs}) for runs in alike]
    widest = max(ways, key=len)
    told = " and another ".join(", ".join(steps) or "nothing" for steps in widest)
    if len(widest) > 1:
        return _violated(f"from equal logs, one recovery ran {told}")
    return _kept(f"each of {len(trial.runs)} recoveries ran {told}")


def _kept(told: str) -> list[Judgement]:
    return [Judgement(Outcome.ONCE, told)]


def _violated(told: str) -> list[Judgement]:
    return [Judgement(Outcome.PROPERTY_VIOLATED, told)]


def _turned_away(trial: TrialHistory) -> str:
    errors = [call.error_class for call in trial.unhappy_calls() if call.role in _MEANT_TO_LOSE]
    return f"; {len(errors)} turned away with {' or '.join(sorted(set(errors)))}" if errors else ""
