"""Draws the steps of each run from the seed. Pure."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from random import Random

from resumebench.analysis.kinds.chaos.records import Step
from resumebench.analysis.points import Point
from resumebench.orchestrator.kinds.chaos.cell import SearchKeys
from resumebench.orchestrator.kinds.chaos.misbehaviour import MISBEHAVIOURS
from resumebench.orchestrator.kinds.chaos.table import FAULTS

# With every fault on all the time, the rough ones would cut short the runs that the subtle ones
# need. So which are on, and how often, is drawn anew after this many runs with steps.
_RUNS_PER_MIX = 10
_SHARE_ON = 0.6
_LENGTHS = {1: 2, 2: 4, 3: 3, 4: 1}  # how often a run has that many steps
_AT_AN_EFFECT = 3  # how much likelier such a point is than one of the store's


@dataclass(frozen=True)
class Ground:
    """What there is to draw from."""

    names: Sequence[str]  # of faults and misbehaviours
    points: Sequence[Sequence[str]]  # of each request, in turn
    effects: Collection[str]
    hosts: int


def draw_runs(seed: str, cell: SearchKeys, ground: Ground) -> Iterator[tuple[Step, ...]]:
    draw = Random(seed)
    while True:
        mix, share = _mix(draw, ground.names), cell.faulty_share * draw.uniform(0.6, 1)
        for _ in range(_RUNS_PER_MIX):
            while draw.random() > share:
                yield ()
            yield _steps(draw, cell, ground, mix)


def _mix(draw: Random, names: Sequence[str]) -> dict[str, float]:
    usual = {name: (FAULTS.get(name) or MISBEHAVIOURS[name]).weight for name in names}
    sure = _pick(draw, usual)
    on = [name for name in names if draw.random() < _SHARE_ON or name == sure]
    return {name: usual[name] * draw.uniform(0.5, 2) for name in on}


def _pick(draw: Random, weights: dict[str, float]) -> str:
    return draw.choices(list(weights), list(weights.values()))[0]


def _steps(
    draw: Random, cell: SearchKeys, ground: Ground, mix: dict[str, float]
) -> tuple[Step, ...]:
    faults = {name: weight for name, weight in mix.items() if name in FAULTS}
    carriers = [n for n in mix if n in MISBEHAVIOURS and MISBEHAVIOURS[n].takes_faults]
    last = len(ground.points) - 1
    # An answer is where the money is, so it gets more of the steps than the input does.
    request, since = draw.choices(range(last + 1), [1] + [3] * last)[0], 0
    steps: list[Step] = []
    for _ in range(draw.choices(list(_LENGTHS), list(_LENGTHS.values()))[0]):
        # Most misbehaviour is harmless until a fault has cut the run short.
        name = _pick(draw, faults if faults and not steps and draw.random() < 0.7 else mix)
        if steps and draw.random() < 0.2:
            request, since = min(request + 1, last + 1), 0
        host, waits = draw.randrange(ground.hosts), bool(steps) and draw.random() < 0.7
        if name in MISBEHAVIOURS:
            request = max(request, min(MISBEHAVIOURS[name].least_request, last + 1))
            steps.append(Step(request=request, after_lease=waits, send=name, host=host))
            continue
        drawn, points = FAULTS[name], ground.points[request] if request <= last else ()
        # A recovery passes its own first points, and then those near where the run was cut short.
        near = [*points[:2], *points[since:]] if since and draw.random() < 0.7 else points
        effects = ground.effects
        weights = {
            point: _AT_AN_EFFECT if Point.parse(point).name in effects else 1.0
            for point in near
            if drawn.at(point)
        }
        if not weights:
            continue
        at = _pick(draw, weights)
        since = max(0, points.index(at) - 3)
        send = draw.choice(carriers) if carriers and request and draw.random() < 0.15 else ""
        step = Step(
            request=request,
            after_lease=waits and bool(send),  # a careful client waits by itself
            send=send,
            host=host,
            at=at,
            fault=name,
            settings=drawn.settings(draw, cell),
            lasts=draw.choice([0, 1, 1, 2]) if drawn.lasts else 0,
        )
        steps.append(step)
    return tuple(steps)
