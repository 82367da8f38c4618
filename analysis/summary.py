"""From a run's history to its results: each cell's outcomes, verdict and figures."""

from collections.abc import Iterator, Sequence
from typing import Any

from resumebench.analysis.attempts import Attempts, attempts_of
from resumebench.analysis.history import group_by
from resumebench.analysis.kinds.table import summary_type
from resumebench.analysis.outcomes import GRAVITY, VIOLATIONS, Outcome, Verdict, tally
from resumebench.analysis.results import Row, Summary, count
from resumebench.analysis.run import Manifest, Run
from resumebench.analysis.stats.intervals import rate_interval

_Kind = type[Summary[Row]]
_STRAYS = "an emission came after its trial had ended, so the counts may be short"


def summarize(run: Run) -> Summary[Any]:
    manifest = run.manifest
    attempts = group_by(attempts_of(run).values(), lambda found: found.counted.cell)
    kind, numbers = summary_type(manifest.kind), range(len(manifest.cells))
    gates = manifest.gate_names()
    cells = [_row(manifest, n, attempts.get(n, []), kind, gates) for n in numbers]
    return kind(run, cells, _warnings(manifest, cells) if kind.continuable else ())


def _row(
    manifest: Manifest, index: int, attempts: list[Attempts], kind: _Kind, gates: list[str]
) -> Row:
    trials = sorted((found.counted for found in attempts), key=lambda trial: trial.rep)
    lacks = filter(None, [manifest.unsupported.get(index), *(t.unsupported for t in trials)])
    ran = [trial for trial in trials if not trial.unsupported]
    judged = {trial.id: kind.judgements(trial) for trial in ran}
    outcomes = {trial: found[0].outcome for trial, found in judged.items()}
    valid = [trial for trial in ran if outcomes[trial.id] != Outcome.VOID]
    tested = [trial for trial in valid if outcomes[trial.id] in VIOLATIONS or kind.tested(trial)]
    violations = sum(outcome in VIOLATIONS for outcome in outcomes.values())
    verdict, shown, why = Verdict.INCONCLUSIVE, tested or valid or ran, ""
    if violations:
        verdict = Verdict.VIOLATED
    elif lacking := next(lacks, None):
        verdict, why = Verdict.UNSUPPORTED, lacking
    elif manifest.strays:
        why = _STRAYS
    elif 2 * len(valid) < len(ran):
        shown = ran
    # Where only one trial of many was a test, it was a marginal one, and may pass by luck.
    elif len(tested) >= (2 if len(valid) >= 5 else 1):
        verdict = Verdict.HELD
    else:
        lack = f"in all trials but one, {kind.untested}" if tested else kind.untested
        why = manifest.failed.get(index) or (lack if valid else "not run yet")
    sample = min((trial.id for trial in shown), key=lambda t: GRAVITY[outcomes[t]], default=None)
    row = (kind.row if valid or not kind.blanks else Row)(
        number=index,
        keys=manifest.keys_of(index) | {"gate": gates[index]},
        gates=gates,
        recorded=trials,
        valid=valid,
        judged=judged,
        outcomes=tally(outcomes.values()),
        verdict=verdict,
        evidence=why or (judged[sample][0].evidence if sample else ""),
        sample_trial=sample,
        tested_trials=len(tested),
        violation_rate_ci=rate_interval(violations, len(tested)) if tested else None,
    )
    row.add_figures()
    row.replaced_void_trials = sum(found.void_before for found in attempts)
    return row


def _warnings(manifest: Manifest, cells: Sequence[Row]) -> Iterator[str]:
    runnable = [cell for cell in cells if cell.verdict != Verdict.UNSUPPORTED]
    if missing := sum(max(0, manifest.reps - cell.trials) for cell in runnable):
        yield f"Trials not run: {missing}. Complete the run with --continue."
    if void := count(cells, Outcome.VOID):
        yield f"Void trials: {void}. They count for nothing; --continue repeats them."
    if replaced := sum(cell.replaced_void_trials for cell in cells):
        yield f"Void trials that were repeated: {replaced}. The history keeps both."
