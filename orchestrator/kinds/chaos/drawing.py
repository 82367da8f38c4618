"""Draws the steps of each run from the seed. Pure."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from random import Random
from typing import TypeVar

from resumebench.analysis.points import Point
from resumebench.analysis.schedule import Step
from resumebench.orchestrator.faults.table import FAULTS, Listed
from resumebench.orchestrator.kinds.chaos.cell import ChaosCell
from resumebench.orchestrator.schedules.sends import SENDS
from resumebench.scenarios.subjects.interface import RECOVERY_BEGUN

_T = TypeVar("_T")

# With every fault on all the time, the rough ones would cut short the runs that the subtle ones
# need. So which are on, and how often, is drawn anew after this many runs with steps.
_RUNS_PER_MIX = 10
_SHARE_ON = 0.6
_ASKED_FOR = 2  # the least weight of a fault that the scenario names
_FAULTS_IN_A_RUN = {1: 4.0, 2: 4.0, 3: 2.0}  # how often it is that many
_SHARE_IN_A_ROW = 0.7  # of the misbehaviours that are on
_LASTS = (0, 1, 1, 2, 1000, 1000)  # for how many later steps
# How much likelier than others the points are from just before an effect until it is stored.
_FROM_AN_EFFECT = (2, 3, 3, 3, 3)
# And a wait at a request's first point, where it has read the run and has not yet written.
_AT_THE_FIRST = 5
_IN_A_BULK_RECOVERY = 10  # where one error may drop many runs
_SHARE_OVERTAKEN = 0.15


@dataclass(frozen=True)
class Ground:
    """What there is to draw from."""

    names: Sequence[str]  # of faults and misbehaviours
    points: Sequence[Sequence[str]]  # of each request, in turn
    effects: Collection[str]
    hosts: int
    asked_for: Collection[str] = ()  # by name, and so not to be rare


def draw_runs(seed: str, cell: ChaosCell, ground: Ground) -> Iterator[tuple[Step, ...]]:
    draw = Random(seed)
    while True:
        mix, share = _mix(draw, ground), cell.faulty_share * draw.uniform(0.6, 1)
        for _ in range(_RUNS_PER_MIX):
            while draw.random() > share:
                yield ()
            yield _steps(draw, cell, ground, mix)


def _mix(draw: Random, ground: Ground) -> dict[str, float]:
    usual = {name: (FAULTS.get(name) or SENDS[name]).weight for name in ground.names}
    usual |= {name: max(usual[name], _ASKED_FOR) for name in ground.asked_for}
    sure = {_pick(draw, usual), *ground.asked_for}
    on = [name for name in usual if draw.random() < _SHARE_ON or name in sure]
    return {name: usual[name] * draw.uniform(0.5, 2) for name in on}


def _pick(draw: Random, weights: Mapping[_T, float]) -> _T:
    return draw.choices(list(weights), list(weights.values()))[0]


def _steps(
    draw: Random, cell: ChaosCell, ground: Ground, mix: dict[str, float]
) -> tuple[Step, ...]:
    faults = {name: weight for name, weight in mix.items() if name in FAULTS}
    others = {name: weight for name, weight in mix.items() if name in SENDS}
    refused = {name: weight for name, weight in others.items() if not SENDS[name].moves_on}
    last = len(ground.points) - 1
    # An answer is where the money is, so it gets more of the steps than the input does.
    request = draw.choices(range(last + 1), [1] + [3] * last)[0]
    overtaken = ground.points[request] and draw.random() < _SHARE_OVERTAKEN
    if overtaken and (pair := _overtaken(draw, request, ground)):
        return pair
    steps: list[Step] = []
    for left in reversed(range(_pick(draw, _FAULTS_IN_A_RUN) if faults else 0)):
        before = next((s.at for s in reversed(steps) if s.at and s.request == request), "")
        # The common faults are those that cut a run short, and so leave a recovery to be hit.
        name = _pick(draw, {name: weight**2 for name, weight in faults.items()} if left else faults)
        if at := _point(draw, FAULTS[name], ground, request, before):
            step = _fault(draw, cell, name, others, request, at, ground.hosts)
            # Healed at once, it would leave the next fault nothing to overlap with.
            overlaps = left and FAULTS[name].lasts and not step.lasts
            steps.append(step.model_copy(update={"lasts": 1}) if overlaps else step)
        if others and draw.random() < 0.8:
            # One that took the run on would leave the next fault no recovery.
            steps += _misbehaviours(draw, refused if left else others, request, ground)
        request = min(last, request + (draw.random() < 0.1))
    if others and (not steps or draw.random() < 0.5):
        steps += _misbehaviours(draw, others, draw.choice([request, last]) + 1, ground)
    return tuple(
        step.model_copy(update={"lasts": min(step.lasts, len(steps) - place)})
        for place, step in enumerate(steps)
    )


def _overtaken(draw: Random, request: int, ground: Ground) -> tuple[Step, ...]:
    """A worker goes on after others have overtaken it. Steps drawn one by one seldom do that."""
    points = ground.points[request]
    early, late = sorted(draw.choices(points, k=2), key=points.index)
    pairs = [
        [("freeze", early, 1), ("stall", late, 1)],  # while its successor is at work
        [("partition", early, 1), ("stall", late, 1)],
        [("kill", early, 0), ("stall", points[0], 0)],  # with a reading of a run that has moved on
    ]
    fitting = [pair for pair in pairs if all(name in ground.names for name, _, _ in pair)]
    return tuple(
        Step(request=request, host=draw.randrange(ground.hosts), at=at, fault=name, lasts=lasts)
        for name, at, lasts in draw.choice(fitting or [[]])
    )


def _point(draw: Random, drawn: Listed, ground: Ground, request: int, cut_at: str) -> str:
    points = ground.points[request]
    likelier: dict[str, float] = dict.fromkeys(points[:1], _AT_THE_FIRST) if drawn.stands else {}
    likelier[RECOVERY_BEGUN] = _IN_A_BULK_RECOVERY if cut_at else 1
    for place, point in enumerate(map(Point.parse, points)):
        if point.side == "before" and point.name in ground.effects:
            likelier |= zip(points[place:], _FROM_AN_EFFECT, strict=False)
    if cut_at and draw.random() < 0.8:
        # A recovery passes its own first points, and then those from where the run was cut short.
        points = [*points[:2], *points[max(0, points.index(cut_at) - 2) :]]
    weights = {point: likelier.get(point, 1.0) for point in filter(drawn.at, points)}
    return _pick(draw, weights) if weights else ""


def _fault(
    draw: Random,
    cell: ChaosCell,
    name: str,
    others: Collection[str],
    request: int,
    at: str,
    hosts: int,
) -> Step:
    carriers = [other for other in others if SENDS[other].takes_faults]
    send = draw.choice(carriers) if carriers and request and draw.random() < 0.1 else ""
    return Step(
        request=request,
        after_lease=bool(send),  # a careful client waits by itself
        send=send,
        host=draw.randrange(hosts),
        at=at,
        fault=name,
        settings=FAULTS[name].settings(draw, cell.lease_s),
        lasts=draw.choice(_LASTS) if FAULTS[name].lasts else 0,
    )


def _misbehaviours(
    draw: Random, weights: Mapping[str, float], request: int, ground: Ground
) -> Iterator[Step]:
    """Many in a row. One that is refused costs little and leaves the run as the fault did, so
    those go first."""
    end, waits = len(ground.points), draw.random() < 0.8
    fitting = [name for name in weights if SENDS[name].fits(request, request == end)]
    row = [name for name in fitting if draw.random() < _SHARE_IN_A_ROW * weights[name]]
    draw.shuffle(row)
    for name in sorted(row or fitting[:1], key=lambda name: SENDS[name].moves_on):
        sequel = SENDS[name].leads_to
        for send in [name, sequel] if sequel in ground.names and draw.random() < 0.7 else [name]:
            host = draw.randrange(ground.hosts)
            yield Step(request=request, after_lease=waits, send=send, host=host)
