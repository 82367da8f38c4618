"""Kind `load`: latency from each order's scheduled instant, and what the ledger saw."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from resumebench.analysis.drawing import figure_style as style
from resumebench.analysis.drawing.panels import MOST_PANELS, facets, panels
from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.history import TrialHistory
from resumebench.analysis.labels import counted, spaced
from resumebench.analysis.measures import Load
from resumebench.analysis.outcomes import VIOLATIONS, Outcome
from resumebench.analysis.results import Key, Row, Summary, failures_first, grouped
from resumebench.analysis.rules.rule import Judgement
from resumebench.analysis.rules.table import by_run
from resumebench.analysis.stats import latency
from resumebench.analysis.stats.intervals import Interval

_TIMES = {"due_us", "late_us", "answered_us", "approval_us", "service_us"}
_KEPT_UP_SHARE = 0.9  # of the offered rate
_KNEE_FACTOR = 5  # times the median at the lowest rate
_BUSY_GENERATOR = 0.8  # of a core
_LATE_GENERATOR_MS = 5
_LATE_SHARE = 0.25  # of p99
_MOST_SENTENCES = 4
_MOST_DOTS = 600  # in a panel
_RANKS = (0, 25, 50, 75, 90, 95, 98, 99, 99.5, 99.9)
_LOG_AXIS = {"type": "log", "dtick": 1}


@dataclass(frozen=True)
class Percentile:
    ms: float
    ms_ci: Interval | None
    is_lower_bound: bool  # it would be higher, had the unanswered orders waited for ever

    def __str__(self) -> str:
        return "≥" * self.is_lower_bound + latency.show_ms(self.ms)


class LoadRow(Row):
    rate_per_s, duration_s, stall_ms, kills = Key[float](), Key[float](), Key[float](), Key[int]()
    knee: bool  # the last rate kept up with, where a higher one was tried and was not
    kept_up: bool

    def add_figures(self) -> None:
        loads, by_trial = list(map(Load.of, self.valid)), list(map(self.orders_in, self.valid))
        orders, samples = pd.concat(by_trial), [trial.took_ms.to_numpy() for trial in by_trial]
        rates = [np.array([self._achieved_per_s(trial)]) for trial in by_trial]
        answered, for_ever = orders[orders.answered], orders.took_ms.where(orders.answered, 1e12)
        generators = [generator for load in loads for generator in load.generators]
        self.orders, self.unanswered = len(orders), len(orders) - len(answered)
        self.achieved_per_s = latency.percentile(rates, 50)
        self.achieved_per_s_ci = latency.percentile_interval(rates, 50)
        self.p50, self.p95, self.p99 = (_percentile(samples, for_ever, n) for n in (50, 95, 99))
        self.service_p50_ms, self.service_p99_ms = _median_and_p99_ms(answered.service_us)
        self.approval_p50_ms, self.approval_p99_ms = _median_and_p99_ms(answered.approval_us)
        self.run_outcomes = runs = self.outcomes_of_runs()
        self.duplicated_runs, self.lost_runs = runs[Outcome.DUPLICATED], runs[Outcome.LOST]
        self.sent_twice = sum(load.sent_twice for load in loads)
        self.refusals = sum(load.refusals for load in loads)
        errors = sum((Counter(load.errors) for load in loads), Counter[str]())
        self.errors = Counter(dict(errors.most_common()))
        self.killed_workers = sum(map(_kills, self.valid))
        self.queued_orders = sum(load.queued for load in loads)
        self.generator_late_p99_ms = late_ms = _median_and_p99_ms(orders.late_us)[1] or 0.0
        self.generator_cpu_share = max(generator.cpu_share for generator in generators)
        self.generator_limited = bool(
            self.generator_cpu_share > _BUSY_GENERATOR
            or late_ms > max(_LATE_GENERATOR_MS, _LATE_SHARE * self.p99.ms)
            or orders.late_us.isna().mean() > 0.01  # the generator never got as far as these
        )
        self.generator_hosts = sorted({generator.host for generator in generators})
        self.locust = loads[0].locust

    def orders_in(self, trial: TrialHistory) -> pd.DataFrame:
        """A row for each. An unanswered one has waited until the end, and that is its time."""
        orders = pd.DataFrame(Load.of(trial).model_dump(include=_TIMES), dtype=float)
        over_us = orders.answered_us.fillna((self.duration_s + self.keys["grace_s"]) * 1e6)
        took_ms = (over_us - orders.due_us) / 1000
        return orders.assign(answered=orders.answered_us.notna(), took_ms=took_ms)

    def _achieved_per_s(self, orders: pd.DataFrame) -> float:
        """Over the load's duration, or until the last answer if that came later."""
        return float(orders.answered.sum() / max(self.duration_s, orders.answered_us.max() / 1e6))


def _percentile(samples: latency.Trials, for_ever: "pd.Series[float]", rank: int) -> Percentile:
    ms, interval = latency.percentile(samples, rank), latency.percentile_interval(samples, rank)
    return Percentile(ms, interval, latency.percentile([np.array(for_ever)], rank) > ms)


def _median_and_p99_ms(times_us: "pd.Series[float]") -> list[float | None]:
    return list((times_us / 1000).quantile([0.5, 0.99])) if times_us.count() else [None, None]


def _kills(trial: TrialHistory) -> int:
    return sum(fault.name == "SIGKILL" for fault in trial.faults)


class LoadSummary(Summary[LoadRow]):
    row, untested = LoadRow, "no order was answered, or no kill landed"
    blanks = dict.fromkeys(["achieved_per_s", "p50_ms", "p95_ms", "p99_ms"])
    columns = {
        "done/s": lambda cell: f"{cell.achieved_per_s:,.1f}",
        "p50 ms": lambda cell: str(cell.p50),
        "p99 ms": lambda cell: str(cell.p99),
        "left": lambda cell: f"{cell.unanswered:,}",
        "twice": lambda cell: f"{cell.duplicated_runs:,}",
    }

    @staticmethod
    def tested(trial: TrialHistory) -> bool:
        load = Load.of(trial)
        return "answered" in load.stage and bool(_kills(trial) or not load.kills)

    @staticmethod
    def evidence(trial: TrialHistory, found: list[Judgement]) -> str:
        worst, runs = found[0], [run.outcome for run in by_run(found).values()]
        return f"{runs.count(worst.outcome):,} of {counted(len(runs), 'run')}: {worst.evidence}"

    def series(self) -> list[list[LoadRow]]:
        """Each set of cells that differ only in their rate, from the lowest rate up."""
        arms = grouped(self.measured, self.axes_but("rate_per_s")).values()
        return [sorted(cells, key=lambda cell: cell.rate_per_s) for cells in arms]

    def name_of(self, cells: Sequence[LoadRow]) -> str:
        alone = "subject" if cells[0].over_http else "gate"
        return cells[0].label(self.axes_but("rate_per_s") or [alone])

    def add_figures(self) -> None:
        for cells in self.series():
            kept_up = [
                cell.achieved_per_s
                >= _KEPT_UP_SHARE * cell.orders / cell.duration_s / len(cell.valid)
                and cell.p50.ms <= _KNEE_FACTOR * cells[0].p50.ms
                for cell in cells
            ]
            knee = None if all(kept_up) else kept_up.index(False) - 1
            for place, cell in enumerate(cells):
                cell.knee, cell.kept_up = place == knee, kept_up[place]

    def own_warnings(self) -> Iterator[str]:
        cells = self.measured
        if limited := [cell for cell in cells if cell.generator_limited]:
            yield (
                f"The load generator was the bottleneck in {counted(len(limited), 'cell')}: it ran "
                f"up to {max(cell.generator_late_p99_ms for cell in limited):,.0f} ms late, on up "
                f"to {max(cell.generator_cpu_share for cell in limited):.0%} of a core. Latency "
                "there includes that. Give it idle cores, and raise generators."
            )
        if unanswered := sum(cell.unanswered for cell in cells):
            yield (
                f"Orders left unanswered: {unanswered:,}. Each counts with the time until the "
                "load ended, so a percentile marked ≥ is a lower bound."
            )
        if any(cell.queued_orders and cell.node_ms and not cell.kept_up for cell in cells):
            yield (
                "Orders waited for one of the in_flight places while nodes slept, so that key may "
                "have set the throughput. Raise it to find out."
            )
        if errors := sum((cell.errors for cell in cells), Counter[str]()):
            commonest = errors.most_common(1)[0][0]
            yield f"Requests that failed: {errors.total():,}. The commonest cause: {commonest}"
        if any(cell.killed_workers < cell.kills * len(cell.valid) for cell in cells):
            yield "Some kills were left out, as replacing the workers took until the load ended."

    def sentences(self) -> Iterator[str]:
        for cells in failures_first(self.series())[:_MOST_SENTENCES]:
            yield _sentence(self.name_of(cells), cells)


def _sentence(name: str, cells: Sequence[LoadRow]) -> str:
    kept = [cell for cell in cells if cell.kept_up]
    shown = next((cell for cell in cells if cell.knee), kept[-1] if kept else cells[0])
    pace = "kept up with" if shown.kept_up else f"answered {shown.achieved_per_s:,.0f} of"
    peak = max(cell.achieved_per_s for cell in cells)
    runs = sum((cell.run_outcomes for cell in cells), Counter[Outcome]())
    broken = (f"{n:,} ended {outcome}" for outcome, n in runs.items() if outcome in VIOLATIONS)
    damage = spaced(" and ".join(broken)) or "none was repeated or lost"
    return (
        f"With {name}, the service {pace} {shown.rate_per_s:,} orders a second "
        f"(p99 {shown.p99} ms)"
        + (f" and peaked at {peak:,.0f}" if shown.knee and peak > shown.rate_per_s else "")
        + f"; of {counted(runs.total(), 'run')}, {damage}."
    )


def sections(summary: LoadSummary) -> list[Section]:
    cells, axes = summary.measured, summary.axes or ["rate_per_s"]
    # Cells in which something was done to the service are the ones worth a panel.
    eventful = sorted(cells, key=lambda cell: not (cell.kills or cell.stall_ms))
    shown = sorted(eventful[:MOST_PANELS], key=lambda cell: cell.number)
    return [_knee(summary), _over_time(shown, axes), _tails(summary), _table(cells, axes)]


def _knee(summary: LoadSummary) -> Section:
    figure, (left, right) = panels(["median", "p99"], "orders answered a second", "latency (ms)")
    by_gate = set(summary.axes) <= {"gate", "rate_per_s"}
    hover = "%{customdata[1]} offered, %{x:.0f} answered: %{y:.1f} ms"
    for number, cells in enumerate(summary.series()[:MOST_PANELS]):
        marker = style.gate_marker(cells[0]) if by_gate else style.series_marker(number)
        name, colour = style.plain(summary.name_of(cells)), marker["color"]
        ring = {"symbol": "circle-open", "size": 22, "color": colour}
        line = {"mode": "lines+markers", "line": {"color": colour, "width": 1.5}}
        for panel, times in ((left, [c.p50 for c in cells]), (right, [c.p99 for c in cells])):
            pairs = list(zip(cells, times, strict=True))
            dots = [(c.achieved_per_s, time.ms, [c.number, c.rate_per_s]) for c, time in pairs]
            symbol = marker["symbol"].removesuffix("-open")
            symbols = [symbol + "-open" * time.is_lower_bound for time in times]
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
        every = pd.concat(map(cell.orders_in, cell.valid)).sort_values("due_us", ignore_index=True)
        for name, orders in every.groupby(np.where(every.answered, "answered", "unanswered")):
            slices = np.arange(len(orders)) * (_MOST_DOTS // 2) // len(orders)
            slowest = orders.loc[orders.took_ms.groupby(slices).idxmax()]
            dots = zip((slowest.due_us / 1e6).round(3), slowest.took_ms.round(2), strict=True)
            panel.markers(str(name), dots, looks[str(name)])
        faults = [(f, Load.of(trial).start_ns) for trial in cell.valid for f in trial.faults]
        for fault, start_ns in faults[:50]:
            at_s = (fault.at_ns - start_ns) / 1e9
            if fault.name == "stall":
                until_s = at_s + fault.detail["stall_ms"] / 1000
                shade = 0.12 / min(50, len(cell.valid))  # the trials' bands lie on one another
                figure.add_vrect(at_s, until_s, fillcolor=style.MUTED, opacity=shade, **panel.place)
            else:
                line = {"color": style.INK, "width": 1, "dash": "dash"}
                figure.add_vline(at_s, line=line, **panel.place)
    figure.update_yaxes(**_LOG_AXIS, matches="y")
    caption = (
        "The orders of all trials, each at its scheduled instant within its trial; of many, the "
        "slowest in each slice of time. Dashed lines are kills, and a band is a stall."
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
