"""The points of a service, the probes that only a service can meet, and what is left untested."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.points import Point
from resumebench.analysis.probes import Family, Probe
from resumebench.analysis.schedule import Moment, Racer, Step
from resumebench.orchestrator.programs.own_workflow import OwnWorkflow
from resumebench.orchestrator.programs.service import confirmations
from resumebench.orchestrator.workflow.discovery import map_as_passed
from resumebench.orchestrator.workflow.interface import Place
from resumebench.scenarios.receiver.server import Receiver
from resumebench.scenarios.service.description import Service


def with_points(found: OwnWorkflow, service: Service, runs: Sequence[TrialHistory]) -> OwnWorkflow:
    points_map = map_as_passed(runs, _is_commit)
    found, requests, places = replace(found, map=points_map), points_map.requests, points_map.places
    if found.only_the_control:
        return found
    omits = ["freeze_before_effect", "freeze_after_effect"]  # it is frozen at every point
    request, effect = found.place_of(Moment.AFTER)
    points = list(requests[request].points)
    if not any(map(_is_commit, points[points.index(effect) :] if effect in points else ())):
        omits.append("reply_lost_after_effect")
    untested = list(_untested(service, places, found.arm.abilities))
    if "confirmations" in found.arm.abilities:
        found = replace(found, schedules=dict(confirmations.probes(found, service)))
        untested += confirmations.untested(service)
    return replace(found, probes=dict(_probes(service, places)), omits=omits, untested=untested)


def _probes(service: Service, places: Mapping[str, Place]) -> Iterator[tuple[Probe, list[Step]]]:
    raced = set()
    # Until the start has been answered, no client has a reason to turn to another replica.
    for name, (request, point) in places.items():
        if point and request:
            freeze = Step(request=request, at=point, fault="freeze")
            yield Probe(Family.FAULT, f"freeze {name}"), [freeze]
        # Racers that meet at the first commit have both read that the question is open, which
        # finds a claim that is not atomic.
        if point and request and request not in raced and point.startswith("before commit "):
            raced.add(request)
            race = Step(request=request, at=point, racers=(Racer(),))
            yield Probe(Family.RACE, f"question {request}, {point}"), [race]
    yield Probe(Family.CLIENT, "hang up"), [Step(at=Moment.AFTER, fault="hang_up")]
    drain = Step(at=Moment.AFTER, fault="sigterm", settings={"grace_s": service.recover_s})
    yield Probe(Family.CLIENT, "drain"), [drain]


def _untested(service: Service, places: Mapping[str, Place], has: frozenset[str]) -> Iterator[str]:
    if service.urls:
        yield "Kills, freezes and hang-ups: replicas that were already running are left alone."
    elif service.replicas == 1:
        yield "Freezes, and races between replicas: there is only one."
    if not service.urls and not any(map(_is_commit, places)):
        yield (
            "Kills and races at commits: the relay saw no INSERT, UPDATE or DELETE."
            if service.uses("postgres")
            else "Kills and races at commits, and broken connections: they need {postgres}."
        )
    if service.compose:
        yield f'Kills of any service of the Compose file but "{service.service}".'
    yield (
        f"What the service does later than {service.recover_s:g} s after a fault. `recover_s` must "
        "outlast its leases, sweeps and redeliveries."
    )
    yield f"Timeouts longer than {max(service.recover_s, Receiver.late_s):g} s, and their retries."
    if "named runs" not in has:
        yield "A start that is sent again: nothing in it names the run."
    if "answers" not in has:
        yield "Whether a no stops the effects: [requests.answer] has no {answer} in it."
    if "messages" not in has and (service.model or service.client):
        way = f"a function message(http, run) in {service.client}" if service.client else ""
        way = way or (
            "[requests.message]" if service.requests else "a run that begins with messages"
        )
        yield f"A later message on a finished run: that needs {way}."


def _is_commit(point: str) -> bool:
    return Point.parse(point).name.startswith("commit ")
