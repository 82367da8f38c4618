"""Percentiles of raw samples, with 95% intervals from resampling whole trials.

Samples of one trial share the machine's mood, so they are not independent; trials are. The
bootstrap gives a standard error of the logarithm, and Student's t widens it for few trials, where
a plain percentile interval would be far too narrow.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import special

from resumebench.analysis.stats.intervals import Interval

Samples = NDArray[np.float64]
Trials = Sequence[Samples]

_RESAMPLES = 400
_SMALLEST = 1e-9
_AT_ONCE = 1 << 20  # samples
# With fewer samples beyond a high percentile, resampling cannot reach the tail that it depends on.
_FEWEST_BEYOND = 2.5


def in_ms(microseconds: Any) -> Samples:
    """None becomes NaN."""
    samples: Samples = np.array(microseconds, np.float64) / 1000
    return samples


def percentile(trials: Trials, rank: float) -> float:
    return float(np.percentile(np.concatenate(trials), rank))


def ratio(arm: Trials, stock: Trials, rank: float) -> float:
    return percentile(arm, rank) / max(percentile(stock, rank), _SMALLEST)


def percentile_interval(trials: Trials, rank: float, stock: Trials = ()) -> Interval | None:
    """With `stock`, of the ratio to that. Their trials ran in pairs, and are drawn so."""
    count, beyond = len(trials), sum(map(len, trials)) * (100 - rank) / 100
    if count < 2 or (rank > 50 and beyond < _FEWEST_BEYOND):
        return None
    middle = ratio(trials, stock, rank) if stock else percentile(trials, rank)
    divisor = np.maximum(_resampled(stock, rank), _SMALLEST) if stock else 1
    return _around(middle, _resampled(trials, rank) / divisor, count)


def ratio_of_sums(above: Sequence[float], below: Sequence[float]) -> tuple[float, Interval | None]:
    """Each has one total for each trial. Their trials ran in pairs, and are drawn so."""
    count, middle = len(above), sum(above) / max(sum(below), _SMALLEST)
    if count < 2:
        return middle, None
    tops, bottoms = (np.array(totals)[_draws(count)].sum(axis=1) for totals in (above, below))
    return middle, _around(middle, tops / np.maximum(bottoms, _SMALLEST), count)


def _around(middle: float, resampled: Samples, count: int) -> Interval:
    error = float(np.std(np.log(np.maximum(resampled, _SMALLEST))))
    reach = math.exp(special.stdtrit(count - 1, 0.975) * error * math.sqrt(count / (count - 1)))
    return middle / reach, middle * reach


def _draws(count: int) -> NDArray[np.int64]:
    """The trials of each resample. They depend only on the number of trials."""
    return np.random.default_rng(0).integers(count, size=(_RESAMPLES, count))


def _resampled(trials: Trials, rank: float) -> Samples:
    """The percentile of each resample."""
    draws = _draws(len(trials))
    if len({len(trial) for trial in trials}) > 1:
        return np.array([percentile([trials[n] for n in picks], rank) for picks in draws])
    # Sorting is several times quicker than the partition that `percentile` does on unsorted rows.
    stacked, found = np.stack(trials), []
    for part in np.array_split(draws, min(_RESAMPLES, 1 + _RESAMPLES * stacked.size // _AT_ONCE)):
        rows = np.sort(stacked[part].reshape(len(part), -1))
        found.append(np.percentile(rows, rank, axis=1, overwrite_input=True))
    return np.concatenate(found)


def show_ms(value: float) -> str:
    """Three figures, and never an exponent."""
    return f"{value:,.0f}" if value >= 100 else f"{value:.1f}" if value >= 10 else f"{value:.2f}"


def show_ratio(value: float, interval: Sequence[float] | None) -> str:
    return f"{value:.2f}" + (f" ({interval[0]:.2f}–{interval[1]:.2f})" if interval else "")
