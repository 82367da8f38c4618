"""The results of a race: how often the approved step fired, and whether the racers really met.

Each arm that repeats gets a window model. Its W0 is estimated from the run's own racers, so the
model describes this machine.
"""

import math
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from statistics import fmean, median
from typing import Any

from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.labels import capital, spaced
from resumebench.analysis.outcomes import VIOLATIONS
from resumebench.analysis.results import Key, Row, Summary, count, failures_first, grouped
from resumebench.analysis.stats.intervals import Line, bounded_mean_interval, fit_line, median_of
from resumebench.analysis.stats.latency import show_ratio
from resumebench.analysis.stats.window_model import Arrival, arrivals, edge_ms, expected_emissions

# The keys that set how hard a race is, with their axis titles.
DOSES = {"racers": "racers", "jitter_ms": "jitter (ms)", "node_ms": "node time (ms)"}
NO_OVERLAP = "no two racers were under way before the approved step fired"


def overlapped(trial: TrialHistory, run: str | None = None) -> bool:
    """Whether two racers were under way at once before the effect, beyond the clocks' error.

    A racer that arrives while the winner is only tidying up would find the run finished with or
    without a gate, so it shows nothing.
    """
    racers, emissions = trial.calls_as(Role.RACER, run), trial.approved_emissions(run)
    if len(racers) < 2:
        return False
    error_ns = {call.host: call.clock_error_ns for call in trial.calls}

    def before(early_ns: int, early_host: str, late_ns: int, late_host: str) -> bool:
        doubt_ns = error_ns.get(early_host, 0) + error_ns.get(late_host, 0)
        return late_ns - early_ns > (0 if early_host == late_host else doubt_ns)

    if emissions and emissions[0].at_ns > max(racer.ended_ns for racer in racers):
        later = {call.id for call in trial.calls if call.role in (Role.CLIENT, Role.OPERATOR)}
        if emissions[0].call in later:
            return False  # every racer was turned away, so none raced for anything
    in_time = [
        racer
        for racer in racers
        if all(before(racer.began_ns, racer.host, e.at_ns, e.host) for e in emissions[:1])
    ]
    return any(
        before(one.began_ns, one.host, other.ended_ns, other.host)
        and before(other.began_ns, other.host, one.ended_ns, one.host)
        for place, one in enumerate(in_time)
        for other in in_time[place + 1 :]
    )


def lateness_ms(trial: TrialHistory) -> list[float]:
    """How long after its scheduled instant each racer really arrived."""
    return [(c.began_ns - c.due_ns) / 1e6 for c in trial.calls if c.due_ns is not None]


class RaceRow(Row):
    racers, jitter_ms = Key[int](), Key[float]()
    model_saturation: float | None

    def add_figures(self) -> None:
        self.emissions, overlaps = list[int](), 0
        endings, took_ms, late_ms = Counter[str](), list[float](), list[float]()
        for trial in self.valid:
            racers = trial.calls_as(Role.RACER)
            endings.update(call.status for call in racers)
            took_ms += [call.took_ms for call in racers]
            late_ms += lateness_ms(trial)
            self.emissions.append(len(trial.approved_emissions()))
            overlaps += overlapped(trial)
        self.mean_emissions = fmean(self.emissions)
        self.saturation = self.mean_emissions / self.racers
        low, high = bounded_mean_interval(self.emissions, 1, self.racers)
        self.saturation_ci = low / self.racers, high / self.racers
        self.overlapped_trials = overlaps
        self.refused_racers, self.failed_racers = endings["refused"], endings["failed"]
        self.resume_p50_ms = median_of(took_ms)
        self.lateness_p50_ms, self.lateness_max_ms = median_of(late_ms), max(late_ms, default=None)


@dataclass(frozen=True)
class WindowModel:
    arm: Mapping[str, Any]
    base_window_ms: float
    source: str
    edges: list[dict[str, float]]
    fit: Line | None  # through the edges

    def emissions(self, racers: int, jitter_ms: float, node_ms: float) -> float:
        return expected_emissions(racers, jitter_ms, node_ms + self.base_window_ms)


class RaceSummary(Summary[RaceRow]):
    row, untested, tested = RaceRow, NO_OVERLAP, staticmethod(overlapped)
    columns = {
        "paid": lambda cell: f"{cell.mean_emissions:.1f}×",
        "saturation (95%)": lambda cell: show_ratio(cell.saturation, cell.saturation_ci),
    }
    blanks = {
        "emissions": [],
        **dict.fromkeys(["mean_emissions", "saturation", "saturation_ci"]),
        **dict.fromkeys(["overlapped_trials", "refused_racers", "failed_racers"], 0),
        **dict.fromkeys(["resume_p50_ms", "lateness_p50_ms", "lateness_max_ms"]),
        **dict.fromkeys(["replaced_void_trials", "model_saturation"]),
    }

    def add_figures(self) -> None:
        keys, self.models = self.axes_but(*DOSES), list[WindowModel]()
        for arm, cells in grouped(self.measured, keys).items():
            repeats = any(times > 1 for cell in cells for times in cell.emissions)
            model = _model(dict(zip(keys, arm, strict=True)), cells) if repeats else None
            self.models += [model] if model else []
            for cell in cells:
                mean = model.emissions(cell.racers, cell.jitter_ms, cell.node_ms) if model else None
                cell.model_saturation = mean and mean / cell.racers

    def model_of(self, cell: Row) -> WindowModel | None:
        return next((m for m in self.models if m.arm.items() <= cell.keys.items()), None)

    def own_warnings(self) -> Iterator[str]:
        cells = self.measured
        cores = min((host["cores"] for host in self.run.hosts_used()), default=math.inf)
        if any(c.racers > cores and c.node_ms < (c.lateness_max_ms or 0) for c in cells):
            latest_ms = max(cell.lateness_max_ms or 0 for cell in cells)
            yield (
                f"Racers outnumber the {cores} cores and arrived up to {latest_ms:.0f} ms late, "
                "longer than the node works. More cores would show more duplicates in those cells."
            )
        if failed := sum(cell.failed_racers for cell in cells):
            yield (
                f"Racers that ended in an error other than a refusal: {failed}. "
                "The timelines show each error."
            )

    def sentences(self) -> Iterator[str]:
        for cells in failures_first(grouped(self.measured, ["subject", "gate"]).values()):
            arm, subject = cells[0].guard, cells[0].subject
            named = "subject" not in self.axes or subject in arm
            yield _sentence(capital(arm) if named else f"{subject} {arm}", cells)


def _sentence(arm: str, cells: Sequence[RaceRow]) -> str:
    trials = sum(len(cell.emissions) for cell in cells)
    repeated = sum(times > 1 for cell in cells for times in cell.emissions)
    if repeated:
        worst = max(cells, key=lambda cell: (max(cell.emissions), -cell.racers))
        return (
            f"{arm}, {worst.racers} racing approvals paid up to {max(worst.emissions)} "
            f"times, and {repeated} of {trials} trials paid more than once."
        )
    if broken := count(cells, *VIOLATIONS):
        how = spaced(" or ".join(sorted(o for o in VIOLATIONS if count(cells, o))))
        told = f"{arm}, nothing was paid twice, but {broken} of {trials} trials ended {how}."
        return f"{told} In one, {next(c for c in cells if count([c], *VIOLATIONS)).evidence}."
    if met := sum(cell.overlapped_trials for cell in cells):
        note = "" if met == trials else f" (racers overlapped in {met})"
        return f"{arm}, all {trials} trials paid exactly once{note}."
    return f"{arm}, all {trials} trials paid once, but no racers overlapped, so this shows nothing."


def _model(arm: Mapping[str, Any], cells: Sequence[RaceRow]) -> WindowModel:
    by_node_ms = {
        node_ms: [arrival for cell in same for trial in cell.valid for arrival in arrivals(trial)]
        for (node_ms,), same in sorted(grouped(cells, ["node_ms"]).items())
    }
    pooled = [Arrival(a.gap_ms - ms, a.emitted) for ms, seen in by_node_ms.items() for a in seen]
    source = "the edge between racers that emitted and racers that did not"
    if (base_ms := edge_ms(pooled)) is None:
        base_ms = median(
            (fired[0].at_ns - trial.calls_as(Role.RACER)[0].began_ns) / 1e6 - cell.node_ms
            for cell in cells
            for trial in cell.valid
            if (fired := trial.approved_emissions())
        )
        source = "the time from the first arrival to the first emission, a lower bound"
    edges = {ms: edge for ms, seen in by_node_ms.items() if (edge := edge_ms(seen)) is not None}
    listed = [{"node_ms": ms, "window_ms": edge} for ms, edge in edges.items()]
    return WindowModel(arm, base_ms, source, listed, fit_line(list(edges), list(edges.values())))
