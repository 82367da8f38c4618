"""The figures and tables of a load's report."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.panels import MOST_PANELS, Panel, facets, panels
from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.kinds.load.results import LoadRow, LoadSummary
from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.stats import latency

_MOST_DOTS = 600  # in a panel
_MOST_FAULTS = 50
_MOST_SLICES, _ORDERS_PER_SLICE = 40, 25
_RANKS = (0, 25, 50, 75, 90, 95, 98, 99, 99.5, 99.9)
_LOG_AXIS = {"type": "log", "dtick": "D2", "minorloglabels": "complete"}
_GOOD, _BAD = style.OUTCOME_COLOURS["once"], style.OUTCOME_COLOURS["duplicated"]


def sections(summary: LoadSummary) -> Iterator[Section]:
    cells, axes = summary.measured, summary.axes or ["subject", "gate"]
    if searches := [cell for cell in cells if cell.demand.search]:
        yield _searches(searches, axes)
    if listed := [cells for cells in summary.series() if not cells[0].demand.search and cells[1:]]:
        yield _by_rate(summary, listed)
    # Cells in which something was done to the service are the ones worth a panel.
    eventful = sorted(cells, key=lambda cell: not (cell.kills or cell.stall_ms))
    shown = sorted(eventful[:MOST_PANELS], key=lambda cell: cell.number)
    yield from (_rate_over_time(shown, axes), _latency_over_time(shown, axes), _tails(summary))
    yield _table(cells, axes)
    if busy := [cell for cell in cells if cell.background_requests]:
        yield _background(busy, axes)


def _searches(cells: Sequence[LoadRow], axes: Sequence[str]) -> Section:
    figure, groups, note = facets(cells, axes, "orders offered a second", "p99 (ms)")
    looks = {"met": style.outcome_marker("once"), "missed": style.outcome_marker("duplicated")}
    for panel, (cell,) in groups:
        paces = [pace for search in cell.searches for pace in search]
        for name, look in looks.items():
            dots = [(p.rate_per_s, p.p99.ms) for p in paces if bool(p.missed) == (name == "missed")]
            panel.markers(name, dots, look, hovertemplate="%{x:.1f} a second: %{y:.1f} ms")
        if cell.knee.per_s:
            figure.add_vline(cell.knee.per_s, line={"color": style.INK, "width": 1}, **panel.place)
        if cell.knee.per_s_ci:
            band = {"fillcolor": style.MUTED, "opacity": 0.12, "line_width": 0}
            figure.add_vrect(*cell.knee.per_s_ci, **band, **panel.place)
    figure.update_xaxes(rangemode="tozero", matches="x").update_yaxes(**_LOG_AXIS, matches="y")
    caption = (
        "Each load of the searches, and whether it met the thresholds. The line is the knee, and "
        "the band is its 95% interval. The figures below show each search's load at its knee."
    )
    return Section("search", "The search for the knee", caption + note, figure)


def _by_rate(summary: LoadSummary, series: Sequence[Sequence[LoadRow]]) -> Section:
    figure, (left, right) = panels(["median", "p99"], "orders answered a second", "latency (ms)")
    by_gate = set(summary.axes) <= {"gate", "rate_per_s"}
    hover = "%{customdata[1]} offered, %{x:.0f} answered: %{y:.1f} ms"
    for number, cells in enumerate(series[:MOST_PANELS]):
        marker = style.gate_marker(cells[0]) if by_gate else style.series_marker(number)
        name, colour = style.plain(summary.name_of(cells)), marker["color"]
        line = {"mode": "lines+markers", "line": {"color": colour, "width": 1.5}}
        for panel, times in ((left, [c.p50 for c in cells]), (right, [c.p99 for c in cells])):
            pairs = zip(cells, times, strict=True)
            dots = [(c.achieved_per_s, time.ms, [c.number, c.rate_per_s]) for c, time in pairs]
            symbol = marker["symbol"].removesuffix("-open")
            symbols = [symbol + "-open" * time.is_lower_bound for time in times]
            panel.markers(name, dots, marker | {"symbol": symbols}, **line, hovertemplate=hover)
    figure.update_xaxes(rangemode="tozero").update_yaxes(**_LOG_AXIS)
    caption = (
        "One point for each offered rate. Latency counts from an order's scheduled instant to "
        "the answer to its approval. An open point is a lower bound, because orders went "
        "unanswered."
    )
    return Section("knee", "Throughput against latency", caption, figure)


def _rate_over_time(cells: Sequence[LoadRow], axes: Sequence[str]) -> Section:
    figure, groups, _ = facets(cells, axes, "time (s)", "orders a second", 170)
    for panel, (cell,) in groups:
        orders, duration_s = cell.pace.orders, cell.demand.duration_s
        slices = min(_MOST_SLICES, max(5, len(orders) // _ORDERS_PER_SLICE // 5 * 5))
        width_s, answered_s = duration_s / slices, cell.pace.answered.answered_us / 1e6
        edges = np.arange(0, max(duration_s, answered_s.max()) + 0.999 * width_s, width_s)
        for name, instants_s, colour in (
            ("offered", orders.due_us / 1e6, style.MUTED),
            ("answered", answered_s, _GOOD),
        ):
            rates = np.histogram(instants_s, edges)[0] / width_s / len(cell.pace.loads)
            dots = zip(edges.round(3), [*rates.round(1), 0], strict=True)
            panel.line(name, dots, colour, 1.5, line_shape="hv")
        _mark_faults(figure, panel, cell)
    figure.update_yaxes(rangemode="tozero")
    caption = (
        "The orders that fell due, and those whose last answer was accepted, as a mean over the "
        "trials. Dashed lines are kills, and a band is a stall."
    )
    return Section("rate-over-time", "Rate over time", caption, figure)


def _latency_over_time(cells: Sequence[LoadRow], axes: Sequence[str]) -> Section:
    figure, groups, _ = facets(cells, axes, "scheduled at (s)", "latency (ms)", 170)
    looks = {
        "answered": {"color": _GOOD, "size": 4},
        "unanswered": {"color": _BAD, "size": 5, "symbol": "x"},
    }
    for panel, (cell,) in groups:
        every = cell.pace.orders.sort_values("due_us", ignore_index=True)
        for name, orders in every.groupby(np.where(every.answered, "answered", "unanswered")):
            slices = np.arange(len(orders)) * (_MOST_DOTS // 2) // len(orders)
            slowest = orders.loc[orders.took_ms.groupby(slices).idxmax()]
            dots = zip((slowest.due_us / 1e6).round(3), slowest.took_ms.round(2), strict=True)
            panel.markers(str(name), dots, looks[str(name)])
        _mark_faults(figure, panel, cell)
    figure.update_yaxes(**_LOG_AXIS, matches="y")
    caption = (
        "The orders of all trials, each at its scheduled instant within its trial; of many, the "
        "slowest in each slice of time. Dashed lines are kills, and a band is a stall."
    )
    return Section("latency-over-time", "Latency over time", caption, figure)


def _mark_faults(figure: Any, panel: Panel, cell: LoadRow) -> None:
    faults = [
        (fault, at_s)
        for trial, load in zip(cell.valid, cell.pace.loads, strict=True)
        for fault in trial.faults
        if 0 <= (at_s := (fault.at_ns - load.start_ns) / 1e9) <= cell.demand.duration_s
    ]
    for fault, at_s in faults[:_MOST_FAULTS]:
        if fault.name == "stall":
            until_s = at_s + fault.detail["stall_ms"] / 1000
            shade = 0.12 / min(_MOST_FAULTS, len(cell.valid))  # the trials' bands lie on each other
            figure.add_vrect(at_s, until_s, fillcolor=style.MUTED, opacity=shade, **panel.place)
        else:
            line = {"color": style.INK, "width": 1, "dash": "dash"}
            figure.add_vline(at_s, line=line, **panel.place)


def _tails(summary: LoadSummary) -> Section:
    found = summary.series()[:MOST_PANELS]
    figure, shown = panels(list(map(summary.name_of, found)), "percentile", "latency (ms)")
    rates = sorted({cell.rate_per_s for cells in found for cell in cells})
    stretched = [100 / (100 - rank) for rank in _RANKS]
    for cells, panel in zip(found, shown, strict=True):
        for cell in cells:
            samples = cell.pace.orders.took_ms
            times = zip(stretched, np.percentile(samples, _RANKS).round(2).tolist(), strict=True)
            dots = [(x, ms) for x, ms in times if x <= len(samples)]
            marker = style.series_marker(rates.index(cell.rate_per_s)) | {"size": 6}
            name = "at the knee" if cell.demand.search else f"{cell.rate_per_s:,} a second"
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
            " / ".join(map(latency.show_ms, service)) or "–",
            *(f"{n:,}" for n in (cell.orders, cell.unanswered, cell.sent_twice, cell.refusals)),
            *(Entry(f"{n:,}", tone=outcome if n else "") for outcome, n in damage.items()),
        ]

    times = ["p50 / p95 / p99", "service p50 / p99"]
    counts = ["orders", "unanswered", "sent twice", "refused", "duplicated", "lost"]
    table = Table(["arm", *times, *counts], list(map(row, cells)))
    caption = (
        "Times are in ms. Service time is what the subject itself took to park and resume an "
        "answered order, once it had it. Duplicates and losses are runs, by the ledger."
    )
    return Section("orders", "What became of the orders", caption, table=table)


def _background(cells: Sequence[LoadRow], axes: Sequence[str]) -> Section:
    table = Table.of(
        {
            "arm": Entry(cell.label(axes), cell=cell.number),
            "requests": f"{cell.background_requests:,}",
            "failed": f"{cell.background_errors.total():,}",
            "effects": f"{cell.background_effects:,}",
            "commonest error": next(iter(cell.background_errors), ""),
        }
        for cell in cells
    )
    caption = (
        "What the locustfile sent. No threshold or rule judges these requests, or their effects."
    )
    return Section("background", "Background traffic", caption, table=table)
