"""Reads a window search: the largest measured gap at which both racers emitted, and its line."""

from dataclasses import dataclass
from typing import Any

from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.kinds.race.judge import NO_OVERLAP, overlapped
from resumebench.analysis.labels import gate_phrase, is_service, settings_label
from resumebench.analysis.reading import Reading, Row, Summary, grouped
from resumebench.analysis.stats.intervals import Interval, fit_line, median_of
from resumebench.analysis.stats.window_model import Arrival


@dataclass(frozen=True)
class WindowRow(Row):
    window_ms: float | None
    windows_ms: list[float]  # by search


@dataclass(frozen=True)
class Fit:
    """An arm's line of window on node time."""

    arm: dict[str, Any]
    slope: float
    intercept: float
    slope_ci: Interval | None
    intercept_ci: Interval | None


@dataclass(frozen=True)
class WindowSummary(Summary[WindowRow]):
    fits: list[Fit]


def races(trial: TrialHistory) -> list[Arrival]:
    """Each staggered race of one search: its measured gap, and whether both racers emitted."""
    return [
        Arrival((pair[1].began_ns - pair[0].began_ns) / 1e6, len(trial.approved_emissions(run)) > 1)
        for run in trial.runs
        if len(pair := trial.calls_as(Role.RACER, run)) == 2
    ]


def window_ms(trial: TrialHistory) -> float:
    return max((gap_ms for gap_ms, both in races(trial) if both), default=0.0)


def _tested(trial: TrialHistory) -> bool:
    return any(overlapped(trial, run) for run in trial.runs)


def _row(cell: Row) -> WindowRow:
    # A search whose racers never met has not measured a window of zero.
    windows = [found for trial in cell.valid if (found := window_ms(trial)) or _tested(trial)]
    return WindowRow(**vars(cell), window_ms=median_of(windows), windows_ms=windows)


def _across(summary: Summary[WindowRow]) -> WindowSummary:
    keys, fits = summary.axes_but("node_ms"), []
    for arm, cells in grouped(summary.measured, keys).items():
        points = [(cell.node_ms, found) for cell in cells for found in cell.windows_ms]
        line = fit_line([x for x, _ in points], [y for _, y in points])
        if line and any(y for _, y in points):
            fits.append(Fit(dict(zip(keys, arm, strict=True)), **vars(line)))
    return WindowSummary(**vars(summary), fits=fits)


def _conclusion(summary: WindowSummary) -> str:
    sentences = []
    for fit in summary.fits:
        arm = settings_label(fit.arm)
        interval = " (95%: {:.3f} to {:.3f})".format(*fit.slope_ci) if fit.slope_ci else ""
        sentences.append(
            f"{f'With {arm}, two' if arm else 'Two'} approvals both pay when they arrive within "
            f"{fit.slope:.3f}{interval} times the node's time, {fit.intercept:+.1f} ms."
        )
    found = [cell for cell in summary.measured if cell.window_ms is not None]
    for (gate,), cells in grouped(found, ["gate"]).items():
        widest_ms = max(window for cell in cells for window in cell.windows_ms)
        arm = "In the service" if is_service(cells[0]) else gate_phrase(gate).capitalize()
        if not widest_ms:
            sentences.append(f"{arm} there was no gap at which both paid.")
        elif not summary.fits:
            sentences.append(f"{arm}, two approvals {widest_ms:.1f} ms apart both paid.")
    return " ".join(sentences)


def _window(cell: WindowRow) -> str:
    found = cell.windows_ms
    return f"{cell.window_ms:.1f} ({min(found):.1f}–{max(found):.1f})" if found else ""


READING = Reading[WindowRow, WindowSummary](
    tested=_tested,
    untested=NO_OVERLAP,
    row=_row,
    across=_across,
    conclusion=_conclusion,
    columns={"window ms (range)": _window},
)
