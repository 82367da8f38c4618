"""The window model: a racer emits if it arrives within W of the first, and W = node_ms + W0.

In a race run W0 is estimated from that run's own racers, so the curve describes this machine.
"""

import random
from collections.abc import Sequence
from dataclasses import asdict
from itertools import accumulate
from statistics import median
from typing import NamedTuple

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.reading import Summary, grouped, measured
from resumebench.analysis.run import Run
from resumebench.analysis.stats.intervals import fit_line

_DOSES = ("racers", "jitter_ms", "node_ms")


class Arrival(NamedTuple):
    gap_ms: float  # after the first racer
    emitted: bool


def offsets_ms(seed: int, rep: int, racers: int, jitter_ms: float) -> list[float]:
    """With seed 0 these are the paper's own offsets."""
    return [random.Random(seed + 1000 * rep + n).uniform(0, jitter_ms) for n in range(racers)]


def expected_emissions(racers: int, jitter_ms: float, window_ms: float) -> float:
    """The mean over offsets drawn uniformly from 0 to `jitter_ms`."""
    share = min(1.0, max(0.0, window_ms) / jitter_ms) if jitter_ms else 1.0
    return 1 + racers * share - share**racers


def arrivals(trial: TrialHistory) -> list[Arrival]:
    """Every racer but the first, by its scheduled gap, since the model is one of offsets. Racers
    that queue for a core arrive late, but they hold up the winner as well."""
    racers = sorted((racer.due_ns or 0, racer.id) for racer in trial.calls_as("racer"))
    emissions = trial.approved_emissions()
    # A lone emitter that arrived second overtook the first, which says nothing of the window.
    emitters = {emission.call for emission in emissions} if len(emissions) > 1 else set()
    return [Arrival((due_ns - racers[0][0]) / 1e6, call in emitters) for due_ns, call in racers[1:]]


def edge_ms(seen: Sequence[Arrival]) -> float | None:
    """The gap that best parts racers that emitted from those that did not; None if it is not
    bracketed, as when all of them emitted."""
    ordered = sorted(seen)
    agreement = list(accumulate(1 if arrival.emitted else -1 for arrival in ordered))
    if not agreement or max(agreement) <= 0:
        return None
    last_inside = agreement.index(max(agreement))
    if last_inside + 1 == len(ordered):
        return None
    return (ordered[last_inside].gap_ms + ordered[last_inside + 1].gap_ms) / 2


def add_to(run: Run, summary: Summary) -> None:
    """Give each arm that repeats the effect its model, and each of its cells a prediction."""
    trials = run.trials_by_cell()
    arm_keys = [key for key in summary["axes"] if key not in _DOSES]
    summary["models"] = []
    for cell in summary["cells"]:
        cell["model_saturation"] = None
    for arm, cells in grouped(measured(summary), arm_keys).items():
        if not any(count > 1 for cell in cells for count in cell["emissions"]):
            continue
        by_node_ms = {
            node_ms: [a for c in same for t in trials[c["cell"]] if not t.void for a in arrivals(t)]
            for (node_ms,), same in sorted(grouped(cells, ["node_ms"]).items())
        }
        pooled = [
            Arrival(gap_ms - node_ms, emitted)
            for node_ms, seen in by_node_ms.items()
            for gap_ms, emitted in seen
        ]
        base_ms = edge_ms(pooled)
        source = "the edge between racers that emitted and racers that did not"
        if base_ms is None:
            base_ms = median(
                (trial.approved_emissions()[0].at_ns - trial.calls_as("racer")[0].began_ns) / 1e6
                - cell["node_ms"]
                for cell in cells
                for trial in trials[cell["cell"]]
                if not trial.void and trial.approved_emissions()
            )
            source = "the time from the first arrival to the first emission, a lower bound"
        edges = {n: edge for n, seen in by_node_ms.items() if (edge := edge_ms(seen)) is not None}
        line = fit_line(list(edges), list(edges.values()))
        summary["models"].append(
            {
                "arm": dict(zip(arm_keys, arm, strict=True)),
                "base_window_ms": base_ms,
                "source": source,
                "edges": [{"node_ms": n, "window_ms": edge} for n, edge in edges.items()],
                "fit": asdict(line) if line else None,
            }
        )
        for cell in cells:
            mean = expected_emissions(cell["racers"], cell["jitter_ms"], cell["node_ms"] + base_ms)
            cell["model_saturation"] = mean / cell["racers"]
