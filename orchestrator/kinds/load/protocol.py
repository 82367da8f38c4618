"""Kind `load`: orders arrive at a set rate at an HTTP approval service, whether or not it keeps
up. Each order starts a run and then answers its questions."""

import contextlib
import math
import random
import time
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import Any

from resumebench.analysis.kinds.load.knee import next_rate
from resumebench.analysis.kinds.load.pace import Demand, Pace
from resumebench.analysis.measures import Disturbances, Load, Requests, Search
from resumebench.analysis.schedule import Schedule, Step
from resumebench.errors import BadInput
from resumebench.hosts.remote.wire import Message
from resumebench.orchestrator.faults.fault import Aim, Site
from resumebench.orchestrator.faults.workers import Freeze, Kill
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.kinds.load.background import background
from resumebench.orchestrator.kinds.load.cell import MOST_ORDERS, LoadCell
from resumebench.orchestrator.kinds.load.generators import Generators
from resumebench.orchestrator.kinds.load.live import Live
from resumebench.orchestrator.lab import Crew, Trial
from resumebench.orchestrator.lab.targets import Workers
from resumebench.orchestrator.programs.serving import Servers
from resumebench.orchestrator.workflow.client import Client
from resumebench.scenarios.subjects.interface import Unsupported
from resumebench.secrets import redact

_WARMING_RUNS = 2
_FEWEST_ORDERS = 5  # in a load that a search has slowed down
_LEAD_NS = 200_000_000  # for the plans to reach the generators
_LEAD_PER_ORDER_NS = 20_000

Order = tuple[str, int, bool]  # its run's name, when it is due, and whether answers are sent twice


def load(cell: LoadCell, crew: Crew, trial: Trial) -> None:
    loads = _Loads(cell, crew)
    if cell.search:
        sent = list(_search(cell, loads))
        stages = [stage for one in sent for stage in one.stage]
        trial.note(Search(loads=sent, stage=stages, generators=sent[0].generators))
    else:
        trial.note(loads.send(cell))
    trial.note(Requests(unanswered_questions=loads.unanswered_questions))


def _search(cell: LoadCell, loads: "_Loads") -> Iterator[Load]:
    demand, room = Demand.model_validate(cell.model_dump()), MOST_ORDERS
    tried: list[tuple[float, bool]] = []
    while cell.orders() <= room:
        yield (sent := loads.send(cell))
        room -= cell.orders()
        tried.append((cell.rate_per_s, not Pace(demand, [sent]).missed))
        if not (rate := next_rate(tried)):
            return
        was, cell = cell, cell.changed({"rate_per_s": rate})
        if rate < was.rate_per_s and cell.orders() < _FEWEST_ORDERS:
            return


class _Loads:
    """Those of one trial, which share its servers."""

    def __init__(self, cell: LoadCell, crew: Crew) -> None:
        lab, workflow = crew.lab, cell.workflow_in(crew.lab)
        if workflow.why_not_at_once:
            raise BadInput(f"{cell.subject} cannot be put under load: {workflow.why_not_at_once}")
        with contextlib.suppress(Unsupported):
            crew.arm = workflow.timed(crew.arm)
        self._crew, self._workflow = crew, workflow
        self._servers = servers = cell.program.servers(crew, cell.workers)
        wanted = (tuple(servers.generate_on) * cell.generators, servers.packages)
        self._generators = lab.once(("generators", *wanted), lambda: Generators(lab, *wanted))
        self._generators.start(lab)
        for worker in servers.workers * _WARMING_RUNS:
            client = Client.begin(crew, workflow)
            for request in client.walk(worker):
                request.state()
            client.finish(worker)
        # Cells that differ only in their arm get the same arrivals. Each load of a search gets
        # new ones, or one unlucky burst would be in all of them.
        self._chance = random.Random(f"{crew.trial.seed} {crew.trial.rep}")
        self._live = Live(crew, workflow.dues(client.run))
        self.unanswered_questions: dict[str, int] = {}

    def send(self, cell: LoadCell) -> Load:
        """One load. Every run that it began has been brought to its end when this returns."""
        crew, servers = self._crew, self._servers
        runs = [crew.trial.new_run() for _ in range(cell.orders())]
        orders = _orders(cell, self._chance, servers.expect(runs, bool(cell.locustfile)))
        try:
            left = self._generate(cell, orders)
        except BaseException:
            self._generators.stop()  # or the orders that they still send count in the next trial
            raise
        crew.lab.live(["the load is over; reading its runs back", self._live.damage()])
        others = servers.drain(dict(zip(runs, left["notes"], strict=True)))
        for run, stage, answered in zip(runs, left["stage"], left["answered"], strict=True):
            if stage != "unsent":
                self._finish(run, answered)
        return Load(**left, kills=cell.kills, rate_per_s=cell.rate_per_s, background_effects=others)

    def _finish(self, run: str, answered: list[str]) -> None:
        crew, workflow = self._crew, self._workflow
        crew.trial.expect(*workflow.dues(run))
        (client := Client(crew, workflow, run, answered)).finish(self._servers.workers[0])
        later = {call.args["question"] for call in client.calls_to("resume")} - set(answered)
        missing = workflow.counted_questions - len(answered) - len(later)
        if missing > 0 and client.position == math.inf:
            self.unanswered_questions[run] = missing

    def _generate(self, cell: LoadCell, orders: Sequence[Order]) -> dict[str, Any]:
        """Returns the fields of a `Load`, and the generators' other columns."""
        crew, servers, generators = self._crew, self._servers, self._generators
        count, answers, think_s = (
            len(generators.places),
            self._workflow.answers,
            cell.think_ms / 1e3,
        )
        end_s = cell.duration_s + cell.grace_s + len(answers) * think_s
        common = {
            "answers": answers,
            "in_flight": math.ceil(cell.in_flight / count),
            "think_s": think_s,
        }
        plans = [{**common, **servers.destination(place)} for place in generators.places]
        # A plan of no orders, so that the generators have imported a client before any is due.
        generators.send([{**plan, "start_ns": 0, "end_us": 0, "orders": []} for plan in plans])
        generators.reports(cell.timeout_s)
        with background(cell, crew.lab, generators, servers.urls) as users:
            start_ns = crew.next_instant() + _LEAD_NS + len(orders) * _LEAD_PER_ORDER_NS
            for number, (plan, place) in enumerate(zip(plans, generators.places, strict=True)):
                plan |= {"start_ns": place.clock.to_host(start_ns), "end_us": int(end_s * 1e6)}
                plan["orders"] = orders[number::count]
            generators.send(plans)
            if users:
                users.start(start_ns)
            with self._live.watching(generators.ticks, start_ns, cell.duration_s):
                _disturb(cell, servers, start_ns)
                left_s = (start_ns - time.monotonic_ns()) / 1e9 + end_s
                reports = generators.reports(max(0, left_s) + cell.timeout_s)
            beside = users.stop() if users else {}
        columns = {
            name: [reports[n % count]["orders"][name][n // count] for n in range(len(orders))]
            for name in reports[0]["orders"]
        }
        timing = {
            "due_us": [order[1] for order in orders],
            "start_ns": start_ns - crew.trial.began_ns,
        }
        return {**columns, **timing, **_totals(generators, reports), **beside}


def _orders(cell: LoadCell, chance: random.Random, names: Sequence[str]) -> list[Order]:
    """Poisson arrivals, given their number."""
    instants = cell.curve().instants(sorted(chance.random() for _ in names))
    dues_us = (instants * cell.duration_s * 1e6).astype(int).tolist()
    twice = set(chance.sample(range(len(names)), round(cell.duplicate_share * len(names))))
    return [(name, dues_us[n], n in twice) for n, name in enumerate(names)]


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
