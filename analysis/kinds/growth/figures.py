"""The figures of a growth run: bytes, rows and step time against turns, and the projection."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.kinds.growth.judge import GrowthRow, Weighing, show_bytes, steps_ms
from resumebench.analysis.labels import arm_label
from resumebench.analysis.reading import Summary, grouped

_MOST_ROWS = 200
_DASHES = {"none": "solid", "remit": "dash", "resumegate": "dot"}

Curve = tuple[Sequence[float], Sequence[float]]


def sections(summary: Summary[GrowthRow]) -> list[Section]:
    if not (cells := summary.measured):
        return []

    def weighed(amount: Callable[[Weighing], float]) -> Callable[[GrowthRow], Curve]:
        return lambda cell: ([w.turn for w in cell.curve], list(map(amount, cell.curve)))

    def timed(cell: GrowthRow) -> Curve:
        return list(range(1, cell.turns + 1)), np.median(steps_ms(cell.valid), 0).round(2).tolist()

    stored = _curves(summary, "stored bytes", weighed(lambda weighing: weighing.bytes))
    rows = _curves(summary, "rows", weighed(lambda weighing: weighing.rows))
    stored.update_xaxes(type="log", minorloglabels="complete")
    stored.update_yaxes(type="log", dtick=1, tickformat="~s", ticksuffix="B")
    return [
        Section(
            "bytes",
            "What one chat has stored",
            "The bytes of every value in every table. Both axes are logarithmic, so a slope of 2 "
            "means that a chat twice as long stores four times as much.",
            stored,
        ),
        Section(
            "projection",
            "What it comes to",
            "Exponents are fitted over the last three quarters of the turns. The projection counts "
            "values only, with nothing deleted. On disk, indexes and empty pages come on top.",
            table=_table(cells[:_MOST_ROWS], summary.axes or ["backend"]),
        ),
        Section("rows", "Rows", "In all tables.", rows),
        Section(
            "steps",
            "How long a turn takes",
            "From the answer until the next question is stored: the median over the trials.",
            _curves(summary, "step (ms)", timed).update_yaxes(rangemode="tozero"),
        ),
    ]


def _curves(
    summary: Summary[GrowthRow], y_title: str, curve_of: Callable[[GrowthRow], Curve]
) -> Any:
    keys = summary.axes_but("message_bytes", "gate") or ["backend"]
    groups = list(grouped(summary.measured, keys).values())[: style.MOST_PANELS]
    figure, places = style.panels([arm_label(cells[0], keys) for cells in groups], "turns", y_title)
    sizes = sorted({cell.message_bytes for cells in groups for cell in cells})
    for cells, place in zip(groups, places, strict=True):
        for cell in cells:
            name = f"{show_bytes(cell.message_bytes)} a turn, {arm_label(cell, ['gate'])}"
            colour = style.series_marker(sizes.index(cell.message_bytes))["color"]
            xs, ys = curve_of(cell)
            figure.add_scatter(
                x=xs,
                y=ys,
                mode="lines",
                line={"color": colour, "dash": _DASHES.get(cell.gate, "dashdot"), "width": 2},
                name=style.plain(name),
                **place,
            )
    style.name_each_series_once(figure)
    return figure.update_yaxes(matches="y")


def _table(cells: Sequence[GrowthRow], axes: Sequence[str]) -> Table:
    def row(cell: GrowthRow) -> list[Entry | str]:
        exponents = cell.bytes_exponent, cell.message_exponent
        return [
            Entry(arm_label(cell, axes), cell=cell.number),
            Entry(show_bytes(cell.stored_bytes), note=f"{cell.rows:,.0f} rows"),
            show_bytes(cell.disk_bytes),
            *("–" if value is None else f"{value:.2f}" for value in exponents),
            Entry(f"{cell.gate_share:.1%}", note=show_bytes(cell.gate_bytes)),
            Entry(show_bytes(cell.bytes_per_day), note=f"{cell.threads_per_day:,} threads"),
            show_bytes(365 * cell.bytes_per_day),
        ]

    exponents = ["exponent in turns", "in message size"]
    headers = ["arm", "one chat", "on disk", *exponents, "the gate's share", "a day", "a year"]
    return Table(headers, [row(cell) for cell in cells])
