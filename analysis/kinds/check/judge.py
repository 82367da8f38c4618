"""Reads a check: how often each effect fired under each probe, and what that amounts to."""

from collections.abc import Mapping, Sequence
from typing import Any

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.check import checker
from resumebench.analysis.kinds.check.findings import findings_of, progress_since
from resumebench.analysis.kinds.crashes import count
from resumebench.analysis.labels import counted
from resumebench.analysis.reading import Column, Reading, Row, Summary, gate_phrase, grouped
from resumebench.analysis.run import Run


def _fields(cell: Mapping[str, Any], trials: Sequence[TrialHistory]) -> Row:
    def most(counts: Sequence[Sequence[str]]) -> dict[str, int]:
        steps = dict.fromkeys(step for trial in counts for step in trial)
        return {step: max(trial.count(step) for trial in counts) for step in steps}

    due = most([[due.step for due in trial.dues] for trial in trials])
    none = dict.fromkeys(due, 0)
    return {
        "family": checker.family_of(cell["probe"]),
        "due": due,
        "applied": none | most([[e.step for e in t.emissions if e.applied] for t in trials]),
        "attempts": none | most([[e.step for e in t.emissions] for t in trials]),
    }


def _across(run: Run, summary: Summary) -> None:
    trials = run.trials_by_cell()
    for cell in summary["cells"]:
        for measures in (trial.measures for trial in trials[cell["cell"]][:1] if not trial.void):
            silent = ", ".join(measures.get("silent", ()))
            lack = measures.get("doubt") or (silent and f"{silent} never fired in a plain run")
            if lack and cell["verdict"] == "inconclusive":
                cell["evidence"] = lack
            elif lack:
                summary["warnings"].append(f"{lack}, so it was not checked.")
    summary["axes"] = [key for key in summary["axes"] if key != "fault"]  # the probe names it
    summary["findings"] = findings_of(run, summary)


def _finding(summary: Summary) -> str:
    arms = {gate: cells for (gate,), cells in grouped(summary["cells"], ["gate"]).items()}
    sentences = [_sentence(gate, cells, summary["findings"]) for gate, cells in arms.items()]
    if arms.keys() == {"none", "resumegate"}:
        sentences.append(f"The gate {progress_since(summary, summary)}")
    return " ".join(sentences)


def _sentence(gate: str, cells: Sequence[Row], findings: Sequence[Row]) -> str:
    arm = f"{cells[0]['target']}, {gate_phrase(gate)},"
    verdicts = {verdict: same for (verdict,), same in grouped(cells, ["verdict"]).items()}
    if violated := verdicts.get("violated"):
        found = counted(sum(finding["gate"] == gate for finding in findings), "finding")
        what = "can repeat an effect" if count(violated, "duplicated") else "failed the check"
        return f"{arm} {what}: {found}, from {len(violated)} of {counted(len(cells), 'probe')}."
    if unjudged := verdicts.get("inconclusive") or ([] if "held" in verdicts else cells):
        first = unjudged[0]
        more = f" and {len(unjudged) - 1} more" if unjudged[1:] else ""
        told = f"{arm} is inconclusive in {first['probe']}{more}: {first['evidence']}"
        return told if told.endswith((".", "?")) else f"{told}."
    told = (
        f"{arm} passed {counted(len(verdicts['held']), 'probe')}: no effect was repeated or lost."
    )
    if held := count(cells, "in_doubt"):
        told += (
            f" In {held} of them the run was held until an operator acted. Fewer would be with "
            "replay_safe nodes, and effects in once(..., idempotent=True)."
        )
    return told


def firings(cell: Row) -> str:
    """Such as "charge ×3 of 2 due", for each effect that did not fire just as it was due."""
    return ", ".join(
        f"{step} ×{applied}"
        + (f" of {due} due" if due != 1 else "")
        + (f" in {attempts} attempts" if attempts != applied else "")
        for step, applied in cell["applied"].items()
        for due, attempts in [(cell["due"].get(step, 0), cell["attempts"][step])]
        if not applied == due == attempts
    )


READING = Reading(
    tested=checker.tested,
    untested="the racers did not meet, or the kill or the fault did not land",
    judge=checker.judge,
    fields=_fields,
    across=_across,
    continuable=False,
    finding=_finding,
    columns=(Column("fired", lambda cell: firings(cell) or "as due"),),
)
