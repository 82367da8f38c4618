"""The figures of a window search."""

from collections.abc import Sequence
from typing import Any

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.facets import facets
from resumebench.analysis.drawing.section import Section, Table
from resumebench.analysis.kinds.race.window import Fit, WindowRow, WindowSummary, races
from resumebench.analysis.labels import arm_label, settings_label
from resumebench.analysis.reading import grouped

_MOST_SEARCHES = 20  # of one cell, in the figure of searches
_MOST_POINTS = 200  # of one cell, in the fit


def sections(summary: WindowSummary) -> list[Section]:
    cells = [cell for cell in summary.measured if cell.windows_ms]
    return [_fit(cells, summary), _searches(cells, summary.axes)] if cells else []


def estimate(value: float, interval: Sequence[float] | None, digits: int) -> str:
    bounds = f" ({interval[0]:.{digits}f} to {interval[1]:.{digits}f})" if interval else ""
    return f"{value:.{digits}f}{bounds}"


def _fit(cells: Sequence[WindowRow], summary: WindowSummary) -> Section:
    keys = summary.axes_but("node_ms")
    titles, groups, note = facets(cells, [key for key in keys if key != "gate"])
    figure, places = style.panels(titles, "node time (ms)", "window (ms)", panel_height=280)
    fits = {tuple(fit.arm.values()): fit for fit in summary.fits}
    longest_ms = max(cell.node_ms for cell in cells)
    for group, place in zip(groups, places, strict=True):
        figure.add_scatter(**style.diagonal(0, longest_ms, "window = node time"), **place)
        for arm, series in grouped(group, keys).items():
            gate = series[0].gate
            colour = style.gate_colour(gate)
            if arm in fits:
                _draw_line(figure, place, fits[arm], longest_ms, colour)
            points = [(c, found) for c in series for found in c.windows_ms[:_MOST_POINTS]]
            figure.add_scatter(
                x=[cell.node_ms for cell, _ in points],
                y=[found for _, found in points],
                customdata=[cell.number for cell, _ in points],
                hovertemplate="cell %{customdata}: %{y:.2f} ms<extra></extra>",
                name=style.plain(arm_label(series[0], ["gate"])),
                mode="markers",
                marker={"color": colour, "symbol": style.GATE_SYMBOLS.get(gate), "size": 8},
                opacity=0.8,
                **place,
            )
    style.name_each_series_once(figure)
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


def _draw_line(figure: Any, place: dict[str, int], fit: Fit, end_ms: float, colour: str) -> None:
    line = {"mode": "lines", "hoverinfo": "skip", **place}
    if fit.slope_ci and fit.intercept_ci:
        (low, high), (flat, steep) = fit.intercept_ci, fit.slope_ci
        figure.add_scatter(
            x=[0, end_ms, end_ms, 0],
            y=[low, low + flat * end_ms, high + steep * end_ms, high],
            fill="toself",
            fillcolor=style.translucent(colour, 0.12),
            line_width=0,
            **line,
        )
    ys = [fit.intercept, fit.intercept + fit.slope * end_ms]
    figure.add_scatter(x=[0, end_ms], y=ys, line={"color": colour, "width": 1.5}, **line)


def _searches(cells: Sequence[WindowRow], axes: Sequence[str]) -> Section:
    # A cell with no window has nothing but races at no gap.
    titles, groups, note = facets([cell for cell in cells if any(cell.windows_ms)] or cells, axes)
    figure, places = style.panels(titles, "measured gap (ms)", "repetition", 130)
    for (cell,), place in zip(groups, places, strict=True):
        searches = cell.valid[:_MOST_SEARCHES]
        seen = [(trial.rep, race) for trial in searches for race in races(trial)]
        for both, name, outcome in ((True, "both paid", "duplicated"), (False, "one paid", "once")):
            some = [(rep, race.gap_ms) for rep, race in seen if race.emitted == both]
            figure.add_scatter(
                x=[gap_ms for _, gap_ms in some],
                y=[rep for rep, _ in some],
                customdata=[cell.number] * len(some),
                hovertemplate="repetition %{y}: %{x:.2f} ms apart<extra></extra>",
                name=name,
                mode="markers",
                marker={**style.outcome_marker(outcome), "opacity": 0.75},
                **place,
            )
        gaps = [race.gap_ms for _, race in seen if race.gap_ms >= min(cell.windows_ms) / 2]
        margin = (max(gaps) - min(gaps)) / 15 + 0.1
        figure.update_xaxes(range=[min(gaps) - margin, max(gaps) + margin], **place)
        figure.update_yaxes(dtick=1 + len(searches) // 6, **place)
    style.name_each_series_once(figure)
    caption = (
        "Each search staggers two racers and closes in on the edge. A panel shows the gaps from "
        "half its narrowest window up. Where the two marks mingle, the edge moved between probes."
    )
    return Section("probes", "The probes", caption + note, figure)
