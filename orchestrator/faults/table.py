"""Every fault that a schedule can name. One joins, and joins the search, by a line in FAULTS."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from random import Random
from typing import Any

from resumebench.analysis.points import Point
from resumebench.analysis.schedule import Step
from resumebench.orchestrator.faults import stores, workers
from resumebench.orchestrator.faults.clocks import JumpHostClock, JumpStoreClock
from resumebench.orchestrator.faults.deploys import Deploy, Terminate
from resumebench.orchestrator.faults.disks import FillDisk
from resumebench.orchestrator.faults.failover import Failover
from resumebench.orchestrator.faults.fault import Fault
from resumebench.orchestrator.faults.receiver import Mishandle, SlowReceiver
from resumebench.orchestrator.faults.sqlite_writes import FailWrites
from resumebench.scenarios.receiver.messages import ROUTE
from resumebench.scenarios.receiver.server import Mishap
from resumebench.scenarios.subjects.interface import STEPS_BEFORE_QUESTION
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION


@dataclass(frozen=True)
class Listed:
    """A fault strikes while a request stands at a point. Then the request goes on, and the fault
    is healed when that has ended, or after some later steps if the fault `lasts`."""

    make: Callable[..., Fault]  # is given the step's settings as keywords
    told: str  # an order, for a bug report. It may name a setting in braces.
    lasts: bool = False  # other workers may take the run up while it is in force
    stands: bool = False  # the request stays at its point until the fault is healed
    # The rest is for the search.
    weight: float = 1  # how often it is drawn, beside the others. With 0 it never is.
    settings: Callable[[Random, float], dict[str, Any]] = lambda draw, lease_s: {}  # as JSON
    # Names what `prepare` does to a worker, such as "relay". Such workers serve only the steps
    # whose fault has the same word here, one at a time. Other workers serve many runs at once.
    rig: str = ""
    at: Callable[[str], bool] = lambda point: True  # the points where it can strike
    hits_operators: bool = True  # whether it can strike an operator's call too
    ends_leases: bool = False  # a live worker may rightly lose its run, as when a clock jumps
    takes_the_host: bool = False  # with whatever other faults rely on there, so it meets none
    # It is one of "all" for programs with these abilities. None if it breaks a sound program.
    in_all: tuple[str, ...] | None = ()

    def example_settings(self) -> dict[str, Any]:
        return self.settings(Random(0), 1)

    def example(self) -> Fault:
        return self.make(**self.example_settings())


def _at_an_effect(side: str) -> Callable[[str], bool]:
    effects = {*BEHIND_QUESTION, *STEPS_BEFORE_QUESTION["pipeline"]}

    def is_there(text: str) -> bool:
        point = Point.parse(text)
        return point.side == side and (point.name in effects or bool(ROUTE.match(point.name)))

    return is_there


def _jump(draw: Random, lease_s: float) -> dict[str, Any]:
    """Far enough ahead to end a live lease, and no further back than a client can wait out."""
    return {"by_s": draw.choice([-2, 2]) * min(lease_s, 15.0)}


_BUNDLED = ("workflows",)
_of_a_link = partial(Listed, rig="relay")
_of_a_clock = partial(
    Listed, lasts=True, weight=0.2, settings=_jump, ends_leases=True, in_all=_BUNDLED
)
_after_an_effect = partial(Listed, weight=0.5, at=_at_an_effect("after"))

FAULTS: dict[str, Listed] = {
    "kill": Listed(workers.Kill, "kill the worker with SIGKILL", weight=3),
    "freeze": Listed(
        workers.Freeze, "freeze the worker with SIGSTOP", lasts=True, stands=True, weight=2
    ),
    "stall": Listed(workers.Stall, "keep it waiting there", lasts=True, stands=True, weight=2),
    "raise": Listed(workers.Raise, "raise an error there", weight=4),
    "cancel": Listed(
        workers.Cancel,
        "cancel the request, as a client that disconnects does",
        rig="cancel",
        hits_operators=False,
    ),
    "drop_stream": Listed(partial(workers.Interfere, "stream"), "drop its stream", weight=0),
    "drain": Listed(partial(workers.Interfere, "drain"), "tell it to drain", weight=0),
    "hang_up": Listed(workers.HangUp, "close the client's connection", weight=0),
    "drop_connections": _of_a_link(
        stores.DropConnections, "drop the worker's connections to the database"
    ),
    "lose_reply": _of_a_link(
        stores.LoseReply, "let the worker's next commit land, and lose its reply"
    ),
    "partition": _of_a_link(stores.Partition, "cut the worker off from the database", lasts=True),
    "slow_link": _of_a_link(
        stores.Delay,
        "delay each of the worker's round trips to the database by {round_trip_ms} ms",
        lasts=True,
        weight=0.5,
        settings=lambda draw, lease_s: {"round_trip_ms": draw.choice([5, 20, 80])},
    ),
    "pgbouncer": Listed(stores.Pool, "have the worker go through PgBouncer", weight=0),
    "postgres_crash": Listed(stores.CrashStore, "crash Postgres, and start it again", weight=0.1),
    "sqlite_locked": Listed(stores.LockStore, "hold SQLite's write lock", weight=0.1),
    "sqlite_write_fails": Listed(
        FailWrites,
        "have every write to {file} fail",
        weight=0,
        settings=lambda draw, lease_s: {"file": "store.sqlite"},
    ),
    "container_kill": Listed(
        workers.KillContainer,
        "kill the worker's container",
        weight=0.1,
        rig="container",
        takes_the_host=True,
        in_all=_BUNDLED,
    ),
    "sigterm": Listed(
        Terminate,
        "send the worker SIGTERM, and SIGKILL {grace_s} s later",
        settings=lambda draw, lease_s: {"grace_s": draw.choice([0.005, 0.02, 1.0])},
        in_all=("workers",),
    ),
    "deploy": Listed(
        partial(Deploy, grace_s=0.1),
        "begin a rolling deploy that adds steps, by terminating the worker as it stands there",
        lasts=True,
        stands=True,
        weight=0.3,
    ),
    "receiver_refuses": Listed(
        partial(Mishandle, Mishap.REFUSED),
        "have the receiver refuse the call",
        weight=0.5,
        at=_at_an_effect("before"),
    ),
    "receiver_loses_reply": _after_an_effect(
        partial(Mishandle, Mishap.LOST), "have the receiver hang up in place of its reply"
    ),
    "receiver_late": _after_an_effect(
        SlowReceiver,
        "have the receiver keep silent until the call times out",
        lasts=True,
        stands=True,
    ),
    "receiver_500": Listed(partial(Mishandle, Mishap.ERROR), "have the receiver fail", weight=0),
    "failover_sync": Listed(
        partial(Failover, synchronous=True),
        "cut a synchronous replica off from Postgres, and then fail over to it",
        weight=0.03,
        ends_leases=True,
        in_all=_BUNDLED,
    ),
    "failover_async": Listed(
        partial(Failover, synchronous=False),
        "cut an asynchronous replica off from Postgres, and then fail over to it",
        weight=0.1,
        ends_leases=True,
        in_all=None,
    ),
    "host_clock": _of_a_clock(
        JumpHostClock, "shift the clock of the worker's host by {by_s} s, and later set it right"
    ),
    "store_clock": _of_a_clock(
        JumpStoreClock, "shift the clock of Postgres by {by_s} s, and later set it right"
    ),
    "disk_full": Listed(FillDisk, "fill the store's disk", weight=0.1, in_all=_BUNDLED),
}


def fault_of(step: Step) -> Fault:
    return FAULTS[step.fault].make(**step.settings)
