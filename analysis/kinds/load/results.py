"""The results of one cell of a load run."""

from collections import Counter
from dataclasses import dataclass

from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.reading import Key, Row
from resumebench.analysis.stats.intervals import Interval
from resumebench.analysis.stats.latency import show_ms


@dataclass(frozen=True)
class Percentile:
    ms: float
    ms_ci: Interval | None
    is_lower_bound: bool  # it would be higher, had the unanswered orders waited for ever

    def __str__(self) -> str:
        return "≥" * self.is_lower_bound + show_ms(self.ms)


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
