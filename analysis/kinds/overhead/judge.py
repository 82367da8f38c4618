"""Reads an overhead run: each arm's latency against the stock arm that ran beside it."""

from collections.abc import Mapping, Sequence
from statistics import median, median_low
from typing import Any

import numpy as np

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.labels import violations_first
from resumebench.analysis.reading import (
    Column,
    Reading,
    Row,
    Summary,
    gate_phrase,
    grouped,
    measured,
)
from resumebench.analysis.run import Run
from resumebench.analysis.stats import latency

_RANKS = (50, 95, 99)
_COUNTS = ("statements", "commits", "round_trips")
_TOLERATED_NOISE = 0.05
_FEWEST_FOR_P99 = 100


def samples_ms(trials: Sequence[TrialHistory], side: str, call: str) -> list[latency.Samples]:
    return [latency.in_ms(trial.measures[side][f"{call}_us"]).ravel() for trial in trials]


def is_stock(cell: Mapping[str, Any]) -> bool:
    return bool(cell["gate"] == "none" and not cell["delay_ms"])


def _fields(cell: Mapping[str, Any], trials: Sequence[TrialHistory]) -> Row:
    if not trials:
        return dict.fromkeys(["p50_ms", "p95_ms", "p99_ms", "p50_ratio", "p50_ratio_ci"])
    arm, stock = (samples_ms(trials, side, "resume") for side in ("arm", "stock"))
    parks, stock_parks = (samples_ms(trials, side, "park") for side in ("arm", "stock"))
    row: Row = {"samples": sum(map(len, arm))}
    for rank in _RANKS:
        row |= _against_stock(f"p{rank}", arm, stock, rank)
    for rank in _RANKS:
        row |= _against_stock(f"park_p{rank}", parks, stock_parks, rank)
    row["stock_p50_ms"] = latency.percentile(stock, 50)
    row["added_p50_ms"] = float(np.median(np.concatenate(arm) - np.concatenate(stock)))
    waves = [wave for trial in trials for wave in trial.measures["arm"]["resume_us"]]
    row["resumes_per_s"] = 1e6 * row["samples"] / max(1, sum(map(max, waves)))
    row["failed_resumes"] = sum(
        trial.measures[side]["failed_resumes"] for trial in trials for side in ("arm", "stock")
    )
    refusals = [c for trial in trials for c in trial.calls_as("loser") if c.status == "refused"]
    refusals_ms = [(call.ended_ns - call.began_ns) / 1e6 for call in refusals]
    row["refusal_p50_ms"] = median(refusals_ms) if refusals else None
    counts = [count for trial in trials for count in trial.measures.get("counts", ())]
    for name in _COUNTS:
        found = [count[name] for count in counts if count.get("statements") and name in count]
        row[f"{name}_per_resume"] = median_low(found) if found else None
    row |= {"noise_ratio": None, "noise_ratio_ci": None}
    if is_stock(cell):
        row |= {"noise_ratio": row["p50_ratio"], "noise_ratio_ci": row["p50_ratio_ci"]}
        row |= {name: 1.0 for name in row if name.endswith("_ratio") and name != "noise_ratio"}
        row |= {n: (1.0, 1.0) for n in row if n.endswith("_ratio_ci") and n != "noise_ratio_ci"}
    return row


def _against_stock(name: str, arm: latency.Trials, stock: latency.Trials, rank: int) -> Row:
    return {
        f"{name}_ms": latency.percentile(arm, rank),
        f"{name}_ms_ci": latency.percentile_interval(arm, rank),
        f"{name}_ratio": latency.ratio(arm, stock, rank),
        f"{name}_ratio_ci": latency.ratio_interval(arm, stock, rank),
    }


def shown_ratio(cell: Row) -> tuple[float, Sequence[float] | None]:
    """For stock, whose ratio is 1 by definition, that of its two copies."""
    name = "noise_ratio" if is_stock(cell) else "p50_ratio"
    return cell[name], cell[f"{name}_ci"]


def _across(run: Run, summary: Summary) -> None:
    cells, warnings = measured(summary), summary["warnings"]
    noise = [abs(cell["noise_ratio"] - 1) for cell in cells if is_stock(cell)]
    if max(noise, default=0) > _TOLERATED_NOISE:
        warnings.append(
            f"Stock differed from stock by up to {max(noise):.0%}, so a smaller difference in "
            "such a cell means nothing. Use a quieter machine, or more reps."
        )
    if any(cell["p50_ms_ci"] is None for cell in cells):
        warnings.append("An interval needs at least two trials. Raise reps.")
    if (fewest := min((c["samples"] for c in cells), default=_FEWEST_FOR_P99)) < _FEWEST_FOR_P99:
        warnings.append(f"With {fewest} samples, p99 is little more than the slowest of them.")
    if failed := sum(cell["failed_resumes"] for cell in cells):
        warnings.append(
            f"Resumes that ended in an error: {failed}. Their times are among the samples, and "
            "the history has each error."
        )


def _finding(summary: Summary) -> str:
    cells = measured(summary)
    keys = ["backend", "subject"] if "subject" in summary["axes"] else ["backend"]
    sentences = []
    for place, found in grouped(cells, keys).items():
        # The plainest setting stands for the rest, which the table has.
        plainest = min(found, key=lambda c: (c["concurrency"], c["stored_runs"], c["node_ms"]))
        others = [key for key in summary["axes"] if key not in ("gate", "delay_ms")]
        arms = [cell for cell in found if all(cell[key] == plainest[key] for key in others)]
        arms.sort(key=lambda cell: (is_stock(cell), cell["gate"] != "resumegate"))
        at_once = f", {n} at once," if (n := plainest["concurrency"]) > 1 else ""
        first, *rest = arms
        sentence = (
            f"On {' with '.join(place)}, a resume{at_once} {_arm(first)} takes "
            f"{latency.show_ratio(*shown_ratio(first))} times stock's "
            f"{latency.show_ms(first['stock_p50_ms'])} ms at the median."
        )
        if rest:
            ratios = (f"{latency.show_ratio(*shown_ratio(cell))} {_arm(cell)}" for cell in rest)
            sentence += f" It is {', '.join(ratios)}."
        sentences.append(sentence)
    return violations_first(summary["cells"], sentences)


def _arm(cell: Row) -> str:
    if is_stock(cell):
        return "on a second copy of stock"
    delay = f" with {cell['delay_ms']} ms of delay" if cell["delay_ms"] else ""
    return gate_phrase(cell["gate"]) + delay


def _work(cell: Row) -> str:
    if cell["statements_per_resume"] is None:
        return "–"
    return f"{cell['statements_per_resume']}/{cell['commits_per_resume']}"


READING = Reading(
    tested=lambda trial: "arm" in trial.measures,
    untested="no resume was timed",
    fields=_fields,
    across=_across,
    finding=_finding,
    columns=(
        Column("p50 ms", lambda cell: latency.show_ms(cell["p50_ms"])),
        Column("p99 ms", lambda cell: latency.show_ms(cell["p99_ms"])),
        Column("p50 ÷ stock (95%)", lambda cell: latency.show_ratio(*shown_ratio(cell))),
        Column("SQL/commits", _work),
    ),
)
