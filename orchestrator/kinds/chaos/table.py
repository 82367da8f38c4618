"""Every fault that a search can draw. One joins the search by a line in FAULTS."""

from collections.abc import Callable
from dataclasses import dataclass
from random import Random
from typing import Any

from resumebench.orchestrator.faults import stores, workers
from resumebench.orchestrator.faults.clients import Interfere
from resumebench.orchestrator.faults.fault import Fault
from resumebench.orchestrator.lab import Cell
from resumebench.orchestrator.lab.subjects import parse_subject
from resumebench.scenarios.subjects.catalog import SUBJECTS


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
    ends_leases: bool = False  # a live worker may rightly lose its run, as when a clock jumps
    in_all: bool = True  # False if it is expected to break a sound subject


def _has_workers(cell: Cell) -> bool:
    return not cell.is_service()


def _is_langgraph(cell: Cell) -> bool:
    return parse_subject(cell.subject).entry is SUBJECTS["langgraph"]


FAULTS: dict[str, Drawn] = {
    "kill": Drawn(workers.Kill, "kill the worker with SIGKILL", weight=3),
    "freeze": Drawn(
        workers.Freeze, "freeze the worker with SIGSTOP", weight=2, lasts=True, stands=True
    ),
    "stall": Drawn(workers.Stall, "keep it waiting there", weight=2, lasts=True, stands=True),
    "raise": Drawn(workers.Raise, "raise an error there", weight=2, fits=_has_workers),
    "cancel": Drawn(
        lambda: Interfere("cancel", unwinds=True),
        "cancel the request, as a client that disconnects does",
        rig="cancel",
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
        workers.KillContainer, "kill the worker's container", weight=0.1, rig="container"
    ),
}


@dataclass(frozen=True)
class Misbehaviour:
    """A request that a careful client would not send. The method of `Story` with its name does."""

    told: str
    weight: float = 1
    needs: str = "resume"  # the subject's method
    least_request: int = 1  # of the run, before which it makes no sense
    may_wait: bool = True  # whether a fault may hold it up over later steps


MISBEHAVIOURS: dict[str, Misbehaviour] = {
    "duplicate_answer": Misbehaviour("send the latest answer again"),
    "conflicting_answer": Misbehaviour("send the opposite answer to the latest question"),
    "late_answer": Misbehaviour("send the first answer again, without its question's id"),
    # Were it to arrive after the run's end, it would rightly begin a second run.
    "new_input": Misbehaviour("send the input again", 1, "start", 0, may_wait=False),
}
