"""The results of a search: how many runs met which faults, what went wrong, and how to see it."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path

from resumebench.analysis.drawing.section import Steps
from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.chaos.exhaustive import Searched
from resumebench.analysis.kinds.chaos.records import Search, Shrunk, reached_an_effect
from resumebench.analysis.labels import counted
from resumebench.analysis.outcomes import GRAVITY, VIOLATIONS, Outcome, Verdict
from resumebench.analysis.results import Key, Row, Summary, with_verdict
from resumebench.analysis.rules.table import by_run, judgements

_MOST_RUNS_SHOWN = 6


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
    return worst_run(trial) if len(trial.runs) > _MOST_RUNS_SHOWN else trial


def searched_in(cell: Row) -> Searched | None:
    """The exhaustive search that the verdict rests on."""
    return Search.of(trial).searched if (trial := cell.valid.named(cell.sample_trial)) else None


def shrunk_in(cell: Row) -> tuple[TrialHistory, Shrunk] | None:
    """The smallest schedule that still fails, and the trial that it came from."""
    found = ((trial, shrunk) for trial in cell.valid if (shrunk := Search.of(trial).shrunk))
    return min(found, key=lambda pair: pair[1].schedule.steps, default=None)


def steps_to_fail(cell: Row) -> Steps | None:
    if cell.verdict == Verdict.VIOLATED and (searched := searched_in(cell)):
        result = f"Result: {cell.evidence}."
        return Steps("The order that fails", searched.sentences(), result, f" {cell.sample_trial}")
    if not (found := shrunk_in(cell)):
        return None
    _, shrunk = found
    result = f"Result: {shrunk.evidence}{shrunk.how_often}."
    result += f" A smaller case may exist: {shrunk.ended}." if shrunk.ended else ""
    return Steps("The failure, shrunk", shrunk.sentences, result, f"/{shrunk.file}")


class ChaosRow(Row):
    search = Key[str]()

    def add_figures(self) -> None:
        landed, in_recovery, left_out = Counter[str](), 0, dict[str, str]()
        named, exhaustive = dict[str, None](), list[Searched]()
        for search in map(Search.of, self.valid):
            landed.update(taken.name for taken in search.landed)
            in_recovery += sum(taken.in_recovery for taken in search.landed)
            left_out |= search.left_out
            named |= dict.fromkeys(search.asked_for)
            exhaustive += filter(None, [search.searched])
        _, shrunk = shrunk_in(self) or (None, None)
        self.faults_landed = landed.total()
        self.shrunk_steps = shrunk.schedule.steps if shrunk else None
        self.interleavings: int | None = None  # the distinct orders that an exhaustive search ran
        self.landed = dict(landed.most_common())
        self.landed_in_recovery = in_recovery
        self.left_out = left_out
        self.run_outcomes = self.outcomes_of_runs()
        self.shrunk_file = shrunk.file if shrunk else None
        untried = ", ".join(name for name in named if name not in self.landed)
        if searched := searched_in(self):
            self._of_every_order(searched, exhaustive)
        elif untried and self.verdict == Verdict.HELD:
            self.verdict, self.evidence = Verdict.INCONCLUSIVE, f"{untried} never landed"

    def _of_every_order(self, searched: Searched, searches: list[Searched]) -> None:
        """An order is forced, so there is a verdict and no rate."""
        self.violation_rate_ci, self.interleavings = None, searched.interleavings
        for fault, _, orders in (pair for search in searches for pair in search.pairs):
            self.landed[fault] = self.landed.get(fault, 0) + orders
        self.faults_landed = sum(self.landed.values())
        if self.verdict == Verdict.VIOLATED:
            self.shrunk_steps = len(searched.sentences())
        elif doubt := next(filter(None, (search.doubt() for search in searches)), ""):
            self.verdict, self.evidence = Verdict.INCONCLUSIVE, doubt
        elif self.verdict == Verdict.HELD:
            orders_run = counted(searched.interleavings, "order")
            self.evidence = f"none of {orders_run} fails: {searched.bound()}"

    def steps(self) -> str:
        return "" if self.shrunk_steps is None else counted(self.shrunk_steps, "step")


class ChaosSummary(Summary[ChaosRow]):
    row, as_shown = ChaosRow, staticmethod(as_shown)
    untested = "no fault landed at an effect; if requests are slow, raise lease_s"
    timed = False
    columns = {
        "runs": lambda cell: f"{cell.interleavings or cell.run_outcomes.total():,}",
        "faults": lambda cell: f"{cell.faults_landed:,}",
        "shrunk to": ChaosRow.steps,
    }

    @staticmethod
    def tested(trial: TrialHistory) -> bool:
        search = Search.of(trial)
        if search.searched:
            return not search.searched.doubt()
        return bool(search.landed) and reached_an_effect(trial)

    def sentences(self) -> Iterator[str]:
        keys = self.axes or ["subject", "gate"]
        broken = with_verdict(self.measured, Verdict.VIOLATED)
        for cell in broken[:3]:
            yield f"{cell.label(keys)}: {cell.evidence}{cell.steps() and f', in {cell.steps()}'}."
        unbroken = [cell for cell in self.measured if cell not in broken]
        named = [c for c in unbroken if c.search != "random" or c.verdict != Verdict.HELD]
        for cell in named[:3]:
            doubt = " is inconclusive" * (cell.verdict != Verdict.HELD)
            yield f"{cell.label(keys)}{doubt}: {cell.evidence}."
        if sound := [cell for cell in unbroken if cell.search == "random" and cell.faults_landed]:
            runs = sum((cell.run_outcomes for cell in sound), Counter[Outcome]())
            faults = counted(sum(cell.faults_landed for cell in sound), "fault")
            doubts = f", but {n:,} needed an operator" if (n := runs[Outcome.IN_DOUBT]) else ""
            yield (
                f"{'Elsewhere, in' if broken or named else 'In'} {counted(runs.total(), 'run')} "
                f"under {faults}, nothing was repeated, lost or stranded{doubts}."
            )

    def afterword(self, folder: Path) -> Iterator[str]:
        """Each failure, to be pasted into a bug report."""
        for cell in self.measured:
            if steps := steps_to_fail(cell):
                yield f"To reproduce it ({cell.label(self.axes or ['subject', 'gate'])}):"
                yield from (f"  {n}. {sentence}" for n, sentence in enumerate(steps.sentences, 1))
                yield f"  {steps.result}"
                yield f"  resumebench replay {shlex.quote(str(folder))}{steps.replay}\n"

    def own_warnings(self) -> Iterator[str]:
        for cell, trial in ((c, t) for c in self.measured for t in c.valid):
            stuck = Search.of(trial).stopped_at
            if stuck and cell.judged[trial.id][0].outcome not in VIOLATIONS:
                yield (
                    f"The search {trial.id} stopped after {counted(len(trial.runs), 'run')}, "
                    f"because run {stuck} seemed stuck. New workers then finished it."
                )
