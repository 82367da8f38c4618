"""From a run's history to its results: each cell's outcomes, verdict and figures."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from resumebench.analysis.attempts import Attempts, attempts_of
from resumebench.analysis.hardware import split_by_hardware
from resumebench.analysis.history import group_by
from resumebench.analysis.kinds.table import summary_type
from resumebench.analysis.outcomes import GRAVITY, VIOLATIONS, Outcome, Verdict, tally
from resumebench.analysis.results import Row, Summary, count
from resumebench.analysis.rules.rule import Judgement
from resumebench.analysis.run import Manifest, Run
from resumebench.analysis.shards import trials_due
from resumebench.analysis.stats.intervals import rate_interval
from resumebench.analysis.trials import Trials

_Kind = type[Summary[Row]]
_STRAYS = "an emission came after its trial had ended, so the counts may be short"
_UNLIKE = (
    "Trials ran on {} sorts of hardware, so pooled times and rates describe no one machine. "
    'The table "By hardware" has them apart, and so has by_hardware in summary.json and in Python.'
)


def summarize(run: Run) -> Summary[Any]:
    """A verdict rests on all trials. Unlike hardware also gets a summary of its own for each."""
    summary = _pooled(run, whole=True)
    valid = (line for cell in summary.cells for line in cell.valid.lines)
    if summary.timed and (parts := split_by_hardware(run, valid)):
        summary.by_hardware = {name: _pooled(part, whole=False) for name, part in parts.items()}
        summary.warnings.insert(0, _UNLIKE.format(len(parts)))
    return summary


def _pooled(run: Run, whole: bool) -> Summary[Any]:
    manifest = run.manifest
    attempts = group_by(attempts_of(run).values(), lambda found: found.counted.cell)
    kind, numbers = summary_type(manifest.kind), range(len(manifest.cells))
    gates = manifest.gate_names()
    cells = [_row(manifest, n, attempts.get(n, []), kind, gates) for n in numbers]
    return kind(run, cells, _warnings(manifest, cells) if whole and kind.continuable else ())


def _row(
    manifest: Manifest, index: int, attempts: list[Attempts], kind: _Kind, gates: list[str]
) -> Row:
    trials = Trials(sorted((found.counted for found in attempts), key=lambda line: line.rep))
    judged, tested, lacking = _judge(trials, kind)
    outcomes = {trial: found[0].outcome for trial, found in judged.items()}
    ran, valid = list(judged), [trial for trial in judged if outcomes[trial] != Outcome.VOID]
    violations = sum(outcome in VIOLATIONS for outcome in outcomes.values())
    verdict, shown, why = Verdict.INCONCLUSIVE, tested or valid or ran, ""
    if violations:
        verdict = Verdict.VIOLATED
    elif lacking := manifest.unsupported.get(index) or lacking:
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
        not_run = "not run in this shard" if manifest.shard else "not run yet"
        why = manifest.failed.get(index) or (lack if valid else not_run)
    sample = min(shown, key=lambda trial: GRAVITY[outcomes[trial]], default=None)
    row = (kind.row if valid or not kind.blanks else Row)(
        number=index,
        keys=manifest.keys_of(index) | {"gate": gates[index]},
        gates=gates,
        recorded=trials,
        valid=trials.where(set(valid).__contains__),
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


def _judge(trials: Trials, kind: _Kind) -> tuple[dict[str, list[Judgement]], list[str], str]:
    """The judgements by trial, the trials that were a test, and what the subject lacked."""
    judged, tested, lacking = {}, [], ""
    for trial in trials:
        if trial.unsupported:
            lacking = lacking or trial.unsupported
            continue
        found = kind.judgements(trial)
        if not kind.points_at_code:
            found = [judgement._replace(emissions=()) for judgement in found]
        judged[trial.id], outcome = found, found[0].outcome
        if outcome in VIOLATIONS or (outcome != Outcome.VOID and kind.tested(trial)):
            tested.append(trial.id)
    return judged, tested, lacking


def _warnings(manifest: Manifest, cells: Sequence[Row]) -> Iterator[str]:
    runnable = [cell for cell in cells if cell.verdict != Verdict.UNSUPPORTED]
    due = Counter(cell for cell, _ in trials_due(manifest))
    if manifest.shard:
        yield "This is only shard {}/{}. Judge the whole run with `merge`.".format(*manifest.shard)
    if missing := sum(max(0, due[cell.number] - cell.trials) for cell in runnable):
        yield f"Trials not run: {missing}. Complete the run with --continue."
    if void := count(cells, Outcome.VOID):
        yield f"Void trials: {void}. They count for nothing; --continue repeats them."
    if replaced := sum(cell.replaced_void_trials for cell in cells):
        yield f"Void trials that were repeated: {replaced}. The history keeps both."
