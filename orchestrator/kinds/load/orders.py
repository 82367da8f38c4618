"""The orders of a load trial: when they are due, who sends them, and what became of them."""

import math
import random
import time
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

from resumebench.hosts.remote.wire import Message
from resumebench.orchestrator.kinds.load.cell import LoadCell
from resumebench.orchestrator.kinds.load.generators import Generators
from resumebench.orchestrator.lab import Crew, Trial
from resumebench.secrets import redact

_LEAD_NS = 200_000_000  # for the plans to reach the generators
_LEAD_PER_ORDER_NS = 20_000

Order = tuple[str, int, bool]  # its run, when it is due, and whether its approval is sent twice


def plan(cell: LoadCell, trial: Trial) -> list[Order]:
    """Poisson arrivals, given their number. Cells that differ only in their arm get the same."""
    chance, count = random.Random(f"{trial.seed} {trial.rep}"), cell.orders()
    dues_us = sorted(int(chance.uniform(0, cell.duration_s * 1e6)) for _ in range(count))
    twice = set(chance.sample(range(count), round(cell.duplicate_share * count)))
    return [(trial.new_run(), due_us, n in twice) for n, due_us in enumerate(dues_us)]


def send(
    cell: LoadCell,
    crew: Crew,
    generators: Generators,
    orders: Sequence[Order],
    destination: Callable[[int], Message],
    disturb: Callable[[int], None],
) -> list[Message]:
    """Have the generators send the orders, and record what became of each. `destination` is the
    rest of a generator's plan, and `disturb` runs meanwhile, given the load's first instant."""
    trial = crew.trial
    start_ns = crew.next_instant() + _LEAD_NS + len(orders) * _LEAD_PER_ORDER_NS
    try:
        generators.send(_shares(cell, generators, orders, destination, start_ns))
        disturb(start_ns)
        left_s = (start_ns - time.monotonic_ns()) / 1e9 + cell.duration_s + cell.grace_s
        reports = generators.reports(max(0, left_s) + cell.timeout_s)
    except BaseException:
        generators.stop()  # or the orders that they still send would count in the next trial
        raise
    trial.measures |= _merged(generators, orders, reports)
    trial.measures |= {"start_ns": start_ns - trial.began_ns, "kills": cell.kills}
    return reports


def column(shares: Sequence[Sequence[Any]], count: int) -> list[Any]:
    """One entry for each order, from those of each generator."""
    merged: list[Any] = [None] * count
    for number, values in enumerate(shares):
        merged[number :: len(shares)] = values
    return merged


def _shares(
    cell: LoadCell,
    generators: Generators,
    orders: Sequence[Order],
    destination: Callable[[int], Message],
    start_ns: int,
) -> list[Message]:
    count = len(generators.places)
    return [
        {
            "start_ns": place.clock.to_host(start_ns),
            "end_us": int((cell.duration_s + cell.grace_s) * 1e6),
            "in_flight": math.ceil(cell.in_flight / count),
            **destination(number),
            "orders": orders[number::count],
        }
        for number, place in enumerate(generators.places)
    ]


def _merged(
    generators: Generators, orders: Sequence[Order], reports: Sequence[Message]
) -> dict[str, Any]:
    """Columns with one entry for each order. The orders are the trial's last runs."""
    columns = {
        name: column([report["orders"][name] for report in reports], len(orders))
        for name in reports[0]["orders"]
    }
    errors: Counter[str] = Counter()
    for report in reports:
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
