"""Kind `load`: latency from each order's scheduled instant, and what the ledger saw."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.load.knee import Knee, bracket, show_rate
from resumebench.analysis.kinds.load.pace import Demand, Pace, median_and_p99_ms
from resumebench.analysis.labels import counted, spaced
from resumebench.analysis.measures import Load, Search
from resumebench.analysis.outcomes import GRAVITY, VIOLATIONS, Outcome, Verdict
from resumebench.analysis.results import Key, Row, Summary, failures_first, grouped
from resumebench.analysis.rules.rule import Judgement
from resumebench.analysis.rules.table import by_run
from resumebench.analysis.stats import latency

_MOST_SENTENCES = 4
_SHAPES = {
    "constant": "at",
    "ramp": "on a ramp to",
    "step": "in steps to",
    "spike": "in a spike to",
}


class LoadRow(Row):
    __slots__ = ("demand", "pace", "searches", "shortfall")  # which keeps them out of summary.json
    rate_per_s, stall_ms, kills = Key[float](), Key[float](), Key[int]()

    def add_figures(self) -> None:
        """Times and rates of a search are those at its knee. Its counts are of all its loads."""
        self.demand = demand = Demand.model_validate(self.keys)
        by_trial = list(map(loads_in, self.valid))
        loads = [load for some in by_trial for load in some]
        self.searches = [[Pace(demand, [one]) for one in some] for some in by_trial * demand.search]
        ends = list(map(_around_the_knee, self.searches))
        self.pace = pace = Pace(demand, [below.loads[0] for below, _ in ends] or loads)
        self.orders, self.unanswered = len(pace.orders), pace.unanswered
        self.achieved_per_s = latency.percentile(rates := pace.achieved_per_s(), 50)
        self.achieved_per_s_ci = latency.percentile_interval(rates, 50)
        self.p50, self.p95, self.p99 = pace.percentile(50), pace.percentile(95), pace.p99
        self.service_p50_ms, self.service_p99_ms = median_and_p99_ms(pace.answered.service_us)
        self.approval_p50_ms, self.approval_p99_ms = median_and_p99_ms(pace.answered.approval_us)
        self.run_outcomes = runs = self.outcomes_of_runs()
        self.duplicated_runs, self.lost_runs = runs[Outcome.DUPLICATED], runs[Outcome.LOST]
        self.sent_twice = sum(load.sent_twice for load in loads)
        self.refusals = sum(load.refusals for load in loads)
        self.errors = _commonest_first(load.errors for load in loads)
        self.killed_workers = sum(map(_kills, self.valid))
        self.queued_orders = sum(load.queued for load in loads)
        self.generator_late_p99_ms, self.generator_cpu_share = pace.late_p99_ms, pace.cpu_share
        self.generator_limited = pace.generator_limited()
        self.generator_hosts = sorted({one.host for load in loads for one in load.generators})
        self.locust = loads[0].locust
        short = next((one for one in [below for below, _ in ends] or [pace] if one.missed), None)
        self.kept_up, self.missed_thresholds = not short, short.missed if short else []
        self.achieved_share = pace.achieved_share
        self.background_requests = sum(load.background_requests for load in loads)
        self.background_effects = sum(load.background_effects for load in loads)
        self.background_errors = _commonest_first(load.background_errors for load in loads)
        met = [0 if below.missed else below.rate_per_s for below, _ in ends]
        missed = [above.rate_per_s if above and not above.doubt() else None for _, above in ends]
        self.knee = Knee.between(met, missed) if ends else Knee()
        self.shortfall = _shortfall(short) if short else ""
        if short and self.verdict in (Verdict.HELD, Verdict.INCONCLUSIVE):
            # A search is meant to overload. But one that found no rate has shown nothing.
            blameless = demand.search or short.doubt()
            self.verdict = Verdict.INCONCLUSIVE if blameless else Verdict.VIOLATED
            self.evidence = self.shortfall


def _shortfall(pace: Pace) -> str:
    lowest = f"a search found no rate: even at {show_rate(pace.rate_per_s)} orders a second, "
    doubt = pace.doubt()
    return lowest * pace.demand.search + " and ".join(pace.missed) + (doubt and f", but {doubt}")


def loads_in(trial: TrialHistory) -> list[Load]:
    return Search.of(trial).loads or [Load.of(trial)]


def _around_the_knee(search: Sequence[Pace]) -> tuple[Pace, Pace | None]:
    """The highest load that met the thresholds, or else the lowest; and the next one up."""
    met, misses = bracket([(pace.rate_per_s, not pace.missed) for pace in search])
    by_rate = {pace.rate_per_s: pace for pace in search}  # of a repeated rate, the last
    return by_rate[met or misses[0]], by_rate[misses[0]] if misses else None


def _commonest_first(counts: Iterable[Mapping[str, int]]) -> Counter[str]:
    return Counter(dict(sum(map(Counter, counts), Counter[str]()).most_common()))


def _kills(trial: TrialHistory) -> int:
    return sum(fault.name == "SIGKILL" for fault in trial.faults)


class LoadSummary(Summary[LoadRow]):
    row, untested = LoadRow, "no order was answered, or no kill landed"
    blanks = dict.fromkeys(["achieved_per_s", "p50_ms", "p95_ms", "p99_ms"])
    columns = {
        "done/s": lambda cell: str(cell.knee) if cell.searches else f"{cell.achieved_per_s:,.1f}",
        "p50 ms": lambda cell: str(cell.p50),
        "p99 ms": lambda cell: str(cell.p99),
        "left": lambda cell: f"{cell.unanswered:,}",
        "twice": lambda cell: f"{cell.duplicated_runs:,}",
    }

    @staticmethod
    def tested(trial: TrialHistory) -> bool:
        loads = loads_in(trial)
        answered = any("answered" in load.stage for load in loads)
        return answered and bool(_kills(trial) or not loads[0].kills)

    @staticmethod
    def evidence(trial: TrialHistory, found: list[Judgement]) -> str:
        worst, runs = found[0], [run.outcome for run in by_run(found).values()]
        return f"{runs.count(worst.outcome):,} of {counted(len(runs), 'run')}: {worst.evidence}"

    def series(self) -> list[list[LoadRow]]:
        """Each set of cells that differ only in their rate, from the lowest rate up."""
        arms = grouped(self.measured, self.axes_but("rate_per_s")).values()
        return [sorted(cells, key=lambda cell: cell.rate_per_s) for cells in arms]

    def name_of(self, cells: Sequence[LoadRow]) -> str:
        alone = "subject" if cells[0].over_http else "gate"
        return cells[0].label(self.axes_but("rate_per_s") or [alone])

    def own_warnings(self) -> Iterator[str]:
        cells = self.measured
        if limited := [cell for cell in cells if cell.generator_limited]:
            yield (
                f"The load generator was the bottleneck in {counted(len(limited), 'cell')}: it ran "
                f"up to {max(cell.generator_late_p99_ms for cell in limited):,.0f} ms late, on up "
                f"to {max(cell.generator_cpu_share for cell in limited):.0%} of a core. Latency "
                "there includes that. Give it idle cores, and raise generators."
            )
        if unanswered := sum(cell.unanswered for cell in cells):
            yield (
                f"Orders left unanswered: {unanswered:,}. Each counts with the time until the "
                "load ended, so a percentile marked ≥ is a lower bound."
            )
        for cell in (cell for cell in cells if cell.knee.is_lower_bound):
            aboves = (above for _, above in map(_around_the_knee, cell.searches))
            whys = (above.doubt() if above else "a search reached its limit" for above in aboves)
            why = next(filter(None, whys))
            yield f"With {self.name_of([cell])}, the knee may be higher: {why}."
        for what, errors in (
            ("Requests", _commonest_first(cell.errors for cell in cells)),
            ("Background requests", _commonest_first(cell.background_errors for cell in cells)),
        ):
            if errors:
                commonest = next(iter(errors))
                yield f"{what} that failed: {errors.total():,}. The commonest cause: {commonest}"
        if others := sum(cell.background_effects for cell in cells):
            yield (
                f"Effects that named no order: {others:,}. They were taken for the locustfile's, "
                "and not judged. If it causes none, they are the service's own."
            )
        if any(c.killed_workers < sum(map(_planned_kills, c.valid)) for c in cells):
            yield "Some kills were left out, as replacing the workers took until the load ended."

    def sentences(self) -> Iterator[str]:
        gravest = sorted(self.series(), key=lambda arm: min(GRAVITY[c.verdict] for c in arm))
        for cells in failures_first(gravest)[:_MOST_SENTENCES]:
            runs = sum((cell.run_outcomes for cell in cells), Counter[Outcome]())
            broken = (
                f"{n:,} ended {outcome}" for outcome, n in runs.items() if outcome in VIOLATIONS
            )
            damage = spaced(" and ".join(broken)) or "none was repeated or lost"
            kills = sum(cell.killed_workers for cell in cells)
            killed = f" through {counted(kills, 'kill')}" if kills else ""
            yield (
                f"With {self.name_of(cells)}, {_pace_of(cells)}; "
                f"of {counted(runs.total(), 'run')}{killed}, {damage}."
            )


def _planned_kills(trial: TrialHistory) -> int:
    return sum(load.kills for load in loads_in(trial))


def _pace_of(cells: Sequence[LoadRow]) -> str:
    """The lowest rate that missed a threshold, or else the highest."""
    cell = next((cell for cell in cells if not cell.kept_up), cells[-1])
    if cell.searches and cell.kept_up:
        return f"the service met its thresholds up to {cell.knee} orders a second"
    if cell.searches:
        return cell.shortfall
    offered = f"{_SHAPES[cell.demand.shape]} {show_rate(cell.rate_per_s)} orders a second"
    if cell.kept_up:
        return f"the service met its thresholds {offered} (p99 {cell.p99} ms)"
    return f"{offered}, {cell.shortfall}"
