"""Reads a load run: latency from each order's scheduled instant, and what the ledger saw."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from resumebench.analysis import outcomes
from resumebench.analysis.history import TrialHistory, group_by
from resumebench.analysis.labels import arm_label, counted, is_service
from resumebench.analysis.outcomes import VIOLATIONS, Judgement, Outcome, Verdict, tally
from resumebench.analysis.reading import Key, Reading, Row, Summary, grouped, with_verdict
from resumebench.analysis.stats import latency
from resumebench.analysis.stats.intervals import Interval

_KEPT_UP_SHARE = 0.9  # of the offered rate
_KNEE_FACTOR = 5  # times the median at the lowest rate
_BUSY_GENERATOR = 0.8  # of a core
_LATE_GENERATOR_MS = 5
_LATE_SHARE = 0.25  # of p99
_MOST_SENTENCES = 4


@dataclass(frozen=True)
class Percentile:
    ms: float
    ms_ci: Interval | None
    is_lower_bound: bool  # it would be higher, had the unanswered orders waited for ever

    def __str__(self) -> str:
        return "≥" * self.is_lower_bound + latency.show_ms(self.ms)


@dataclass(frozen=True)
class LoadRow(Row):
    rate_per_s, duration_s, stall_ms, kills = Key[float](), Key[float](), Key[float](), Key[int]()
    orders: int
    unanswered: int
    achieved_per_s: float
    achieved_per_s_ci: Interval | None
    p50: Percentile
    p95: Percentile
    p99: Percentile
    service_p50_ms: float | None
    service_p99_ms: float | None
    approval_p50_ms: float | None
    approval_p99_ms: float | None
    run_outcomes: Counter[Outcome]
    duplicated_runs: int
    lost_runs: int
    sent_twice: int
    refusals: int
    errors: dict[str, int]
    killed_workers: int
    queued_orders: int
    generator_late_p99_ms: float
    generator_cpu_share: float
    generator_limited: bool
    generator_hosts: list[str]
    locust: str  # its version
    knee: bool = False  # the last rate kept up with, where a higher one was tried and was not
    kept_up: bool = False


def answered(trial: TrialHistory) -> Any:
    return np.array([at_us is not None for at_us in trial.measures["answered_us"]])


def latencies_ms(cell: Row, trial: TrialHistory) -> latency.Samples:
    """One for every order. An unanswered one has waited until the end, and that is its time."""
    end_us = (cell.keys["duration_s"] + cell.keys["grace_s"]) * 1e6
    over_us = [end_us if at_us is None else at_us for at_us in trial.measures["answered_us"]]
    return latency.in_ms(np.subtract(over_us, trial.measures["due_us"]))


def judge_runs(trial: TrialHistory) -> Iterator[Judgement]:
    """Each run by itself, but for orders that were never sent."""
    stages = trial.measures["stage"]
    stage_of = dict(zip(trial.runs[-len(stages) :], stages, strict=True))
    dues = group_by(trial.dues, lambda due: due.run)
    calls = group_by(trial.calls, lambda call: call.run)
    fired = group_by(trial.emissions, lambda emission: emission.run)
    for run in trial.runs:
        if stage_of.get(run) == "unsent" and run not in fired:
            continue
        own = {"dues": dues.get(run, ()), "calls": calls.get(run, ()), "runs": (run,)}
        alone = trial.model_copy(update={**own, "emissions": fired.get(run, ())})
        yield outcomes.gravest(outcomes.judge(alone), *_lost_after_reply(alone, stage_of.get(run)))


def _lost_after_reply(run: TrialHistory, stage: str | None) -> Iterator[Judgement]:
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


def _row(cell: Row) -> LoadRow:
    trials = cell.valid
    samples = [latencies_ms(cell, trial) for trial in trials]
    was_answered = np.concatenate([answered(trial) for trial in trials])
    rates = [np.array([_achieved_per_s(cell, trial)]) for trial in trials]
    for_ever = np.where(was_answered, np.concatenate(samples), 1e12)

    def percentile(rank: int) -> Percentile:
        ms, interval = latency.percentile(samples, rank), latency.percentile_interval(samples, rank)
        return Percentile(ms, interval, latency.percentile([for_ever], rank) > ms)

    def of_answered(column: str, rank: int) -> float | None:
        times = _column_ms(trials, column)[was_answered]
        return latency.percentile([times], rank) if times.size else None

    runs = tally(judgement.outcome for trial in trials for judgement in judge_runs(trial))
    errors = sum((Counter(trial.measures["errors"]) for trial in trials), Counter[str]())
    p99, late_ms = percentile(99), _column_ms(trials, "late_us")
    unnoticed = np.isnan(late_ms)  # the generator never got as far as these
    late_p99_ms = 0.0 if unnoticed.all() else latency.percentile([late_ms[~unnoticed]], 99)
    cpu = max(entry["cpu_share"] for trial in trials for entry in trial.measures["generators"])
    was_late = late_p99_ms > max(_LATE_GENERATOR_MS, _LATE_SHARE * p99.ms)
    return LoadRow(
        **vars(cell),
        orders=len(was_answered),
        unanswered=int((~was_answered).sum()),
        achieved_per_s=latency.percentile(rates, 50),
        achieved_per_s_ci=latency.percentile_interval(rates, 50),
        p50=percentile(50),
        p95=percentile(95),
        p99=p99,
        service_p50_ms=of_answered("service_us", 50),
        service_p99_ms=of_answered("service_us", 99),
        approval_p50_ms=of_answered("approval_us", 50),
        approval_p99_ms=of_answered("approval_us", 99),
        run_outcomes=runs,
        duplicated_runs=runs[Outcome.DUPLICATED],
        lost_runs=runs[Outcome.LOST],
        sent_twice=sum(trial.measures["sent_twice"] for trial in trials),
        refusals=sum(trial.measures["refusals"] for trial in trials),
        errors=dict(errors.most_common()),
        killed_workers=sum(fault.name == "SIGKILL" for trial in trials for fault in trial.faults),
        queued_orders=sum(trial.measures["queued"] for trial in trials),
        generator_late_p99_ms=late_p99_ms,
        generator_cpu_share=cpu,
        generator_limited=bool(cpu > _BUSY_GENERATOR or was_late or unnoticed.mean() > 0.01),
        generator_hosts=sorted({entry["host"] for entry in trials[0].measures["generators"]}),
        locust=trials[0].measures["locust"],
    )


def _column_ms(trials: Sequence[TrialHistory], name: str) -> latency.Samples:
    return latency.in_ms([value for trial in trials for value in trial.measures[name]])


def _achieved_per_s(cell: Row, trial: TrialHistory) -> float:
    """Over the load's duration, or until the last answer if that came later."""
    answers_us = [at_us for at_us in trial.measures["answered_us"] if at_us is not None]
    return float(len(answers_us) / max(cell.keys["duration_s"], max(answers_us, default=0) / 1e6))


def series(summary: Summary[LoadRow]) -> list[tuple[str, list[LoadRow]]]:
    """Each set of cells that differ only in their rate, named, and from the lowest rate up."""
    keys = summary.axes_but("rate_per_s")
    return [
        (
            arm_label(cells[0], keys or ["subject" if is_service(cells[0]) else "gate"]),
            sorted(cells, key=lambda c: c.rate_per_s),
        )
        for cells in grouped(summary.measured, keys).values()
    ]


def _with_knee(cells: Sequence[LoadRow]) -> list[LoadRow]:
    kept_up = [
        cell.achieved_per_s >= _KEPT_UP_SHARE * (cell.orders / cell.duration_s / len(cell.valid))
        and cell.p50.ms <= _KNEE_FACTOR * cells[0].p50.ms
        for cell in cells
    ]
    knee = None if all(kept_up) else kept_up.index(False) - 1
    return [replace(cell, knee=n == knee, kept_up=kept_up[n]) for n, cell in enumerate(cells)]


def _warnings(summary: Summary[LoadRow]) -> Iterator[str]:
    cells = summary.measured
    if limited := [cell for cell in cells if cell.generator_limited]:
        yield (
            f"The load generator was the bottleneck in {counted(len(limited), 'cell')}: it ran up "
            f"to {max(cell.generator_late_p99_ms for cell in limited):,.0f} ms late, on up to "
            f"{max(cell.generator_cpu_share for cell in limited):.0%} of a core. Latency there "
            "includes that. Give it idle cores, and raise generators."
        )
    if unanswered := sum(cell.unanswered for cell in cells):
        yield (
            f"Orders left unanswered: {unanswered:,}. Each counts with the time until the load "
            "ended, so a percentile marked ≥ is a lower bound."
        )
    if any(cell.queued_orders and cell.node_ms and not cell.kept_up for cell in cells):
        yield (
            "Orders waited for one of the in_flight places while nodes slept, so that key may "
            "have set the throughput. Raise it to find out."
        )
    if errors := sum((Counter(cell.errors) for cell in cells), Counter[str]()):
        commonest = errors.most_common(1)[0][0]
        yield f"Requests that failed: {errors.total():,}. The commonest cause: {commonest}"
    if any(cell.killed_workers < cell.kills * len(cell.valid) for cell in cells):
        yield "Some kills were left out, because replacing the workers took until the load ended."


def _conclusion(summary: Summary[LoadRow]) -> str:
    found = series(summary)
    found.sort(key=lambda entry: not with_verdict(entry[1], Verdict.VIOLATED))
    return " ".join(_sentence(name, cells) for name, cells in found[:_MOST_SENTENCES])


def _sentence(name: str, cells: Sequence[LoadRow]) -> str:
    kept = [cell for cell in cells if cell.kept_up]
    shown = next((cell for cell in cells if cell.knee), kept[-1] if kept else cells[0])
    pace = "kept up with" if shown.kept_up else f"answered {shown.achieved_per_s:,.0f} of"
    peak = max(cell.achieved_per_s for cell in cells)
    runs = sum((cell.run_outcomes for cell in cells), Counter[Outcome]())
    broken = (f"{n:,} ended {outcome}" for outcome, n in runs.items() if outcome in VIOLATIONS)
    damage = " and ".join(broken).replace("_", " ") or "none was repeated or lost"
    return (
        f"With {name}, the service {pace} {shown.rate_per_s:,} orders a second "
        f"(p99 {shown.p99} ms)"
        + (f" and peaked at {peak:,.0f}" if shown.knee and peak > shown.rate_per_s else "")
        + f"; of {counted(runs.total(), 'run')}, {damage}."
    )


READING = Reading[LoadRow, Summary[LoadRow]](
    tested=_tested,
    untested="no order was answered, or no kill landed",
    row=_row,
    judge=_judge,
    across=lambda summary: summary.amended(c for _, s in series(summary) for c in _with_knee(s)),
    warnings=_warnings,
    conclusion=_conclusion,
    columns={
        "done/s": lambda cell: f"{cell.achieved_per_s:,.1f}",
        "p50 ms": lambda cell: str(cell.p50),
        "p99 ms": lambda cell: str(cell.p99),
        "left": lambda cell: f"{cell.unanswered:,}",
        "twice": lambda cell: f"{cell.duplicated_runs:,}",
    },
    blanks=dict.fromkeys(["achieved_per_s", "p50_ms", "p95_ms", "p99_ms"]),
)
