"""The part of a search that is worth a close look: its smallest failure, or its worst run."""

from collections import Counter

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.chaos.records import Search
from resumebench.analysis.outcomes import GRAVITY
from resumebench.analysis.rules.table import by_run, judgements
from resumebench.analysis.sites import has_a_caller

_MOST_RUNS = 6


def smallest(trial: TrialHistory) -> TrialHistory:
    """The trial in which the fewest steps failed."""
    shrunk = Search.of(trial).shrunk
    return shrunk.trial if shrunk and shrunk.trial else trial


def worst_run(trial: TrialHistory) -> TrialHistory:
    """Of those that fared alike, the one that met the most faults."""
    found, faults = by_run(judgements(trial)), Counter(f.detail.get("run") for f in trial.faults)
    runs = [run for run in trial.runs if run in found]
    worst = min(runs, key=lambda run: (GRAVITY[found[run].outcome], -faults[run]), default=None)
    return trial.of_run(worst) if worst else trial


def as_shown(trial: TrialHistory) -> TrialHistory:
    """For a timeline: the shrunk failure, or one run of many."""
    trial = smallest(trial)
    trial = worst_run(trial) if len(trial.runs) > _MOST_RUNS else trial
    fired = (
        e.model_copy(update={"answer": None}) if has_a_caller(e) else e for e in trial.emissions
    )
    return trial.model_copy(update={"emissions": tuple(fired)})
