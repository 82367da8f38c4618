"""What of a search is worth a close look."""

from collections import Counter

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.chaos import checker
from resumebench.analysis.kinds.chaos.records import MAY_CATCH, shrunk_of
from resumebench.analysis.outcomes import Outcome

_MOST_RUNS = 6


def smallest(trial: TrialHistory) -> TrialHistory:
    """The trial in which the fewest steps failed."""
    shrunk = shrunk_of(trial)
    return shrunk.trial if shrunk and shrunk.trial else trial


def worst_run(trial: TrialHistory) -> TrialHistory:
    """Of those that fared alike, the one that met the most faults."""
    faults = Counter(fault.detail.get("run") for fault in trial.faults)

    def rank(run: TrialHistory) -> tuple[int, int]:
        return list(Outcome).index(checker.judge_run(run).outcome), -faults[run.runs[0]]

    return min(checker.by_run(trial), key=rank, default=trial)


def as_shown(trial: TrialHistory) -> TrialHistory:
    """For a timeline: the shrunk failure, or one run of many."""
    trial = smallest(trial)
    if len(trial.runs) > _MOST_RUNS:
        run = worst_run(trial)
        calls = {call.id for call in run.calls}
        own = {
            "marks": tuple(mark for mark in trial.marks if mark.call in calls),
            "faults": tuple(f for f in trial.faults if f.detail.get("run") in run.runs),
        }
        trial = run.model_copy(update=own)
    if MAY_CATCH not in trial.measures:
        return trial
    # In place of an answer, a user's effect carries an account of its caller.
    emissions = tuple(emission.model_copy(update={"answer": None}) for emission in trial.emissions)
    return trial.model_copy(update={"emissions": emissions})
