"""From a run's history to summary.json: each cell's outcomes, verdict and figures."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from resumebench.analysis.history import TrialHistory, group_by
from resumebench.analysis.kinds.table import reading_of
from resumebench.analysis.outcomes import VIOLATIONS, Judgement, Outcome, Verdict, gravest, tally
from resumebench.analysis.reading import Reading, Row, Summary, count
from resumebench.analysis.run import Manifest, Run
from resumebench.analysis.stats.intervals import rate_interval

_STRAYS = "an emission came after its trial had ended, so the counts may be short"


def summarize(run: Run) -> Summary[Any]:
    manifest, attempts = run.manifest, group_by(run.history, lambda trial: trial.cell)
    reading = reading_of(manifest.kind)
    cells = [_row(manifest, n, attempts.get(n, []), reading) for n in range(len(manifest.cells))]
    cells = [reading.row(cell) if cell.valid or not reading.blanks else cell for cell in cells]
    warnings = list(_warnings(manifest, cells)) if reading.continuable else []
    summary: Summary[Any] = Summary(run, reading, manifest.axes(), cells, warnings)
    if reading.across:
        summary = reading.across(summary)
    return replace(summary, warnings=[*summary.warnings, *reading.warnings(summary)])


def _row(
    manifest: Manifest, index: int, attempts: Sequence[TrialHistory], reading: Reading[Any, Any]
) -> Row:
    # A continued run repeats void trials, and the repeat counts.
    trials = sorted({trial.rep: trial for trial in attempts}.values(), key=lambda trial: trial.rep)
    lacking = manifest.unsupported.get(index) or next(
        (trial.unsupported for trial in trials if trial.unsupported), None
    )
    judged = [(trial, reading.judge(trial)) for trial in trials if not trial.unsupported]
    valid = [(trial, found) for trial, found in judged if found.outcome != Outcome.VOID]
    violations = sum(found.outcome in VIOLATIONS for _, found in valid)
    tested = [pair for pair in valid if pair[1].outcome in VIOLATIONS or reading.tested(pair[0])]
    sample, evidence = _gravest(tested or valid or judged)
    if violations:
        verdict = Verdict.VIOLATED
    elif lacking:
        verdict, evidence = Verdict.UNSUPPORTED, lacking
    elif manifest.strays:
        verdict, evidence = Verdict.INCONCLUSIVE, _STRAYS
    elif len(tested) >= _evidence_needed(len(valid)) and 2 * len(valid) >= len(judged):
        verdict = Verdict.HELD
    else:
        verdict = Verdict.INCONCLUSIVE
        if 2 * len(valid) < len(judged):
            sample, evidence = _gravest(judged)
        else:
            lack = f"in all trials but one, {reading.untested}" if tested else reading.untested
            evidence = manifest.failed.get(index) or (lack if valid else "not run yet")
    return Row(
        number=index,
        keys=manifest.cells[index],
        recorded=trials,
        valid=[trial for trial, _ in valid],
        outcomes=tally(found.outcome for _, found in judged),
        verdict=verdict,
        evidence=evidence,
        sample_trial=sample,
        tested_trials=len(tested),
        violation_rate_ci=rate_interval(violations, len(tested)) if tested else None,
        replaced_void_trials=len(attempts) - len(trials),
    )


def _evidence_needed(trials: int) -> int:
    """Where only one trial of many was a test, it was a marginal one, and may pass by luck."""
    return 2 if trials >= 5 else 1


def _gravest(judged: Sequence[tuple[TrialHistory, Judgement]]) -> tuple[str | None, str]:
    """The trial most worth looking at, and what it shows."""
    if not judged:
        return None, ""
    worst = gravest(*(found for _, found in judged))
    return next(trial.id for trial, found in judged if found is worst), worst.evidence


def _warnings(manifest: Manifest, cells: Sequence[Row]) -> Iterator[str]:
    runnable = [cell for cell in cells if cell.verdict != Verdict.UNSUPPORTED]
    if missing := sum(max(0, manifest.reps - cell.trials) for cell in runnable):
        yield f"Trials not run: {missing}. Complete the run with --continue."
    if void := count(cells, Outcome.VOID):
        yield f"Void trials: {void}. They count for nothing; --continue repeats them."
    if replaced := sum(cell.replaced_void_trials for cell in cells):
        yield f"Void trials that were repeated: {replaced}. The history keeps both."
