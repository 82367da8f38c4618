"""Judges a trial of the user's workflow against what a plain run of it calls for.

Tasks get new ids in every run, and on every branch that a race opens. So effects are counted by
site: a site that is due three calls may make three, and a fourth is a repeat.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from resumebench.analysis.history import Due, Emission, Role, TrialHistory
from resumebench.analysis.kinds import crashes
from resumebench.analysis.kinds.check.probes import Family, Probe
from resumebench.analysis.kinds.race import judge as race
from resumebench.analysis.outcomes import Judgement, Outcome, gravest


class Site(NamedTuple):
    """An effect, and the node that calls it."""

    step: str
    node: str


def probe_of(trial: TrialHistory) -> Probe:
    return Probe.parse(trial.measures["probe"])


def site_of(emission: Emission) -> Site:
    return Site(emission.step, emission.answer["node"])


def calls_per_site(plain_run: TrialHistory) -> Counter[Site]:
    """The calls that are due. Those of a task that ran again have the same items."""
    return Counter(site for site, _ in {(site_of(e), e.item): 0 for e in plain_run.emissions})


def dues_of(run: str, calls: Mapping[Site, int]) -> list[Due]:
    return [
        Due(run=run, step=site.step, item=_item(site, number))
        for site, count in calls.items()
        for number in range(count)
    ]


def due_per_site(trial: TrialHistory) -> Counter[Site]:
    return Counter(Site(due.step, due.item.rpartition(" #")[0]) for due in trial.dues)


def applied_per_site(trial: TrialHistory) -> Counter[Site]:
    return Counter(site_of(emission) for emission in trial.emissions if emission.applied)


def _item(site: Site, number: int) -> str:
    return f"{site.node} #{number + 1}"


def matched_to_dues(trial: TrialHistory) -> TrialHistory:
    """The trial with each emission named after the due that it fulfils, or repeats."""
    due = due_per_site(trial)
    seen: defaultdict[Site, dict[tuple[str, str], int]] = defaultdict(dict)
    emissions = []
    for emission in trial.emissions:
        if emission.applied:
            site = site_of(emission)
            call = (emission.item, emission.answer["arguments"])
            number = seen[site].setdefault(call, len(seen[site])) % (due[site] or 1)
            emissions.append(emission.model_copy(update={"item": _item(site, number)}))
    required = not _error_was_handled(trial)
    dues = [due.model_copy(update={"required": required}) for due in trial.dues]
    return trial.model_copy(update={"emissions": tuple(emissions), "dues": tuple(dues)})


def _error_was_handled(trial: TrialHistory) -> bool:
    """A workflow that catches the injected error may rightly take another way."""
    raised = any(fault.name.startswith(("raise_", "receiver_")) for fault in trial.faults)
    return raised and all(call.status == "ok" for call in trial.calls_as(Role.OWNER))


def misapplied_repeat(trial: TrialHistory) -> str | None:
    """The node whose question a repeated or stray request answered."""
    before = None
    for call in trial.calls:
        if call.role == Role.REPEAT and before and before.questions and call.state:
            if call.state.questions != before.questions:
                return str(before.detail["node"])
        elif call.state:
            before = call.state
    return None


def judge(trial: TrialHistory) -> Judgement:
    if trial.measures.get("doubt") and not trial.void:
        return Judgement(Outcome.ONCE, trial.measures["doubt"])  # and not `tested`
    return gravest(crashes.judge(matched_to_dues(trial)), *_wrong_answers(trial))


def _wrong_answers(trial: TrialHistory) -> Iterator[Judgement]:
    if (node := misapplied_repeat(trial)) is not None:
        yield Judgement(
            Outcome.WRONG_ANSWER, f'a repeated request answered the question of "{node}"'
        )
    due = due_per_site(trial)
    for site in applied_per_site(trial):
        if not due[site] and not _error_was_handled(trial):
            told = f'{site.step} fired in "{site.node}", which these answers do not call for'
            yield Judgement(Outcome.WRONG_ANSWER, told)


def tested(trial: TrialHistory) -> bool:
    match probe_of(trial).family:
        case Family.CONTROL:
            return not (trial.measures["doubt"] or trial.measures["silent"])
        case Family.RACE:
            return race.overlapped(trial) or _one_was_turned_away(trial)
        case Family.DUPLICATE:
            return bool(trial.calls_as(Role.REPEAT))
        case Family.KILL | Family.FAULT:
            return bool(trial.faults)


def _one_was_turned_away(trial: TrialHistory) -> bool:
    """The winner is held until the others have ended, so they met it even if the clocks of two
    hosts cannot show that."""
    return {"ok", "refused"} <= {call.status for call in trial.calls_as(Role.RACER)}
