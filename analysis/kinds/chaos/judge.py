"""Reads a search: how many runs met which faults, what went wrong, and how small that became."""

import shlex
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.chaos import checker
from resumebench.analysis.kinds.chaos.exhaustive import Searched, searched_in
from resumebench.analysis.kinds.chaos.records import Shrunk, shrunk_of, taken_in
from resumebench.analysis.kinds.chaos.shown import as_shown
from resumebench.analysis.labels import arm_label, counted
from resumebench.analysis.outcomes import VIOLATIONS, Outcome, Verdict, tally
from resumebench.analysis.reading import Key, Reading, Row, Summary, with_verdict


@dataclass(frozen=True)
class ChaosRow(Row):
    search = Key[str]()
    faults_landed: int  # over all trials, each with its proof
    shrunk_steps: int | None  # of the smallest schedule that still fails
    interleavings: int | None  # the distinct orders that an exhaustive search ran
    landed: dict[str, int]  # by fault
    landed_in_recovery: int
    left_out: dict[str, str]  # the faults of "all" that do not fit, each with the reason
    run_outcomes: dict[Outcome, int]  # gravest first
    shrunk_file: str | None

    @property
    def shrunk(self) -> Shrunk | None:
        return _smallest(self)

    @property
    def searched(self) -> Searched | None:
        """The exhaustive search that the verdict rests on."""
        return _searched(self)


def _searched(cell: Row) -> Searched | None:
    return next((searched_in(t) for t in cell.valid if t.id == cell.sample_trial), None)


def _smallest(cell: Row) -> Shrunk | None:
    found = [shrunk for trial in cell.valid if (shrunk := shrunk_of(trial))]
    return min(found, key=lambda shrunk: shrunk.schedule.steps, default=None)


def _row(cell: Row) -> ChaosRow:
    landed = [taken for trial in cell.valid for taken in taken_in(trial) if not taken.missed]
    runs = (run for trial in cell.valid for run in checker.by_run(trial))
    shrunk = _smallest(cell)
    row = ChaosRow(
        **vars(cell),
        faults_landed=len(landed),
        shrunk_steps=shrunk.schedule.steps if shrunk else None,
        interleavings=None,
        landed=dict(Counter(taken.name for taken in landed).most_common()),
        landed_in_recovery=sum(taken.in_recovery for taken in landed),
        left_out={k: v for t in cell.valid for k, v in t.measures.get("left_out", {}).items()},
        run_outcomes=dict(tally(checker.judge_run(run).outcome for run in runs)),
        shrunk_file=shrunk.file if shrunk else None,
    )
    if searched := row.searched:
        return _of_every_order(row, searched)
    named = (name for trial in cell.valid for name in trial.measures.get("asked_for", ()))
    untried = ", ".join(name for name in dict.fromkeys(named) if name not in row.landed)
    if untried and row.verdict == Verdict.HELD:
        return replace(row, verdict=Verdict.INCONCLUSIVE, evidence=f"{untried} never landed")
    return row


def _of_every_order(cell: ChaosRow, searched: Searched) -> ChaosRow:
    """An order is forced, so there is a verdict and no rate."""
    searches = [found for trial in cell.valid if (found := searched_in(trial))]
    landed = Counter[str]()
    for fault, _, orders in (pair for search in searches for pair in search.pairs):
        landed[fault] += orders
    verdict, evidence, steps = cell.verdict, cell.evidence, None
    if verdict == Verdict.VIOLATED:
        steps = len(searched.sentences())
    elif doubt := next(filter(None, (search.doubt() for search in searches)), ""):
        verdict, evidence = Verdict.INCONCLUSIVE, doubt
    elif verdict == Verdict.HELD:
        evidence = f"none of {counted(searched.interleavings, 'order')} fails: {searched.bound()}"
    return replace(
        cell,
        verdict=verdict,
        evidence=evidence,
        violation_rate_ci=None,
        interleavings=searched.interleavings,
        shrunk_steps=steps,
        faults_landed=landed.total(),
        landed=dict(landed),
    )


def _tested(trial: TrialHistory) -> bool:
    if searched := searched_in(trial):
        return not searched.doubt()
    return any(not taken.missed for taken in taken_in(trial))


def _conclusion(summary: Summary[ChaosRow]) -> str:
    keys = summary.axes or ["subject", "gate"]
    sentences = [
        f"{arm_label(cell, keys)}: {cell.evidence}"
        + ("." if cell.shrunk_steps is None else f", in {counted(cell.shrunk_steps, 'step')}.")
        for cell in with_verdict(summary.measured, Verdict.VIOLATED)[:3]
    ]
    unbroken = [cell for cell in summary.measured if not VIOLATIONS & cell.run_outcomes.keys()]
    sentences += [
        f"{arm_label(cell, keys)}{' is inconclusive' * (cell.verdict != Verdict.HELD)}: "
        f"{cell.evidence}."
        for cell in [c for c in unbroken if c.search != "random" or c.verdict != Verdict.HELD][:3]
    ]
    if sound := [cell for cell in unbroken if cell.search == "random" and cell.faults_landed]:
        runs = counted(sum(sum(cell.run_outcomes.values()) for cell in sound), "run")
        faults = counted(sum(cell.faults_landed for cell in sound), "fault")
        held = sum(cell.run_outcomes.get(Outcome.IN_DOUBT, 0) for cell in sound)
        sentences.append(
            f"{'Elsewhere, in' if sentences else 'In'} {runs} under {faults}, nothing was "
            "repeated, lost or stranded" + (f"; {held:,} had been held in doubt." if held else ".")
        )
    return " ".join(sentences)


def _afterword(summary: Summary[ChaosRow], folder: Path) -> Iterator[str]:
    """Each shrunk failure, to be pasted into a bug report."""
    for cell in summary.measured:
        heading = f"To reproduce it ({arm_label(cell, summary.axes or ['subject', 'gate'])}):"
        if cell.verdict == Verdict.VIOLATED and (searched := cell.searched):
            yield heading
            yield from (f"  {n}. {sentence}" for n, sentence in enumerate(searched.sentences(), 1))
            yield f"  Result: {cell.evidence}."
            yield f"  resumebench replay {shlex.quote(str(folder))} {cell.sample_trial}\n"
        elif shrunk := cell.shrunk:
            yield heading
            yield from (f"  {n}. {sentence}" for n, sentence in enumerate(shrunk.sentences, 1))
            yield f"  Result: {shrunk.evidence}{shrunk.how_often}."
            if shrunk.ended:
                yield f"  A smaller case may exist: {shrunk.ended}."
            yield f"  resumebench replay {shlex.quote(str(folder / shrunk.file))}\n"


def _warnings(summary: Summary[ChaosRow]) -> Iterator[str]:
    for trial in (trial for cell in summary.measured for trial in cell.valid):
        run = trial.measures.get("stopped_at")
        if run and checker.judge(trial).outcome not in VIOLATIONS:
            yield (
                f"The search {trial.id} stopped after {counted(len(trial.runs), 'run')}, because "
                f"run {run} seemed stuck. New workers then finished it."
            )


READING = Reading[ChaosRow, Summary[ChaosRow]](
    tested=_tested,
    untested="no fault landed",
    judge=checker.judge,
    row=_row,
    as_shown=as_shown,
    conclusion=_conclusion,
    afterword=_afterword,
    warnings=_warnings,
    columns={
        "runs": lambda cell: f"{cell.interleavings or sum(cell.run_outcomes.values()):,}",
        "faults": lambda cell: f"{cell.faults_landed:,}",
        "shrunk to": lambda c: "" if c.shrunk_steps is None else counted(c.shrunk_steps, "step"),
    },
)
