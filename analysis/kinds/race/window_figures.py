"""The figures of a window search."""

from collections.abc import Sequence

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.panels import Panel, facets
from resumebench.analysis.drawing.section import Section, Table
from resumebench.analysis.kinds.race.window import Fit, WindowRow, WindowSummary, races
from resumebench.analysis.labels import arm_label, settings_label
from resumebench.analysis.reading import grouped

_MOST_SEARCHES = 20  # of one cell, in the figure of searches
_MOST_DOTS = 200  # of one cell, in the fit


def sections(summary: WindowSummary) -> list[Section]:
    cells = [cell for cell in summary.measured if cell.windows_ms]
    return [_fit(cells, summary), _searches(cells, summary.axes)] if cells else []


def estimate(value: float, interval: Sequence[float] | None, digits: int) -> str:
    bounds = f" ({interval[0]:.{digits}f} to {interval[1]:.{digits}f})" if interval else ""
    return f"{value:.{digits}f}{bounds}"


def _fit(cells: Sequence[WindowRow], summary: WindowSummary) -> Section:
    others = summary.axes_but("node_ms", "gate")
    figure, groups, note = facets(cells, others, "node time (ms)", "window (ms)", 280)
    fits = {tuple(fit.arm.values()): fit for fit in summary.fits}
    longest_ms = max(cell.node_ms for cell in cells)
    hover = "cell %{customdata}: %{y:.2f} ms<extra></extra>"
    for panel, group in groups:
        panel.diagonal("window = node time", 0, longest_ms)
        for arm, series in grouped(group, summary.axes_but("node_ms")).items():
            marker = style.gate_marker(series[0].gate, 8)
            if arm in fits:
                _draw_line(panel, fits[arm], longest_ms, marker["color"])
            dots = [(c.node_ms, ms, c.number) for c in series for ms in c.windows_ms[:_MOST_DOTS]]
            name = style.plain(arm_label(series[0], ["gate"]))
            panel.markers(name, dots, marker, hovertemplate=hover, opacity=0.8)
    caption = "Each point is one search: the widest measured gap at which both racers paid."
    rows = [
        [
            settings_label(fit.arm) or "all",
            estimate(fit.slope, fit.slope_ci, 3),
            estimate(fit.intercept, fit.intercept_ci, 1),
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
    panel.line(None, ends, colour, 1.5, hoverinfo="skip")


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
