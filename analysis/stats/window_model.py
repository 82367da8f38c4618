"""The window model: a racer emits if it arrives within W of the first, and W = node_ms + W0."""

import random
from collections.abc import Sequence
from itertools import accumulate
from typing import NamedTuple

from resumebench.analysis.history import Role, TrialHistory


class Arrival(NamedTuple):
    gap_ms: float  # after the first racer
    emitted: bool


def offsets_ms(seed: int, rep: int, racers: int, jitter_ms: float) -> list[float]:
    """Seed 0 gives the paper's own offsets, and any other an independent stream."""
    if not seed:
        return papers_offsets_ms(seed, rep, racers, jitter_ms)
    draw = random.Random(f"offsets {seed} {rep}")
    return [draw.uniform(0, jitter_ms) for _ in range(racers)]


def papers_offsets_ms(seed: int, rep: int, racers: int, jitter_ms: float) -> list[float]:
    """In this formula, seeds that are near each other share most of their offsets."""
    return [random.Random(seed + 1000 * rep + n).uniform(0, jitter_ms) for n in range(racers)]


def expected_emissions(racers: int, jitter_ms: float, window_ms: float) -> float:
    """The mean over offsets drawn uniformly from 0 to `jitter_ms`."""
    share = min(1.0, max(0.0, window_ms) / jitter_ms) if jitter_ms else 1.0
    return 1 + racers * share - share**racers


def arrivals(trial: TrialHistory) -> list[Arrival]:
    """Every racer but the first, by its scheduled gap, since the model is one of offsets. Racers
    that queue for a core arrive late, but they hold up the winner as well."""
    racers = sorted((racer.due_ns or 0, racer.id) for racer in trial.calls_as(Role.RACER))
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
