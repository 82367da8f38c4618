"""Estimates with two-sided 95% intervals. The unit of sampling is always the trial."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import median
from typing import NamedTuple

import numpy as np
from scipy import special

Interval = tuple[float, float]
_TAIL = 0.025


def median_of(values: Sequence[float]) -> float | None:
    return median(values) if values else None


def rate_interval(hits: float, trials: int) -> Interval:
    """Clopper-Pearson."""
    low = special.betaincinv(hits, trials - hits + 1, _TAIL) if hits > 0 else 0
    high = special.betaincinv(hits + 1, trials - hits, 1 - _TAIL) if hits < trials else 1
    return float(low), float(high)


class Estimate(NamedTuple):
    value: float
    low: float
    high: float


def difference(before: Estimate, after: Estimate) -> Estimate:
    """Of two independent estimates. The sides of their intervals add in quadrature, each side
    apart, because the interval of a rate near 0 or 1 is lopsided."""
    change = after.value - before.value
    down = math.hypot(after.value - after.low, before.high - before.value)
    up = math.hypot(after.high - after.value, before.value - before.low)
    return Estimate(change, change - down, change + up)


def bounded_mean_interval(values: Sequence[float], least: float, most: float) -> Interval:
    """For the mean of values that lie between two bounds.

    It treats each trial as a coin toss between the bounds, the most variable case. A bootstrap
    would give ten equal trials an interval of no width.
    """
    least, most = min(least, *values), max(most, *values)
    if least == most:
        return float(least), float(most)
    span = most - least
    low, high = rate_interval(sum((value - least) / span for value in values), len(values))
    return least + span * low, least + span * high


@dataclass(frozen=True)
class Line:
    slope: float
    intercept: float
    # None when two points leave no freedom to estimate the error.
    slope_ci: Interval | None
    intercept_ci: Interval | None


def fit_line(xs: Sequence[float], ys: Sequence[float]) -> Line | None:
    """Least squares with Student's intervals; None unless there are two distinct xs."""
    if len(set(xs)) < 2:
        return None
    from scipy import stats

    fit = stats.linregress(np.asarray(xs, float), np.asarray(ys, float))
    slope, intercept = float(fit.slope), float(fit.intercept)
    if len(xs) == 2:
        return Line(slope, intercept, None, None)
    t = float(special.stdtrit(len(xs) - 2, 1 - _TAIL))

    def interval(value: float, error: float) -> Interval:
        reach = t * float(np.nan_to_num(error))
        return value - reach, value + reach

    slope_ci, intercept_ci = interval(slope, fit.stderr), interval(intercept, fit.intercept_stderr)
    return Line(slope, intercept, slope_ci, intercept_ci)


def show_estimate(value: float, interval: Sequence[float] | None, digits: int) -> str:
    bounds = f" ({interval[0]:.{digits}f} to {interval[1]:.{digits}f})" if interval else ""
    return f"{value:.{digits}f}{bounds}"
