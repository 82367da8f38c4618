"""Reads a check: how often each effect fired under each probe, and what that amounts to."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import reduce
from operator import or_

from resumebench.analysis.history import TrialHistory, group_by
from resumebench.analysis.kinds.chaos.shown import smallest, worst_run
from resumebench.analysis.kinds.check import checker, consent, explored, untested
from resumebench.analysis.kinds.check.comparison import progress_since
from resumebench.analysis.kinds.check.findings import findings_of
from resumebench.analysis.kinds.check.probes import Family, Probe
from resumebench.analysis.kinds.check.results import CheckRow, CheckSummary, Finding
from resumebench.analysis.kinds.check.services import is_service
from resumebench.analysis.kinds.check.timeline import as_shown
from resumebench.analysis.labels import counted, gate_phrase
from resumebench.analysis.outcomes import Outcome, Verdict
from resumebench.analysis.reading import Reading, Row, Summary, count


def _row(cell: Row) -> CheckRow:
    def most(steps: Iterable[Iterable[str]]) -> dict[str, int]:
        return dict(reduce(or_, map(Counter, steps), Counter[str]()))

    trials = list(map(_counted, cell.valid))
    due = most((due.step for due in trial.dues) for trial in trials)
    none = dict.fromkeys(due, 0)
    return CheckRow(
        **vars(cell),
        family=Probe.parse(cell.keys["probe"]).family,
        due=due,
        applied=none | most((e.step for e in t.emissions if e.applied) for t in trials),
        attempts=none | most((e.step for e in t.emissions) for t in trials),
    )


def _counted(trial: TrialHistory) -> TrialHistory:
    """Of a trial with several runs, only the one that was told no, or else the first."""
    if checker.probe_of(trial).family == Family.EXPLORE:
        trial = worst_run(smallest(trial))
    trial = checker.what_counts(trial)
    runs = [walk.run for walk in consent.walks_of(trial, "no")] or trial.runs[:1]
    return trial.model_copy(update={"emissions": [e for e in trial.emissions if e.run in runs]})


def _across(summary: Summary[CheckRow]) -> CheckSummary:
    cells, warnings = summary.detailed, []
    for cell in cells:
        for measures in (trial.measures for trial in cell.recorded[:1] if not trial.void):
            warnings += [note for note in measures.get("notes", ()) if note not in warnings]
            silent = ", ".join(measures.get("silent", ()))
            lack = measures.get("doubt") or (silent and f"{silent} never fired in a plain run")
            if measures.get("faulty") and cell.verdict == Verdict.INCONCLUSIVE:
                lack = "an effect fired a wrong number of times in one plain run, and not in this"
            if lack and cell.verdict == Verdict.INCONCLUSIVE:
                cells[cell.number] = replace(cell, evidence=lack)
            elif lack:
                warnings.append(f"{lack}, so it was not checked.")
    axes, findings = summary.axes_but("fault"), list(findings_of(cells))  # the probe names it
    notes = list(dict.fromkeys(untested.notes(cells)))
    left = list(dict.fromkeys(untested.not_tested(summary.run.manifest, cells)))
    return CheckSummary(summary.run, summary.reading, axes, cells, warnings, findings, notes, left)


def _conclusion(summary: CheckSummary) -> str:
    arms = group_by(summary.cells, lambda cell: cell.gate)
    sentences = [_sentence(gate, cells, summary.findings) for gate, cells in arms.items()]
    if arms.keys() == {"none", "resumegate"}:
        probes = {cell.number: cell.probe for cell in summary.cells}
        sentences.append(f"The gate {progress_since(summary.findings, probes, summary)}")
    return " ".join(sentences)


def _sentence(gate: str, cells: Sequence[CheckRow], findings: Sequence[Finding]) -> str:
    arm = cells[0].target + ("" if is_service(cells[0]) else f", {gate_phrase(gate)},")
    verdicts = group_by(cells, lambda cell: cell.verdict)
    if violated := verdicts.get(Verdict.VIOLATED):
        found = counted(sum(finding.gate == gate for finding in findings), "finding")
        faults = ["repeat an effect"] if count(violated, Outcome.DUPLICATED) else []
        if any(cell.family == Family.CONSENT for cell in violated):
            faults.insert(0, "do what nobody approved")
        what = f"can {' and '.join(faults)}" if faults else "failed the check"
        return f"{arm} {what}: {found}, from {len(violated)} of {counted(len(cells), 'probe')}."
    passed = verdicts.get(Verdict.HELD, [])
    if unjudged := verdicts.get(Verdict.INCONCLUSIVE) or ([] if passed else cells):
        first = unjudged[0]
        more = f" and {len(unjudged) - 1} more" if unjudged[1:] else ""
        told = f"{arm} is inconclusive in {first.probe}{more}: {first.evidence}"
        return told if told.endswith((".", "?")) else f"{told}."
    told = f"{arm} passed {counted(len(passed), 'probe')}: no effect was repeated or lost."
    if held := count(cells, Outcome.IN_DOUBT):
        told += (
            f" In {held} of them the run was held until an operator acted. Fewer would be with "
            "replay_safe nodes, and effects in once(..., idempotent=True)."
        )
    return f"{told} {explored.extent(cells)}".rstrip()


def firings(cell: CheckRow) -> str:
    """Such as "charge ×3 of 2 due", for each effect that did not fire just as it was due."""
    if cell.family == Family.CONSENT:
        return cell.evidence
    return ", ".join(
        f"{step} ×{applied}"
        + (f" of {due} due" if due != 1 else "")
        + (f" in {attempts} attempts" if attempts != applied else "")
        for step, applied in cell.applied.items()
        for due, attempts in [(cell.due.get(step, 0), cell.attempts[step])]
        if not applied == due == attempts
    )


READING = Reading[CheckRow, CheckSummary](
    tested=checker.tested,
    untested="the racers did not meet, or the kill or the fault did not land",
    judge=checker.judge,
    row=_row,
    across=_across,
    continuable=False,
    as_shown=as_shown,
    conclusion=_conclusion,
    columns={"fired": lambda cell: firings(cell) or "as due"},
)
