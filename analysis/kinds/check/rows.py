"""The row of a probe: how often each effect was due, and how often it fired."""

from collections import Counter
from collections.abc import Iterable
from functools import reduce
from operator import or_

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.chaos.results import smallest, worst_run
from resumebench.analysis.kinds.check.steps import telling_runs
from resumebench.analysis.probes import Family, Probe
from resumebench.analysis.results import Key, Row
from resumebench.analysis.sites import what_counts

ARM = ("subject", "backend", "gate", "durability", "sink", "answer_by", "racers", "saver")


class CheckRow(Row):
    target, racers = Key[str](), Key[int]()

    def add_figures(self) -> None:
        self.family = self.probe.family
        trials = list(map(self._counted, self.valid))
        fired = [[e for e in t.emissions if e.run in telling_runs(t)] for t in trials]
        self.due = _most((due.step for due in trial.dues) for trial in trials)
        none = dict.fromkeys(self.due, 0)
        self.applied = none | _most((e.step for e in some if e.applied) for some in fired)
        self.attempts = none | _most((e.step for e in some) for some in fired)

    @property
    def probe(self) -> Probe:
        return Probe.parse(self.keys["probe"])

    def _counted(self, trial: TrialHistory) -> TrialHistory:
        return what_counts(worst_run(smallest(trial)) if self.family == Family.EXPLORE else trial)

    def firings(self) -> str:
        """Such as "charge ×3 of 2 due", for each effect that did not fire as it was due."""
        if self.family == Family.CONSENT:
            return self.evidence
        return ", ".join(
            f"{step} ×{applied}"
            + (f" of {due} due" if due != 1 else "")
            + (f" in {attempts} attempts" if attempts != applied else "")
            for step, applied in self.applied.items()
            for due, attempts in [(self.due.get(step, 0), self.attempts[step])]
            if not applied == due == attempts
        )


def _most(trials: Iterable[Iterable[str]]) -> dict[str, int]:
    """By effect, the most in any trial."""
    return dict(reduce(or_, map(Counter, trials), Counter[str]()))
