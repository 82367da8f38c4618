"""What a race comes to: a row for each cell, and the window model of each arm that repeats.

W0 is estimated from the run's own racers, so the model describes this machine.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from statistics import median
from typing import Any

from resumebench.analysis.history import Role
from resumebench.analysis.reading import Key, Row, Summary, grouped
from resumebench.analysis.stats.intervals import Interval, Line, fit_line
from resumebench.analysis.stats.window_model import Arrival, arrivals, edge_ms, expected_emissions

# The keys that set how hard a race is, with their axis titles.
DOSES = {"racers": "racers", "jitter_ms": "jitter (ms)", "node_ms": "node time (ms)"}


@dataclass(frozen=True)
class RaceRow(Row):
    racers, jitter_ms = Key[int](), Key[float]()
    emissions: list[int]  # of the approved step, by trial
    mean_emissions: float
    saturation: float
    saturation_ci: Interval
    overlapped_trials: int
    refused_racers: int
    failed_racers: int
    resume_p50_ms: float | None
    lateness_p50_ms: float | None
    lateness_max_ms: float | None
    model_saturation: float | None = None


@dataclass(frozen=True)
class WindowModel:
    arm: Mapping[str, Any]
    base_window_ms: float
    source: str
    edges: list[dict[str, float]]
    fit: Line | None  # through the edges

    def emissions(self, racers: int, jitter_ms: float, node_ms: float) -> float:
        return expected_emissions(racers, jitter_ms, node_ms + self.base_window_ms)


@dataclass(frozen=True)
class RaceSummary(Summary[RaceRow]):
    models: list[WindowModel]

    def model_of(self, cell: Row) -> WindowModel | None:
        return next((m for m in self.models if m.arm.items() <= cell.keys.items()), None)


def with_models(summary: Summary[RaceRow]) -> RaceSummary:
    """Give each arm that repeats the effect its model, and each of its cells a prediction."""
    keys, models, predicted = summary.axes_but(*DOSES), [], []
    for arm, cells in grouped(summary.measured, keys).items():
        if any(count > 1 for cell in cells for count in cell.emissions):
            models.append(model := _model(dict(zip(keys, arm, strict=True)), cells))
            for cell in cells:
                mean = model.emissions(cell.racers, cell.jitter_ms, cell.node_ms)
                predicted.append(replace(cell, model_saturation=mean / cell.racers))
    return RaceSummary(**vars(summary.amended(predicted)), models=models)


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
