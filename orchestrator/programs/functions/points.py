"""The points of three functions, the probes that follow from them, and what is left untested."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.points import Point
from resumebench.analysis.probes import Family, Probe
from resumebench.analysis.schedule import Racer, Step
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow
from resumebench.orchestrator.workflow.cuts import RequestPoints
from resumebench.orchestrator.workflow.discovery import map_as_passed


def with_points(found: OwnWorkflow, runs: Sequence[TrialHistory]) -> OwnWorkflow:
    points_map = map_as_passed(runs, _is_write)
    requests, places = points_map.requests, points_map.places
    untested = list(found.untested)
    if not any(_is_write(place.point or "") for place in places.values()):
        untested.append("Kills and races at writes: none to a file or to SQLite was seen.")
    found = replace(found, map=points_map, untested=untested)
    return replace(found, probes=dict(_races(requests)))


def _races(requests: Sequence[RequestPoints]) -> Iterator[tuple[Probe, list[Step]]]:
    """Where an answer writes before its first effect, that write may be its claim."""
    for number, request in enumerate(requests[1:], 1):
        for point in filter(_is_write, request.points[:1]):
            race = Step(request=number, at=point, racers=(Racer(),))
            yield Probe(Family.RACE, f"question {number}, {point}"), [race]


def _is_write(point: str) -> bool:
    return Point.parse(point).name == "write"
