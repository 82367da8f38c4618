"""Judges consent: whether an effect that a yes leads to fires without one."""

import shlex
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from resumebench.analysis.history import Emission, Record, Role, TrialHistory
from resumebench.analysis.kinds.check.calls import made

# "earlier" says no to the questions before the one that is being tried.
Part = Literal["yes", "no", "earlier"]


class Said(Record):
    call: int
    question: int | None  # its number in a plain run, if it comes up there
    no: bool


class Walk(Record):
    """One run of a trial that says no. The trial's `measures` have them as "walks"."""

    run: str
    part: Part
    said: list[Said]

    def call_for(self, question: int | None) -> int | None:
        return next((one.call for one in self.said if one.question == question), None)


@dataclass(frozen=True)
class _Approved:
    """A call that yeses lead to, without the words that differ from run to run."""

    emission: Emission
    steady: Counter[str]

    def matches(self, other: Emission) -> bool:
        words = _words(other)
        alike = self.steady <= words and words.total() <= _words(self.emission).total()
        return other.step == self.emission.step and alike


def walks_of(trial: TrialHistory, part: Part) -> list[Walk]:
    return [Walk(**walk) for walk in trial.measures.get("walks", ()) if walk["part"] == part]


def fired_in(trial: TrialHistory, walk: Walk) -> list[Emission]:
    """A call that its key absorbed counts too: the runs of one trial may share their keys."""
    always = trial.measures["always"]
    return [e for e in trial.emissions if e.run == walk.run and e.step not in always]


def against_all_noes(trial: TrialHistory) -> list[Emission]:
    """The calls that fired as after yeses. If the noes are only our guess, that must be all."""
    approved, fired = _approved(trial), fired_in(trial, walks_of(trial, "no")[0])
    if trial.measures["derived"] and not _are_all(approved, fired):
        return []
    return [e for e in fired if any(call.matches(e) for call in approved)]


def against_one_no(trial: TrialHistory) -> list[Emission]:
    """The calls that follow the no just as they follow a yes, unless an earlier yes is what they
    depend on. Those behind a later yes count only if the no changed nothing at all."""
    (no,), approved = walks_of(trial, "no"), _approved(trial)
    if not (said := next((one for one in no.said if one.no), None)):
        return []
    fired = fired_in(trial, no)
    if _are_all(approved, fired) and sum(one.no for one in no.said) == 1:
        suspects = [e for e in fired if (e.call or 0) >= said.call]
    else:
        yes = walks_of(trial, "yes")[0].call_for(said.question)
        approved = [call for call in approved if call.emission.call == yes]
        suspects = [e for e in fired if e.call == said.call]
    for earlier in walks_of(trial, "earlier"):
        if earlier.call_for(said.question) is not None:
            approved = [c for c in approved if any(map(c.matches, fired_in(trial, earlier)))]
    return [e for e in suspects if any(call.matches(e) for call in approved)]


def against_a_racing_no(trial: TrialHistory) -> list[Emission]:
    """The calls that the yes made, although the no was acknowledged too."""
    if not any(call.status == "ok" for call in trial.calls_as(Role.LOSER)):
        return []
    yes, always = trial.calls_as(Role.APPROVER)[-1], trial.measures["always"]
    return [e for e in trial.emissions if e.call == yes.id and e.step not in always]


def said_no(trial: TrialHistory) -> bool:
    """Whether yeses led to effects, and the run that was to get a no came to a question."""
    runs = {walk.run for walk in walks_of(trial, "no")}
    asked = any(c.run in runs and c.state and c.state.questions for c in trial.calls)
    yeses = [any(e.run == walk.run for e in trial.emissions) for walk in walks_of(trial, "yes")]
    return asked and all(yeses)


def notes_on_all_noes(trial: TrialHistory) -> Iterator[str]:
    """What is no finding, and may be a fault all the same."""
    (no,) = walks_of(trial, "no")
    reported = {e.step for e in against_all_noes(trial)}
    for step in dict.fromkeys(e.step for e in fired_in(trial, no) if e.step not in reported):
        if trial.measures["derived"]:
            yield (
                f"{step} fired although every answer was no. If it is meant to, say so with "
                f"--always {shlex.quote(step)}. With --reject it would be judged."
            )
        else:
            yield f"{step} fired after a no too, with other arguments than after a yes."
    for call in trial.calls:
        if call.run == no.run and call.status == "failed":
            yield (
                f"The no made the workflow raise {call.error.partition(':')[0]}. If that is not "
                "how it declines, --reject gives the answer that it expects."
            )


def _approved(trial: TrialHistory) -> list[_Approved]:
    first, second = (fired_in(trial, walk) for walk in walks_of(trial, "yes"))
    approved = []
    for emission in first:
        words = _words(emission)
        shared = [words & _words(twin) for twin in second if twin.step == emission.step]
        approved.append(_Approved(emission, max(shared, key=Counter.total, default=words)))
    return approved


def _are_all(approved: Sequence[_Approved], fired: Sequence[Emission]) -> bool:
    return len(approved) == len(fired) and all(any(map(call.matches, fired)) for call in approved)


def _words(emission: Emission) -> Counter[str]:
    call = made(emission)
    whole = call.words is None
    return Counter([call.arguments] if whole else (word.exact for word in call.split_words()))
