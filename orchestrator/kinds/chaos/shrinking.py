"""Makes a failure small: drops runs, steps and workers for as long as the outcome recurs."""

import itertools
import time
from collections.abc import Iterator
from pathlib import Path

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.chaos.records import Shrunk, schedule_of
from resumebench.analysis.labels import counted
from resumebench.analysis.outcomes import VIOLATIONS
from resumebench.analysis.outputs import replace_file
from resumebench.analysis.rules.rule import Judgement
from resumebench.analysis.rules.table import judge
from resumebench.analysis.schedule import Schedule
from resumebench.errors import HostLost
from resumebench.orchestrator.kinds.chaos.case import Case
from resumebench.orchestrator.kinds.chaos.cell import ChaosCell
from resumebench.orchestrator.kinds.chaos.guesses import guesses
from resumebench.orchestrator.kinds.chaos.reductions import smaller
from resumebench.orchestrator.kinds.chaos.search import follow_together
from resumebench.orchestrator.kinds.kind import TrialResult, run_trial
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.schedules.sentences import sentences

_HITS, _TRIES = 2, 3  # a smaller schedule is taken if it fails in that many of that many tries
_LAST_TRIES = 10  # of the smallest, to say how often it fails
_SHARE_FOR_SHRINKING = 0.75  # of the time; the rest is for those
_INTERRUPTED = "shrinking was interrupted"


def attempt(lab: Lab, cell: ChaosCell, schedule: Schedule, rep: int = 0) -> TrialResult:
    return run_trial(
        lab, lambda cell, crew, _: follow_together(schedule, cell, crew), cell, rep=rep
    )


def refine(cell: ChaosCell, trial: TrialHistory, lab: Lab, folder: Path) -> Iterator[TrialHistory]:
    """The trial with ever smaller schedules, each of which is in the folder by then."""
    if cell.search != "random" or not trial.runs:
        return
    found = judge(trial)
    if found.outcome not in VIOLATIONS:
        return
    # One failure of each sort is shrunk for a cell, however many of its trials meet it.
    if lab.once(("shrunk", cell, found.outcome), lambda: trial.id) != trial.id:
        return
    name = f"shrunk-{trial.id}.json"
    for shrunk in _Shrinker(lab, cell, trial, found).shrink():
        replace_file(folder / name, Case.of(cell, shrunk.outcome, shrunk.schedule).as_text())
        written = shrunk.model_copy(update={"file": name}).as_json()
        yield trial.model_copy(update={"measures": {**trial.measures, "shrunk": written}})


class _Shrinker:
    def __init__(self, lab: Lab, cell: ChaosCell, trial: TrialHistory, found: Judgement) -> None:
        self._lab, self._cell, self._trial, self._found = lab, cell, trial, found
        self._began_s = time.monotonic()
        self._best = schedule_of(trial)
        self._sample: TrialHistory | None = None
        self._tried: set[str] = set()

    def shrink(self) -> Iterator[Shrunk]:
        yield self._result(_INTERRUPTED)
        first = guesses(self._trial, self._found.outcome)
        candidates: Iterator[Schedule] = itertools.chain(first, smaller(self._best))
        while candidate := next(filter(self._recurs, self._in_time(candidates)), None):
            self._best, candidates = candidate, smaller(candidate)
            yield self._result(_INTERRUPTED)
        ended = "" if self._has_time(_SHARE_FOR_SHRINKING) else "shrink_s ran out"
        yield self._result(ended)
        hits = 0
        for tries in range(1, _LAST_TRIES + 1):
            if not self._has_time(1):
                return
            self._say(f"replaying it, {tries} of {_LAST_TRIES}")
            hits += self._fails(self._best)
            yield self._result(ended, reproduced=hits, tries=tries)

    def _in_time(self, candidates: Iterator[Schedule]) -> Iterator[Schedule]:
        return itertools.takewhile(lambda _: self._has_time(_SHARE_FOR_SHRINKING), candidates)

    def _recurs(self, candidate: Schedule) -> bool:
        if (key := candidate.model_dump_json()) in self._tried:
            return False
        self._tried.add(key)
        self._say(f"trying {_size(candidate)}")
        before, hits, misses = self._sample, 0, 0
        # One run has nothing to race with but its own steps, so a second try would only repeat.
        allowed = _TRIES - _HITS if len(candidate.runs) > 1 or before is None else 0
        while hits < _HITS and misses <= (allowed or hits):
            failed = self._fails(candidate)
            hits, misses = hits + failed, misses + (not failed)
        if hits < _HITS:
            self._sample = before
        return hits == _HITS

    def _fails(self, schedule: Schedule) -> bool:
        result = attempt(self._lab, self._cell, schedule)
        if isinstance(result.failure, HostLost):
            raise result.failure
        found = judge(result.history)
        if failed := found.outcome == self._found.outcome:
            self._sample = result.history
        return failed

    def _has_time(self, share: float) -> bool:
        return time.monotonic() - self._began_s < share * self._cell.shrink_s

    def _say(self, doing: str) -> None:
        left_s = max(0, self._began_s + self._cell.shrink_s - time.monotonic())
        smallest = f"{self._found.outcome} with {_size(self._best)}"
        self._lab.progress(f"shrinking: {smallest}; {doing} ({left_s:.0f} s left)")

    def _result(self, ended: str, **counts: int) -> Shrunk:
        found = judge(self._sample) if self._sample else self._found
        return Shrunk(
            schedule=self._best,
            outcome=found.outcome,
            evidence=found.evidence,
            sentences=sentences(self._best),
            ended=ended,
            trial=self._sample,
            reproduced=counts.get("reproduced", 0),
            tries=counts.get("tries", 0),
        )


def _size(schedule: Schedule) -> str:
    return f"{counted(schedule.steps, 'step')} in {counted(len(schedule.runs), 'run')}"
