"""Reads a window search: the largest measured gap at which both racers emitted, and its line."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict
from statistics import median
from typing import Any

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.race.judge import NO_OVERLAP, overlapped
from resumebench.analysis.labels import arm_label
from resumebench.analysis.reading import (
    Column,
    Reading,
    Row,
    Summary,
    gate_phrase,
    grouped,
    measured,
)
from resumebench.analysis.run import Run
from resumebench.analysis.stats.intervals import fit_line
from resumebench.analysis.stats.window_model import Arrival


def probes(trial: TrialHistory) -> list[Arrival]:
    """Each staggered race of one search: its measured gap, and whether both racers emitted."""
    return [
        Arrival(
            (racers[1].began_ns - racers[0].began_ns) / 1e6, len(trial.approved_emissions(run)) > 1
        )
        for run in trial.runs
        if len(racers := trial.calls_as("racer", run)) == 2
    ]


def window_ms(trial: TrialHistory) -> float:
    return max((gap_ms for gap_ms, both in probes(trial) if both), default=0.0)


def _tested(trial: TrialHistory) -> bool:
    return any(overlapped(trial, run) for run in trial.runs)


def _fields(cell: Mapping[str, Any], trials: Sequence[TrialHistory]) -> Row:
    # A search whose racers never met has not measured a window of zero.
    windows = [found for trial in trials if (found := window_ms(trial)) or _tested(trial)]
    return {"window_ms": median(windows) if windows else None, "windows_ms": windows}


def _across(run: Run, summary: Summary) -> None:
    arm_keys = [key for key in summary["axes"] if key != "node_ms"]
    summary["fits"] = []
    for arm, cells in grouped(measured(summary), arm_keys).items():
        points = [(cell["node_ms"], found) for cell in cells for found in cell["windows_ms"]]
        line = fit_line([x for x, _ in points], [y for _, y in points])
        if line and any(y for _, y in points):
            summary["fits"].append({"arm": dict(zip(arm_keys, arm, strict=True)), **asdict(line)})


def _finding(summary: Summary) -> str:
    sentences = []
    for fit in summary["fits"]:
        arm = arm_label(fit["arm"], list(fit["arm"]))
        interval = " (95%: {:.3f} to {:.3f})".format(*fit["slope_ci"]) if fit["slope_ci"] else ""
        sentences.append(
            f"{f'With {arm}, two' if arm else 'Two'} approvals both pay when they arrive within "
            f"{fit['slope']:.3f}{interval} times the node's time, {fit['intercept']:+.1f} ms."
        )
    found = [cell for cell in summary["cells"] if cell["window_ms"] is not None]
    for (gate,), cells in grouped(found, ["gate"]).items():
        widest_ms = max(window for cell in cells for window in cell["windows_ms"])
        arm = gate_phrase(gate).capitalize()
        if not widest_ms:
            sentences.append(f"{arm} there was no gap at which both paid.")
        elif not summary["fits"]:
            sentences.append(f"{arm}, two approvals {widest_ms:.1f} ms apart both paid.")
    return " ".join(sentences)


def _window(cell: Row) -> str:
    if not cell["windows_ms"]:
        return ""
    return f"{cell['window_ms']:.1f} ({min(cell['windows_ms']):.1f}–{max(cell['windows_ms']):.1f})"


READING = Reading(
    tested=_tested,
    untested=NO_OVERLAP,
    fields=_fields,
    across=_across,
    finding=_finding,
    columns=(Column("window ms (range)", _window),),
)
