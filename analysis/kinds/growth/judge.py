"""Reads a growth run: what one chat stores, how fast that rises, and what it comes to in a day."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from statistics import median

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.labels import gate_phrase, violations_first
from resumebench.analysis.reading import Key, Reading, Row, Summary, grouped
from resumebench.analysis.stats import latency
from resumebench.analysis.stats.intervals import Interval, fit_line

# Of the turns: the early ones that no fit uses, and the late ones that are timed.
_EDGE_SHARE = 0.25


@dataclass(frozen=True)
class Weighing:
    turn: int
    bytes: float
    rows: float
    disk_bytes: float
    gate_bytes: float


@dataclass(frozen=True)
class GrowthRow(Row):
    turns, message_bytes, threads_per_day = Key[int](), Key[int](), Key[int]()
    stored_bytes: float
    rows: float
    disk_bytes: float
    gate_bytes: float
    gate_share: float
    bytes_exponent: float | None
    rows_exponent: float | None
    message_exponent: float | None
    bytes_per_day: float
    early_step_p50_ms: float
    step_p50_ms: float
    step_p50_ms_ci: Interval | None
    curve: list[Weighing]


def show_bytes(count: float) -> str:
    for unit in ("B", "kB", "MB", "GB", "TB"):
        if count < 999.5 or unit == "TB":
            break
        count /= 1000
    return f"{count:,.0f} {unit}" if count >= 10 or unit == "B" else f"{count:.1f} {unit}"


def exponent(xs: Sequence[float], ys: Sequence[float]) -> float | None:
    """The slope on logarithmic axes."""
    points = [(math.log(x), math.log(y)) for x, y in zip(xs, ys, strict=True) if y > 0]
    line = fit_line([x for x, _ in points], [y for _, y in points])
    return line.slope if line else None


def steps_ms(trials: Sequence[TrialHistory]) -> latency.Samples:
    """A row for each trial, a column for each turn."""
    return latency.in_ms([trial.measures["step_us"] for trial in trials])


def _curve(gate: str, trials: Sequence[TrialHistory]) -> list[Weighing]:
    """The median trial at each weighing, less what an empty store holds (its migrations, say).
    A gate's tables are those named after it."""
    empty = {name: sum(trials[0].measures["empty"][name].values()) for name in ("bytes", "rows")}
    return [
        Weighing(
            turn=alike[0]["turn"],
            bytes=median(sum(weighing["bytes"].values()) for weighing in alike) - empty["bytes"],
            rows=median(sum(weighing["rows"].values()) for weighing in alike) - empty["rows"],
            disk_bytes=median(weighing["disk_bytes"] for weighing in alike),
            gate_bytes=median(
                sum(size for table, size in weighing["bytes"].items() if table.startswith(gate))
                for weighing in alike
            ),
        )
        for alike in zip(*(trial.measures["weighings"] for trial in trials), strict=True)
    ]


def _row(cell: Row) -> GrowthRow:
    curve, edge = _curve(cell.gate, cell.valid), math.ceil(_EDGE_SHARE * cell.keys["turns"])
    fitted = [weighing for weighing in curve if weighing.turn >= edge]
    turns, last, steps = [weighing.turn for weighing in fitted], curve[-1], steps_ms(cell.valid)
    late_steps = list(steps[:, -edge:])
    return GrowthRow(
        **vars(cell),
        stored_bytes=last.bytes,
        rows=last.rows,
        disk_bytes=last.disk_bytes,
        gate_bytes=last.gate_bytes,
        gate_share=last.gate_bytes / max(1, last.bytes),
        bytes_exponent=exponent(turns, [weighing.bytes for weighing in fitted]),
        rows_exponent=exponent(turns, [weighing.rows for weighing in fitted]),
        message_exponent=None,
        bytes_per_day=last.bytes * cell.keys["threads_per_day"],
        early_step_p50_ms=latency.percentile(list(steps[:, :edge]), 50),
        step_p50_ms=latency.percentile(late_steps, 50),
        step_p50_ms_ci=latency.percentile_interval(late_steps, 50),
        curve=curve,
    )


def _across(summary: Summary[GrowthRow]) -> Summary[GrowthRow]:
    for cells in grouped(summary.measured, summary.axes_but("message_bytes")).values():
        slope = exponent([c.message_bytes for c in cells], [c.stored_bytes for c in cells])
        summary = summary.amended(replace(cell, message_exponent=slope) for cell in cells)
    return summary


def _conclusion(summary: Summary[GrowthRow]) -> str:
    sentences = []
    for (backend,), cells in grouped(summary.measured, ["backend"]).items():
        cell = max(cells, key=lambda c: (c.turns * c.message_bytes, c.gate == "none"))
        sentences.append(
            f"On {backend} {gate_phrase(cell.gate)}, a chat of {cell.turns:,} turns of "
            f"{show_bytes(cell.message_bytes)} stores {show_bytes(cell.stored_bytes)}, "
            f"rising as turns to the power {_exponent(cell)}; {cell.threads_per_day:,} such "
            f"threads a day add {show_bytes(cell.bytes_per_day)} a day."
        )
    for (gate,), cells in grouped(summary.measured, ["gate"]).items():
        if gate != "none":
            share = max(cell.gate_share for cell in cells)
            sentences.append(f"The tables of {gate} hold at most {share:.1%} of the bytes.")
    return violations_first(summary.cells, sentences)


def _exponent(cell: GrowthRow) -> str:
    return "–" if cell.bytes_exponent is None else f"{cell.bytes_exponent:.2f}"


READING = Reading[GrowthRow, Summary[GrowthRow]](
    tested=lambda trial: "weighings" in trial.measures,
    untested="no chat reached its last turn",
    row=_row,
    across=_across,
    conclusion=_conclusion,
    columns={
        "stored": lambda cell: show_bytes(cell.stored_bytes),
        "power": _exponent,
        "gate's": lambda cell: f"{cell.gate_share:.1%}",
        "step ms": lambda cell: latency.show_ms(cell.step_p50_ms),
    },
    blanks=dict.fromkeys(["stored_bytes", "rows", "bytes_exponent", "step_p50_ms"]),
)
