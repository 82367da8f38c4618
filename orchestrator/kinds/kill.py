"""Kind `kill`: a real SIGKILL at a named point or a timed offset, then recovery by new workers."""

import itertools
import math
import random
from collections.abc import Iterator, Sequence
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, model_validator

from resumebench.analysis.kinds.kill.judge import CONTROL, RANDOM, TIMED
from resumebench.errors import BadInput, HostLost, InstrumentError
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab.calls import Pending
from resumebench.orchestrator.lab.cell import MOST_RACERS, Milliseconds, Number
from resumebench.orchestrator.lab.crew import Crew
from resumebench.orchestrator.lab.lab import Lab
from resumebench.orchestrator.lab.trial import Missed, Trial
from resumebench.orchestrator.lab.worker import Worker
from resumebench.orchestrator.workflow.bundled import CrashCell
from resumebench.orchestrator.workflow.client import Client
from resumebench.orchestrator.workflow.cuts import Leg
from resumebench.orchestrator.workflow.discovery import Chart, chart_of
from resumebench.scenarios.subjects.interface import Unsupported
from resumebench.spelling import canonical, unknown

EVERY_POINT = "all"
_WORDS = (EVERY_POINT, CONTROL, TIMED, RANDOM)
_OVERSHOOT = 1.25  # of the dry run's length, so that a sweep reaches the end
_USUAL_OFFSETS = 30
_MOST_OFFSETS = 2000
_LEAD_NS = 2_000_000
_REACH_S = 10

K = TypeVar("K", bound="KillCell")


class KillCell(CrashCell):
    recovery: Literal["continue", "resubmit"] = "continue"
    recoverers: Annotated[int, Field(ge=1, le=MOST_RACERS)] = 1
    always_recover: bool = False  # make the recovery call even on a run that is found finished
    step_ms: Annotated[Number, Field(ge=0.05, le=600_000)] | None = None
    point: Annotated[str, Field(max_length=200)] = EVERY_POINT
    order: Literal["all", "in_turn", "behind", "ahead"] = "all"
    at_ms: Milliseconds | None = None

    @model_validator(mode="before")
    @classmethod
    def _timed_if_a_time_is_given(cls, keys: dict[str, Any]) -> dict[str, Any]:
        point = keys.get("point", EVERY_POINT)
        if isinstance(point, str):
            point = canonical(point, _WORDS) or point.strip()
        if point == EVERY_POINT and (keys.get("at_ms"), keys.get("step_ms")) != (None, None):
            point = TIMED
        return {**keys, "point": point}

    def asleep_ms(self) -> float:
        """Behind a gate the recoverer waits for the dead owner's claim to run out."""
        return 1000 * self.lease_s if self.gate != "none" and self.point != CONTROL else 0

    def at(self: K, point: str, order: str = "in_turn", at_ms: float | None = None) -> K:
        return self.model_copy(update={"point": point, "order": order, "at_ms": at_ms})

    def chart(self, lab: Lab) -> Chart:
        """Keys that do not bear on the points are reset, so that more cells share the dry runs."""
        aside = ("recovery", "recoverers", "always_recover", "step_ms", "sink", "node_ms")
        defaults = {key: KillCell.model_fields[key].default for key in (*aside, "isolation")}
        return chart_of(lab, self.at(CONTROL).model_copy(update=defaults))

    def span_ms(self, lab: Lab) -> float:
        return _OVERSHOOT * self.chart(lab).span_ms + self.node_ms


def kill(cell: KillCell, crew: Crew, trial: Trial) -> None:
    """One worker takes the run as far as the kill. Workers that are born after it do the rest."""
    client = cell.new_client(trial)
    if cell.point == CONTROL:
        for request in client.walk(owner := crew.worker("owner", trial.rep)):
            request.wait()
        owner.retire()
    elif cell.point in (TIMED, RANDOM):
        _kill_on_time(cell, crew, client)
    else:
        _kill_at_point(cell, crew, client)
    recoverers = crew.workers("recoverer", cell.recoverers, trial.rep + 1, fresh=True)
    # One stays warm to be a later victim, so that a trial costs one fork.
    for spare in recoverers[cell.point not in (TIMED, RANDOM) :]:
        crew.scope.callback(spare.retire)
    if cell.recovery == "resubmit":
        client.look(recoverers[0], "witness")
        client.resubmit(recoverers)
        client.finish(recoverers)
        return
    client.finish(recoverers, first_look="witness")
    if cell.always_recover and not any(call.role == "client" for call in trial.calls):
        recoverers[0].recover(client.run, role="client").wait()
        client.look(recoverers[0])


def _kill_on_time(cell: KillCell, crew: Crew, client: Client) -> None:
    trial, at_ms = client.trial, cell.at_ms
    if cell.point == RANDOM or at_ms is None:
        at_ms = random.Random(f"{trial.seed} {trial.rep}").random() * cell.span_ms(crew.lab)
    victim = crew.worker("owner", trial.rep, fresh=True)  # so that all victims run at one pace
    victim.traced = True
    start_ns = crew.next_instant(2) + _LEAD_NS
    confirm = victim.doom(start_ns + int(at_ms * 1e6), at_ms=at_ms)
    for request in client.walk(victim, start_ns):
        request.wait()
    confirm()


def _kill_at_point(cell: KillCell, crew: Crew, client: Client) -> None:
    chart = cell.chart(crew.lab)
    if (place := chart.places.get(cell.point)) is None:
        raise Unsupported(f'this arm has no point "{cell.point}"')
    victim = crew.worker("owner", client.trial.rep)
    victim.traced = True
    requests = client.walk(victim)
    for request in itertools.islice(requests, place.leg + (place.point is None)):
        request.value()
    if place.point:
        _stop_at(cell, victim, requests, chart.legs[place.leg], place.point)
    victim.kill(point=cell.point)


def _stop_at(
    cell: KillCell, victim: Worker, requests: Iterator[Pending], leg: Leg, point: str
) -> None:
    cut = leg.cut(point, "in_turn" if cell.order == "all" else cell.order)
    for other in leg.points:
        if other not in cut.passed:
            victim.hold(other)
    if (request := next(requests, None)) is None:
        raise Missed(f'the run ended before "{point}"')
    due = cut.passed | cut.standing
    request.within(lambda: due <= request.points or request.done, _REACH_S + cell.node_ms / 1000)
    if missing := sorted(due - request.points):
        if request.done:
            request.wait()
        raise Missed(f'the order could not be forced: the worker never came to "{missing[0]}"')


def expand(cells: Sequence[K], lab: Lab) -> list[K]:
    """Replace "all" and "timed" by what the dry runs find, and give each arm its control."""
    charts: dict[K, Chart] = {}
    for cell in cells:
        try:
            if cell.point != CONTROL and not cell.unsupported():
                charts[cell] = cell.chart(lab)
        except HostLost:
            raise
        except (Unsupported, InstrumentError):
            continue  # its rehearsal or its first trial reports this in its place
    known = dict.fromkeys([*_WORDS, *(name for c in charts.values() for name in c.places)])
    expanded = []
    for cell in cells:
        expanded.append(cell.at(CONTROL))
        if cell in charts:
            if (point := canonical(cell.point, known)) is None:
                raise BadInput(unknown("point", cell.point, known))
            expanded += _kills(cell, point, charts[cell], lab)
        elif cell.point != CONTROL and not (cell.point == EVERY_POINT and cell.unsupported()):
            expanded.append(cell)
    return list(dict.fromkeys(expanded))


def _kills(cell: K, point: str, chart: Chart, lab: Lab) -> list[K]:
    if point == TIMED:
        offsets = _sweep(cell.span_ms(lab), cell.step_ms) if cell.at_ms is None else [cell.at_ms]
        return [cell.at(TIMED, at_ms=at_ms) for at_ms in offsets]
    kills = []
    for name in chart.places if point == EVERY_POINT else [point]:
        place = chart.places.get(name)
        if place is None or place.point is None:
            kills.append(cell.at(name))
        elif cell.order == "all":
            orders = chart.legs[place.leg].distinct_orders(place.point)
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
