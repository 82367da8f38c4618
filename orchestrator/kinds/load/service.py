"""Load on a user's service. The generators run beside the orchestrator, as its receiver does."""

import time

from resumebench.errors import BadInput
from resumebench.hosts.environments import Environment
from resumebench.orchestrator.faults.fault import Aim, Site
from resumebench.orchestrator.faults.targets import ServiceReplica
from resumebench.orchestrator.faults.workers import Kill
from resumebench.orchestrator.kinds.load import orders as planned
from resumebench.orchestrator.kinds.load.cell import LoadCell
from resumebench.orchestrator.kinds.load.generators import LOCUST, Generators
from resumebench.orchestrator.kinds.measured_service import MeasuredService
from resumebench.orchestrator.lab import Crew, Trial
from resumebench.orchestrator.lab.service.crew import Caller, ServiceCrew
from resumebench.orchestrator.workflow.client import Client
from resumebench.scenarios.service.description import PACKAGES
from resumebench.scenarios.subjects.interface import Unsupported

# An older geventhttpclient may send a POST again when its connection breaks.
_PACKAGES = (*LOCUST.requirements, *PACKAGES, "geventhttpclient>=2.6.2")
_WITH_A_CLIENT = Environment(_PACKAGES, apart=True)


def load_service(cell: LoadCell, crew: Crew, trial: Trial) -> None:
    workflow, lab = MeasuredService.of(crew), crew.lab
    deployment = workflow.crew.deployment
    service = deployment.service
    if cell.kills and not deployment.replicas:
        raise Unsupported("replicas that were already running cannot be killed")
    generators = lab.once(
        ("generators for a service", cell.generators),
        lambda: Generators(lab, [lab.fleet.local_agent()] * cell.generators, _WITH_A_CLIENT),
    )
    generators.start(lab)
    crew.cell = cell.model_copy(update={"node_ms": 0})  # the front is told of it for each order
    callers = crew.workers("client", service.replicas)
    for caller in callers:
        client = Client.begin(crew, workflow)
        for request in client.walk(caller):
            request.state()
        client.finish([caller])
    if workflow.unnamed:
        raise BadInput(
            f"{deployment.file}: {min(workflow.unnamed)} has neither {{run}} nor {{uuid}} in it. "
            "Under load, that is the only way to tell which order an effect is for."
        )
    orders = planned.plan(cell, trial)
    runs = [run for run, _, _ in orders]
    told = deployment.ask("expect", runs=runs, hold_ms=cell.node_ms)
    customer = {
        "service": service.model_dump(mode="json"),
        "folder": str(deployment.file.resolve().parent),
        "allow_hosts": list(lab.allow_hosts),
        "urls": told["urls"],
    }
    destination = {
        "customer": ["resumebench.scenarios.service.customer:Customer", customer],
        "answers": workflow.answers,
        "patience_s": cell.timeout_s / 2,
    }
    # A plan of no orders, so that the generators have imported the client before any is due.
    nothing = {"start_ns": 0, "end_us": 0, "in_flight": 1, "orders": []}
    generators.send([destination | nothing] * cell.generators)
    generators.reports(cell.timeout_s)
    reports = planned.send(
        cell,
        crew,
        generators,
        [(name, *order[1:]) for name, order in zip(told["names"], orders, strict=True)],
        lambda place: destination,
        lambda start_ns: _kill_in_turn(cell, workflow.crew, start_ns),
    )
    left = planned.column([report["left"] for report in reports], len(orders))
    deployment.ask("learn", notes={run: one["notes"] for run, one in zip(runs, left, strict=True)})
    time.sleep(service.recover_s if cell.kills else 0)
    workflow.crew.settle(service.settle_s)
    for run, stage in zip(runs, trial.measures["stage"], strict=True):
        if stage != "unsent":
            trial.expect(*workflow.dues(run))
            Client(crew, workflow, run).finish(callers[:1])
    workflow.note_unasked({run: one["answered"] for run, one in zip(runs, left, strict=True)})


def _kill_in_turn(cell: LoadCell, crew: ServiceCrew, start_ns: int) -> None:
    for number in range(cell.kills):
        due_ns = start_ns + cell.duration_s * 1e9 * (number + 1) / (cell.kills + 1)
        time.sleep(max(0, due_ns - time.monotonic_ns()) / 1e9)
        if time.monotonic_ns() < start_ns + cell.duration_s * 1e9:  # a restart may have been slow
            victim = crew.worker("victim", number % crew.deployment.service.replicas)
            assert isinstance(victim, Caller)
            Kill().inflict(Aim(Site(crew), ServiceReplica(victim)))
