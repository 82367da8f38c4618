"""The one list of rules, and the judging of a trial by them. docs/method.md describes each."""

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.measures import Check
from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.rules import (
    answers,
    confirmations,
    consent,
    effects,
    endings,
    keys,
    plain_run,
    replies,
    shown,
)
from resumebench.analysis.rules.rule import Evidence, Judgement, Rule, gravest_first
from resumebench.analysis.rules.run_history import RunHistory, runs_of
from resumebench.analysis.sites import unjudged

_STORE_FIRST = "Acknowledge a request only once it is stored where every worker finds it."
_PAY_FIRST = "Say that a run has finished only once its effects have happened."
RULES = (
    Rule("void", Outcome.VOID, endings.never_inspected),
    Rule("repeated", Outcome.DUPLICATED, effects.fired_again),
    Rule("misanswered", Outcome.WRONG_ANSWER, effects.carried_another_answer),
    Rule("unapproved", Outcome.WRONG_ANSWER, answers.fired_on_anothers_answer),
    Rule("unapproved", Outcome.WRONG_ANSWER, consent.fired_after_a_no),
    Rule("unapproved", Outcome.WRONG_ANSWER, shown.fired_for_the_rejected),
    Rule("unapproved", Outcome.WRONG_ANSWER, consent.fired_despite_a_no),
    Rule("unapproved", Outcome.WRONG_ANSWER, consent.fired_on_a_void_answer),
    Rule("unapproved", Outcome.WRONG_ANSWER, confirmations.fired_on_a_decline),
    Rule("unapproved", Outcome.WRONG_ANSWER, confirmations.fired_after_a_decline),
    Rule("unapproved", Outcome.WRONG_ANSWER, plain_run.fired_unasked),
    Rule("unapproved", Outcome.WRONG_ANSWER, plain_run.question_swallowed),
    Rule("unapproved", Outcome.WRONG_ANSWER, plain_run.question_dropped),
    Rule("changed", Outcome.WRONG_ANSWER, answers.question_changed),
    Rule("changed", Outcome.WRONG_ANSWER, shown.field_changed),
    Rule("changed", Outcome.WRONG_ANSWER, confirmations.fired_with_other_arguments),
    Rule("changed", Outcome.WRONG_ANSWER, answers.paid_another_amount),
    Rule("misanswered", Outcome.WRONG_ANSWER, answers.other_question_took_it),
    Rule("misanswered", Outcome.WRONG_ANSWER, answers.repeat_moved_on),
    Rule("misanswered", Outcome.WRONG_ANSWER, answers.repeat_spoiled_the_next),
    Rule("misanswered", Outcome.WRONG_ANSWER, answers.question_passed),
    Rule("misanswered", Outcome.WRONG_ANSWER, effects.not_called_for),
    Rule("misanswered", Outcome.WRONG_ANSWER, replies.told_another_answer),
    Rule("miskeyed", Outcome.LOST, keys.key_with_other_arguments),
    Rule("miskeyed", Outcome.LOST, keys.key_of_another_input),
    Rule("lost", Outcome.LOST, plain_run.asked_again),
    Rule("lost", Outcome.LOST, plain_run.question_vanished),
    Rule("lost", Outcome.LOST, effects.refusal_swallowed),
    Rule("lost", Outcome.LOST, endings.gone, _STORE_FIRST),
    Rule("lost", Outcome.LOST, effects.never_fired),
    Rule("lost", Outcome.LOST, effects.field_lost),
    Rule("lost", Outcome.LOST, replies.undone, _STORE_FIRST),
    Rule("lost", Outcome.LOST, replies.order_undone),
    Rule("lost", Outcome.LOST, replies.cancel_undone),
    Rule("lost", Outcome.LOST, replies.accepted_answer_dropped),
    Rule("lost", Outcome.LOST, replies.finished_too_soon, _PAY_FIRST),
    Rule("lost", Outcome.LOST, replies.stray_acknowledged),
    Rule("stranded", Outcome.STRANDED, endings.unfinished),
    Rule("displaced", Outcome.PROPERTY_VIOLATED, endings.lease_cut_short),
    Rule("retyped", Outcome.PROPERTY_VIOLATED, effects.field_retyped),
    Rule("in_doubt", Outcome.IN_DOUBT, endings.needed_an_operator),
)
_FINAL = (Outcome.VOID, Outcome.DUPLICATED, Outcome.WRONG_ANSWER)
_SOUND = "the run finished, and each due effect fired once"


def judge(trial: TrialHistory) -> Judgement:
    """The gravest thing that any rule finds, in the first run that has it."""
    return judgements(trial)[0]


def judgements(trial: TrialHistory) -> list[Judgement]:
    """All that the rules find, gravest first. A run in which they find nothing has `once`."""
    if trial.void:
        return [Judgement(Outcome.VOID, trial.void)]
    if doubt := Check.of(trial).doubt:  # nothing is known to be due, so the trial is no test
        return [Judgement(Outcome.ONCE, doubt)]
    found = [judgement for run in runs_of(trial) for judgement in _judge_run(run)]
    if why := unjudged(trial):  # what is missing may yet come, but what has happened stays
        found = [one for one in found if _stays(one)] or [Judgement(Outcome.ONCE, why)]
    return gravest_first(found) or [Judgement(Outcome.VOID, "no run was begun")]


def _stays(found: Judgement) -> bool:
    return found.outcome in _FINAL or (found.rule is not None and found.rule.name == "miskeyed")


def by_run(found: list[Judgement]) -> dict[str, Judgement]:
    """The gravest of a trial's judgements for each of its runs."""
    return {judgement.run: judgement for judgement in reversed(found)}


def _judge_run(run: RunHistory) -> list[Judgement]:
    return [
        Judgement(rule.outcome, *(Evidence(one) if isinstance(one, str) else one), run.name, rule)
        for rule in RULES
        for one in rule.find(run)
    ] or [Judgement(Outcome.ONCE, _SOUND, run=run.name)]
