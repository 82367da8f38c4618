"""The figures of a growth run: bytes, rows and step time against turns, and the projection."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.panels import Dots, facets
from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.kinds.growth.judge import GrowthRow, show_bytes, steps_ms
from resumebench.analysis.labels import arm_label
from resumebench.analysis.reading import Summary

_MOST_ROWS = 200
_DASHES = {"none": "solid", "remit": "dash", "resumegate": "dot"}


def sections(summary: Summary[GrowthRow]) -> list[Section]:
    if not (cells := summary.measured):
        return []
    stored = _curves(summary, "stored bytes", lambda cell: [(w.turn, w.bytes) for w in cell.curve])
    rows = _curves(summary, "rows", lambda cell: [(w.turn, w.rows) for w in cell.curve])
    steps = _curves(summary, "step (ms)", _step_times).update_yaxes(rangemode="tozero")
    stored.update_xaxes(type="log", minorloglabels="complete")
    stored.update_yaxes(type="log", dtick=1, tickformat="~s", ticksuffix="B")
    bytes_caption = (
        "The bytes of every value in every table. Both axes are logarithmic, so a slope of 2 "
        "means that a chat twice as long stores four times as much."
    )
    steps_caption = "From the answer until the next question is stored: the median over the trials."
    return [
        Section("bytes", "What one chat has stored", bytes_caption, stored),
        _table(cells[:_MOST_ROWS], summary.axes or ["backend"]),
        Section("rows", "Rows", "In all tables.", rows),
        Section("steps", "How long a turn takes", steps_caption, steps),
    ]


def _step_times(cell: GrowthRow) -> Dots:
    return enumerate(np.median(steps_ms(cell.valid), 0).round(2).tolist(), 1)


def _curves(summary: Summary[GrowthRow], y_title: str, dots: Callable[[GrowthRow], Dots]) -> Any:
    keys = summary.axes_but("message_bytes", "gate") or ["backend"]
    figure, groups, _ = facets(summary.measured, keys, "turns", y_title)
    sizes = sorted({cell.message_bytes for _, cells in groups for cell in cells})
    for panel, cells in groups:
        for cell in cells:
            name = f"{show_bytes(cell.message_bytes)} a turn, {arm_label(cell, ['gate'])}"
            colour = style.series_marker(sizes.index(cell.message_bytes))["color"]
            dash = _DASHES.get(cell.gate, "dashdot")
            panel.line(style.plain(name), dots(cell), colour, 2, line_dash=dash)
    return figure.update_yaxes(matches="y")


def _table(cells: Sequence[GrowthRow], axes: Sequence[str]) -> Section:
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
    table = Table(headers, [row(cell) for cell in cells])
    caption = (
        "Exponents are fitted over the last three quarters of the turns. The projection counts "
        "values only, with nothing deleted. On disk, indexes and empty pages come on top."
    )
    return Section("projection", "What it comes to", caption, table=table)
