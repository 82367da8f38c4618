"""Kind `window`: the largest measured gap at which both racers emitted, and its line."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.panels import Panel, facets
from resumebench.analysis.drawing.section import Section, Table
from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.kinds.race.results import NO_OVERLAP, overlapped
from resumebench.analysis.labels import capital, settings_label
from resumebench.analysis.results import Row, Summary, grouped
from resumebench.analysis.stats.intervals import Line, fit_line, median_of, show_estimate
from resumebench.analysis.stats.window_model import Arrival

_MOST_SEARCHES = 20  # of one cell, in the figure of searches
_MOST_DOTS = 200  # of one cell, in the fit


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


class WindowRow(Row):
    def add_figures(self) -> None:
        # A search whose racers never met has not measured a window of zero.
        windows = [found for trial in self.valid if (found := window_ms(trial)) or _tested(trial)]
        self.window_ms, self.windows_ms = median_of(windows), windows

    def window(self) -> str:
        found = self.windows_ms
        return f"{self.window_ms:.1f} ({min(found):.1f}–{max(found):.1f})" if found else ""


@dataclass(frozen=True)
class Fit(Line):
    """An arm's line of window on node time."""

    arm: dict[str, Any]


class WindowSummary(Summary[WindowRow]):
    row, untested, tested = WindowRow, NO_OVERLAP, staticmethod(_tested)
    columns = {"window ms (range)": WindowRow.window}

    def add_figures(self) -> None:
        keys, self.fits = self.axes_but("node_ms"), list[Fit]()
        for arm, cells in grouped(self.measured, keys).items():
            points = [(cell.node_ms, found) for cell in cells for found in cell.windows_ms]
            line = fit_line([x for x, _ in points], [y for _, y in points])
            if line and any(y for _, y in points):
                self.fits.append(Fit(**vars(line), arm=dict(zip(keys, arm, strict=True))))

    def sentences(self) -> Iterator[str]:
        for fit in self.fits:
            two = f"With {settings_label(fit.arm)}, two" if fit.arm else "Two"
            interval = " (95%: {:.3f} to {:.3f})".format(*fit.slope_ci) if fit.slope_ci else ""
            yield (
                f"{two} approvals both pay when they arrive within "
                f"{fit.slope:.3f}{interval} times the node's time, {fit.intercept:+.1f} ms."
            )
        searched = [cell for cell in self.measured if cell.windows_ms]
        for (subject, _), cells in grouped(searched, ["subject", "gate"]).items():
            arm, widest_ms = capital(cells[0].guard), max(max(c.windows_ms) for c in cells)
            arm += f" ({subject})" if "subject" in self.axes and subject not in arm else ""
            if not widest_ms:
                yield f"{arm} there was no gap at which both paid."
            elif not self.fits:
                yield f"{arm}, two approvals {widest_ms:.1f} ms apart both paid."


def sections(summary: WindowSummary) -> list[Section]:
    cells = [cell for cell in summary.measured if cell.windows_ms]
    return [_fit(cells, summary), _searches(cells, summary.axes)] if cells else []


def _fit(cells: Sequence[WindowRow], summary: WindowSummary) -> Section:
    others = summary.axes_but("node_ms", "gate")
    figure, groups, note = facets(cells, others, "node time (ms)", "window (ms)", 280)
    fits = {tuple(fit.arm.values()): fit for fit in summary.fits}
    longest_ms = max(cell.node_ms for cell in cells)
    hover = "cell %{customdata}: %{y:.2f} ms<extra></extra>"
    for panel, group in groups:
        panel.diagonal("window = node time", 0, longest_ms)
        for arm, series in grouped(group, summary.axes_but("node_ms")).items():
            marker = style.gate_marker(series[0], 8)
            if arm in fits:
                _draw_line(panel, fits[arm], longest_ms, marker["color"])
            dots = [(c.node_ms, ms, c.number) for c in series for ms in c.windows_ms[:_MOST_DOTS]]
            name = style.plain(series[0].label(["gate"]))
            panel.markers(name, dots, marker, hovertemplate=hover, opacity=0.8)
    caption = "Each point is one search: the widest measured gap at which both racers paid."
    rows = [
        [
            settings_label(fit.arm) or "all",
            show_estimate(fit.slope, fit.slope_ci, 3),
            show_estimate(fit.intercept, fit.intercept_ci, 1),
        ]
        for fit in summary.fits
    ]
    if rows:
        caption += (
            " The line is a least-squares fit, and the band holds every line within the 95% "
            "intervals of its slope and intercept. A slope of 1 means that the step is open to a "
            "second answer for as long as it works."
        )
    table = Table(["arm", "slope (95%)", "intercept, ms (95%)"], rows) if rows else None
    return Section("window", "Window against node time", caption + note, figure, table)


def _draw_line(panel: Panel, fit: Fit, end_ms: float, colour: str) -> None:
    if fit.slope_ci and fit.intercept_ci:
        (low, high), (flat, steep) = fit.intercept_ci, fit.slope_ci
        band = (0, low), (end_ms, low + flat * end_ms), (end_ms, high + steep * end_ms), (0, high)
        shade = style.translucent(colour, 0.12)
        panel.line(None, band, colour, 0, fill="toself", fillcolor=shade, hoverinfo="skip")
    ends = (0, fit.intercept), (end_ms, fit.intercept + fit.slope * end_ms)
    panel.line("line fitted to these searches", ends, colour, 1.5, hoverinfo="skip")


def _searches(cells: Sequence[WindowRow], axes: Sequence[str]) -> Section:
    # A cell with no window has nothing but races at no gap.
    shown = [cell for cell in cells if any(cell.windows_ms)] or cells
    figure, groups, note = facets(shown, axes, "measured gap (ms)", "repetition", 130)
    hover = "repetition %{y}: %{x:.2f} ms apart<extra></extra>"
    for panel, (cell,) in groups:
        searches = cell.valid[:_MOST_SEARCHES]
        seen = [(trial.rep, race) for trial in searches for race in races(trial)]
        for both, name, outcome in ((True, "both paid", "duplicated"), (False, "one paid", "once")):
            dots = [(race.gap_ms, rep, cell.number) for rep, race in seen if race.emitted == both]
            marker = style.outcome_marker(outcome) | {"opacity": 0.75}
            panel.markers(name, dots, marker, hovertemplate=hover)
        gaps = [race.gap_ms for _, race in seen if race.gap_ms >= min(cell.windows_ms) / 2]
        margin = (max(gaps) - min(gaps)) / 15 + 0.1
        figure.update_xaxes(range=[min(gaps) - margin, max(gaps) + margin], **panel.place)
        figure.update_yaxes(dtick=1 + len(searches) // 6, **panel.place)
    caption = (
        "Each search staggers two racers and closes in on the edge. A panel shows the gaps from "
        "half its narrowest window up. Where the two marks mingle, the edge moved between probes."
    )
    return Section("probes", "The probes", caption + note, figure)
