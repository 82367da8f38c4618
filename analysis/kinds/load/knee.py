"""The knee: the highest rate that meets the thresholds. Each trial is one search for it."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import geometric_mean, stdev

from scipy import special

from resumebench.analysis.stats.intervals import Interval

Tried = Sequence[tuple[float, bool]]  # each rate, and whether it met the thresholds

_RESOLUTION = 1.05


def bracket(tried: Tried) -> tuple[float, list[float]]:
    """The highest rate that met them or else 0, and the misses above it from the lowest up."""
    met = max((rate for rate, has_met in tried if has_met), default=0)
    return met, sorted(rate for rate, _ in tried if rate > met)


def next_rate(tried: Tried) -> float | None:
    """Double or halve until the knee lies between two rates, and then close in on it."""
    met, misses = bracket(tried)
    if not misses:
        return 2 * met
    if len(misses) == 1:  # one hiccup must not put the knee at half its rate
        return misses[0]
    if not met:
        return misses[0] / 2
    return math.sqrt(met * misses[0]) if misses[0] > _RESOLUTION * met else None


@dataclass(frozen=True)
class Knee:
    per_s: float | None = None
    per_s_ci: Interval | None = None
    is_lower_bound: bool = False  # some search ended before the service did

    @classmethod
    def between(cls, met: Sequence[float], missed: Sequence[float | None]) -> "Knee":
        """From each search's two rates. The interval reaches from below those that met the
        thresholds to above those that missed, so it has the searches' resolution in it too."""
        if not all(met):
            return cls()
        above = [rate for rate in missed if rate]
        if len(above) < len(met):
            return cls(geometric_mean(met), None, True)
        if len(met) < 2:
            return cls(met[0])
        low, high = geometric_mean(met) / _reach(met), geometric_mean(above) * _reach(above)
        return cls(geometric_mean(met), (low, high))

    def __str__(self) -> str:
        if self.per_s is None:
            return "none"
        ends = " to ".join(map(show_rate, self.per_s_ci or ()))
        return "≥" * self.is_lower_bound + show_rate(self.per_s) + (ends and f" ({ends})")


def _reach(rates: Sequence[float]) -> float:
    """Student's 95%, of the logarithms."""
    error = stdev(map(math.log, rates)) / math.sqrt(len(rates))
    return math.exp(special.stdtrit(len(rates) - 1, 0.975) * error)


def show_rate(per_s: float) -> str:
    return f"{per_s:,.0f}" if per_s >= 100 else f"{per_s:.3g}"
