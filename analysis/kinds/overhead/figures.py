"""The figures of an overhead run: ratios with their intervals, distributions, and the rest."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from resumebench.analysis.drawing import figure_style as style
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
    return [
        Section(
            "ratio",
            "A resume's median time, divided by stock's",
            "Each arm took turns with a stock arm of its own. Stock against stock shows what noise "
            "alone does. Bars are 95% intervals, from resampling whole trials.",
            _ratios(named[:_MOST_ROWS]),
        ),
        Section(
            "latency",
            "How long resumes took",
            "Every sample, without the trip to the ledger. A curve further left is faster.",
            _distributions(named[: style.MOST_PANELS]),
        ),
        Section(
            "costs",
            "Resumes, parks, refusals and database work",
            "Times are in ms, with the ratio to stock below. A refusal is of a second process that "
            "answers while the winner is at work. Statements and commits are for one resume.",
            table=_table([c for _, found in named for c in found], summary.axes or ["gate"]),
        ),
    ]


def _ratios(named: Sequence[tuple[str, list[OverheadRow]]]) -> Any:
    arms = grouped([cell for _, cells in named for cell in cells], ["gate"])
    row_of = {cell.number: row for row, (_, cells) in enumerate(named) for cell in cells}
    height = 130 + len(named) * (18 + 14 * len(arms))
    figure = style.new_figure("p50 ÷ stock's p50", height=height)
    for place, ((gate,), cells) in enumerate(arms.items()):
        ratios = [cell.shown_ratio for cell in cells]
        values, colour = [value for value, _ in ratios], style.gate_colour(gate)
        figure.add_scatter(
            x=values,
            y=[row_of[cell.number] + 0.22 * (place - (len(arms) - 1) / 2) for cell in cells],
            error_x=style.error_bars(values, [ci or (v, v) for v, ci in ratios], colour),
            mode="markers",
            marker={"color": colour, "symbol": style.GATE_SYMBOLS.get(gate, "cross"), "size": 9},
            name="stock against stock" if gate == "none" else style.plain(gate),
            customdata=[cell.number for cell in cells],
            hovertext=[show_ratio(*ratio) for ratio in ratios],
            hoverinfo="text+name",
            showlegend=True,
        )
    # One wide interval may run off the edge, or it would squeeze all others into a point.
    shown = [1, *(cell.shown_ratio[0] for cells in arms.values() for cell in cells)]
    margin = 0.05 + (max(shown) - min(shown)) / 2
    figure.update_xaxes(range=[max(0, min(shown) - margin), max(shown) + margin])
    figure.add_vline(1, line={"color": style.MUTED, "width": 1, "dash": "dot"})
    figure.update_yaxes(
        tickvals=list(range(len(named))),
        ticktext=[style.wrapped(name, 40) for name, _ in named],
        range=[len(named) - 0.5, -0.5],
        showgrid=False,
    )
    return figure


def _distributions(named: Sequence[tuple[str, list[OverheadRow]]]) -> Any:
    figure, places = style.panels([name for name, _ in named], "resume (ms)", "share of resumes")
    for (_, cells), place in zip(named, places, strict=True):
        for cell in cells:
            samples = np.concatenate(samples_ms(cell.valid, "arm", "resume"))
            figure.add_scatter(
                x=np.percentile(samples, _SHARES).round(3).tolist(),
                y=(_SHARES / 100).tolist(),
                mode="lines",
                line={
                    "color": style.gate_colour(cell.gate),
                    "dash": _DASHES.get(cell.gate, "dashdot"),
                },
                name=style.plain(arm_label(cell, ["gate"])),
                hovertemplate="%{y:.1%} within %{x:.2f} ms",
                **place,
            )
    style.name_each_series_once(figure)
    return figure.update_xaxes(type="log", dtick="D2", minorloglabels="complete").update_yaxes(
        tickformat=".0%"
    )


def _table(cells: Sequence[OverheadRow], axes: Sequence[str]) -> Table:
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
    return Table(headers, [row(cell) for cell in cells[: 4 * _MOST_ROWS]])
