"""Kind `overhead`: each arm's throughput and latency against the stock arm that ran beside it.

Throughput leads, because a gate that lets some runs of a wave go first lowers the median even if
the wave as a whole takes longer.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from statistics import median_low

import numpy as np

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.panels import error_bars, facets, label_rows, new_figure
from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.history import Role
from resumebench.analysis.measures import Overhead, Timed
from resumebench.analysis.results import Key, Row, Summary, grouped
from resumebench.analysis.stats import latency
from resumebench.analysis.stats.intervals import Interval, median_of
from resumebench.analysis.stats.latency import (
    percentile_interval,
    ratio_of_sums,
    show_ms,
    show_ratio,
)

_TOLERATED_NOISE = 0.05
_FEWEST_FOR_P99 = 100
_SHARES = np.linspace(0, 100, 201)
_MOST_ROWS = 48
_ALIKE = 1.0, (1.0, 1.0)


@dataclass(frozen=True)
class Timing:
    """One percentile of a call's time, and its ratio to that of stock."""

    ms: float
    ms_ci: Interval | None
    ratio: float
    ratio_ci: Interval | None


class OverheadRow(Row):
    concurrency, stored_runs, delay_ms = Key[int](), Key[int](), Key[float]()

    def add_figures(self) -> None:
        timed = list(map(Overhead.of, self.valid))
        arm = _in_ms(t.arm.resume_us for t in timed)
        stock = _in_ms(t.stock.resume_us for t in timed)
        parks = _in_ms(t.arm.park_us for t in timed), _in_ms(t.stock.park_us for t in timed)
        busy_us, stock_busy_us = (
            [_busy_us(t.arm) for t in timed],
            [_busy_us(t.stock) for t in timed],
        )
        losers = [call for trial in self.valid for call in trial.calls_as(Role.LOSER)]
        counts = [count for trial in timed for count in trial.counts if count.get("statements")]
        self.samples = sum(map(len, arm))
        self.p50, self.p95, self.p99 = self._timings(arm, stock)
        self.park_p50, self.park_p95, self.park_p99 = self._timings(*parks)
        self.stock_p50_ms = latency.percentile(stock, 50)
        self.added_p50_ms = float(np.median(np.concatenate(arm) - np.concatenate(stock)))
        self.resumes_per_s = 1e6 * self.samples / max(1, sum(busy_us))
        self.failed_resumes = sum(t.arm.failed_resumes + t.stock.failed_resumes for t in timed)
        self.refusal_p50_ms = median_of([c.took_ms for c in losers if c.status == "refused"])
        self.statements_per_resume, self.commits_per_resume, self.round_trips_per_resume = (
            median_low([count[name] for count in counts]) if counts and name in counts[0] else None
            for name in ("statements", "commits", "round_trips")
        )
        # Stock's ratio is 1 by definition. Its noise is the ratio of its two copies.
        self.noise_ratio = latency.ratio(arm, stock, 50) if self.is_stock else None
        self.noise_ratio_ci = percentile_interval(arm, 50, stock) if self.is_stock else None
        # Both arms of a trial make as many resumes, so totals compare as rates and means do.
        throughput = ratio_of_sums(stock_busy_us, busy_us)
        mean = ratio_of_sums([t.sum() for t in arm], [t.sum() for t in stock])
        self.throughput_ratio, self.throughput_ratio_ci = _ALIKE if self.is_stock else throughput
        self.noise_throughput_ratio = throughput[0] if self.is_stock else None
        self.noise_throughput_ratio_ci = throughput[1] if self.is_stock else None
        self.stock_resumes_per_s = 1e6 * self.samples / max(1, sum(stock_busy_us))
        self.mean_ms = float(np.concatenate(arm).mean())
        self.mean_ratio, self.mean_ratio_ci = _ALIKE if self.is_stock else mean
        self.stock_mean_ms = float(np.concatenate(stock).mean())
        self.stock_p95_ms, self.stock_p99_ms = (latency.percentile(stock, n) for n in (95, 99))
        self.stock_park_p50_ms = latency.percentile(parks[1], 50)

    def _timings(self, arm: latency.Trials, stock: latency.Trials) -> Iterator[Timing]:
        for rank in (50, 95, 99):
            own = latency.percentile(arm, rank), percentile_interval(arm, rank)
            if self.is_stock:
                yield Timing(*own, *_ALIKE)
            else:
                ratio = latency.ratio(arm, stock, rank)
                yield Timing(*own, ratio, percentile_interval(arm, rank, stock))

    @property
    def is_stock(self) -> bool:
        return self.gate == "none" and not self.delay_ms

    @property
    def shown_ratio(self) -> tuple[float, Interval | None]:
        if self.noise_ratio is None:
            return self.p50.ratio, self.p50.ratio_ci
        return self.noise_ratio, self.noise_ratio_ci

    @property
    def shown_throughput(self) -> tuple[float, Interval | None]:
        if self.noise_throughput_ratio is None:
            return self.throughput_ratio, self.throughput_ratio_ci
        return self.noise_throughput_ratio, self.noise_throughput_ratio_ci

    def arm(self) -> str:
        delay = f" with {self.delay_ms} ms of delay" if self.delay_ms else ""
        return "on a second copy of stock" if self.is_stock else self.guard + delay

    def work(self) -> str:
        statements = self.statements_per_resume
        return "–" if statements is None else f"{statements}/{self.commits_per_resume}"


def _in_ms(trials: Iterable[list[list[int]]]) -> latency.Trials:
    return [latency.in_ms(waves).ravel() for waves in trials]


def _busy_us(timed: Timed) -> int:
    """A wave lasts from its release until its last resume returns."""
    return sum(map(max, timed.resume_us))


def _beside(ms: float, stock_ms: float) -> str:
    return f"{show_ms(ms)}/{show_ms(stock_ms)}"


class OverheadSummary(Summary[OverheadRow]):
    row = OverheadRow
    blanks = dict.fromkeys(
        ["p50_ms", "p95_ms", "p99_ms", "p50_ratio", "p50_ratio_ci", "throughput_ratio"]
    )
    columns = {
        "throughput ÷ stock (95%)": lambda cell: show_ratio(*cell.shown_throughput),
        "mean/stock ms": lambda cell: _beside(cell.mean_ms, cell.stock_mean_ms),
        "p99/stock ms": lambda cell: _beside(cell.p99.ms, cell.stock_p99_ms),
        "SQL/commits": OverheadRow.work,
    }

    def own_warnings(self) -> Iterator[str]:
        cells = self.measured
        ratios = (r for cell in cells for r in (cell.noise_ratio, cell.noise_throughput_ratio))
        noise = [abs(ratio - 1) for ratio in ratios if ratio is not None]
        if max(noise, default=0) > _TOLERATED_NOISE:
            yield (
                f"Stock differed from stock by up to {max(noise):.0%}, so a smaller difference in "
                "such a cell means nothing. Use a quieter machine, or more reps."
            )
        if any(cell.p50.ms_ci is None for cell in cells):
            yield "An interval needs at least two trials. Raise reps."
        if (fewest := min((c.samples for c in cells), default=_FEWEST_FOR_P99)) < _FEWEST_FOR_P99:
            yield f"With {fewest} samples, p99 is little more than the slowest of them."
        if failed := sum(cell.failed_resumes for cell in cells):
            yield (
                f"Resumes that ended in an error: {failed}. Their times are among the samples, and "
                "the history has each error."
            )

    def sentences(self) -> Iterator[str]:
        yield self.violations()
        others = self.axes_but("gate", "delay_ms")
        keys = ["backend", "subject"] if "subject" in self.axes else ["backend"]
        for place, found in grouped(self.measured, keys).items():
            # The plainest setting and the busiest stand for the rest, which the table has.
            plainest = min(found, key=lambda c: (c.concurrency, c.stored_runs, c.node_ms))
            busiest = min(found, key=lambda c: (-c.concurrency, c.stored_runs, c.node_ms))
            for chosen in dict.fromkeys([plainest, busiest]):
                arms = grouped(found, others)[tuple(chosen.keys[key] for key in others)]
                yield from _comparison(" with ".join(place), arms)


def _comparison(place: str, arms: Sequence[OverheadRow]) -> Iterator[str]:
    first, *rest = sorted(arms, key=lambda cell: (cell.is_stock, cell.gate != "resumegate"))
    at_once = f", with {n} resumes at once" if (n := first.concurrency) > 1 else ""
    yield (
        f"On {place}{at_once}, throughput {first.arm()} is {show_ratio(*first.shown_throughput)} "
        f"times stock's {first.stock_resumes_per_s:,.0f} resumes a second; a resume's mean is "
        f"{show_ms(first.mean_ms)} ms against {show_ms(first.stock_mean_ms)}, and its p99 "
        f"{show_ms(first.p99.ms)} ms against {show_ms(first.stock_p99_ms)}."
    )
    if ratios := [f"{show_ratio(*cell.shown_throughput)} {cell.arm()}" for cell in rest]:
        yield f"The ratio is {', '.join(ratios)}."


def sections(summary: OverheadSummary) -> list[Section]:
    settings = summary.axes_but("gate") or ["backend"]
    groups = sorted(grouped(summary.measured, settings).items())
    named = [(found[0].label(settings), found) for _, found in groups]
    cells, axes = [cell for _, found in named for cell in found], summary.axes or ["gate"]
    return [_ratios(named[:_MOST_ROWS]), _distributions(cells, settings), _table(cells, axes)]


def _ratios(named: Sequence[tuple[str, list[OverheadRow]]]) -> Section:
    arms = grouped([cell for _, cells in named for cell in cells], ["gate"])
    row_of = {cell.number: row for row, (_, cells) in enumerate(named) for cell in cells}
    height = 130 + len(named) * (18 + 14 * len(arms))
    figure, panel = new_figure("throughput ÷ stock's (further right is faster)", height=height)
    for place, ((gate,), cells) in enumerate(arms.items()):
        ratios, marker = [cell.shown_throughput for cell in cells], style.gate_marker(cells[0])
        aside = 0.22 * (place - (len(arms) - 1) / 2)
        dots = [(c.shown_throughput[0], row_of[c.number] + aside, c.number) for c in cells]
        name = "stock against stock" if gate == "none" else style.plain(gate)
        hover = {"hovertext": [show_ratio(*ratio) for ratio in ratios], "hoverinfo": "text+name"}
        panel.markers(name, dots, marker, error_x=error_bars(ratios, marker["color"]), **hover)
    # One wide interval may run off the edge, or it would squeeze all others into a point.
    shown = [1, *(cell.shown_throughput[0] for cells in arms.values() for cell in cells)]
    margin = 0.05 + (max(shown) - min(shown)) / 2
    figure.update_xaxes(range=[max(0, min(shown) - margin), max(shown) + margin])
    figure.add_vline(1, line={"color": style.MUTED, "width": 1, "dash": "dot"})
    label_rows(figure, [name for name, _ in named], 40)
    caption = (
        "Each arm took turns with a stock arm of its own. Stock against stock shows what noise "
        "alone does. Bars are 95% intervals, from resampling whole trials."
    )
    return Section("ratio", "Resumes a second, divided by stock's", caption, figure)


def _distributions(cells: Sequence[OverheadRow], settings: Sequence[str]) -> Section:
    figure, groups, note = facets(cells, settings, "resume (ms)", "share of resumes")
    hover = "%{y:.1%} within %{x:.2f} ms"
    for panel, group in groups:
        for cell in group:
            samples = np.concatenate(_in_ms(Overhead.of(t).arm.resume_us for t in cell.valid))
            dots = np.column_stack([np.percentile(samples, _SHARES).round(3), _SHARES / 100])
            name, dash = style.plain(cell.label(["gate"])), style.gate_dash(cell)
            colour = style.gate_marker(cell)["color"]
            panel.line(name, dots.tolist(), colour, 2, line_dash=dash, hovertemplate=hover)
    figure.update_xaxes(type="log", dtick="D2", minorloglabels="complete")
    figure.update_yaxes(tickformat=".0%")
    caption = "Every sample, without the trip to the ledger. A curve further left is faster."
    return Section("latency", "How long resumes took", caption + note, figure)


def _table(cells: Sequence[OverheadRow], axes: Sequence[str]) -> Section:
    def row(cell: OverheadRow) -> list[Entry | str]:
        def entry(own: float, stock: float, ratio: float, interval: Interval | None) -> Entry:
            shown = show_ratio(own / stock, None) if cell.is_stock else show_ratio(ratio, interval)
            return Entry(show_ms(own), note=f"{shown} × {show_ms(stock)}")

        counts = cell.statements_per_resume, cell.commits_per_resume
        percentiles = [
            (cell.p99, cell.stock_p99_ms),
            (cell.p95, cell.stock_p95_ms),
            (cell.p50, cell.stock_p50_ms),
            (cell.park_p50, cell.stock_park_p50_ms),
        ]
        return [
            Entry(cell.label(axes), cell=cell.number),
            entry(cell.resumes_per_s, cell.stock_resumes_per_s, *cell.shown_throughput),
            entry(cell.mean_ms, cell.stock_mean_ms, cell.mean_ratio, cell.mean_ratio_ci),
            *(entry(t.ms, stock_ms, t.ratio, t.ratio_ci) for t, stock_ms in percentiles),
            "–" if cell.refusal_p50_ms is None else show_ms(cell.refusal_p50_ms),
            *("–" if count is None else str(count) for count in counts),
        ]

    times = ["mean", "p99", "p95", "p50", "park p50", "refusal"]
    table = Table(["arm", "resumes/s", *times, "statements", "commits"], list(map(row, cells)))
    caption = (
        "Times are in ms. Below each figure is its ratio to the stock arm of the same trials, and "
        "that arm's own figure. A refusal is of a second process that "
        "answers while the winner is at work. Statements and commits are for one resume."
    )
    return Section("costs", "Resumes, parks, refusals and database work", caption, table=table)
