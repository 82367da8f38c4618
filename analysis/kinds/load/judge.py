"""Reads a load run: latency from each order's scheduled instant, and what the ledger saw."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from resumebench.analysis import outcomes
from resumebench.analysis.history import TrialHistory
from resumebench.analysis.labels import arm_label, counted
from resumebench.analysis.outcomes import VIOLATIONS, Judgement, Outcome
from resumebench.analysis.reading import Column, Reading, Row, Summary, grouped, measured
from resumebench.analysis.run import Run
from resumebench.analysis.stats import latency

_RANKS = (50, 95, 99)
_KEPT_UP_SHARE = 0.9  # of the offered rate
_KNEE_FACTOR = 5  # times the median at the lowest rate
_BUSY_GENERATOR = 0.8  # of a core
_LATE_GENERATOR_MS = 5
_LATE_SHARE = 0.25  # of p99
_MOST_SENTENCES = 4


def answered(trial: TrialHistory) -> Any:
    return np.array([at_us is not None for at_us in trial.measures["answered_us"]])


def latencies_ms(cell: Mapping[str, Any], trial: TrialHistory) -> latency.Samples:
    """One for every order. An unanswered one has waited until the end, and that is its time."""
    end_us = (cell["duration_s"] + cell["grace_s"]) * 1e6
    over_us = [end_us if at_us is None else at_us for at_us in trial.measures["answered_us"]]
    return latency.in_ms(np.subtract(over_us, trial.measures["due_us"]))


def judge_runs(trial: TrialHistory) -> Iterator[Judgement]:
    """Each run by itself, but for orders that were never sent."""
    stages = trial.measures["stage"]
    stage_of = dict(zip(trial.runs[-len(stages) :], stages, strict=True))
    parts: dict[str, defaultdict[str, list[Any]]] = {}
    for name in ("dues", "calls", "emissions"):
        parts[name] = defaultdict(list)
        for record in getattr(trial, name):
            parts[name][record.run].append(record)
    for run in trial.runs:
        if stage_of.get(run) == "unsent" and run not in parts["emissions"]:
            continue
        own = {name: records[run] for name, records in parts.items()}
        alone = trial.model_copy(update={"runs": (run,), **own})
        yield outcomes.gravest(outcomes.judge(alone), *_broken_word(alone, stage_of.get(run)))


def _broken_word(run: TrialHistory, stage: str | None) -> Iterator[Judgement]:
    """The client that tidies up afterwards would send these again, and so hide the loss."""
    first = next((call.state for call in run.calls if call.method == "inspect"), None)
    if first and first.status == "unknown" and stage in ("parked", "answered"):
        yield Judgement(Outcome.LOST, "the run had been acknowledged, and the store had none")
    elif first and first.status == "parked" and stage == "answered":
        yield Judgement(
            Outcome.LOST, "the approval had been acknowledged, and the run still waited"
        )


def _tested(trial: TrialHistory) -> bool:
    killed = any(fault.name == "SIGKILL" for fault in trial.faults)
    return "answered" in trial.measures["stage"] and (killed or not trial.measures.get("kills"))


def _judge(trial: TrialHistory) -> Judgement:
    if trial.void:
        return Judgement(Outcome.VOID, trial.void)
    found = list(judge_runs(trial))
    worst = outcomes.gravest(*found)
    alike = sum(judgement.outcome == worst.outcome for judgement in found)
    return Judgement(worst.outcome, f"{alike:,} of {counted(len(found), 'run')}: {worst.evidence}")


def _fields(cell: Mapping[str, Any], trials: Sequence[TrialHistory]) -> Row:
    if not trials:
        return dict.fromkeys(["achieved_per_s", "p50_ms", "p95_ms", "p99_ms"])
    samples = [latencies_ms(cell, trial) for trial in trials]
    was_answered = np.concatenate([answered(trial) for trial in trials])
    rates = [np.array([_achieved_per_s(cell, trial)]) for trial in trials]
    row: Row = {
        "orders": len(was_answered),
        "unanswered": int((~was_answered).sum()),
        "achieved_per_s": latency.percentile(rates, 50),
        "achieved_per_s_ci": latency.percentile_interval(rates, 50),
    }
    # Had the unanswered waited for ever, would the percentile be another?
    for_ever = np.where(was_answered, np.concatenate(samples), 1e12)
    for rank in _RANKS:
        row[f"p{rank}_ms"] = value = latency.percentile(samples, rank)
        row[f"p{rank}_ms_ci"] = latency.percentile_interval(samples, rank)
        row[f"p{rank}_is_lower_bound"] = latency.percentile([for_ever], rank) > value
    for name in ("service", "approval"):
        times = _column_ms(trials, f"{name}_us")[was_answered]
        for rank in (50, 99):
            row[f"{name}_p{rank}_ms"] = latency.percentile([times], rank) if times.size else None
    return row | _ledger(trials) | _generators(trials, row["p99_ms"])


def _column_ms(trials: Sequence[TrialHistory], name: str) -> latency.Samples:
    return latency.in_ms([value for trial in trials for value in trial.measures[name]])


def _achieved_per_s(cell: Mapping[str, Any], trial: TrialHistory) -> float:
    """Over the load's duration, or until the last answer if that came later."""
    answers_us = [at_us for at_us in trial.measures["answered_us"] if at_us is not None]
    return float(len(answers_us) / max(cell["duration_s"], max(answers_us, default=0) / 1e6))


def _ledger(trials: Sequence[TrialHistory]) -> Row:
    found = Counter(judgement.outcome for trial in trials for judgement in judge_runs(trial))
    errors: Counter[str] = Counter()
    for trial in trials:
        errors.update(trial.measures["errors"])
    return {
        "run_outcomes": {outcome.value: found[outcome] for outcome in Outcome if found[outcome]},
        "duplicated_runs": found[Outcome.DUPLICATED],
        "lost_runs": found[Outcome.LOST],
        "sent_twice": sum(trial.measures["sent_twice"] for trial in trials),
        "refusals": sum(trial.measures["refusals"] for trial in trials),
        "errors": dict(errors.most_common()),
        "killed_workers": sum(f.name == "SIGKILL" for trial in trials for f in trial.faults),
    }


def _generators(trials: Sequence[TrialHistory], p99_ms: float) -> Row:
    late_ms = _column_ms(trials, "late_us")
    unnoticed = np.isnan(late_ms)  # the generator never got as far as these
    late_p99_ms = 0.0 if unnoticed.all() else latency.percentile([late_ms[~unnoticed]], 99)
    cpu = max(entry["cpu_share"] for trial in trials for entry in trial.measures["generators"])
    was_late = late_p99_ms > max(_LATE_GENERATOR_MS, _LATE_SHARE * p99_ms)
    return {
        "queued_orders": sum(trial.measures["queued"] for trial in trials),
        "generator_late_p99_ms": late_p99_ms,
        "generator_cpu_share": cpu,
        "generator_limited": bool(cpu > _BUSY_GENERATOR or was_late or unnoticed.mean() > 0.01),
        "generator_hosts": sorted({entry["host"] for entry in trials[0].measures["generators"]}),
        "locust": trials[0].measures["locust"],
    }


def series(summary: Summary) -> list[tuple[str, list[Row]]]:
    """Each set of cells that differ only in their rate, named, and from the lowest rate up."""
    keys = [key for key in summary["axes"] if key != "rate_per_s"]
    return [
        (arm_label(cells[0], keys or ["gate"]), sorted(cells, key=lambda c: c["rate_per_s"]))
        for cells in grouped(measured(summary), keys).values()
    ]


def _mark_knee(cells: Sequence[Row]) -> None:
    """The knee is the last rate kept up with, where a higher one was tried and was not."""
    for cell in cells:
        offered_per_s = cell["orders"] / cell["duration_s"] / _valid_trials(cell)
        cell["knee"] = False
        cell["kept_up"] = (
            cell["achieved_per_s"] >= _KEPT_UP_SHARE * offered_per_s
            and cell["p50_ms"] <= _KNEE_FACTOR * cells[0]["p50_ms"]
        )
    if behind := next((place for place, cell in enumerate(cells) if not cell["kept_up"]), 0):
        cells[behind - 1]["knee"] = True


def _valid_trials(cell: Row) -> int:
    return int(cell["trials"] - cell["outcomes"].get(Outcome.VOID, 0))


def _across(run: Run, summary: Summary) -> None:
    for _, cells in series(summary):
        _mark_knee(cells)
    cells, warn = measured(summary), summary["warnings"].append
    if limited := [cell for cell in cells if cell["generator_limited"]]:
        warn(
            f"The load generator was the bottleneck in {counted(len(limited), 'cell')}: it ran up "
            f"to {max(cell['generator_late_p99_ms'] for cell in limited):,.0f} ms late, on up to "
            f"{max(cell['generator_cpu_share'] for cell in limited):.0%} of a core. Latency there "
            "includes that. Give it idle cores, and raise generators."
        )
    if unanswered := sum(cell["unanswered"] for cell in cells):
        warn(
            f"Orders left unanswered: {unanswered:,}. Each counts with the time until the load "
            "ended, so a percentile marked ≥ is a lower bound."
        )
    if any(cell["queued_orders"] and cell["node_ms"] and not cell["kept_up"] for cell in cells):
        warn(
            "Orders waited for one of the in_flight places while nodes slept, so that key may "
            "have set the throughput. Raise it to find out."
        )
    errors = sum((Counter(cell["errors"]) for cell in cells), Counter[str]())
    if errors:
        commonest = errors.most_common(1)[0][0]
        warn(f"Requests that failed: {errors.total():,}. The commonest cause: {commonest}")
    if any(cell["killed_workers"] < cell["kills"] * _valid_trials(cell) for cell in cells):
        warn("Some kills were left out, because replacing the workers took until the load ended.")


def _finding(summary: Summary) -> str:
    found = series(summary)
    found.sort(key=lambda entry: all(cell["verdict"] != "violated" for cell in entry[1]))
    return " ".join(_sentence(name, cells) for name, cells in found[:_MOST_SENTENCES])


def _sentence(name: str, cells: Sequence[Row]) -> str:
    kept = [cell for cell in cells if cell["kept_up"]]
    shown = next((cell for cell in cells if cell["knee"]), kept[-1] if kept else cells[0])
    pace = "kept up with" if shown["kept_up"] else f"answered {shown['achieved_per_s']:,.0f} of"
    peak = max(cell["achieved_per_s"] for cell in cells)
    runs = sum((Counter(cell["run_outcomes"]) for cell in cells), Counter[str]())
    broken = [
        f"{n:,} ended {outcome.replace('_', ' ')}"
        for outcome, n in runs.items()
        if outcome in VIOLATIONS
    ]
    damage = " and ".join(broken) or "none was repeated or lost"
    return (
        f"With {name}, the service {pace} {shown['rate_per_s']:,} orders a second "
        f"(p99 {show_percentile(shown, 99)} ms)"
        + (f" and peaked at {peak:,.0f}" if shown["knee"] and peak > shown["rate_per_s"] else "")
        + f"; of {counted(runs.total(), 'run')}, {damage}."
    )


def show_percentile(cell: Row, rank: int) -> str:
    sign = "≥" if cell[f"p{rank}_is_lower_bound"] else ""
    return sign + latency.show_ms(cell[f"p{rank}_ms"])


READING = Reading(
    tested=_tested,
    untested="no order was answered, or no kill landed",
    fields=_fields,
    judge=_judge,
    across=_across,
    finding=_finding,
    columns=(
        Column("done/s", lambda cell: f"{cell['achieved_per_s']:,.1f}"),
        Column("p50 ms", lambda cell: show_percentile(cell, 50)),
        Column("p99 ms", lambda cell: show_percentile(cell, 99)),
        Column("left", lambda cell: f"{cell['unanswered']:,}"),
        Column("twice", lambda cell: f"{cell['duplicated_runs']:,}"),
    ),
)
