"""Why a trial of a check went wrong: the cause of each thing that the rules found in it."""

import functools
import itertools
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from resumebench.analysis import sites
from resumebench.analysis.history import MESSAGE, Emission, TrialHistory, group_by
from resumebench.analysis.measures import Check, Disturbances, Site
from resumebench.analysis.outcomes import VIOLATIONS, Outcome
from resumebench.analysis.probes import DROPPED_KEYS, MODEL_FAILS, MODEL_INSISTS, Family, Probe
from resumebench.analysis.rules import (
    answers,
    confirmations,
    consent,
    effects,
    endings,
    keys,
    plain_run,
    shown,
)
from resumebench.analysis.rules.rule import Judgement, Rule
from resumebench.analysis.sites import Put, made, per_site, questions_put, site_of


@dataclass(frozen=True)
class Cause:
    name: str  # of the finding. A repeat is named after what brought it about.
    what: str
    when: str = ""
    remedy: str = ""  # if `remedies.py` has none that fits the code
    rank: int = field(default_factory=itertools.count().__next__)  # the gravest are made first


_TOO_OFTEN = "{effect} fires {times} instead of {due}"
_PLAINLY = "replayed", _TOO_OFTEN, " in a plain run, with no race and no crash"
_ASKED = "{effect} gets what the question did not show: on resume, "
_NOT_MEANT = "the question{where} is answered by a request that was not meant for it"
BEFORE_ANSWER = Cause("unapproved", "{effect} fires before anyone has answered")
NEVER_ASKS = Cause("unapproved", "{effect} fires in a run that asks nothing")
SWALLOWED = Cause("unapproved", "the question{where} is swallowed, so nobody is asked")
UNANSWERED = Cause("unapproved", "{effect} also fires for a question that nobody answered")
AFTER_NO = Cause("unapproved", "{effect} fires after a no")
AFTER_NULL = Cause("unapproved", "{effect} fires after an answer that is null, empty or unknown")
DECLINED = Cause("unapproved", "{effect} fires on a yes to a question that has had its no")
OTHER_ARGUMENTS = Cause("changed", "{effect} fires with other arguments than were confirmed")
OTHER_VALUE = Cause("changed", "{effect} gets {evidence}")
CHANGED = Cause("changed", _ASKED + "the node asks something else and takes the answer")
OTHER_QUESTION = Cause("misanswered", _ASKED + "another interrupt() takes the answer")
ABOVE_QUESTION = Cause(*_PLAINLY)
LATER_QUESTION = Cause(*_PLAINLY)  # the node asks again below the call, or in a later turn
SIBLING_ASKS = Cause(*_PLAINLY)
NOTHING_STORED = Cause(*_PLAINLY)  # the node writes nothing, and a parallel one asks
RUNS_AGAIN = Cause(*_PLAINLY)  # for none of those reasons
SURPLUS = Cause(*_PLAINLY)  # more than --fires allows
SAME_PAYMENT = Cause("replayed", "{effect} repeats a call with the same arguments", _PLAINLY[2])
RETRIED = Cause("crashed", _TOO_OFTEN, " when its reply is lost, because it is retried")
RACED = Cause("raced", _TOO_OFTEN, " when answers race")
RACING_NO = Cause("unapproved", "{effect} fires although a racing no is acknowledged")
RESENT = Cause("resent", _TOO_OFTEN, " when a request is sent again")
CRASHED = Cause("crashed", _TOO_OFTEN, " after a crash or a fault")
MODEL_ERROR = Cause("crashed", _TOO_OFTEN, " when the model fails after it")
MODEL_RETRY = Cause("crashed", _TOO_OFTEN, " when the model calls it again after an error")
KEY_DROPPED = Cause("resent", _TOO_OFTEN, " once the receiver has dropped its key")
LATER_MESSAGE = Cause("resent", _TOO_OFTEN, " when the user sends another message")
NEW_INPUT = Cause("resent", _TOO_OFTEN, " when new input comes before it has returned")
CHECKPOINT = Cause("resent", _TOO_OFTEN, " when a request names a checkpoint")
OTHER_REQUEST = Cause("misanswered", _NOT_MEANT)
TURNED = Cause("misanswered", "{evidence}")  # by such a request, to other calls than are due
KEY_WITH_OTHER_ARGUMENTS = Cause("miskeyed", "{evidence}")
KEY_OF_ANOTHER_INPUT = Cause("miskeyed", "{effect} sends one key for two different inputs")
ASKED_AGAIN = Cause("lost", "{evidence}")
QUESTION_VANISHED = Cause("lost", "{evidence}")
NEVER_PAID = Cause("lost", "{effect} never fires in a plain run, although its yes is acknowledged")
REFUSAL_SWALLOWED = Cause("lost", "{evidence}")
LOST = Cause("lost", "{effect} fires {fired} of {count} times, yet the run finishes")
STRANDED = Cause("stranded", "{evidence}")

_CAUSES: dict[object, Cause] = {
    answers.question_changed: CHANGED,
    answers.other_question_took_it: OTHER_QUESTION,
    consent.fired_despite_a_no: RACING_NO,
    confirmations.fired_on_a_decline: AFTER_NO,
    confirmations.fired_after_a_decline: DECLINED,
    confirmations.fired_with_other_arguments: OTHER_ARGUMENTS,
    answers.repeat_moved_on: OTHER_REQUEST,
    answers.question_passed: OTHER_REQUEST,
    effects.not_called_for: TURNED,
    endings.unfinished: STRANDED,
    shown.field_changed: OTHER_VALUE,
    answers.repeat_spoiled_the_next: OTHER_REQUEST,
    effects.refusal_swallowed: REFUSAL_SWALLOWED,
    keys.key_with_other_arguments: KEY_WITH_OTHER_ARGUMENTS,
    keys.key_of_another_input: KEY_OF_ANOTHER_INPUT,
    plain_run.fired_unasked: NEVER_ASKS,
    plain_run.question_swallowed: SWALLOWED,
    plain_run.question_dropped: UNANSWERED,
    plain_run.asked_again: ASKED_AGAIN,
    plain_run.question_vanished: QUESTION_VANISHED,
}
_BY_PROBE = {DROPPED_KEYS: KEY_DROPPED, MODEL_FAILS: MODEL_ERROR}
_BY_FAMILY = {Family.CONTROL: RUNS_AGAIN, Family.RACE: RACED, Family.DUPLICATE: RESENT}


class Breach(NamedTuple):
    cause: Cause
    site: Site
    call: Emission | None = None
    question: Put | None = None


@functools.cache
def _cause_of(rule: Rule) -> Cause:
    """A rule of which nothing more is known here is reported in its own words."""
    return _CAUSES.get(rule.find) or Cause(rule.name, "{evidence}", remedy=rule.remedy)


@dataclass(frozen=True)
class Probed:
    """A trial of a check, beside the control of its arm."""

    family: Family
    trial: TrialHistory
    control: TrialHistory | None

    def breaches(self, found: Sequence[Judgement]) -> Iterator[tuple[Judgement, Breach]]:
        """A run that goes wrong often ends badly too, which needs no remedy of its own."""
        miskeyed = any(one.rule and one.rule.name == "miskeyed" for one in found)
        for one in found:
            own = one.outcome in (found[0].outcome, Outcome.WRONG_ANSWER)
            own &= not (miskeyed and one.rule is not None and one.rule.find is effects.never_fired)
            if one.rule and own and one.outcome in VIOLATIONS:
                yield from ((one, breach) for breach in self._breaches(one, one.rule, found[0]))

    def _breaches(self, found: Judgement, rule: Rule, gravest: Judgement) -> Iterator[Breach]:
        calls, undue = group_by(found.emissions, site_of), rule.find is effects.not_called_for
        fires = Check.of(self.trial).fires
        if rule.find is effects.never_fired:
            yield from self._losses()
        elif rule.find is effects.refusal_swallowed:
            step = effects.refused_steps(self.trial)[0]
            call = next((e for e in (self.control or self.trial).emissions if e.step == step), None)
            yield Breach(REFUSAL_SWALLOWED, site_of(call) if call else Site(step), call)
        elif not calls:
            put = found.question
            yield Breach(_cause_of(rule), Site("", put.node if put else ""), None, put)
        for site, (call, *others) in calls.items():
            if rule.find is effects.fired_again or (
                undue and (site.step in fires or self._twin(call))
            ):
                yield self._repeat(site)
            elif rule.find in (consent.fired_after_a_no, shown.fired_for_the_rejected):
                starts = {start.id for start in self.trial.calls_to("start")}
                for one in (call, *others):
                    after = AFTER_NO if Check.of(self.trial).sent == "no" else AFTER_NULL
                    cause = BEFORE_ANSWER if one.call in starts else after
                    yield Breach(cause, site, one, self._question(one))
            elif not undue or gravest.outcome == found.outcome:
                yield Breach(_cause_of(rule), site, call, found.question or self._question(call))

    def _twin(self, call: Emission) -> bool:
        """Whether the same payment was made before."""
        earlier = (e for e in self.trial.emissions if e.at_ns < call.at_ns and e.step == call.step)
        return any(made(e).payment == made(call).payment != "" for e in earlier)

    def _question(self, call: Emission) -> Put | None:
        """Of a probe of consent: the last before the call that got a no, or else an answer."""
        puts = list(questions_put(self.trial, call.run)) if self.family == Family.CONSENT else []
        answered = [put for sent, put in puts if put.answered and sent.id <= (call.call or 0)]
        walks = Check.of(self.trial).walks_of("no")
        noes = {said.call for walk in walks for said in walk.said if said.no}
        rejected = [put for sent, put in puts if sent.id in noes and put in answered]
        return next(reversed(rejected or answered), puts[0][1] if puts else None)

    def _losses(self) -> Iterator[Breach]:
        counted, control = sites.what_counts(self.trial), self.control or self.trial
        due = per_site(counted.dues)
        missing = due - per_site(counted.emissions)
        # A racer that comes late answers the next question, and so turns the run another way.
        raced = self.family in (Family.RACE, Family.DUPLICATE)
        turned = raced and all(per_site(control.emissions)[site] >= due[site] for site in missing)
        for site in missing or due:
            calls = _calls_at(self.trial, site) or _calls_at(control, site)
            never = self.family == Family.CONTROL and not control.times_fired(site.step)
            cause = TURNED if turned else NEVER_PAID if never else LOST
            yield Breach(cause, site, _most_repeated(calls))

    def _repeat(self, site: Site) -> Breach:
        # Whatever a plain run repeats, every probe repeats too, and one remedy serves for all.
        if (plain := self.control) and per_site(plain.emissions)[site] > per_site(plain.dues)[site]:
            return _in_a_plain_run(plain, site)
        calls = _calls_at(sites.what_counts(self.trial), site)
        return Breach(self._why_repeated(calls, site), site, _most_repeated(calls))

    def _why_repeated(self, calls: Sequence[Emission], site: Site) -> Cause:
        trial = self.trial
        if self.family == Family.EXPLORE:
            names = {one.name for one in Disturbances.of(trial).landed if one.run in trial.runs}
            return RESENT if names and names <= {"duplicate_answer", "late_answer"} else CRASHED
        if any(call.id == calls[-1].call for call in trial.calls_to(MESSAGE)):
            return LATER_MESSAGE
        if cause := _BY_PROBE.get(probe := Probe.parse(Check.of(trial).probe)):
            return cause
        if probe == MODEL_INSISTS and any(f.target == "model" for f in trial.faults):
            return MODEL_RETRY
        if self.family == Family.CLIENT and not trial.faults:
            return CHECKPOINT
        # New input may be ignored, and the call repeated only when the run is recovered.
        recovered = any(call.id == calls[-1].call for call in trial.calls_to("recover"))
        if sites.new_input(trial) and not recovered:
            return NEW_INPUT
        in_one_request = max(Counter(e.call for e in calls if e.applied).values())
        retried = in_one_request > per_site(trial.dues)[site] or sites.error_was_handled(trial)
        usual = _BY_FAMILY.get(self.family, CRASHED)
        return RETRIED if retried and sites.effect_failed(trial) else usual


def _in_a_plain_run(control: TrialHistory, site: Site) -> Breach:
    """The question that stopped the node after its first call tells why it ran again."""
    calls = _calls_at(control, site)
    first = _most_repeated(calls)
    assert first
    if sum(e.item == first.item for e in calls) == 1:
        surplus = site.step in Check.of(control).fires
        cause = SURPLUS if surplus else SAME_PAYMENT if made(first).payment else RUNS_AGAIN
        return Breach(cause, site, calls[-1])
    puts = [put for call, put in questions_put(control, first.run) if call.id == first.call]
    near = [put for put in puts if _are_nested(put.node, site.node)]
    if not (stop := next((put for put in near if not put.answered), None)):
        parallel = any(not put.answered for put in puts)
        return Breach(NOTHING_STORED if parallel else RUNS_AGAIN, site, first)
    if stop.tool and made(first).tool not in ("", stop.tool):
        cause = SIBLING_ASKS
    else:
        cause = LATER_QUESTION if any(put.answered for put in near) else ABOVE_QUESTION
    return Breach(cause, site, first, stop)


def _are_nested(one: str, other: str) -> bool:
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")


def _calls_at(trial: TrialHistory, site: Site) -> list[Emission]:
    return [emission for emission in trial.emissions if site_of(emission) == site]


def _most_repeated(calls: Sequence[Emission]) -> Emission | None:
    """Of several calls in one node, the first that was made again."""
    items, lines = Counter(e.item for e in calls), Counter(made(e).arguments for e in calls)
    return max(calls, key=lambda e: (items[e.item], lines[made(e).arguments]), default=None)
