"""The rates in a row of summary.json: how often a cell went wrong, with intervals."""

from collections.abc import Mapping
from typing import Any

from resumebench.analysis.outcomes import VIOLATIONS, Outcome
from resumebench.analysis.stats.intervals import Estimate, rate_interval


def rates_of(row: Mapping[str, Any]) -> dict[str, Estimate]:
    """Lower is better in each. An exhaustive search forces its orders, so it has none."""
    if not row.get("violation_rate_ci"):
        return {}
    rates = _shares("{}_rate", row["outcomes"], row["tested_trials"])
    if runs := row.get("run_outcomes"):
        judged = sum(runs.values()) - runs.get(Outcome.VOID, 0)
        rates |= _shares("run_{}_rate", runs, judged)
    # A trial that paid nothing lowers the saturation too, and is no improvement.
    if row.get("saturation_ci") and 0 not in row["emissions"]:
        rates["saturation"] = Estimate(row["saturation"], *row["saturation_ci"])
    return rates


def _shares(name: str, outcomes: Mapping[str, int], total: int) -> dict[str, Estimate]:
    hits = {
        "violation": sum(outcomes.get(outcome, 0) for outcome in VIOLATIONS),
        "duplicate": outcomes.get(Outcome.DUPLICATED, 0),
    }
    return {
        name.format(what): Estimate(count / total, *rate_interval(count, total))
        for what, count in hits.items()
        if total
    }
