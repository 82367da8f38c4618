"""Effects that come when the trial of their run has been recorded."""

from collections.abc import Iterator, Sequence

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.measures import Check
from resumebench.analysis.outcomes import VIOLATIONS
from resumebench.analysis.rules.table import judge

RAISE_IT = "The service acts later than `recover_s` allows for. Raise that."


def unjudged(strays: Sequence[str], history: Sequence[TrialHistory]) -> Iterator[TrialHistory]:
    """The probes that those leave inconclusive, as they are to be recorded anew. An effect that
    belongs to no probe falls to the control. A probe that has a finding keeps it."""
    trials = list({trial.id: trial for trial in history}.values())
    by_run = {run: trial for trial in trials for run in trial.runs}
    late: dict[str, tuple[str, TrialHistory]] = {}
    for stray in strays:
        effect, _, run = stray.rpartition(" of run ")
        trial = by_run.get(run.strip('"'), trials[0])
        late.setdefault(trial.id, (effect, trial))
    for effect, trial in late.values():
        if not Check.of(trial).unjudged and judge(trial).outcome not in VIOLATIONS:
            why = Check(unjudged=f"{effect} came after the probe had ended. {RAISE_IT}")
            yield trial.model_copy(update={"measures": {**trial.measures, **why.as_json()}})
