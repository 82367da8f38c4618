"""Kind `kill`: a real SIGKILL at a named point or a timed offset, then recovery by new workers."""

import itertools
import math
import random
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from resumebench.analysis.kinds.kill import CONTROL, RANDOM, TIMED
from resumebench.analysis.schedule import END, MOST_RACERS, REPLIED, Schedule, Step, WriteOrder
from resumebench.errors import BadInput, HostLost, InstrumentError
from resumebench.orchestrator.kinds.kind import Kind, settled
from resumebench.orchestrator.lab import Crew, Lab, Trial
from resumebench.orchestrator.programs.cell import BundledKeys, CrashKeys, Milliseconds, Number
from resumebench.orchestrator.schedules.interpreter import follow
from resumebench.orchestrator.workflow.interface import Place, WorkflowMap
from resumebench.scenarios.subjects.interface import Unsupported
from resumebench.spelling import canonical, unknown

EVERY_POINT = "all"
_WORDS = (EVERY_POINT, CONTROL, TIMED, RANDOM)
_OVERSHOOT = 1.25  # of the dry run's length, so that a sweep reaches the end
_USUAL_OFFSETS = 30
_MOST_OFFSETS = 2000


class KillCell(CrashKeys, BundledKeys):
    needs = ("kills",)

    recovery: Literal["continue", "resubmit"] = "continue"
    recoverers: Annotated[int, Field(ge=1, le=MOST_RACERS)] = 1
    always_recover: bool = False  # make the recovery call even on a run that is found finished
    step_ms: Annotated[Number, Field(ge=0.05, le=600_000)] | None = None
    point: Annotated[str, Field(max_length=200)] = EVERY_POINT
    order: Literal["all", "in_turn", "behind", "ahead"] = "all"
    at_ms: Milliseconds | None = None

    @classmethod
    def with_defaults(cls, keys: dict[str, Any]) -> dict[str, Any]:
        point = keys.get("point", EVERY_POINT)
        if isinstance(point, str):
            point = canonical(point, _WORDS) or point.strip()
        if point == EVERY_POINT and (keys.get("at_ms"), keys.get("step_ms")) != (None, None):
            point = TIMED
        return {**keys, "point": point}

    def asleep_ms(self) -> float:
        """Behind a gate the recoverer waits for the dead owner's claim to run out."""
        return 1000 * self.lease_s if self.gate != "none" and self.point != CONTROL else 0

    def busy_workers(self) -> int:
        return self.recoverers  # the victim is gone before they begin

    def why_not_in_shards(self) -> str | None:
        if self.point != TIMED or self.at_ms is not None:
            return None
        return (
            "the offsets of timed kills come from a dry run, which takes another time in each "
            "shard. List them, as in --set at_ms=0,5,10, or use --cluster."
        )

    def at(self, point: str, order: str = "in_turn", at_ms: float | None = None) -> Self:
        return self.model_copy(update={"point": point, "order": order, "at_ms": at_ms})

    def span_ms(self, found: WorkflowMap) -> float:
        return _OVERSHOOT * found.span_ms + self.node_ms


def kill_at(place: Place, order: WriteOrder | None = None) -> Step:
    return Step(request=place.request, at=place.point or REPLIED, order=order, fault="kill")


def kill(cell: KillCell, crew: Crew, trial: Trial) -> None:
    """One worker takes the run as far as the kill. Workers that are born after it do the rest."""
    workflow, steps = cell.workflow_in(crew.lab), [Step(request=END)]
    if cell.point in (TIMED, RANDOM):
        if (at_ms := cell.at_ms) is None or cell.point == RANDOM:
            share = random.Random(f"{trial.seed} {trial.rep}").random()
            at_ms = share * cell.span_ms(workflow.discover(crew.lab, crew.arm))
        steps = [Step(fault="kill", at_ms=at_ms)]
    elif cell.point != CONTROL:
        if not (place := workflow.discover(crew.lab, crew.arm).places.get(cell.point)):
            raise Unsupported(f'this arm has no point "{cell.point}"')
        steps = [kill_at(place, "in_turn" if cell.order == "all" else cell.order)]
    if cell.recovery == "resubmit":
        steps.append(Step(send="input_again"))
    elif cell.always_recover:
        steps.append(Step(send="recovery_at_the_end"))
    follow(Schedule.of(*steps, workers=cell.recoverers), crew, workflow)


def expand(cells: Sequence[KillCell], lab: Lab) -> list[KillCell]:
    """Replace "all" and "timed" by what the dry runs find, and give each arm its control."""
    maps: dict[KillCell, WorkflowMap] = {}
    for cell in (cells := settled(cells, lab)):
        try:
            if cell.point != CONTROL and not cell.unsupported():
                maps[cell] = cell.workflow_in(lab).discover(lab, cell.arm_in(lab))
        except HostLost:
            raise
        except (Unsupported, InstrumentError):
            continue  # its preflight or its first trial reports this in its place
    known = dict.fromkeys([*_WORDS, *(name for m in maps.values() for name in m.places)])
    expanded = []
    for cell in cells:
        expanded.append(cell.at(CONTROL))
        if cell in maps:
            if (point := canonical(cell.point, known)) is None:
                raise BadInput(unknown("point", cell.point, known))
            expanded += _kills(cell, point, maps[cell])
        elif cell.point != CONTROL and not (cell.point == EVERY_POINT and cell.unsupported()):
            expanded.append(cell)
    return list(dict.fromkeys(expanded))


def _kills(cell: KillCell, point: str, found: WorkflowMap) -> list[KillCell]:
    if point == TIMED:
        offsets = _sweep(cell.span_ms(found), cell.step_ms) if cell.at_ms is None else [cell.at_ms]
        return [cell.at(TIMED, at_ms=at_ms) for at_ms in offsets]
    kills = []
    for name in found.places if point == EVERY_POINT else [point]:
        place = found.places.get(name)
        if place is None or place.point is None:
            kills.append(cell.at(name))
        elif cell.order == "all":
            orders = found.requests[place.request].distinct_orders(place.point)
            kills += [cell.at(name, order) for order in orders]
        else:
            kills.append(cell.at(name, cell.order))
    return kills


def _sweep(span_ms: float, step_ms: float | None) -> list[float]:
    round_steps = (digit * 10**power for power in itertools.count() for digit in (1, 2, 5))
    step_ms = step_ms or next(step for step in round_steps if span_ms / step <= _USUAL_OFFSETS)
    if (count := math.ceil(span_ms / step_ms) + 1) > _MOST_OFFSETS:
        raise BadInput(
            f"step_ms = {step_ms:g} makes {count:,} kills over a run of {span_ms:.0f} ms; "
            f"the limit is {_MOST_OFFSETS:,}."
        )
    return [round(number * step_ms, 3) for number in range(count)]


KIND = Kind(KillCell, kill, expand, default_reps=1)
