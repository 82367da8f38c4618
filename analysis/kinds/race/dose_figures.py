"""The figures that set a race beside the window model."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.facets import facets
from resumebench.analysis.drawing.section import Section, Table
from resumebench.analysis.kinds.race.markers import emission_points
from resumebench.analysis.kinds.race.results import DOSES, RaceRow, RaceSummary, WindowModel
from resumebench.analysis.kinds.race.window_figures import estimate
from resumebench.analysis.labels import arm_label
from resumebench.analysis.reading import grouped
from resumebench.analysis.stats.window_model import Arrival, arrivals

_MOST_SERIES = 4  # node times in one panel
_MOST_ARRIVALS = 1_200  # in one panel
_SHADES = {
    "none": ("#E69F00", "#D55E00", "#8F2D0A", "#3D1405"),
    "resumegate": ("#56B4E9", "#0072B2", "#00456E", "#001F33"),
    "remit": ("#5FD0A8", "#009E73", "#006146", "#002E21"),
}


def dose_response(cells: Sequence[RaceRow], summary: RaceSummary) -> Section | None:
    axes = summary.axes
    dose = next((key for key in ("jitter_ms", "node_ms") if key in axes), None)
    if not dose:
        return None
    nodes = sorted({cell.node_ms for cell in cells})
    by_node = dose == "jitter_ms" and 1 < len(nodes) <= _MOST_SERIES
    keys = ["gate", "node_ms"] if by_node else ["gate"]
    titles, groups, note = facets(cells, [key for key in axes if key not in (dose, *keys)])
    doses = sorted({cell.keys[dose] for cell in cells})
    # Doses such as 0, 1, 5 and 25 would crowd at one end of a linear axis.
    power = 0.5 if len(doses) > 2 and doses[-1] >= 20 * doses[1] else 1
    x_title = DOSES[dose] + (", √ scale" if power < 1 else "")
    figure, places = style.panels(titles, x_title, "mean emissions", panel_height=260)
    width = doses[-1] ** power or 1
    for group, place in zip(groups, places, strict=True):
        every_series = list(grouped(group, keys).values())
        for number, series in enumerate(every_series):
            first = series[0]
            shade = nodes.index(first.node_ms) if by_node else 1
            colour = _SHADES.get(first.gate, _SHADES["none"])[shade]
            aside = (number - (len(every_series) - 1) / 2) * width / 80
            if model := summary.model_of(first):
                xs = np.linspace(doses[0] ** power, width, 80)
                held = {"jitter_ms": first.jitter_ms, "node_ms": first.node_ms}
                ys = [model.emissions(first.racers, **held | {dose: x ** (1 / power)}) for x in xs]
                line = {"color": colour, "width": 1.5}
                figure.add_scatter(x=xs, y=ys, mode="lines", line=line, hoverinfo="skip", **place)
            figure.add_scatter(
                x=[cell.keys[dose] ** power + aside for cell in series],
                name=style.plain(arm_label(first, keys)),
                mode="markers",
                **emission_points(series, axes, colour),
                **place,
            )
        most = max(max(cell.racers, cell.mean_emissions) for cell in group)
        figure.update_yaxes(range=[0, most * 1.08], dtick=1 if most <= 5 else None, **place)
    ticks = doses[:: 1 + len(doses) // 9]
    figure.update_xaxes(tickvals=[tick**power for tick in ticks], ticktext=list(map(str, ticks)))
    style.name_each_series_once(figure)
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
    keys = list(summary.models[0].arm)
    titles, groups, note = facets([cell for cell in cells if summary.model_of(cell)], keys)
    figure, places = style.panels(titles, "ms after the first racer", DOSES["node_ms"], 170)
    rows = []
    for title, group, place in zip(titles, groups, places, strict=True):
        model = summary.model_of(group[0])
        assert model
        seen = [(c, arrival) for c in group for trial in c.valid for arrival in arrivals(trial)]
        _draw_arrivals(figure, place, seen[:: 1 + len(seen) // _MOST_ARRIVALS], model)
        fit = model.fit
        slope = estimate(fit.slope, fit.slope_ci, 3) if fit else "needs two edges"
        rows.append([title or "all", f"{model.base_window_ms:.1f}", model.source, slope])
    style.name_each_series_once(figure)
    caption = (
        "Each mark is a racer other than the first, at the gap by which it was released later; "
        "all racer counts and jitters are pooled, and long runs are thinned. Racers left of the "
        "model's window should pay again, and those right of it should not."
    )
    table = Table(["arm", "W₀ (ms)", "taken from", "slope of edge on node time (95%)"], rows)
    return Section("window", "The window", caption + note, figure, table)


def _draw_arrivals(
    figure: Any, place: dict[str, int], seen: Sequence[tuple[RaceRow, Arrival]], model: WindowModel
) -> None:
    nodes = sorted({cell.node_ms for cell, _ in seen})
    for paid, name, outcome in ((True, "paid too", "duplicated"), (False, "did not pay", "once")):
        some = [(cell, arrival) for cell, arrival in seen if arrival.emitted == paid]
        # Steps of the golden ratio spread the marks evenly over their row.
        spread = [0.56 * (n * 0.618 % 1 - 0.5) for n in range(len(some))]
        figure.add_scatter(
            x=[round(arrival.gap_ms, 2) for _, arrival in some],
            y=[nodes.index(c.node_ms) + dy for (c, _), dy in zip(some, spread, strict=True)],
            customdata=[cell.number for cell, _ in some],
            hovertemplate="cell %{customdata}: %{x} ms after the first<extra></extra>",
            name=name,
            mode="markers",
            marker={**style.outcome_marker(outcome), "size": 6, "opacity": 0.7},
            **place,
        )
    figure.add_scatter(
        x=[node_ms + model.base_window_ms for node_ms in nodes for _ in range(3)],
        y=[y for row in range(len(nodes)) for y in (row - 0.42, row + 0.42, None)],
        name="the model's window, node time + W₀",
        mode="lines",
        line={"color": style.INK, "width": 2},
        hoverinfo="x",
        **place,
    )
    ticks = list(range(0, len(nodes), 1 + len(nodes) // 9))
    labels = [f"{nodes[row]} " for row in ticks]
    figure.update_yaxes(tickvals=ticks, ticktext=labels, showgrid=False, **place)
