"""The figures of an overhead run: ratios with their intervals, distributions, and the rest."""

from collections.abc import Sequence

import numpy as np

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.panels import error_bars, facets, label_rows, new_figure
from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.kinds.overhead.judge import OverheadRow, is_stock, samples_ms
from resumebench.analysis.labels import arm_label
from resumebench.analysis.reading import Summary, grouped
from resumebench.analysis.stats.latency import show_ms, show_ratio

_SHARES = np.linspace(0, 100, 201)
_MOST_ROWS = 48
_DASHES = {"none": "dot", "remit": "dash", "resumegate": "solid"}


def sections(summary: Summary[OverheadRow]) -> list[Section]:
    if not (cells := summary.measured):
        return []
    settings = summary.axes_but("gate") or ["backend"]
    groups = sorted(grouped(cells, settings).items())
    named = [(arm_label(found[0], settings), found) for _, found in groups]
    cells, axes = [cell for _, found in named for cell in found], summary.axes or ["gate"]
    return [_ratios(named[:_MOST_ROWS]), _distributions(cells, settings), _table(cells, axes)]


def _ratios(named: Sequence[tuple[str, list[OverheadRow]]]) -> Section:
    arms = grouped([cell for _, cells in named for cell in cells], ["gate"])
    row_of = {cell.number: row for row, (_, cells) in enumerate(named) for cell in cells}
    height = 130 + len(named) * (18 + 14 * len(arms))
    figure, panel = new_figure("p50 ÷ stock's p50", height=height)
    for place, ((gate,), cells) in enumerate(arms.items()):
        ratios, marker = [cell.shown_ratio for cell in cells], style.gate_marker(gate)
        aside = 0.22 * (place - (len(arms) - 1) / 2)
        dots = [(c.shown_ratio[0], row_of[c.number] + aside, c.number) for c in cells]
        name = "stock against stock" if gate == "none" else style.plain(gate)
        hover = {"hovertext": [show_ratio(*ratio) for ratio in ratios], "hoverinfo": "text+name"}
        panel.markers(name, dots, marker, error_x=error_bars(ratios, marker["color"]), **hover)
    # One wide interval may run off the edge, or it would squeeze all others into a point.
    shown = [1, *(cell.shown_ratio[0] for cells in arms.values() for cell in cells)]
    margin = 0.05 + (max(shown) - min(shown)) / 2
    figure.update_xaxes(range=[max(0, min(shown) - margin), max(shown) + margin])
    figure.add_vline(1, line={"color": style.MUTED, "width": 1, "dash": "dot"})
    label_rows(figure, [name for name, _ in named], 40)
    caption = (
        "Each arm took turns with a stock arm of its own. Stock against stock shows what noise "
        "alone does. Bars are 95% intervals, from resampling whole trials."
    )
    return Section("ratio", "A resume's median time, divided by stock's", caption, figure)


def _distributions(cells: Sequence[OverheadRow], settings: Sequence[str]) -> Section:
    figure, groups, note = facets(cells, settings, "resume (ms)", "share of resumes")
    hover = "%{y:.1%} within %{x:.2f} ms"
    for panel, group in groups:
        for cell in group:
            samples = np.concatenate(samples_ms(cell.valid, "arm", "resume"))
            dots = np.column_stack([np.percentile(samples, _SHARES).round(3), _SHARES / 100])
            name, dash = style.plain(arm_label(cell, ["gate"])), _DASHES.get(cell.gate, "dashdot")
            colour = style.gate_marker(cell.gate)["color"]
            panel.line(name, dots.tolist(), colour, 2, line_dash=dash, hovertemplate=hover)
    figure.update_xaxes(type="log", dtick="D2", minorloglabels="complete")
    figure.update_yaxes(tickformat=".0%")
    caption = "Every sample, without the trip to the ledger. A curve further left is faster."
    return Section("latency", "How long resumes took", caption + note, figure)


def _table(cells: Sequence[OverheadRow], axes: Sequence[str]) -> Section:
    def row(cell: OverheadRow) -> list[Entry | str]:
        counts = cell.statements_per_resume, cell.commits_per_resume
        return [
            Entry(arm_label(cell, axes), cell=cell.number),
            *(
                Entry(show_ms(t.ms), note="" if is_stock(cell) else show_ratio(t.ratio, t.ratio_ci))
                for t in (cell.p50, cell.p95, cell.p99, cell.park_p50)
            ),
            "–" if cell.refusal_p50_ms is None else show_ms(cell.refusal_p50_ms),
            *("–" if count is None else str(count) for count in counts),
        ]

    headers = ["arm", "p50", "p95", "p99", "park p50", "refusal", "statements", "commits"]
    table = Table(headers, [row(cell) for cell in cells[: 4 * _MOST_ROWS]])
    caption = (
        "Times are in ms, with the ratio to stock below. A refusal is of a second process that "
        "answers while the winner is at work. Statements and commits are for one resume."
    )
    return Section("costs", "Resumes, parks, refusals and database work", caption, table=table)
