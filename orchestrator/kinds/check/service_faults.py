"""The kills, faults and clients that are tried on a service, and what they leave untested."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

from resumebench.analysis.points import Point
from resumebench.analysis.probes import AS_SHOWN, Family, Probe
from resumebench.orchestrator.faults.deploys import Terminate
from resumebench.orchestrator.faults.driver import follow
from resumebench.orchestrator.faults.named import FAULTS
from resumebench.orchestrator.faults.receiver import RECEIVER_FAULTS, receiver_schedule
from resumebench.orchestrator.faults.replicas import HangUp
from resumebench.orchestrator.faults.schedule import (
    Recover,
    RunTo,
    Schedule,
    SendInput,
    StopAt,
    Strike,
    TakeOver,
)
from resumebench.orchestrator.faults.workers import Freeze, Kill, Stall
from resumebench.orchestrator.kinds.check.cell import CheckCell
from resumebench.orchestrator.kinds.check.service import ServiceWorkflow
from resumebench.orchestrator.kinds.check.workflow import OwnWorkflow, Protocol
from resumebench.orchestrator.lab import Crew
from resumebench.scenarios.receiver.server import Receiver
from resumebench.scenarios.service.placeholders import names

_INSIDE = StopAt("after")


def probes(workflow: ServiceWorkflow) -> dict[Probe, Protocol]:
    families = {Family.KILL: _kills, Family.FAULT: _faults, Family.CLIENT: _clients}
    return {
        Probe(family, case): partial(_follow, schedule, case.partition(" at ")[0])
        for family, schedules in families.items()
        for case, schedule in schedules(workflow)
    }


def first_commits(workflow: ServiceWorkflow) -> dict[int, str]:
    """By question, the point before its answer's first commit. Racers that meet there have both
    read that the question is open, which finds a claim that is not atomic."""
    places = reversed(workflow.places.values())
    return {n - 1: p for n, p in places if n and p and p.startswith("before commit ")}


def fits(probe: Probe, workflow: ServiceWorkflow) -> bool:
    """Of the probes of a workflow, not all can be put to a service."""
    if probe == Probe(Family.DUPLICATE, "stray"):
        return bool(workflow.service.requests and workflow.service.requests.recover)
    return probe.family != Family.CONSENT or (probe != AS_SHOWN and _can_say_no(workflow))


def untested(workflow: ServiceWorkflow) -> Iterator[str]:
    service = workflow.service
    if service.urls:
        yield "Kills, freezes and hang-ups: replicas that were already running are left alone."
    elif service.replicas == 1:
        yield "Freezes, and races between replicas: there is only one."
    if not service.urls and not any(map(_is_commit, workflow.places)):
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
    if not _names_the_run(workflow):
        yield "A start that is sent again: nothing in it names the run."
    if not _can_say_no(workflow):
        yield "Whether a no stops the effects: [requests.answer] has no {answer} in it."
    yield "Whether an effect's arguments are what its question showed."


def _follow(
    schedule: Schedule, name: str, cell: CheckCell, crew: Crew, workflow: OwnWorkflow
) -> None:
    """The service has `recover_s` to recover by itself: during a takeover, or else at the end."""
    assert isinstance(workflow, ServiceWorkflow)
    service, (*steps, last) = workflow.service, schedule
    assert isinstance(last, Recover)
    after_s = service.recover_s
    if TakeOver() in steps:
        crew.cell = cell.model_copy(update={"lease_s": max(cell.lease_s, service.recover_s)})
        after_s = min(after_s, service.settle_s)
    follow((*steps, replace(last, after_s=after_s)), crew, workflow, name)


def _kills(workflow: ServiceWorkflow) -> Iterator[tuple[str, Schedule]]:
    for name in () if workflow.service.urls else workflow.places:
        yield name, (RunTo(name), Strike(Kill()), Recover())


def _faults(workflow: ServiceWorkflow) -> Iterator[tuple[str, Schedule]]:
    service, named = workflow.service, ["slow_step"]
    if not service.urls and workflow.effects[1]:
        named.append("kill_winner")
    if service.uses("postgres"):
        named.append("drop_after_effect")
    if _commits_after_its_effect(workflow):
        named.append("reply_lost_after_effect")
    for name in named:
        yield name, (*FAULTS[name], Recover())
    for name, (request, point) in workflow.places.items():
        # Until the start has been answered, no client has a reason to turn to another replica.
        if point and request and not service.urls and service.replicas > 1:
            yield f"freeze {name}", (RunTo(name), Strike(Freeze()), TakeOver(), Recover())
    for route in service.effect:
        for name in RECEIVER_FAULTS if any(route in made for made in workflow.effects) else ():
            yield f"{name} at {route}", receiver_schedule(name, route)


def _clients(workflow: ServiceWorkflow) -> Iterator[tuple[str, Schedule]]:
    service = workflow.service
    # New input rightly repeats what comes before the first question.
    again = _names_the_run(workflow) and any(workflow.effects[1:])
    if again:
        yield "input while running", (_INSIDE, Strike(Stall()), SendInput(), Recover())
    if again and not service.urls:
        yield "input after a crash", (_INSIDE, Strike(Kill()), Recover(resubmit=True))
    if not service.urls:
        yield "hang up", (_INSIDE, Strike(HangUp()), Recover())
        yield "drain", (_INSIDE, Strike(Terminate(service.recover_s)), Recover())


def _can_say_no(workflow: ServiceWorkflow) -> bool:
    requests = workflow.service.requests
    return not requests or "answer" in names(requests.answer.templates())


def _names_the_run(workflow: ServiceWorkflow) -> bool:
    """Otherwise a second start is a second order, and rightly pays again."""
    if not (requests := workflow.service.requests):
        return not workflow.service.client
    return (
        bool({"run", "uuid"} & set(names(requests.start.templates()))) and not requests.start.keep
    )


def _commits_after_its_effect(workflow: ServiceWorkflow) -> bool:
    places = list(workflow.places.values())
    effect = workflow.point_at("after")
    at = next((n for n, place in enumerate(places) if place.point == effect), len(places))
    return any(
        place.request == places[at].request and _is_commit(place.point or "")
        for place in places[at:]
    )


def _is_commit(point: str) -> bool:
    return Point.parse(point).name.startswith("commit ")
