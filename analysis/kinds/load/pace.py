"""How well a service kept pace with some loads, and which thresholds it missed."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from resumebench.analysis.history import Record
from resumebench.analysis.kinds.load.shapes import Name, Shape
from resumebench.analysis.labels import counted
from resumebench.analysis.measures import Load
from resumebench.analysis.stats import latency
from resumebench.analysis.stats.intervals import Interval

MAX_UNANSWERED_SHARE = 0.01
_TIMES = {"due_us", "late_us", "answered_us", "approval_us", "service_us"}
_FOR_EVER_MS = 1e12
_BUSY_GENERATOR = 0.8  # of a core
_LATE_GENERATOR_MS = 5
_LATE_SHARE = 0.25  # of p99
_SLOWED_DOWN = 2  # times the quickest order


class Demand(Record):
    """Those of a cell's keys that say what was asked of the service. Older runs lack some."""

    rate_per_s: float
    duration_s: float
    grace_s: float
    in_flight: int
    shape: Name = "constant"
    base_share: float = 0
    steps: int = 2
    search: bool = False
    max_p99_ms: float | None = None
    min_achieved_share: float = 0
    max_unanswered_share: float = MAX_UNANSWERED_SHARE

    def curve(self) -> Shape:
        return Shape(self.shape, self.base_share, self.steps)

    def orders_in(self, load: Load) -> pd.DataFrame:
        """A row for each. An unanswered one has waited until the end, and that is its time.
        `over_us` is when it would have ended, had the approver taken no time to think."""
        orders = pd.DataFrame(load.model_dump(include=_TIMES), dtype=float)
        over_us = orders.answered_us - np.array(load.thought_us or 0)
        over_us = over_us.fillna((self.duration_s + self.grace_s) * 1e6)
        took_ms = (over_us - orders.due_us) / 1000
        return orders.assign(answered=orders.answered_us.notna(), over_us=over_us, took_ms=took_ms)


@dataclass(frozen=True)
class Percentile:
    ms: float
    ms_ci: Interval | None
    is_lower_bound: bool  # it would be higher, had the unanswered orders waited for ever

    def __str__(self) -> str:
        return "≥" * self.is_lower_bound + latency.show_ms(self.ms)


class Pace:
    """Of loads that are alike, one from each trial."""

    def __init__(self, demand: Demand, loads: Sequence[Load]) -> None:
        self.demand, self.loads = demand, loads
        self.rate_per_s = loads[0].rate_per_s or demand.rate_per_s
        self._by_load = list(map(demand.orders_in, loads))
        self.orders = orders = pd.concat(self._by_load)
        self.answered = orders[orders.answered]
        self.unanswered = len(orders) - len(self.answered)
        self.achieved_share = sum(map(self._answered_in_time, self._by_load)) / len(orders)
        self.p99 = self.percentile(99)
        self.late_p99_ms = median_and_p99_ms(orders.late_us)[1] or 0.0
        self.cpu_share = max(one.cpu_share for load in loads for one in load.generators)
        self.missed = list(self._missed())

    def percentile(self, rank: int) -> Percentile:
        samples = [orders.took_ms.to_numpy() for orders in self._by_load]
        ms, interval = latency.percentile(samples, rank), latency.percentile_interval(samples, rank)
        return Percentile(ms, interval, self._at_worst_ms(rank) > ms)

    def achieved_per_s(self) -> latency.Trials:
        """Of each load: over its duration, or until its last answer if that came later."""
        answered = [orders.over_us[orders.answered] for orders in self._by_load]
        return [
            np.array([len(us) / max(self.demand.duration_s, us.max() / 1e6)]) for us in answered
        ]

    def generator_limited(self) -> bool:
        return bool(
            self.cpu_share > _BUSY_GENERATOR
            or self.late_p99_ms > max(_LATE_GENERATOR_MS, _LATE_SHARE * self.p99.ms)
            or self.orders.late_us.isna().mean() > 0.01  # the generator never got as far as these
        )

    def in_flight_limited(self) -> bool:
        """Orders waited for a place, though the service was taking them in its usual time."""
        usual_us, least_us = self.answered.service_us.median(), self.answered.service_us.min()
        return bool(
            any(load.queued for load in self.loads)
            and usual_us < _SLOWED_DOWN * least_us
            and self.rate_per_s * usual_us / 1e6 > self.demand.in_flight / 2
        )

    def doubt(self) -> str:
        """Why the service may not be to blame for a threshold that was missed."""
        if self.in_flight_limited():
            return "in_flight held the orders back, so raise it"
        return "the load generator was the bottleneck" if self.generator_limited() else ""

    def _missed(self) -> Iterator[str]:
        demand, count = self.demand, len(self.orders)
        if self.unanswered / count > demand.max_unanswered_share:
            yield (
                f"{self.unanswered:,} of {counted(count, 'order')} went unanswered "
                f"(max_unanswered_share is {demand.max_unanswered_share:g})"
            )
        if self.achieved_share < demand.min_achieved_share:
            yield (
                f"{self.achieved_share:.1%} of the offered rate was achieved "
                f"(min_achieved_share is {demand.min_achieved_share:g})"
            )
        if demand.max_p99_ms and self._at_worst_ms(99) > demand.max_p99_ms:
            yield f"p99 was {self.p99} ms (max_p99_ms is {demand.max_p99_ms:g})"

    def _at_worst_ms(self, rank: int) -> float:
        times = self.orders.took_ms.where(self.orders.answered, _FOR_EVER_MS)
        return latency.percentile([times.to_numpy()], rank)

    def _answered_in_time(self, orders: pd.DataFrame) -> int:
        """While the load lasted. A service that is slow, and yet keeps up, ends as much later as
        its quickest order takes."""
        answered = orders[orders.answered]
        until_us = self.demand.duration_s * 1e6 + answered.took_ms.min() * 1000
        return int((answered.over_us <= until_us).sum())


def median_and_p99_ms(times_us: "pd.Series[float]") -> list[float | None]:
    return list((times_us / 1000).quantile([0.5, 0.99])) if times_us.count() else [None, None]
