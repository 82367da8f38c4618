"""Kind `load`: orders arrive at a set rate at an HTTP approval service, whether or not it keeps
up. Each order parks a run and then approves it."""

import math
import random
import time
from collections import Counter
from collections.abc import Sequence
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from resumebench.hosts.host import Endpoint
from resumebench.hosts.remote.wire import Message
from resumebench.orchestrator.faults.fault import Aim, Site
from resumebench.orchestrator.faults.schedule import Strike, as_data
from resumebench.orchestrator.faults.targets import Workers
from resumebench.orchestrator.faults.workers import Freeze, Kill
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.kinds.load.generators import Generators
from resumebench.orchestrator.lab import Cell, Crew, Trial, Worker
from resumebench.orchestrator.lab.calls import gather
from resumebench.orchestrator.lab.cell import Milliseconds, Number, Seconds
from resumebench.orchestrator.lab.subjects import parse_subject
from resumebench.orchestrator.workflow.bundled import APPROVAL
from resumebench.orchestrator.workflow.client import Client
from resumebench.secrets import redact

MOST_ORDERS = 200_000

_WARMING_RUNS = 2
_LEAD_NS = 200_000_000  # for the plans to reach the generators
_LEAD_PER_ORDER_NS = 20_000


class LoadCell(Cell):
    lease_s: Seconds = 5  # long enough to be renewed by a worker that is overloaded
    rate_per_s: Annotated[Number, Field(gt=0, le=100_000)] = 20
    duration_s: Seconds = 5
    grace_s: Annotated[Number, Field(ge=0, le=600)] = 2
    workers: Annotated[int, Field(ge=1, le=128)] = 2
    duplicate_share: Annotated[Number, Field(ge=0, le=1)] = 0
    saver: Literal["sync", "async"] = "sync"
    pool_size: Annotated[int, Field(ge=0, le=256)] = 0
    kills: Annotated[int, Field(ge=0, le=1000)] = 0
    stall_ms: Milliseconds = 0
    in_flight: Annotated[int, Field(ge=1, le=4096)] = 32
    generators: Annotated[int, Field(ge=1, le=32)] = 1

    @model_validator(mode="after")
    def _within_limits(self) -> Self:
        if self.orders() > MOST_ORDERS:
            raise ValueError(
                f"rate_per_s × duration_s makes {self.orders():,} orders in a trial; "
                f"the limit is {MOST_ORDERS:,}."
            )
        if self.stall_ms > 1000 * self.duration_s:
            raise ValueError("stall_ms is longer than duration_s, the load that it is to stall.")
        return self

    def module(self) -> str:
        return "resumebench.scenarios.cost.service"

    def options(self) -> dict[str, Any]:
        held = parse_subject(self.subject).entry.module
        chosen = {"saver": self.saver, "pool_size": self.pool_size}
        return {**super().options(), **chosen, "subject_module": held}

    def orders(self) -> int:
        return max(1, round(self.rate_per_s * self.duration_s))

    def busy_ms(self) -> float:
        return 1000 * self.duration_s + 500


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
    lab = crew.lab
    generators = lab.once(("generators", cell.generators), lambda: Generators(lab, cell.generators))
    generators.start(lab)
    service = Service(cell, crew)
    _warm(crew, service.workers)
    orders = _plan(cell, trial)
    routes = [_routes(crew, service, place) for place in range(len(generators.places))]
    start_ns = crew.next_instant() + _LEAD_NS + len(orders) * _LEAD_PER_ORDER_NS
    try:
        generators.send(_shares(cell, generators, orders, routes, start_ns))
        _disturb(cell, crew, service, start_ns)
        left_s = (start_ns - time.monotonic_ns()) / 1e9 + cell.duration_s + cell.grace_s
        reports = generators.reports(max(0, left_s) + cell.timeout_s)
    except BaseException:
        generators.stop()  # or the orders that they still send would count in the next trial
        raise
    trial.measures |= _merged(generators, orders, reports)
    trial.measures |= {"start_ns": start_ns - trial.began_ns, "kills": cell.kills}
    gather(worker.call("drain") for worker in service.workers)
    for (run, _, _), stage in zip(orders, trial.measures["stage"], strict=True):
        if stage != "unsent":
            trial.expect(*APPROVAL.dues(run))
            Client(crew, APPROVAL, run).finish([service.workers[0]])


Order = tuple[str, int, bool]  # its run, when it is due, and whether its approval is sent twice


def _listen(worker: Worker, port: int) -> Endpoint:
    address = worker.process.connection.host.private_address
    return Endpoint(address, worker.call("listen", address=address, port=port).value())


def _warm(crew: Crew, workers: Sequence[Worker]) -> None:
    for worker in [*workers] * _WARMING_RUNS:
        client = Client.begin(crew, APPROVAL)
        client.answer(worker, client.park(worker)).wait()
        client.finish([worker])


def _plan(cell: LoadCell, trial: Trial) -> list[Order]:
    """Poisson arrivals, given their number. Cells that differ only in their arm get the same."""
    chance, count = random.Random(f"{trial.seed} {trial.rep}"), cell.orders()
    dues_us = sorted(int(chance.uniform(0, cell.duration_s * 1e6)) for _ in range(count))
    twice = set(chance.sample(range(count), round(cell.duplicate_share * count)))
    return [(trial.new_run(), due_us, n in twice) for n, due_us in enumerate(dues_us)]


def _routes(crew: Crew, service: Service, place: int) -> list[Endpoint]:
    fleet = crew.lab.fleet
    generator = fleet.connections[place % len(fleet.connections)]
    return [
        fleet.route(generator, endpoint, at=worker.process.connection)
        for worker, endpoint in zip(service.workers, service.endpoints, strict=True)
    ]


def _shares(
    cell: LoadCell,
    generators: Generators,
    orders: Sequence[Order],
    routes: Sequence[Sequence[Endpoint]],
    start_ns: int,
) -> list[Message]:
    count = len(generators.places)
    return [
        {
            "start_ns": place.clock.to_host(start_ns),
            "end_us": int((cell.duration_s + cell.grace_s) * 1e6),
            "in_flight": math.ceil(cell.in_flight / count),
            "services": routes[number],
            "orders": orders[number::count],
        }
        for number, place in enumerate(generators.places)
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


def _merged(
    generators: Generators, orders: Sequence[Order], reports: Sequence[Message]
) -> dict[str, Any]:
    """Columns with one entry for each order. The orders are the trial's last runs."""
    columns: dict[str, list[Any]] = {name: [None] * len(orders) for name in reports[0]["orders"]}
    errors: Counter[str] = Counter()
    for number, report in enumerate(reports):
        for name, values in report["orders"].items():
            columns[name][number :: len(reports)] = values
        errors.update({redact(text): count for text, count in report["errors"].items()})
    return {
        "due_us": [due_us for _, due_us, _ in orders],
        **columns,
        **{
            name: sum(report[name] for report in reports)
            for name in ("sent_twice", "queued", "refusals")
        },
        "errors": dict(errors),
        "locust": generators.version,
        "generators": [
            {"host": place.host.name, "cpu_share": report["cpu_share"]}
            for place, report in zip(generators.places, reports, strict=True)
        ],
    }


KIND = Kind(LoadCell, load, default_reps=3)
