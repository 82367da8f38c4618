"""The figures of a load run: throughput against latency, latency over time, and its tail."""

from collections.abc import Sequence

import numpy as np

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.panels import MOST_PANELS, facets, panels
from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.kinds.load.results import LoadRow, LoadSummary
from resumebench.analysis.measures import Load
from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.stats.latency import show_ms

_MOST_DOTS = 600  # in a panel
_MOST_ROWS = 200
_RANKS = (0, 25, 50, 75, 90, 95, 98, 99, 99.5, 99.9)
_LOG_AXIS = {"type": "log", "dtick": 1}


def sections(summary: LoadSummary) -> list[Section]:
    if not (cells := summary.measured):
        return []
    axes = summary.axes or ["rate_per_s"]
    # Cells in which something was done to the service are the ones worth a panel.
    eventful = sorted(cells, key=lambda cell: not (cell.kills or cell.stall_ms))
    shown = sorted(eventful[:MOST_PANELS], key=lambda cell: cell.number)
    return [_knee(summary), _over_time(shown, axes), _tails(summary), _table(cells, axes)]


def _knee(summary: LoadSummary) -> Section:
    figure, (left, right) = panels(["median", "p99"], "orders answered a second", "latency (ms)")
    by_gate = set(summary.axes) <= {"gate", "rate_per_s"}
    hover = "%{customdata[1]} offered, %{x:.0f} answered: %{y:.1f} ms"
    for number, cells in enumerate(summary.series()[:MOST_PANELS]):
        marker = style.gate_marker(cells[0].gate) if by_gate else style.series_marker(number)
        name, colour = style.plain(summary.name_of(cells)), marker["color"]
        ring = {"symbol": "circle-open", "size": 22, "color": colour}
        line = {"mode": "lines+markers", "line": {"color": colour, "width": 1.5}}
        for panel, times in ((left, [c.p50 for c in cells]), (right, [c.p99 for c in cells])):
            pairs = list(zip(cells, times, strict=True))
            dots = [(c.achieved_per_s, time.ms, [c.number, c.rate_per_s]) for c, time in pairs]
            symbols = [marker["symbol"] + "-open" * time.is_lower_bound for time in times]
            panel.markers(name, dots, marker | {"symbol": symbols}, **line, hovertemplate=hover)
            knee = [(cell.achieved_per_s, time.ms) for cell, time in pairs if cell.knee]
            label = {"mode": "markers+text", "text": ["knee"], "textposition": "top left"}
            panel.markers(name, knee, ring, **label, hoverinfo="skip")
    figure.update_xaxes(rangemode="tozero")
    figure.update_yaxes(type="log", dtick="D2", minorloglabels="complete")
    caption = (
        "One point for each offered rate. Latency counts from an order's scheduled instant to "
        "the answer to its approval. A ring marks the knee: the last rate that the service "
        "kept up with. An open point is a lower bound, because orders went unanswered."
    )
    return Section("knee", "Throughput against latency", caption, figure)


def _over_time(cells: Sequence[LoadRow], axes: Sequence[str]) -> Section:
    figure, groups, _ = facets(cells, axes, "scheduled at (s)", "latency (ms)", 170)
    looks = {
        "answered": {"color": style.OUTCOME_COLOURS["once"], "size": 4},
        "unanswered": {"color": style.OUTCOME_COLOURS["duplicated"], "size": 5, "symbol": "x"},
    }
    for panel, (cell,) in groups:
        trial = cell.valid[0]
        every = cell.orders_in(trial)
        for name, orders in every.groupby(np.where(every.answered, "answered", "unanswered")):
            slices = np.arange(len(orders)) * (_MOST_DOTS // 2) // len(orders)
            slowest = orders.loc[orders.took_ms.groupby(slices).idxmax()]
            dots = zip((slowest.due_us / 1e6).round(3), slowest.took_ms.round(2), strict=True)
            panel.markers(str(name), dots, looks[str(name)])
        for fault in trial.faults[:50]:
            at_s = (fault.at_ns - Load.of(trial).start_ns) / 1e9
            if fault.name == "stall":
                until_s = at_s + fault.detail["stall_ms"] / 1000
                figure.add_vrect(at_s, until_s, fillcolor=style.MUTED, opacity=0.12, **panel.place)
            else:
                line = {"color": style.INK, "width": 1, "dash": "dash"}
                figure.add_vline(at_s, line=line, **panel.place)
    figure.update_yaxes(**_LOG_AXIS, matches="y")
    caption = (
        "Each order of the first trial, at its scheduled instant; of many, the slowest in each "
        "slice of time. Dashed lines are kills, and a band is a stall."
    )
    return Section("latency-over-time", "Latency over time", caption, figure)


def _tails(summary: LoadSummary) -> Section:
    found = summary.series()[:MOST_PANELS]
    figure, shown = panels(list(map(summary.name_of, found)), "percentile", "latency (ms)")
    rates = sorted({cell.rate_per_s for cells in found for cell in cells})
    stretched = [100 / (100 - rank) for rank in _RANKS]
    for cells, panel in zip(found, shown, strict=True):
        for cell in cells:
            samples = np.concatenate([cell.orders_in(trial).took_ms for trial in cell.valid])
            times = zip(stretched, np.percentile(samples, _RANKS).round(2).tolist(), strict=True)
            dots = [(x, ms) for x, ms in times if x <= len(samples)]
            marker = style.series_marker(rates.index(cell.rate_per_s)) | {"size": 6}
            name = f"{cell.rate_per_s:,} a second"
            panel.markers(name, dots, marker, mode="lines+markers", hovertemplate="%{y:.1f} ms")
    ticks = {"tickvals": [1, 2, 10, 100, 1000], "ticktext": ["0", "50", "90", "99", "99.9"]}
    figure.update_xaxes(type="log", **ticks).update_yaxes(**_LOG_AXIS, matches="y")
    caption = "All orders, the unanswered ones with the time that they had waited by the end."
    return Section("latency", "The distribution of latency", caption, figure)


def _table(cells: Sequence[LoadRow], axes: Sequence[str]) -> Section:
    def row(cell: LoadRow) -> list[Entry | str]:
        service = [ms for ms in (cell.service_p50_ms, cell.service_p99_ms) if ms is not None]
        damage = {Outcome.DUPLICATED: cell.duplicated_runs, Outcome.LOST: cell.lost_runs}
        return [
            Entry(cell.label(axes), cell=cell.number),
            f"{cell.p50} / {cell.p95} / {cell.p99}",
            " / ".join(map(show_ms, service)) or "–",
            *(f"{n:,}" for n in (cell.orders, cell.unanswered, cell.sent_twice, cell.refusals)),
            *(Entry(f"{n:,}", tone=outcome if n else "") for outcome, n in damage.items()),
        ]

    times = ["p50 / p95 / p99", "service p50 / p99"]
    counts = ["orders", "unanswered", "sent twice", "refused", "duplicated", "lost"]
    table = Table(["arm", *times, *counts], [row(cell) for cell in cells[:_MOST_ROWS]])
    caption = (
        "Times are in ms. Service time is what the subject itself took to park and resume an "
        "answered order, once it had it. Duplicates and losses are runs, by the ledger."
    )
    return Section("orders", "What became of the orders", caption, table=table)
