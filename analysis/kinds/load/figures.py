"""The figures of a load run: throughput against latency, latency over time, and its tail."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.kinds.load.judge import answered, latencies_ms, series
from resumebench.analysis.kinds.load.results import LoadRow
from resumebench.analysis.labels import arm_label
from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.reading import Summary
from resumebench.analysis.stats.latency import show_ms

_MOST_POINTS = 600  # in a panel
_MOST_ROWS = 200
_RANKS = (0, 25, 50, 75, 90, 95, 98, 99, 99.5, 99.9)
_LOG_AXIS = {"type": "log", "dtick": 1}


def sections(summary: Summary[LoadRow]) -> list[Section]:
    if not (cells := summary.measured):
        return []
    axes = summary.axes or ["rate_per_s"]
    # Cells in which something was done to the service are the ones worth a panel.
    eventful = sorted(cells, key=lambda cell: not (cell.kills or cell.stall_ms))
    shown = sorted(eventful[: style.MOST_PANELS], key=lambda cell: cell.number)
    return [
        Section(
            "knee",
            "Throughput against latency",
            "One point for each offered rate. Latency counts from an order's scheduled instant to "
            "the answer to its approval. A ring marks the knee: the last rate that the service "
            "kept up with. An open point is a lower bound, because orders went unanswered.",
            _knee(summary),
        ),
        Section(
            "latency-over-time",
            "Latency over time",
            "Each order of the first trial, at its scheduled instant; of many, the slowest in each "
            "slice of time. Dashed lines are kills, and a band is a stall.",
            _over_time(shown, axes),
        ),
        Section(
            "latency",
            "The distribution of latency",
            "All orders, the unanswered ones with the time that they had waited by the end.",
            _tails(summary),
        ),
        Section(
            "orders",
            "What became of the orders",
            "Times are in ms. Service time is what the subject itself took to park and resume an "
            "answered order, once it had it. Duplicates and losses are runs, by the ledger.",
            table=_table(cells[:_MOST_ROWS], axes),
        ),
    ]


def _knee(summary: Summary[LoadRow]) -> Any:
    figure, places = style.panels(["median", "p99"], "orders answered a second", "latency (ms)")
    by_gate = set(summary.axes) <= {"gate", "rate_per_s"}
    for number, (name, cells) in enumerate(series(summary)[: style.MOST_PANELS]):
        marker, gate = style.series_marker(number), cells[0].gate
        if by_gate:
            marker |= {
                "color": style.gate_colour(gate),
                "symbol": style.GATE_SYMBOLS.get(gate, "cross"),
            }
        medians, tails = [cell.p50 for cell in cells], [cell.p99 for cell in cells]
        for times, place in zip((medians, tails), places, strict=True):
            symbols = [marker["symbol"] + "-open" * time.is_lower_bound for time in times]
            figure.add_scatter(
                x=[cell.achieved_per_s for cell in cells],
                y=[time.ms for time in times],
                mode="lines+markers",
                marker={**marker, "symbol": symbols},
                line={"color": marker["color"], "width": 1.5},
                name=style.plain(name),
                legendgroup=str(number),
                showlegend=times is medians,
                customdata=[[cell.number, cell.rate_per_s] for cell in cells],
                hovertemplate="%{customdata[1]} offered, %{x:.0f} answered: %{y:.1f} ms",
                **place,
            )
            for knee in (n for n, cell in enumerate(cells) if cell.knee):
                figure.add_scatter(
                    x=[cells[knee].achieved_per_s],
                    y=[times[knee].ms],
                    mode="markers+text",
                    marker={"symbol": "circle-open", "size": 22, "color": marker["color"]},
                    text=["knee"],
                    textposition="top left",
                    legendgroup=str(number),
                    showlegend=False,
                    hoverinfo="skip",
                    **place,
                )
    return figure.update_yaxes(type="log", dtick="D2", minorloglabels="complete").update_xaxes(
        rangemode="tozero"
    )


def _over_time(cells: Sequence[LoadRow], axes: Sequence[str]) -> Any:
    titles = [arm_label(cell, axes) for cell in cells]
    figure, places = style.panels(titles, "scheduled at (s)", "latency (ms)", 170)
    looks = {
        "answered": {"color": style.OUTCOME_COLOURS["once"], "size": 4},
        "unanswered": {"color": style.OUTCOME_COLOURS["duplicated"], "size": 5, "symbol": "x"},
    }
    for cell, place in zip(cells, places, strict=True):
        trial = cell.valid[0]
        due_s, took_ms = np.array(trial.measures["due_us"]) / 1e6, latencies_ms(cell, trial)
        for name, chosen in (("answered", answered(trial)), ("unanswered", ~answered(trial))):
            if not (orders := np.flatnonzero(chosen)).size:
                continue
            slices = np.array_split(orders, min(len(orders), _MOST_POINTS // 2))
            slowest = [part[took_ms[part].argmax()] for part in slices]
            figure.add_scatter(
                x=due_s[slowest].round(3).tolist(),
                y=took_ms[slowest].round(2).tolist(),
                mode="markers",
                marker=looks[name],
                name=name,
                **place,
            )
        for fault in trial.faults[:50]:
            at_s = (fault.at_ns - trial.measures["start_ns"]) / 1e9
            if fault.name == "stall":
                until_s = at_s + fault.detail["stall_ms"] / 1000
                figure.add_vrect(at_s, until_s, fillcolor=style.MUTED, opacity=0.12, **place)
            else:
                line = {"color": style.INK, "width": 1, "dash": "dash"}
                figure.add_vline(at_s, line=line, **place)
    style.name_each_series_once(figure)
    return figure.update_yaxes(**_LOG_AXIS, matches="y")


def _tails(summary: Summary[LoadRow]) -> Any:
    found = series(summary)[: style.MOST_PANELS]
    figure, places = style.panels([name for name, _ in found], "percentile", "latency (ms)")
    rates = sorted({cell.rate_per_s for _, cells in found for cell in cells})
    stretched = [100 / (100 - rank) for rank in _RANKS]
    for (_, cells), place in zip(found, places, strict=True):
        for cell in cells:
            samples = np.concatenate([latencies_ms(cell, trial) for trial in cell.valid])
            rate = cell.rate_per_s
            figure.add_scatter(
                x=[x for x in stretched if x <= len(samples)],
                y=np.percentile(samples, _RANKS).round(2).tolist(),
                mode="lines+markers",
                marker={**style.series_marker(rates.index(rate)), "size": 6},
                name=f"{rate:,} a second",
                hovertemplate="%{y:.1f} ms",
                **place,
            )
    style.name_each_series_once(figure)
    ticks = {"tickvals": [1, 2, 10, 100, 1000], "ticktext": ["0", "50", "90", "99", "99.9"]}
    return figure.update_xaxes(type="log", **ticks).update_yaxes(**_LOG_AXIS, matches="y")


def _table(cells: Sequence[LoadRow], axes: Sequence[str]) -> Table:
    def row(cell: LoadRow) -> list[Entry | str]:
        service = [ms for ms in (cell.service_p50_ms, cell.service_p99_ms) if ms is not None]
        damage = {Outcome.DUPLICATED: cell.duplicated_runs, Outcome.LOST: cell.lost_runs}
        return [
            Entry(arm_label(cell, axes), cell=cell.number),
            f"{cell.p50} / {cell.p95} / {cell.p99}",
            " / ".join(map(show_ms, service)) or "–",
            *(f"{n:,}" for n in (cell.orders, cell.unanswered, cell.sent_twice, cell.refusals)),
            *(Entry(f"{n:,}", tone=outcome if n else "") for outcome, n in damage.items()),
        ]

    times = ["p50 / p95 / p99", "service p50 / p99"]
    counts = ["orders", "unanswered", "sent twice", "refused", "duplicated", "lost"]
    return Table(["arm", *times, *counts], [row(cell) for cell in cells])
