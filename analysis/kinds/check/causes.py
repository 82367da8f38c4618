"""Why a trial of a check went wrong: each breach, with its call and its question."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from resumebench.analysis.history import Emission, TrialHistory
from resumebench.analysis.kinds.check import checker, shown
from resumebench.analysis.kinds.check.calls import Put, Site, made, questions_put, site_of
from resumebench.analysis.kinds.check.consent import walks_of
from resumebench.analysis.kinds.check.probes import AS_SHOWN, Family
from resumebench.analysis.kinds.check.remedies import Cause
from resumebench.analysis.outcomes import VIOLATIONS, Outcome


class Breach(NamedTuple):
    cause: Cause
    site: Site
    call: Emission | None = None
    question: Put | None = None


def breaches(trial: TrialHistory, control: TrialHistory | None) -> Iterator[Breach]:
    if checker.judge(trial).outcome not in VIOLATIONS:
        return
    if (probe := checker.probe_of(trial)) == AS_SHOWN:
        for before, now, reached in shown.changes(trial):
            cause = Cause.CHANGED if before.source == now.source else Cause.OTHER_QUESTION
            yield from (Breach(cause, site_of(e), e, before) for e in reached)
    elif probe.family == Family.CONSENT:
        yield from (_unapproved(trial, e) for e in checker.unapproved(trial))
    else:
        yield from _miscounts(trial, control)


def _unapproved(trial: TrialHistory, emission: Emission) -> Breach:
    puts = list(questions_put(trial, emission.run))
    answered = [put for call, put in puts if put.answered and call.id <= (emission.call or 0)]
    if not trial.measures.get("walks"):
        cause = Cause.RACING_NO
    elif any(call.id == emission.call and call.method == "start" for call in trial.calls):
        cause = Cause.BEFORE_ANSWER
    else:
        cause = Cause.AFTER_NO
    noes = {said.call for walk in walks_of(trial, "no") for said in walk.said if said.no}
    rejected = [put for call, put in puts if call.id in noes and put in answered]
    question = next(reversed(rejected or answered), puts[0][1] if puts else None)
    return Breach(cause, site_of(emission), emission, question)


def _miscounts(trial: TrialHistory, control: TrialHistory | None) -> Iterator[Breach]:
    outcome, counted = checker.judge(trial).outcome, checker.what_counts(trial)
    family, due = checker.probe_of(trial).family, checker.due_per_site(counted)
    applied, repeated = checker.applied_per_site(counted), checker.repeated_sites(counted)
    plainly = checker.applied_per_site(control) if control else Counter[Site]()
    if family == Family.CONTROL:
        repeated += [s for s in applied if not due[s] and s.step in trial.measures.get("fires", ())]
    for site in dict.fromkeys(repeated):
        # Whatever a plain run repeats, every probe repeats too, and one remedy serves for all.
        if control and plainly[site] > checker.due_per_site(control)[site]:
            yield _in_a_plain_run(control, site)
        else:
            calls = _calls_at(counted, site)
            yield Breach(_under_a_probe(trial, calls, due[site]), site, _most_repeated(calls))
    if (node := checker.misapplied_repeat(trial)) is not None:
        yield Breach(Cause.OTHER_REQUEST, Site("", node))
    elif outcome == Outcome.WRONG_ANSWER:
        strange = [site for site in applied if not due[site] and site not in repeated]
        yield from (Breach(Cause.OTHER_REQUEST, s, _calls_at(trial, s)[0]) for s in strange)
    elif outcome == Outcome.LOST and (missing := due - applied):
        # A racer that comes late answers the next question, and so turns the run another way.
        turned = family in (Family.RACE, Family.DUPLICATE) and not repeated
        turned = turned and all(plainly[site] >= due[site] for site in missing)
        for site in missing:
            calls = _calls_at(trial, site) or (_calls_at(control, site) if control else [])
            yield Breach(Cause.OTHER_REQUEST if turned else Cause.LOST, site, _most_repeated(calls))
    elif not repeated:
        yield Breach(Cause.STRANDED, Site("", ""))


def _under_a_probe(trial: TrialHistory, calls: Sequence[Emission], due: int) -> Cause:
    family = checker.probe_of(trial).family
    if family == Family.CLIENT and not trial.faults:
        return Cause.CHECKPOINT
    # A service may ignore new input, and repeat the call only when it is asked to recover the run.
    recovers = {call.id for call in trial.calls if call.method == "recover"}
    if checker.new_input(trial) and not (
        "requests" in trial.measures and calls[-1].call in recovers
    ):
        return Cause.NEW_INPUT
    if checker.effect_failed(trial):
        in_one_request = Counter(e.call for e in calls if e.applied).values()
        if max(in_one_request) > due or checker.error_was_handled(trial):
            return Cause.RETRIED
    named = {Family.CONTROL: Cause.RUNS_AGAIN, Family.RACE: Cause.RACED}
    return {**named, Family.DUPLICATE: Cause.RESENT}.get(family, Cause.CRASHED)


def _in_a_plain_run(control: TrialHistory, site: Site) -> Breach:
    """The question that stopped the node after its first call tells why it ran again."""
    calls = _calls_at(control, site)
    first = _most_repeated(calls)
    assert first
    if sum(e.item == first.item for e in calls) == 1:
        surplus = site.step in control.measures.get("fires", ())
        return Breach(Cause.SURPLUS if surplus else Cause.RUNS_AGAIN, site, calls[-1])
    puts = [put for call, put in questions_put(control, first.run) if call.id == first.call]
    near = [put for put in puts if _are_nested(put.node, site.node)]
    if not (stop := next((put for put in near if not put.answered), None)):
        parallel = any(not put.answered for put in puts)
        return Breach(Cause.NOTHING_STORED if parallel else Cause.RUNS_AGAIN, site, first)
    if stop.tool and made(first).tool not in ("", stop.tool):
        cause = Cause.SIBLING_ASKS
    else:
        cause = Cause.LATER_QUESTION if any(put.answered for put in near) else Cause.ABOVE_QUESTION
    return Breach(cause, site, first, stop)


def _are_nested(one: str, other: str) -> bool:
    return f"{one}/".startswith(f"{other}/") or f"{other}/".startswith(f"{one}/")


def _calls_at(trial: TrialHistory, site: Site) -> list[Emission]:
    return [emission for emission in trial.emissions if site_of(emission) == site]


def _most_repeated(calls: Sequence[Emission]) -> Emission | None:
    """Of several calls in one node, the first that was made again."""
    items, lines = Counter(e.item for e in calls), Counter(e.answer["arguments"] for e in calls)
    return max(calls, key=lambda e: (items[e.item], lines[e.answer["arguments"]]), default=None)
