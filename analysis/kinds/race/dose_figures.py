"""The figures that set a race beside the window model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.panels import Panel, error_bars, facets
from resumebench.analysis.drawing.section import Section, Table
from resumebench.analysis.kinds.race.results import DOSES, RaceRow, RaceSummary
from resumebench.analysis.labels import outcomes_label, settings_label
from resumebench.analysis.results import grouped
from resumebench.analysis.stats.intervals import show_estimate
from resumebench.analysis.stats.window_model import Arrival, arrivals

_MOST_SERIES = 4  # node times in one panel
_MOST_ARRIVALS = 1_200  # in one panel
_SHADES = {
    "none": ("#E69F00", "#D55E00", "#8F2D0A", "#3D1405"),
    "resumegate": ("#56B4E9", "#0072B2", "#00456E", "#001F33"),
    "remit": ("#5FD0A8", "#009E73", "#006146", "#002E21"),
}


def hover_text(cell: RaceRow, axes: Sequence[str]) -> str:
    saturation = show_estimate(cell.saturation, cell.saturation_ci, 2)
    return (
        f"<b>cell {cell.number}</b> {style.wrapped(cell.label(axes), 60)}<br>"
        f"{cell.mean_emissions:.2f} emissions, saturation {saturation}<br>"
        + outcomes_label(cell.outcomes)
    )


def emission_bars(cells: Sequence[RaceRow], axes: Sequence[str], colour: str) -> dict[str, Any]:
    """The intervals and hover texts of a trace of mean emissions."""
    means = [(c.mean_emissions, [bound * c.racers for bound in c.saturation_ci]) for c in cells]
    texts = [hover_text(cell, axes) for cell in cells]
    return {"error_y": error_bars(means, colour), "hovertext": texts, "hoverinfo": "text"}


def dose_response(cells: Sequence[RaceRow], summary: RaceSummary) -> Section | None:
    axes = summary.axes
    dose = next((key for key in ("jitter_ms", "node_ms") if key in axes), None)
    if not dose:
        return None
    nodes = sorted({cell.node_ms for cell in cells})
    by_node = dose == "jitter_ms" and 1 < len(nodes) <= _MOST_SERIES
    keys = ["gate", "node_ms"] if by_node else ["gate"]
    doses = sorted({cell.keys[dose] for cell in cells})
    # Doses such as 0, 1, 5 and 25 would crowd at one end of a linear axis.
    power = 0.5 if len(doses) > 2 and doses[-1] >= 20 * doses[1] else 1
    x_title = DOSES[dose] + (", √ scale" if power < 1 else "")
    others = summary.axes_but(dose, *keys)
    figure, groups, note = facets(cells, others, x_title, "mean emissions", 260)
    width = doses[-1] ** power or 1
    for panel, group in groups:
        every_series = list(grouped(group, keys).values())
        for number, series in enumerate(every_series):
            first = series[0]
            shade = nodes.index(first.node_ms) if by_node else 1
            colour = _SHADES.get(first.gate, _SHADES["none"])[shade]
            aside = (number - (len(every_series) - 1) / 2) * width / 80
            if model := summary.model_of(first):
                xs = np.linspace(doses[0] ** power, width, 80)
                fixed = {"jitter_ms": first.jitter_ms, "node_ms": first.node_ms}
                ys = [model.emissions(first.racers, **fixed | {dose: x ** (1 / power)}) for x in xs]
                panel.line(None, zip(xs, ys, strict=True), colour, 1.5, hoverinfo="skip")
            dots = [(c.keys[dose] ** power + aside, c.mean_emissions, c.number) for c in series]
            name, marker = style.plain(first.label(keys)), style.gate_marker(first.gate)
            marker["color"] = colour
            panel.markers(name, dots, marker, **emission_bars(series, axes, colour))
        most = max(max(cell.racers, cell.mean_emissions) for cell in group)
        figure.update_yaxes(range=[0, most * 1.08], dtick=1 if most <= 5 else None, **panel.place)
    ticks = doses[:: 1 + len(doses) // 9]
    figure.update_xaxes(tickvals=[tick**power for tick in ticks], ticktext=list(map(str, ticks)))
    caption = "Points are measured means with 95% intervals, set slightly apart to stay legible."
    if summary.models:
        caption += (
            " Curves are the window model: a racer pays if it arrives within node time + W₀ of the "
            "first. W₀ is estimated from this same run, and the curve averages over all offsets, "
            "of which the trials drew a few."
        )
    return Section("dose-response", "Dose and response", caption + note, figure)


def window_fit(cells: Sequence[RaceRow], summary: RaceSummary) -> Section | None:
    if not summary.models:
        return None
    keys, modelled, rows = list(summary.models[0].arm), filter(summary.model_of, cells), []
    figure, groups, note = facets(modelled, keys, "ms after the first racer", DOSES["node_ms"], 170)
    for panel, group in groups:
        model = summary.model_of(group[0])
        assert model
        seen = [(c, arrival) for c in group for trial in c.valid for arrival in arrivals(trial)]
        _draw_arrivals(panel, seen[:: 1 + len(seen) // _MOST_ARRIVALS], model.base_window_ms)
        slope = (
            show_estimate(fit.slope, fit.slope_ci, 3) if (fit := model.fit) else "needs two edges"
        )
        arm = settings_label(model.arm) or "all"
        rows.append([arm, f"{model.base_window_ms:.1f}", model.source, slope])
    caption = (
        "Each mark is a racer other than the first, at the gap by which it was released later; "
        "all racer counts and jitters are pooled, and long runs are thinned. Racers left of the "
        "model's window should pay again, and those right of it should not."
    )
    table = Table(["arm", "W₀ (ms)", "taken from", "slope of edge on node time (95%)"], rows)
    return Section("window", "The window", caption + note, figure, table)


def _draw_arrivals(panel: Panel, seen: Sequence[tuple[RaceRow, Arrival]], base_ms: float) -> None:
    nodes = sorted({cell.node_ms for cell, _ in seen})
    hover = "cell %{customdata}: %{x} ms after the first<extra></extra>"
    for paid, name, outcome in ((True, "paid too", "duplicated"), (False, "did not pay", "once")):
        some = [(cell, arrival.gap_ms) for cell, arrival in seen if arrival.emitted == paid]
        # Steps of the golden ratio spread the marks evenly over their row.
        dots = [
            (round(ms, 2), nodes.index(cell.node_ms) + 0.56 * (n * 0.618 % 1 - 0.5), cell.number)
            for n, (cell, ms) in enumerate(some)
        ]
        marker = style.outcome_marker(outcome, 6) | {"opacity": 0.7}
        panel.markers(name, dots, marker, hovertemplate=hover)
    edges = [(ms + base_ms, y) for n, ms in enumerate(nodes) for y in (n - 0.42, n + 0.42, None)]
    panel.line("the model's window, node time + W₀", edges, style.INK, 2, hoverinfo="x")
    ticks = list(range(0, len(nodes), 1 + len(nodes) // 9))
    labels = [f"{nodes[row]} " for row in ticks]
    panel.figure.update_yaxes(tickvals=ticks, ticktext=labels, showgrid=False, **panel.place)
