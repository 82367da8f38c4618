"""The checker that every kind starts from: a pure function from a trial to its outcome."""

import json
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any

from resumebench.analysis.history import Due, Effect, Emission, Role, State, TrialHistory, group_by


class Outcome(StrEnum):
    """Gravest first: a trial that earns several gets the first of them."""

    VOID = "void"
    DUPLICATED = "duplicated"
    WRONG_ANSWER = "wrong_answer"
    LOST = "lost"
    STRANDED = "stranded"
    PROPERTY_VIOLATED = "property_violated"
    IN_DOUBT = "in_doubt"
    ONCE = "once"


class Verdict(StrEnum):
    """Gravest first."""

    VIOLATED = "violated"
    INCONCLUSIVE = "inconclusive"
    HELD = "held"
    UNSUPPORTED = "unsupported"


VIOLATIONS = frozenset(Outcome) - {Outcome.VOID, Outcome.IN_DOUBT, Outcome.ONCE}
_GRAVITY = {outcome: place for place, outcome in enumerate(Outcome)}


@dataclass(frozen=True)
class Judgement:
    outcome: Outcome
    evidence: str


def tally(found: Iterable[Outcome]) -> Counter[Outcome]:
    """How often each came about, gravest first."""
    return Counter(sorted(found, key=_GRAVITY.__getitem__))


def gravest(*judgements: Judgement) -> Judgement:
    return min(judgements, key=lambda judgement: _GRAVITY[judgement.outcome])


def judge(trial: TrialHistory) -> Judgement:
    if trial.void:
        return Judgement(Outcome.VOID, trial.void)
    fired = group_by((e for e in trial.emissions if e.applied), lambda e: e.effect)
    states = {call.run: call.state for call in trial.calls if call.method == "inspect"}
    return gravest(
        *_repeats(fired),
        *(found for run in trial.runs for found in _ending(run, states)),
        *(found for due in trial.dues for found in _delivery(due, fired, states.get(due.run))),
        *_passed_questions(trial),
        *_operator_calls(trial),
        Judgement(Outcome.ONCE, "the run finished, and each due effect fired once"),
    )


def _name(effect: Effect) -> str:
    return effect.step + (f" ({effect.item.strip()})" if effect.item else "")


def as_text(answer: Any) -> str:
    """Answers are compared as JSON, where true and 1 differ."""
    return json.dumps(answer, sort_keys=True, ensure_ascii=False)


def _repeats(fired: Mapping[Effect, list[Emission]]) -> Iterator[Judgement]:
    repeats = [f"{_name(e)} fired {len(times)} times" for e, times in fired.items() if times[1:]]
    if repeats:
        yield Judgement(Outcome.DUPLICATED, ", ".join(list(dict.fromkeys(repeats))[:4]))


def _ending(run: str, states: Mapping[str, State | None]) -> Iterator[Judgement]:
    if run not in states:
        yield Judgement(Outcome.VOID, "the run was never inspected")
    elif (state := states[run]) is None:
        yield Judgement(Outcome.STRANDED, "the run can no longer be read")
    elif state.status == "unknown":
        yield Judgement(Outcome.LOST, "the run had been acknowledged, and the store has none")
    elif state.status != "finished":
        left = state.status.replace("_", " ").replace("running", "unfinished")
        yield Judgement(Outcome.STRANDED, f"no documented call finished the run, still {left}")


def _delivery(
    due: Due, fired: Mapping[Effect, list[Emission]], state: State | None
) -> Iterator[Judgement]:
    name, emissions = _name(due.effect), fired.get(due.effect, [])
    if due.required and not emissions and state and state.status == "finished":
        yield Judgement(Outcome.LOST, f"the run finished, and {name} never fired")
    if due.answers is None:
        return
    given = {as_text(answer) for answer in due.answers}
    carried = {as_text(emission.answer) for emission in emissions}
    if strange := sorted(carried - given):
        yield Judgement(Outcome.WRONG_ANSWER, f"{name} fired with {strange[0]}, not given to it")
    # A state describes the main line only, not its forks.
    elif state and not due.branch and due.step in state.answers:
        stored = as_text(state.answers[due.step])
        if stored not in (carried or given):
            expected = " or ".join(sorted(carried or given)) or "nothing"
            yield Judgement(
                Outcome.WRONG_ANSWER, f"the state says {stored} for {name}, which got {expected}"
            )


def _passed_questions(trial: TrialHistory) -> Iterator[Judgement]:
    if any(run in trial.measures.get("unanswered_questions", ()) for run in trial.runs):
        yield Judgement(
            Outcome.WRONG_ANSWER, "the run finished, and one of its questions was never answered"
        )


def _operator_calls(trial: TrialHistory) -> Iterator[Judgement]:
    if trial.calls_as(Role.OPERATOR):
        yield Judgement(Outcome.IN_DOUBT, "the run was held visibly, and an operator finished it")
