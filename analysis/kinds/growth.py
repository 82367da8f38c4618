"""Kind `growth`: what one chat stores, how fast that rises, and what it comes to in a day."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.panels import Dots, facets
from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.measures import Growth
from resumebench.analysis.results import Key, Row, Summary, grouped
from resumebench.analysis.stats import latency
from resumebench.analysis.stats.intervals import fit_line

# Of the turns: the early ones that no fit uses, and the late ones that are timed.
_EDGE_SHARE = 0.25


def show_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5 or unit == "TB":
            break
        count /= 1000
    return f"{count:,.0f} {unit}" if count >= 10 or unit == "B" else f"{count:.1f} {unit}"


def exponent(xs: Iterable[float], ys: Iterable[float]) -> float | None:
    """The slope on logarithmic axes."""
    points = [(math.log(x), math.log(y)) for x, y in zip(xs, ys, strict=True) if y > 0]
    line = fit_line([x for x, _ in points], [y for _, y in points])
    return line.slope if line else None


def _show(exponent: float | None) -> str:
    return "–" if exponent is None else f"{exponent:.2f}"


class GrowthRow(Row):
    turns, message_bytes, threads_per_day = Key[int](), Key[int](), Key[int]()

    def add_figures(self) -> None:
        curve, edge = self._curve(), math.ceil(_EDGE_SHARE * self.turns)
        fitted, last = curve[curve.turn >= edge], curve.to_dict("records")[-1]
        early, late = list(self.steps_ms()[:, :edge]), list(self.steps_ms()[:, -edge:])
        self.stored_bytes: float = last["bytes"]
        self.rows: float = last["rows"]
        self.disk_bytes: float = last["disk_bytes"]
        self.gate_bytes: float = last["gate_bytes"]
        self.gate_share = self.gate_bytes / max(1, self.stored_bytes)
        self.bytes_exponent = exponent(fitted.turn, fitted.bytes)
        self.rows_exponent = exponent(fitted.turn, fitted.rows)
        self.message_exponent: float | None = None  # it takes several cells
        self.bytes_per_day = self.stored_bytes * self.threads_per_day
        self.early_step_p50_ms = latency.percentile(early, 50)
        self.step_p50_ms = latency.percentile(late, 50)
        self.step_p50_ms_ci = latency.percentile_interval(late, 50)
        self.curve = curve

    def steps_ms(self) -> latency.Samples:
        """A row for each trial, a column for each turn."""
        return latency.in_ms([Growth.of(trial).step_us for trial in self.valid])

    def _curve(self) -> pd.DataFrame:
        """The median trial at each weighing, less what an empty store has (its migrations, say).
        A gate's tables are those named after it."""
        empty, prefix = Growth.of(self.valid[0]).empty, self.gate.partition(".py")[0]
        weighings = pd.DataFrame(
            {
                "turn": one.turn,
                "bytes": sum(one.bytes.values()) - sum(empty.bytes.values()),
                "rows": sum(one.rows.values()) - sum(empty.rows.values()),
                "disk_bytes": one.disk_bytes,
                "gate_bytes": sum(n for name, n in one.bytes.items() if name.startswith(prefix)),
            }
            for trial in self.valid
            for one in Growth.of(trial).weighings
        )
        return weighings.groupby("turn", as_index=False).median().convert_dtypes()


class GrowthSummary(Summary[GrowthRow]):
    row = GrowthRow
    blanks = dict.fromkeys(["stored_bytes", "rows", "bytes_exponent", "step_p50_ms"])
    columns = {
        "stored": lambda cell: show_bytes(cell.stored_bytes),
        "power": lambda cell: _show(cell.bytes_exponent),
        "gate's": lambda cell: f"{cell.gate_share:.1%}",
        "step ms": lambda cell: latency.show_ms(cell.step_p50_ms),
    }

    def add_figures(self) -> None:
        for cells in grouped(self.measured, self.axes_but("message_bytes")).values():
            slope = exponent([c.message_bytes for c in cells], [c.stored_bytes for c in cells])
            for cell in cells:
                cell.message_exponent = slope

    def sentences(self) -> Iterator[str]:
        yield self.violations()
        keys = ["backend", "subject"] if "subject" in self.axes else ["backend"]
        for place, cells in grouped(self.measured, keys).items():
            cell = max(cells, key=lambda c: (c.turns * c.message_bytes, c.gate == "none"))
            yield (
                f"On {' with '.join(place)} {cell.guard}, a chat of {cell.turns:,} turns of "
                f"{show_bytes(cell.message_bytes)} stores {show_bytes(cell.stored_bytes)}, rising "
                f"as turns to the power {_show(cell.bytes_exponent)}; {cell.threads_per_day:,} "
                f"such threads a day add {show_bytes(cell.bytes_per_day)} a day."
            )
        for (gate,), cells in grouped(self.measured, ["gate"]).items():
            if gate != "none":
                share = max(cell.gate_share for cell in cells)
                yield f"The tables of {gate} hold at most {share:.1%} of the bytes."


def sections(summary: GrowthSummary) -> Iterator[Section]:
    stored = _curves(summary, "stored bytes", lambda cell: cell.curve[["turn", "bytes"]].values)
    stored.update_xaxes(type="log", minorloglabels="complete")
    stored.update_yaxes(type="log", dtick=1, tickformat="~s", ticksuffix="B")
    caption = (
        "The bytes of every value in every table. Both axes are logarithmic, so a slope of 2 "
        "means that a chat twice as long stores four times as much."
    )
    yield Section("bytes", "What one chat has stored", caption, stored)
    caption = (
        "Exponents are fitted over the last three quarters of the turns. The projection counts "
        "values only, with nothing deleted. On disk, indexes and empty pages come on top."
    )
    table = Table.of(_projection(cell, summary.axes or ["backend"]) for cell in summary.measured)
    yield Section("projection", "What it comes to", caption, table=table)
    rows = _curves(summary, "rows", lambda cell: cell.curve[["turn", "rows"]].values)
    yield Section("rows", "Rows", "In all tables.", rows)
    steps = _curves(summary, "step (ms)", _step_times).update_yaxes(rangemode="tozero")
    caption = "From the answer until the next question is stored: the median over the trials."
    yield Section("steps", "How long a turn takes", caption, steps)


def _step_times(cell: GrowthRow) -> Dots:
    return enumerate(np.median(cell.steps_ms(), 0).round(2).tolist(), 1)


def _curves(summary: GrowthSummary, y_title: str, dots: Callable[[GrowthRow], Dots]) -> Any:
    keys = summary.axes_but("message_bytes", "gate") or ["backend"]
    figure, groups, _ = facets(summary.measured, keys, "turns", y_title)
    sizes = sorted({cell.message_bytes for _, cells in groups for cell in cells})
    for panel, cells in groups:
        for cell in cells:
            name = f"{show_bytes(cell.message_bytes)} a turn, {cell.label(['gate'])}"
            colour = style.series_marker(sizes.index(cell.message_bytes))["color"]
            panel.line(style.plain(name), dots(cell), colour, 2, line_dash=style.gate_dash(cell))
    return figure.update_yaxes(matches="y")


def _projection(cell: GrowthRow, axes: Sequence[str]) -> dict[str, Entry | str]:
    return {
        "arm": Entry(cell.label(axes), cell=cell.number),
        "one chat": Entry(show_bytes(cell.stored_bytes), note=f"{cell.rows:,.0f} rows"),
        "on disk": show_bytes(cell.disk_bytes),
        "exponent in turns": _show(cell.bytes_exponent),
        "in message size": _show(cell.message_exponent),
        "the gate's share": Entry(f"{cell.gate_share:.1%}", note=show_bytes(cell.gate_bytes)),
        "a day": Entry(show_bytes(cell.bytes_per_day), note=f"{cell.threads_per_day:,} threads"),
        "a year": show_bytes(365 * cell.bytes_per_day),
    }
