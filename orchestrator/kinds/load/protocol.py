"""Kind `load`: orders arrive at a set rate at an HTTP approval service, whether or not it keeps
up. Each order parks a run and then approves it."""

import time
from collections.abc import Sequence

from resumebench.hosts.host import Endpoint
from resumebench.orchestrator.faults.fault import Aim, Site
from resumebench.orchestrator.faults.schedule import Strike, as_data
from resumebench.orchestrator.faults.targets import Workers
from resumebench.orchestrator.faults.workers import Freeze, Kill
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.kinds.load import orders as planned
from resumebench.orchestrator.kinds.load.cell import LoadCell
from resumebench.orchestrator.kinds.load.generators import Generators
from resumebench.orchestrator.kinds.load.service import load_service
from resumebench.orchestrator.lab import Crew, Trial, Worker
from resumebench.orchestrator.lab.calls import gather
from resumebench.orchestrator.workflow.bundled import APPROVAL
from resumebench.orchestrator.workflow.client import Client

_WARMING_RUNS = 2


class Service:
    """The worker processes, dealt to the hosts in turn, each on a port of its own."""

    def __init__(self, cell: LoadCell, crew: Crew) -> None:
        self._crew = crew
        self.workers = crew.workers("server", cell.workers)
        self.endpoints = [_listen(worker, 0) for worker in self.workers]

    def replace(self, place: int) -> None:
        self.workers[place] = self._crew.worker("server", place, fresh=True)
        _listen(self.workers[place], self.endpoints[place].port)


def load(cell: LoadCell, crew: Crew, trial: Trial) -> None:
    if cell.is_service():
        load_service(cell, crew, trial)
        return
    lab, places = crew.lab, crew.lab.fleet.connections * cell.generators
    generators = lab.once(("generators", cell.generators), lambda: Generators(lab, places))
    generators.start(lab)
    service = Service(cell, crew)
    _warm(crew, service.workers)
    orders = planned.plan(cell, trial)
    routes = [_routes(crew, service, place) for place in range(len(generators.places))]
    planned.send(
        cell,
        crew,
        generators,
        orders,
        lambda place: {"services": routes[place]},
        lambda start_ns: _disturb(cell, crew, service, start_ns),
    )
    gather(worker.call("drain") for worker in service.workers)
    for (run, _, _), stage in zip(orders, trial.measures["stage"], strict=True):
        if stage != "unsent":
            trial.expect(*APPROVAL.dues(run))
            Client(crew, APPROVAL, run).finish([service.workers[0]])


def _listen(worker: Worker, port: int) -> Endpoint:
    address = worker.process.connection.host.private_address
    return Endpoint(address, worker.call("listen", address=address, port=port).value())


def _warm(crew: Crew, workers: Sequence[Worker]) -> None:
    for worker in [*workers] * _WARMING_RUNS:
        client = Client.begin(crew, APPROVAL)
        client.answer(worker, client.park(worker)).wait()
        client.finish([worker])


def _routes(crew: Crew, service: Service, place: int) -> list[Endpoint]:
    fleet = crew.lab.fleet
    generator = fleet.connections[place % len(fleet.connections)]
    return [
        fleet.route(generator, endpoint, at=worker.process.connection)
        for worker, endpoint in zip(service.workers, service.endpoints, strict=True)
    ]


def _disturb(cell: LoadCell, crew: Crew, service: Service, start_ns: int) -> None:
    """Kills are evenly spaced and take the workers in turn. The stall is centred on the load."""
    duration_ms, site = 1000 * cell.duration_s, Site(crew)
    kills = [Strike(Kill(), duration_ms * (n + 1) / (cell.kills + 1)) for n in range(cell.kills)]
    stall = Strike(Freeze(cell.stall_ms), (duration_ms - cell.stall_ms) / 2)
    strikes = sorted([*kills, stall] if cell.stall_ms else kills, key=lambda s: s.at_ms or 0)
    crew.trial.measures["schedule"] = list(map(as_data, strikes))
    for strike in strikes:
        at_ns = start_ns + int((strike.at_ms or 0) * 1e6)
        if strike is stall:
            everyone = Workers(*service.workers, name="every server")
            strike.fault.inflict(Aim(site, everyone, "stall", at_ns, {"stall_ms": cell.stall_ms}))
        elif time.monotonic_ns() < start_ns + duration_ms * 1e6:  # a replacement may have been slow
            victim = kills.index(strike) % cell.workers
            strike.fault.inflict(Aim(site, Workers(service.workers[victim]), at_ns=at_ns))
            service.replace(victim)


KIND = Kind(LoadCell, load, default_reps=3)
