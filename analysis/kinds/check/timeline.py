"""A check's trial as its timeline shows it: processes by number, and calls by their lines."""

from resumebench.analysis.history import Emission, TrialHistory, group_by
from resumebench.analysis.kinds.chaos import results as search
from resumebench.analysis.measures import Check
from resumebench.analysis.probes import Family
from resumebench.analysis.sites import made, per_site, site_of, what_counts


def as_shown(trial: TrialHistory) -> TrialHistory:
    if Check.of(trial).probe == Family.EXPLORE:
        return search.as_shown(trial)
    workers = dict.fromkeys(call.worker for call in trial.calls)
    names = {name: f"process {number}" for number, name in enumerate(workers, 1)}
    calls = [call.model_copy(update={"worker": names[call.worker]}) for call in trial.calls]
    faults = [f.model_copy(update={"target": names.get(f.target, f.target)}) for f in trial.faults]
    # A timeline takes a second call with the same item for a repeat.
    originals = _originals(what_counts(trial))
    numbers = {id(emission): number for number, emission in enumerate(trial.emissions, 1)}
    emissions = [
        e.model_copy(update={"item": f"(call {numbers[id(first)]}) {where}"})
        for e in trial.emissions
        for first in [originals.get(id(e), e)]
        for where in [f"at {made(first).source}" if made(first).source else ""]
    ]
    return trial.model_copy(update={"emissions": emissions, "calls": calls, "faults": faults})


def _originals(trial: TrialHistory) -> dict[int, Emission]:
    """By the id of each call too many: the one that it repeats, by its arguments if they tell."""
    due, originals = per_site(trial.dues), {}
    for site, calls in group_by((e for e in trial.emissions if e.applied), site_of).items():
        first = {made(call).arguments: call for call in reversed(calls)}
        again = [call for call in calls if first[made(call).arguments] is not call]
        surplus = len(calls) - due[site] if due[site] else 0
        for call in [*reversed(again), *reversed(calls)][: max(0, surplus)]:
            twin = first[made(call).arguments]
            originals[id(call)] = calls[0] if twin is call else twin
    return originals
