"""The figures of a race."""

import itertools
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.panels import Panel, error_bars, facets, new_figure
from resumebench.analysis.drawing.pivot import grid
from resumebench.analysis.drawing.section import Section, Table
from resumebench.analysis.kinds.race.results import DOSES, RaceRow, RaceSummary
from resumebench.analysis.labels import outcomes_label, settings_label, spaced
from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.results import Row, grouped
from resumebench.analysis.stats.intervals import show_estimate
from resumebench.analysis.stats.window_model import Arrival, arrivals

_MOST_SERIES = 4  # node times in one panel
_MOST_ARRIVALS = 1_200  # in one panel
_MOST_BARS = 48
_MOST_LABELLED_SQUARES = 12  # along one side of a heat map
FITTED = "curves: window model, fitted to these trials"
_UNTESTED = "once, but no racers overlapped"


def sections(summary: RaceSummary) -> Iterator[Section]:
    cells, axes = summary.measured, summary.axes
    yield _gates(summary.cells, axes)
    # With one number of racers and a dose to show instead, each panel would have one point.
    if "racers" in axes or not DOSES.keys() & axes:
        yield _against_racers(cells, axes)
    if "jitter_ms" in axes or "node_ms" in axes:
        yield _dose_response(cells, summary)
    if DOSES.keys() & axes:
        yield _heat_map(cells, axes)
    if summary.models:
        yield _window_fit(cells, summary)


def _endings(cell: Row) -> dict[str, int]:
    once = cell.outcomes[Outcome.ONCE]
    untested = min(len(cell.valid) - cell.tested_trials, once)
    return {**dict[str, int](cell.outcomes.items()), "once": once - untested, _UNTESTED: untested}


def _gates(cells: Sequence[Row], axes: Sequence[str]) -> Section:
    keys = [*(key for key in axes if key not in (*DOSES, "gate")), "gate"]
    # Arms that differ only in their gate stand together.
    ran = [c for peers in grouped(cells, keys[:-1]).values() for c in peers if c.trials]
    by_cell = pd.DataFrame(map(_endings, ran), [c.number for c in ran]).fillna(0).astype(int)
    arms = by_cell.groupby(np.array([cell.label(keys) for cell in ran]), sort=False)
    shown, examples = arms.sum().head(_MOST_BARS), arms.idxmax().head(_MOST_BARS)
    labels, totals = [style.wrapped(label, 44) + " " for label in shown.index], shown.sum(axis=1)
    figure, _ = new_figure("share of trials", height=96 + 42 * len(shown))
    for name, colour in {**style.OUTCOME_COLOURS, _UNTESTED: "#c3d3e2"}.items():
        if name not in shown or not (counts := shown[name]).any():
            continue
        figure.add_bar(
            name=(words := spaced(name)),
            orientation="h",
            y=list(range(len(shown))),
            x=list(counts / totals),
            text=[f"{count:,} {words.partition(',')[0]}" for count in counts],
            hovertext=[f"{n:,} of {of:,}: {words}" for n, of in zip(counts, totals, strict=True)],
            hoverinfo="text",
            customdata=list(examples[name]),
            marker={"color": colour, "line": {"color": "white", "width": 1}},
            textposition="inside",
            insidetextanchor="middle",
            textangle=0,
            textfont_color=style.INK if name == _UNTESTED else "white",
        )
    figure.update_layout(barmode="stack", bargap=0.25, legend_traceorder="normal")
    figure.update_layout(uniformtext={"mode": "hide", "minsize": 11})
    figure.update_xaxes(tickformat=".0%", range=[0, 1])
    figure.update_yaxes(tickvals=list(range(len(shown))), ticktext=labels, autorange="reversed")
    caption = "How each arm's trials ended."
    if pooled := [key for key in axes if key in DOSES]:
        caption += f" A bar adds up all values of {', '.join(pooled)}; later figures part them."
    if len(shown) < len(arms):
        caption += f" These are the first {len(shown)} of {len(arms):,} arms."
    title = "Gate against no gate" if "gate" in axes else "How the trials ended"
    return Section("gates", title, caption, figure)


def _against_racers(cells: Sequence[RaceRow], axes: Sequence[str]) -> Section:
    keys = [key for key in axes if key not in ("racers", "gate")]
    figure, groups, note = facets(cells, keys, "racers", "mean emissions", 190)
    racers = sorted({cell.racers for cell in cells})
    most = max(racers[-1], *(cell.mean_emissions for cell in cells))
    gates = list(dict.fromkeys(cell.gate for cell in cells))
    for panel, group in groups:
        panel.diagonal("every racer pays", 1, most)
        for (gate,), series in grouped(group, ["gate"]).items():
            series = sorted(series, key=lambda cell: cell.racers)
            aside = (gates.index(gate) - (len(gates) - 1) / 2) * most / 70
            dots = [(cell.racers + aside, cell.mean_emissions, cell.number) for cell in series]
            name, marker = style.plain(series[0].label(["gate"])), style.gate_marker(series[0])
            bars = _emission_bars(series, axes, marker["color"])
            panel.markers(name, dots, marker, mode="lines+markers", line_width=1.5, **bars)
    figure.update_xaxes(range=[0.5, most * 1.06], tickvals=racers if len(racers) <= 8 else None)
    figure.update_yaxes(range=[0, most * 1.08], dtick=1 if most <= 5 else None)
    caption = (
        "How often the approved step fired, with 95% intervals over trials. It should fire once, "
        "however many workers answer."
    )
    return Section("emissions", "Emissions against racers", caption + note, figure)


def _heat_map(cells: Sequence[RaceRow], axes: Sequence[str]) -> Section:
    across = "node_ms" if "node_ms" in axes and "jitter_ms" not in axes else "jitter_ms"
    up = "racers" if "racers" in axes or across == "node_ms" else "node_ms"
    keys = [key for key in axes if key not in (across, up)]
    xs, ys = (sorted({cell.keys[key] for cell in cells}) for key in (across, up))
    height = max(60, min(240, 36 * len(ys)))
    figure, groups, note = facets(cells, keys, DOSES[across], DOSES[up], height)
    small = max(len(xs), len(ys)) <= _MOST_LABELLED_SQUARES
    for panel, group in groups:
        rows = grid(((c.keys[up], c.keys[across], c) for c in group), ys, xs).to_numpy()
        figure.add_heatmap(
            x=list(map(str, xs)),
            y=list(map(str, ys)),
            z=[[cell and _extra_share(cell) for cell in row] for row in rows],
            text=[[f"{cell.saturation:.2f}" if cell else "" for cell in row] for row in rows],
            texttemplate="%{text}" if small else None,
            textfont_size=12 if len(xs) <= 6 else 9,
            hovertext=[[c and _hover_text(c, axes) for c in row] for row in rows],
            hoverinfo="text",
            hoverongaps=False,
            customdata=[[cell and cell.number for cell in row] for row in rows],
            coloraxis="coloraxis",
            xgap=2 * small,
            ygap=2 * small,
            **panel.place,
        )
    bare: dict[str, Any] = {"type": "category", "showgrid": False, "showline": False, "ticks": ""}
    figure.update_xaxes(**bare).update_yaxes(**bare)
    figure.update_coloraxes(
        cmin=0,
        cmax=1,
        colorscale=[[0, "#edf3f8"], [0.001, "#fdf0e4"], [0.5, "#f0a868"], [1, "#b84a00"]],
        colorbar={"thickness": 10, "outlinewidth": 0, "lenmode": "pixels", "len": 130},
        colorbar_tickvals=[0, 1],
        colorbar_ticktext=["paid once", "every racer paid"],
    )
    caption = (
        "Each number is saturation: mean emissions divided by racers, so 1/k is one payment. The "
        "shade is the share of the other k − 1 racers that paid as well."
    )
    return Section("saturation", "Saturation", caption + note, figure)


def _extra_share(cell: RaceRow) -> float:
    return max(0, cell.mean_emissions - 1) / max(1, cell.racers - 1)


def _hover_text(cell: RaceRow, axes: Sequence[str]) -> str:
    saturation = show_estimate(cell.saturation, cell.saturation_ci, 2)
    return (
        f"<b>cell {cell.number}</b> {style.wrapped(cell.label(axes), 60)}<br>"
        f"{cell.mean_emissions:.2f} emissions, saturation {saturation}<br>"
        + outcomes_label(cell.outcomes)
    )


def _emission_bars(cells: Sequence[RaceRow], axes: Sequence[str], colour: str) -> dict[str, Any]:
    """The intervals and hover texts of a trace of mean emissions."""
    means = [(c.mean_emissions, [bound * c.racers for bound in c.saturation_ci]) for c in cells]
    texts = [_hover_text(cell, axes) for cell in cells]
    return {"error_y": error_bars(means, colour), "hovertext": texts, "hoverinfo": "text"}


def _dose_response(cells: Sequence[RaceRow], summary: RaceSummary) -> Section:
    axes, dose = summary.axes, "jitter_ms" if "jitter_ms" in summary.axes else "node_ms"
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
            marker, shade = style.gate_marker(first), nodes.index(first.node_ms) if by_node else 1
            colour = marker["color"] = style.shaded(marker["color"], shade)
            aside = (number - (len(every_series) - 1) / 2) * width / 80
            if model := summary.model_of(first):
                xs = np.linspace(doses[0] ** power, width, 80)
                fixed = {"jitter_ms": first.jitter_ms, "node_ms": first.node_ms}
                ys = [model.emissions(first.racers, **fixed | {dose: x ** (1 / power)}) for x in xs]
                panel.line(
                    FITTED, zip(xs, ys, strict=True), colour, 1.5, hoverinfo="skip", legendrank=2000
                )
            dots = [(c.keys[dose] ** power + aside, c.mean_emissions, c.number) for c in series]
            bars = _emission_bars(series, axes, colour)
            panel.markers(style.plain(first.label(keys)), dots, marker, **bars)
        most = max(max(cell.racers, cell.mean_emissions) for cell in group)
        figure.update_yaxes(range=[0, most * 1.08], dtick=1 if most <= 5 else None, **panel.place)
    ticks = doses[:: 1 + len(doses) // 9]
    figure.update_xaxes(tickvals=[tick**power for tick in ticks], ticktext=list(map(str, ticks)))
    caption = "Points are measured means with 95% intervals, set slightly apart to stay legible."
    if summary.models:
        caption += (
            " Curves are the window model: a racer pays if it arrives within node time + W₀ of the "
            "first. W₀ is fitted to this same run, and the curve averages over all offsets, "
            "of which the trials drew a few."
        )
    return Section("dose-response", "Dose and response", caption + note, figure)


def _window_fit(cells: Sequence[RaceRow], summary: RaceSummary) -> Section:
    keys, modelled, rows = list(summary.models[0].arm), filter(summary.model_of, cells), []
    figure, groups, note = facets(modelled, keys, "ms after the first racer", DOSES["node_ms"], 170)
    for panel, group in groups:
        model = summary.model_of(group[0])
        assert model
        _draw_arrivals(panel, _some_arrivals(group), model.base_window_ms)
        fit = model.fit
        slope = show_estimate(fit.slope, fit.slope_ci, 3) if fit else "needs two edges"
        arm = settings_label(model.arm) or "all"
        rows.append([arm, f"{model.base_window_ms:.1f}", model.source, slope])
    caption = (
        "Each mark is a racer other than the first, at the gap by which it was released later; "
        "all racer counts and jitters are pooled, and long runs are thinned. Racers left of the "
        "model's window should pay again, and those right of it should not."
    )
    table = Table(["arm", "W₀ (ms)", "taken from", "slope of edge on node time (95%)"], rows)
    return Section("window", "The window", caption + note, figure, table)


def _some_arrivals(cells: Sequence[RaceRow]) -> list[tuple[RaceRow, Arrival]]:
    step = 1 + sum((cell.racers - 1) * len(cell.valid) for cell in cells) // _MOST_ARRIVALS
    seen = ((cell, arrival) for cell in cells for t in cell.valid for arrival in arrivals(t))
    return list(itertools.islice(seen, 0, None, step))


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
    panel.line("node time + W₀, fitted to these trials", edges, style.INK, 2, hoverinfo="x")
    ticks = list(range(0, len(nodes), 1 + len(nodes) // 9))
    labels = [f"{nodes[row]} " for row in ticks]
    panel.figure.update_yaxes(tickvals=ticks, ticktext=labels, showgrid=False, **panel.place)
