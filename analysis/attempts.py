"""Which line of a history counts, where a trial has several."""

from typing import NamedTuple

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.table import summary_type
from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.run import Run, UnreadableRun
from resumebench.analysis.trials import Line, Trials


class Attempts(NamedTuple):
    counted: Line
    void_before: int


def attempts_of(run: Run) -> dict[tuple[int, int], Attempts]:
    """By cell and repetition. Raises UnreadableRun rather than drop a result."""
    judge, found = summary_type(run.manifest.kind).judge, dict[tuple[int, int], Attempts]()
    for trial in Trials.of(run.history).lines:
        if not 0 <= trial.cell < len(run.manifest.cells):
            raise UnreadableRun(
                f"The history of {run.manifest.name} has a trial {trial.id}, and its manifest has "
                f"no cell {trial.cell}. Delete the lines that came from another run."
            )
        before, void = found.get((trial.cell, trial.rep), (None, 0))
        if before and not _amends(trial.read(), earlier := before.read()):
            if earlier.unsupported or judge(earlier).outcome != Outcome.VOID:
                raise UnreadableRun(
                    f"The history of {run.manifest.name} has two lines for trial {trial.id}, and "
                    "the first is not void, so it is not known which one counts. Delete the line "
                    "that does not belong. To add trials to a run, use --continue with more reps."
                )
            void += 1
        found[trial.cell, trial.rep] = Attempts(trial, void)
    return found


def _amends(later: TrialHistory, earlier: TrialHistory) -> bool:
    """A probe is recorded anew, as unjudged, if an effect of it comes after it has ended."""
    noted = later.measures.get("unjudged") and not earlier.measures.get("unjudged")
    return bool(noted) and later.model_copy(update={"measures": earlier.measures}) == earlier
