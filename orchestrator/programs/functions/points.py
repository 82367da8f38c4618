"""The points of three functions, the probes that follow from them, and what is left untested."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.points import Point
from resumebench.analysis.probes import Family, Probe
from resumebench.analysis.schedule import Racer, Step
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow
from resumebench.orchestrator.workflow.cuts import RequestPoints
from resumebench.orchestrator.workflow.discovery import span_ms, traces_of
from resumebench.orchestrator.workflow.interface import Place, WorkflowMap


def with_points(found: OwnWorkflow, runs: Sequence[TrialHistory]) -> OwnWorkflow:
    """Only the points that every plain run has passed count."""
    requests, places = [], dict[str, Place]()
    by_request = list(zip(*map(traces_of, runs), strict=False))
    for number, (first, *others) in enumerate(by_request):
        points = [point for point in first if all(point in trace for trace in others)]
        # The order of the writes is not forced, so each point needs those before it.
        needs = {point: frozenset(points[:place]) for place, point in enumerate(points)}
        requests.append(RequestPoints(tuple(points), needs, frozenset()))
        when = f"on answer {number}" if number else "on start"
        for point in points:
            name = f"{point} {when}" if _is_write(point) or point in places else point
            places[name] = Place(number, point)
        last = number + 1 == len(by_request)
        places["finished" if last else f"parked at question {number + 1}"] = Place(number, None)
    untested = list(found.untested)
    if not any(_is_write(place.point or "") for place in places.values()):
        untested.append("Kills and races at writes: none to a file or to SQLite was seen.")
    found = replace(found, map=WorkflowMap(requests, places, span_ms(runs)), untested=untested)
    return replace(found, probes=dict(_races(requests)))


def _races(requests: Sequence[RequestPoints]) -> Iterator[tuple[Probe, list[Step]]]:
    """Where an answer writes before its first effect, that write may be its claim."""
    for number, request in enumerate(requests[1:], 1):
        for point in filter(_is_write, request.points[:1]):
            race = Step(request=number, at=point, racers=(Racer(),))
            yield Probe(Family.RACE, f"question {number}, {point}"), [race]


def _is_write(point: str) -> bool:
    return Point.parse(point).name == "write"
