"""Every fault that a search can draw. One joins the search by a line in FAULTS."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from resumebench.analysis.points import Point
from resumebench.orchestrator.faults import stores, workers
from resumebench.orchestrator.faults.clients import Interfere
from resumebench.orchestrator.faults.clocks import JumpHostClock, JumpStoreClock
from resumebench.orchestrator.faults.deploys import Deploy, Terminate
from resumebench.orchestrator.faults.disks import FillDisk
from resumebench.orchestrator.faults.failover import Failover
from resumebench.orchestrator.faults.fault import Fault
from resumebench.orchestrator.faults.receiver import Mishandle, SlowReceiver
from resumebench.orchestrator.lab import Cell
from resumebench.orchestrator.lab.subjects import parse_subject
from resumebench.scenarios.receiver.messages import ROUTE
from resumebench.scenarios.receiver.server import Mishap
from resumebench.scenarios.subjects.catalog import SUBJECTS
from resumebench.scenarios.subjects.interface import STEPS_BEFORE_QUESTION
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION


@dataclass(frozen=True)
class Drawn:
    """A fault strikes while a request stands at a point. Then the request goes on, and the fault
    is healed when that has ended, or after some later steps if the fault `lasts`.

    What it needs of the backend is its class's `needs`, and its `prepare` raises Unsupported for
    any other lack. One that is `alone` hits every run, so only one such is in force at a time.
    """

    make: Callable[..., Fault]  # is given the settings as keywords
    told: str  # an order, for a bug report. It may name a setting in braces.
    settings: Callable[[Random, Cell], dict[str, Any]] = lambda draw, cell: {}  # as JSON
    weight: float = 1  # how often it is drawn, beside the others
    lasts: bool = False  # other workers may take the run up while it is in force
    stands: bool = False  # the request stays at its point until the fault is healed
    # Names what `prepare` does to a worker, such as "relay". Such workers serve only the steps
    # whose fault has the same word here, one at a time. Other workers serve many runs at once.
    rig: str = ""
    fits: Callable[[Cell], bool] = lambda cell: True
    at: Callable[[str], bool] = lambda point: True  # the points where it can strike
    hits_operators: bool = True  # whether it can strike an operator's call too
    ends_leases: bool = False  # a live worker may rightly lose its run, as when a clock jumps
    takes_the_host: bool = False  # with whatever other faults rely on there, so it meets none
    in_all: bool = True  # False if it is expected to break a sound subject

    def example(self, cell: Cell) -> Fault:
        return self.make(**self.example_settings(cell))

    def example_settings(self, cell: Cell) -> dict[str, Any]:
        return self.settings(Random(0), cell)


def _has_workers(cell: Cell) -> bool:
    return not cell.is_service()


def _is_langgraph(cell: Cell) -> bool:
    return parse_subject(cell.subject).entry is SUBJECTS["langgraph"]


def _at_an_effect(side: str) -> Callable[[str], bool]:
    effects = {*BEHIND_QUESTION, *STEPS_BEFORE_QUESTION["pipeline"]}

    def is_there(text: str) -> bool:
        point = Point.parse(text)
        return point.side == side and (point.name in effects or bool(ROUTE.match(point.name)))

    return is_there


def _jump(draw: Random, cell: Cell) -> dict[str, Any]:
    """Far enough ahead to end a live lease, and no further back than a client can wait out."""
    return {"by_s": draw.choice([-2, 2]) * min(cell.lease_s, 15.0)}


FAULTS: dict[str, Drawn] = {
    "kill": Drawn(workers.Kill, "kill the worker with SIGKILL", weight=3),
    "freeze": Drawn(
        workers.Freeze, "freeze the worker with SIGSTOP", weight=2, lasts=True, stands=True
    ),
    "stall": Drawn(workers.Stall, "keep it waiting there", weight=2, lasts=True, stands=True),
    "raise": Drawn(workers.Raise, "raise an error there", weight=4, fits=_has_workers),
    "cancel": Drawn(
        lambda: Interfere("cancel", unwinds=True),
        "cancel the request, as a client that disconnects does",
        rig="cancel",
        hits_operators=False,
        fits=_is_langgraph,
    ),
    "drop_connections": Drawn(
        stores.DropConnections, "drop the worker's connections to the database", rig="relay"
    ),
    "lose_reply": Drawn(
        stores.LoseReply, "let the worker's next commit land, and lose its reply", rig="relay"
    ),
    "partition": Drawn(
        stores.Partition, "cut the worker off from the database", lasts=True, rig="relay"
    ),
    "slow_link": Drawn(
        stores.Delay,
        "delay each of the worker's round trips to the database by {round_trip_ms} ms",
        lambda draw, cell: {"round_trip_ms": draw.choice([5, 20, 80])},
        weight=0.5,
        lasts=True,
        rig="relay",
    ),
    "postgres_crash": Drawn(stores.CrashStore, "crash Postgres, and start it again", weight=0.1),
    "sqlite_locked": Drawn(stores.LockStore, "hold SQLite's write lock", weight=0.1),
    "container_kill": Drawn(
        workers.KillContainer,
        "kill the worker's container",
        weight=0.1,
        rig="container",
        takes_the_host=True,
    ),
    "sigterm": Drawn(
        Terminate,
        "send the worker SIGTERM, and SIGKILL {grace_s} s later",
        lambda draw, cell: {"grace_s": draw.choice([0.005, 0.02, 1.0])},
        fits=_has_workers,
    ),
    "deploy": Drawn(
        lambda: Deploy(grace_s=0.1),
        "begin a rolling deploy that adds steps, by terminating the worker as it stands there",
        weight=0.3,
        lasts=True,
        stands=True,
    ),
    "receiver_refuses": Drawn(
        lambda: Mishandle(Mishap.REFUSED),
        "have the receiver refuse the call",
        weight=0.5,
        at=_at_an_effect("before"),
    ),
    "receiver_loses_reply": Drawn(
        lambda: Mishandle(Mishap.LOST),
        "have the receiver hang up in place of its reply",
        weight=0.5,
        at=_at_an_effect("after"),
    ),
    "receiver_late": Drawn(
        SlowReceiver,
        "have the receiver keep silent until the call times out",
        weight=0.5,
        lasts=True,
        stands=True,
        at=_at_an_effect("after"),
    ),
    "failover_sync": Drawn(
        lambda: Failover(synchronous=True),
        "cut a synchronous replica off from Postgres, and then fail over to it",
        weight=0.03,
        fits=_has_workers,
        ends_leases=True,
    ),
    "failover_async": Drawn(
        lambda: Failover(synchronous=False),
        "cut an asynchronous replica off from Postgres, and then fail over to it",
        weight=0.1,
        fits=_has_workers,
        ends_leases=True,
        in_all=False,
    ),
    "host_clock": Drawn(
        JumpHostClock,
        "shift the clock of the worker's host by {by_s} s, and later set it right",
        _jump,
        weight=0.2,
        lasts=True,
        ends_leases=True,
    ),
    "store_clock": Drawn(
        JumpStoreClock,
        "shift the clock of Postgres by {by_s} s, and later set it right",
        _jump,
        weight=0.2,
        lasts=True,
        fits=_has_workers,
        ends_leases=True,
    ),
    "disk_full": Drawn(FillDisk, "fill the store's disk", weight=0.1),
}


def hits_every_run(fault: Fault) -> bool:
    return fault.alone or fault.needs == "lock"
