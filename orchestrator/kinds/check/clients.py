"""The probes that stand for real clients: lost replies, and requests that are not plain."""

from collections.abc import Iterator
from functools import partial

from resumebench.analysis.probes import Family, Probe, lost_reply
from resumebench.orchestrator.faults.clients import RaiseAs, client_schedules
from resumebench.orchestrator.faults.driver import follow
from resumebench.orchestrator.faults.schedule import Recover, Schedule, Send, StopAt, Strike
from resumebench.orchestrator.kinds.check.cell import CheckCell
from resumebench.orchestrator.kinds.check.workflow import OwnWorkflow, Protocol
from resumebench.orchestrator.lab import Crew
from resumebench.orchestrator.workflow import answers
from resumebench.orchestrator.workflow.client import Client


def probes(workflow: OwnWorkflow) -> dict[Probe, Protocol]:
    found: dict[Probe, Protocol] = {}
    for name, (request, point) in workflow.calls.items():
        # The receiver loses real replies.
        for error in () if name.startswith(tuple(workflow.arm.routes())) else workflow.errors:
            found[lost_reply(name, error)] = partial(_lose_reply, request, point, error)
    for name, schedule in client_schedules(workflow.arm.saver == "async").items():
        # New input rightly repeats what comes before the first question.
        fits = any(workflow.effects[1:]) or not name.startswith("input")
        if fits and (name != "drain" or workflow.can_drain):
            found[Probe(Family.CLIENT, name)] = partial(_follow, schedule)
    found[Probe(Family.CLIENT, "checkpoint_id")] = _with_checkpoint_id
    if nested := [n for n, asked in enumerate(workflow.questions) if "/" in asked.detail["node"]]:
        found[Probe(Family.CLIENT, "subgraph replay")] = partial(_replay_in_subgraph, nested[-1])
    return found


def untested(workflow: OwnWorkflow) -> Iterator[str]:
    if not workflow.can_drain:
        yield "A drain at SIGTERM, which this release of LangGraph does not have."


def _lose_reply(
    request: int, point: str, error: str, cell: CheckCell, crew: Crew, workflow: OwnWorkflow
) -> None:
    there = [Send(request)] if request else []
    schedule: Schedule = (*there, StopAt("after", effect=point), Strike(RaiseAs(error)), Recover())
    follow(schedule, crew, workflow, "raise_after_effect")


def _follow(schedule: Schedule, cell: CheckCell, crew: Crew, workflow: OwnWorkflow) -> None:
    follow(schedule, crew, workflow)


def _with_checkpoint_id(cell: CheckCell, crew: Crew, workflow: OwnWorkflow) -> None:
    answers.with_checkpoint_id(Client.begin(crew, workflow))


def _replay_in_subgraph(number: int, cell: CheckCell, crew: Crew, workflow: OwnWorkflow) -> None:
    answers.replay_in_subgraph(Client.begin(crew, workflow), number)
