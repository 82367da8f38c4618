"""Kind `load`: orders arrive at a set rate at an HTTP approval service, whether or not it keeps
up. Each order starts a run and then answers its questions."""

import contextlib
import math
import random
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

from resumebench.analysis.measures import Disturbances, Load, Requests
from resumebench.analysis.schedule import Schedule, Step
from resumebench.errors import BadInput
from resumebench.hosts.remote.wire import Message
from resumebench.orchestrator.faults.fault import Aim, Site
from resumebench.orchestrator.faults.workers import Freeze, Kill
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.kinds.load.cell import LoadCell
from resumebench.orchestrator.kinds.load.generators import Generators
from resumebench.orchestrator.lab import Crew, Trial
from resumebench.orchestrator.lab.targets import Workers
from resumebench.orchestrator.programs.serving import Servers
from resumebench.orchestrator.workflow.client import Client
from resumebench.orchestrator.workflow.interface import Workflow
from resumebench.scenarios.subjects.interface import Unsupported
from resumebench.secrets import redact

_WARMING_RUNS = 2
_LEAD_NS = 200_000_000  # for the plans to reach the generators
_LEAD_PER_ORDER_NS = 20_000

Order = tuple[str, int, bool]  # its run's name, when it is due, and whether answers are sent twice


def load(cell: LoadCell, crew: Crew, trial: Trial) -> None:
    lab, workflow = crew.lab, cell.workflow_in(crew.lab)
    if workflow.why_not_at_once:
        raise BadInput(f"{cell.subject} cannot be put under load: {workflow.why_not_at_once}")
    with contextlib.suppress(Unsupported):
        crew.arm = workflow.timed(crew.arm)
    servers = cell.program.servers(crew, cell.workers)
    wanted = (tuple(servers.generate_on) * cell.generators, servers.packages)
    generators = lab.once(("generators", *wanted), lambda: Generators(lab, *wanted))
    generators.start(lab)
    for worker in servers.workers * _WARMING_RUNS:
        client = Client.begin(crew, workflow)
        for request in client.walk(worker):
            request.state()
        client.finish(worker)
    runs = [trial.new_run() for _ in range(cell.orders())]
    left = _send(cell, servers, generators, workflow, _orders(cell, trial, servers.expect(runs)))
    servers.drain(dict(zip(runs, left["notes"], strict=True)))
    unanswered = {}
    for run, stage, answered in zip(runs, left["stage"], left["answered"], strict=True):
        if stage != "unsent":
            trial.expect(*workflow.dues(run))
            (client := Client(crew, workflow, run, answered)).finish(servers.workers[0])
            later = {call.args["question"] for call in client.calls_to("resume")} - set(answered)
            missing = workflow.counted_questions - len(answered) - len(later)
            if missing > 0 and client.position == math.inf:
                unanswered[run] = missing
    trial.note(Requests(unanswered_questions=unanswered))


def _orders(cell: LoadCell, trial: Trial, names: Sequence[str]) -> list[Order]:
    """Poisson arrivals, given their number. Cells that differ only in their arm get the same."""
    chance = random.Random(f"{trial.seed} {trial.rep}")
    dues_us = sorted(int(chance.uniform(0, cell.duration_s * 1e6)) for _ in names)
    twice = set(chance.sample(range(len(names)), round(cell.duplicate_share * len(names))))
    return [(name, dues_us[n], n in twice) for n, name in enumerate(names)]


def _send(
    cell: LoadCell,
    servers: Servers,
    generators: Generators,
    workflow: Workflow,
    orders: Sequence[Order],
) -> Mapping[str, list[Any]]:
    """Have the generators send the orders. Returns columns with one entry for each."""
    crew, count = servers.crew, len(generators.places)
    common = {"answers": workflow.answers, "in_flight": math.ceil(cell.in_flight / count)}
    plans = [{**common, **servers.destination(place)} for place in generators.places]
    try:
        # A plan of no orders, so that the generators have imported a client before any is due.
        generators.send([{**plan, "start_ns": 0, "end_us": 0, "orders": []} for plan in plans])
        generators.reports(cell.timeout_s)
        start_ns = crew.next_instant() + _LEAD_NS + len(orders) * _LEAD_PER_ORDER_NS
        for number, (plan, place) in enumerate(zip(plans, generators.places, strict=True)):
            plan |= {"start_ns": place.clock.to_host(start_ns), "orders": orders[number::count]}
            plan["end_us"] = int((cell.duration_s + cell.grace_s) * 1e6)
        generators.send(plans)
        _disturb(cell, servers, start_ns)
        left_s = (start_ns - time.monotonic_ns()) / 1e9 + cell.duration_s + cell.grace_s
        reports = generators.reports(max(0, left_s) + cell.timeout_s)
    except BaseException:
        generators.stop()  # or the orders that they still send would count in the next trial
        raise
    columns: dict[str, Any] = {
        name: [reports[n % count]["orders"][name][n // count] for n in range(len(orders))]
        for name in reports[0]["orders"]
    }
    timing: dict[str, Any] = {
        "due_us": [order[1] for order in orders],
        "start_ns": start_ns - crew.trial.began_ns,
    }
    crew.trial.note(Load(**columns, **_totals(generators, reports), **timing, kills=cell.kills))
    return columns


def _totals(generators: Generators, reports: Sequence[Message]) -> dict[str, Any]:
    errors: Counter[str] = Counter()
    for report in reports:
        errors.update({redact(text): count for text, count in report["errors"].items()})
    totals = {
        name: sum(one[name] for one in reports) for name in ("sent_twice", "queued", "refusals")
    }
    shares = [
        {"host": place.host.name, "cpu_share": report["cpu_share"]}
        for place, report in zip(generators.places, reports, strict=True)
    ]
    return {**totals, "errors": dict(errors), "locust": generators.version, "generators": shares}


def _disturb(cell: LoadCell, servers: Servers, start_ns: int) -> None:
    """Kills are evenly spaced and take the workers in turn. The stall is centred on the load."""
    crew, duration_ms = servers.crew, 1000 * cell.duration_s
    instants_ms = (duration_ms * (n + 1) / (cell.kills + 1) for n in range(cell.kills))
    steps = [
        Step(fault="kill", at_ms=ms, host=n % len(servers.workers))
        for n, ms in enumerate(instants_ms)
    ]
    if cell.stall_ms:
        steps.append(Step(fault="freeze", at_ms=(duration_ms - cell.stall_ms) / 2))
    steps.sort(key=lambda step: step.at_ms or 0)
    crew.trial.note(Disturbances(schedule=Schedule.of(*steps).as_json()))
    for step in steps:
        site, at_ns = Site(crew, 0), start_ns + int((step.at_ms or 0) * 1e6)
        if step.fault == "freeze":
            everyone = Workers(*servers.workers, name="every server")
            Freeze(cell.stall_ms).inflict(
                Aim(site, everyone, "stall", at_ns, {"stall_ms": cell.stall_ms})
            )
        elif time.monotonic_ns() < start_ns + duration_ms * 1e6:  # a replacement may have been slow
            Kill().inflict(Aim(site, crew.target(servers.workers[step.host]), at_ns=at_ns))
            servers.replace(step.host)


KIND = Kind(LoadCell, load, default_reps=3)
