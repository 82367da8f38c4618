"""Reads an overhead run: each arm's latency against the stock arm that ran beside it."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from statistics import median_low

import numpy as np

from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.labels import gate_phrase, violations_first
from resumebench.analysis.reading import Key, Reading, Row, Summary, grouped
from resumebench.analysis.stats import latency
from resumebench.analysis.stats.intervals import Interval, median_of

_TOLERATED_NOISE = 0.05
_FEWEST_FOR_P99 = 100


@dataclass(frozen=True)
class Timing:
    """One percentile of a call's time, and its ratio to that of stock."""

    ms: float
    ms_ci: Interval | None
    ratio: float
    ratio_ci: Interval | None


@dataclass(frozen=True)
class OverheadRow(Row):
    concurrency, stored_runs, delay_ms = Key[int](), Key[int](), Key[float]()
    samples: int
    p50: Timing
    p95: Timing
    p99: Timing
    park_p50: Timing
    park_p95: Timing
    park_p99: Timing
    stock_p50_ms: float
    added_p50_ms: float
    resumes_per_s: float
    failed_resumes: int
    refusal_p50_ms: float | None
    statements_per_resume: int | None
    commits_per_resume: int | None
    round_trips_per_resume: int | None
    noise_ratio: float | None  # for stock, whose ratio is 1 by definition: that of its two copies
    noise_ratio_ci: Interval | None

    @property
    def shown_ratio(self) -> tuple[float, Interval | None]:
        if self.noise_ratio is None:
            return self.p50.ratio, self.p50.ratio_ci
        return self.noise_ratio, self.noise_ratio_ci


def samples_ms(trials: Sequence[TrialHistory], side: str, call: str) -> list[latency.Samples]:
    return [latency.in_ms(trial.measures[side][f"{call}_us"]).ravel() for trial in trials]


def is_stock(cell: Row) -> bool:
    return cell.gate == "none" and not cell.keys["delay_ms"]


def _row(cell: Row) -> OverheadRow:
    trials, sides = cell.valid, ("arm", "stock")
    arm, stock = [samples_ms(trials, side, "resume") for side in sides]
    parks = samples_ms(trials, "arm", "park"), samples_ms(trials, "stock", "park")
    waves = [wave for trial in trials for wave in trial.measures["arm"]["resume_us"]]
    losers = [call for trial in trials for call in trial.calls_as(Role.LOSER)]
    counts = [count for trial in trials for count in trial.measures.get("counts", ())]

    def timing(arm: latency.Trials, stock: latency.Trials, rank: int) -> Timing:
        own = latency.percentile(arm, rank), latency.percentile_interval(arm, rank)
        if is_stock(cell):
            return Timing(*own, 1.0, (1.0, 1.0))
        ratio = latency.ratio(arm, stock, rank)
        return Timing(*own, ratio, latency.ratio_interval(arm, stock, rank))

    def per_resume(name: str) -> int | None:
        found = [count[name] for count in counts if count.get("statements") and name in count]
        return median_low(found) if found else None

    return OverheadRow(
        **vars(cell),
        samples=sum(map(len, arm)),
        p50=timing(arm, stock, 50),
        p95=timing(arm, stock, 95),
        p99=timing(arm, stock, 99),
        park_p50=timing(*parks, 50),
        park_p95=timing(*parks, 95),
        park_p99=timing(*parks, 99),
        stock_p50_ms=latency.percentile(stock, 50),
        added_p50_ms=float(np.median(np.concatenate(arm) - np.concatenate(stock))),
        resumes_per_s=1e6 * sum(map(len, arm)) / max(1, sum(map(max, waves))),
        failed_resumes=sum(t.measures[side]["failed_resumes"] for t in trials for side in sides),
        refusal_p50_ms=median_of([call.took_ms for call in losers if call.status == "refused"]),
        statements_per_resume=per_resume("statements"),
        commits_per_resume=per_resume("commits"),
        round_trips_per_resume=per_resume("round_trips"),
        noise_ratio=latency.ratio(arm, stock, 50) if is_stock(cell) else None,
        noise_ratio_ci=latency.ratio_interval(arm, stock, 50) if is_stock(cell) else None,
    )


def _warnings(summary: Summary[OverheadRow]) -> Iterator[str]:
    cells = summary.measured
    noise = [abs(cell.noise_ratio - 1) for cell in cells if cell.noise_ratio is not None]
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


def _conclusion(summary: Summary[OverheadRow]) -> str:
    cells, others = summary.measured, summary.axes_but("gate", "delay_ms")
    keys = ["backend", "subject"] if "subject" in summary.axes else ["backend"]
    sentences = []
    for place, found in grouped(cells, keys).items():
        # The plainest setting stands for the rest, which the table has.
        plainest = min(found, key=lambda c: (c.concurrency, c.stored_runs, c.node_ms))
        arms = grouped(found, others)[tuple(plainest.keys[key] for key in others)]
        arms.sort(key=lambda cell: (is_stock(cell), cell.gate != "resumegate"))
        at_once = f", {n} at once," if (n := plainest.concurrency) > 1 else ""
        first, *rest = arms
        sentence = (
            f"On {' with '.join(place)}, a resume{at_once} {_arm(first)} takes "
            f"{latency.show_ratio(*first.shown_ratio)} times stock's "
            f"{latency.show_ms(first.stock_p50_ms)} ms at the median."
        )
        if rest:
            ratios = (f"{latency.show_ratio(*cell.shown_ratio)} {_arm(cell)}" for cell in rest)
            sentence += f" It is {', '.join(ratios)}."
        sentences.append(sentence)
    return violations_first(summary.cells, sentences)


def _arm(cell: OverheadRow) -> str:
    if is_stock(cell):
        return "on a second copy of stock"
    delay = f" with {cell.delay_ms} ms of delay" if cell.delay_ms else ""
    return gate_phrase(cell.gate) + delay


def _work(cell: OverheadRow) -> str:
    if cell.statements_per_resume is None:
        return "–"
    return f"{cell.statements_per_resume}/{cell.commits_per_resume}"


READING = Reading[OverheadRow, Summary[OverheadRow]](
    tested=lambda trial: "arm" in trial.measures,
    untested="no resume was timed",
    row=_row,
    warnings=_warnings,
    conclusion=_conclusion,
    columns={
        "p50 ms": lambda cell: latency.show_ms(cell.p50.ms),
        "p99 ms": lambda cell: latency.show_ms(cell.p99.ms),
        "p50 ÷ stock (95%)": lambda cell: latency.show_ratio(*cell.shown_ratio),
        "SQL/commits": _work,
    },
    blanks=dict.fromkeys(["p50_ms", "p95_ms", "p99_ms", "p50_ratio", "p50_ratio_ci"]),
)
