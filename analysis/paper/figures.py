"""The figures that set our measurements beside the paper's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.panels import error_bars, facets, new_figure
from resumebench.analysis.drawing.section import Section
from resumebench.analysis.kinds.overhead import OverheadRow
from resumebench.analysis.kinds.race.figures import FITTED
from resumebench.analysis.kinds.race.results import RaceSummary
from resumebench.analysis.kinds.race.window import WindowRow
from resumebench.analysis.paper.claims import races
from resumebench.analysis.paper.claims.latency import published_ratios
from resumebench.analysis.results import Summary, grouped
from resumebench.analysis.run import Published

_GRIDS = {"race": "race", races.LENGTHENED: "race", "dose-response": "dose-response"}
_THEIRS = {"color": style.INK, "symbol": "circle-open", "size": 12, "line": {"width": 1.5}}


def overlays(name: str, summary: Summary[Any], published: Published) -> list[Section]:
    """An experiment's figure with the published points laid over it."""
    if not (cells := summary.measured):
        return []
    if name in _GRIDS and isinstance(summary, RaceSummary):
        return [_saturation(name, summary, published)]
    if name == "window":
        return [_window(cells, published)]
    return [_overhead(cells, published)] if name == "overhead" else []


def _saturation(name: str, summary: RaceSummary, published: Published) -> Section:
    keys, marker = summary.axes_but("jitter_ms"), style.gate_marker(summary.cells[0], 8)
    cells = sorted(summary.measured, key=lambda cell: [cell.keys[key] for key in keys])
    figure, groups, _ = facets(cells, keys, "jitter (ms), √ scale", "saturation", 170)
    jitters = sorted({cell.keys["jitter_ms"] for cell in summary.cells})
    for panel, group in groups:
        if model := summary.model_of(group[0]):
            roots = np.linspace(0, jitters[-1] ** 0.5, 60)
            racers, node_ms = group[0].racers, group[0].node_ms
            curve = [(root, model.emissions(racers, root**2, node_ms) / racers) for root in roots]
            faint = style.translucent(marker["color"], 0.6)
            panel.line(FITTED, curve, faint, 1.2, hoverinfo="skip")
        here = races.ours(group)
        here["node_ms"] *= name != races.LENGTHENED  # that stands for an empty node
        pairs = races.paired(here, races.theirs(published, _GRIDS[name]))
        theirs = zip(pairs.jitter_ms**0.5, pairs.saturation_published, strict=True)
        panel.markers("published", theirs, _THEIRS)
        dots = [(cell.jitter_ms**0.5, cell.saturation, cell.number) for cell in group]
        bars = error_bars([(c.saturation, c.saturation_ci) for c in group], marker["color"])
        panel.markers("measured here", dots, marker, error_y=bars)
    figure.update_xaxes(tickvals=[ms**0.5 for ms in jitters], ticktext=list(map(str, jitters)))
    figure.update_yaxes(range=[0, 1.12], dtick=0.5)
    caption = "The same cells and the same offsets as in the paper. Bars are 95% intervals."
    if name == races.LENGTHENED:
        caption += (
            f" Here the node sleeps for {cells[0].node_ms:g} ms, which is what this machine's "
            "window lacks of the published one. That is our test of an explanation, and not the "
            "paper's experiment."
        )
    return Section("published", "Saturation, published and measured", caption, figure)


def _window(cells: Sequence[WindowRow], published: Published) -> Section:
    figure, panel = new_figure("node time (ms)", "window beyond the node's time (ms)", 340)
    for place, ((backend,), group) in enumerate(grouped(cells, ["backend"]).items()):
        dots = [(cell.node_ms, ms - cell.node_ms) for cell in group for ms in cell.windows_ms]
        panel.markers(f"measured here, {backend}", dots, style.series_marker(place))
    implied_ms = races.published_window_ms(published)
    ends = (0, implied_ms), (max(cell.node_ms for cell in cells), implied_ms)
    panel.line("fitted to the published counts", ends, style.INK, 1.5, line_dash="dash")
    figure.update_yaxes(rangemode="tozero")
    caption = (
        "What a resume itself adds to the window. The line is not a published figure: it is the "
        "value with which our window model best fits the published counts."
    )
    return Section("published", "The window, there and here", caption, figure)


def _overhead(cells: Sequence[OverheadRow], published: Published) -> Section:
    figure, groups, _ = facets(cells, ["backend"], "concurrent runs", "resume p50 ÷ stock", 260)
    levels = sorted({cell.concurrency for cell in cells})
    protocols = ["sequential" if level == 1 else "concurrent" for level in levels]
    lows, highs = np.array([published_ratios(published, protocol) for protocol in protocols]).T
    for panel, group in groups:
        figure.add_bar(
            x=list(range(len(levels))),
            base=list(lows),
            y=list(highs - lows),
            name="published, gate off",
            marker={"color": style.RULE, "line": {"color": style.MUTED, "width": 0.5}},
            legendgroup="published",
            showlegend=panel is groups[0][0],
            hoverinfo="skip",
            **panel.place,
        )
        gates = grouped([cell for cell in group if cell.gate != "none"], ["gate"])
        for number, ((gate,), series) in enumerate(gates.items()):
            aside, marker = 0.2 * (number - (len(gates) - 1) / 2), style.gate_marker(series[0], 8)
            dots = [(levels.index(c.concurrency) + aside, c.p50.ratio, c.number) for c in series]
            bars = error_bars([cell.shown_ratio for cell in series], marker["color"])
            panel.markers(gate, dots, marker, error_y=bars)
    ends = [end for cell in cells for end in cell.p50.ratio_ci or [cell.p50.ratio]]
    figure.update_yaxes(range=[min(*lows, *ends) - 0.05, max(*highs, *ends) + 0.05])
    figure.update_xaxes(tickvals=list(range(len(levels))), ticktext=list(map(str, levels)))
    caption = (
        "The published ranges are for remit's wrapper with its cross-process gate off, which is "
        "remit-unclaimed here. Bars are 95% intervals."
    )
    return Section("published", "Overhead, published and measured", caption, figure)
