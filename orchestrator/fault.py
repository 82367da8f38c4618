"""Kind `fault`: one fault of a worker, a database or a link, then recovery by a new worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field

from resumebench.analysis.fault import CONTROL
from resumebench.hosts.spelling import choose
from resumebench.orchestrator import store_faults, worker_faults
from resumebench.orchestrator.cell import Number
from resumebench.orchestrator.crash_cell import CrashCell
from resumebench.orchestrator.crew import Crew
from resumebench.orchestrator.fault_scene import Scene
from resumebench.orchestrator.kinds import Kind
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.trial import Trial

EVERY_FAULT = "all"
_STORE_TIMEOUT_S = 0.5  # in place of SQLite's 5 s, which each of several writes would wait out


@dataclass(frozen=True)
class Fault:
    inject: Callable[[Scene], None]
    backends: tuple[str, ...] = ()  # none for any
    alone: bool = False  # it would hit other trials too
    outlasts_lease: bool = False


_POSTGRES = ("postgres",)
FAULTS = {
    CONTROL: Fault(worker_faults.control),
    "raise_after_answer": Fault(partial(worker_faults.raise_once, "answered")),
    "raise_before_effect": Fault(partial(worker_faults.raise_once, "before")),
    "raise_after_effect": Fault(partial(worker_faults.raise_once, "after")),
    "kill_winner": Fault(worker_faults.kill_winner),
    "freeze_after_answer": Fault(partial(worker_faults.freeze, "answered"), outlasts_lease=True),
    "freeze_before_effect": Fault(partial(worker_faults.freeze, "before"), outlasts_lease=True),
    "freeze_after_effect": Fault(partial(worker_faults.freeze, "after"), outlasts_lease=True),
    "slow_step": Fault(worker_faults.slow_step, outlasts_lease=True),
    "sqlite_locked": Fault(store_faults.lock_sqlite, ("sqlite",), outlasts_lease=True),
    "drop_before_effect": Fault(partial(store_faults.drop_connection, "answered"), _POSTGRES),
    "drop_after_effect": Fault(partial(store_faults.drop_connection, "after"), _POSTGRES),
    "first_reply_lost": Fault(store_faults.lose_first_reply, _POSTGRES),
    "reply_lost_after_effect": Fault(store_faults.lose_reply_after_effect, _POSTGRES),
    "postgres_crash": Fault(store_faults.crash_postgres, _POSTGRES, alone=True),
    "pgbouncer": Fault(store_faults.through_pgbouncer, _POSTGRES),
    "pgbouncer_unprepared": Fault(store_faults.through_pgbouncer, _POSTGRES),
    "partition": Fault(store_faults.partition, _POSTGRES, outlasts_lease=True),
    "slow_link": Fault(store_faults.slow_link, _POSTGRES, outlasts_lease=True),
    # A store in files would die with the container.
    "container_kill": Fault(worker_faults.kill_container, ("postgres", "temporal"), alone=True),
}

F = TypeVar("F", bound="FaultCell")


def _fault(typed: str) -> str:
    return choose("fault", typed, [EVERY_FAULT, *FAULTS])


class FaultCell(CrashCell):
    delay_ms: Annotated[Number, Field(gt=0, le=10_000)] = 20  # slow_link's round trip
    fault: Annotated[str, AfterValidator(_fault)] = EVERY_FAULT

    def options(self) -> dict[str, Any]:
        special: dict[str, dict[str, Any]] = {
            "sqlite_locked": {"store_timeout_s": _STORE_TIMEOUT_S},
            "pgbouncer_unprepared": {"prepare": False},
        }
        return super().options() | special.get(self.fault, {})

    def unsupported(self) -> str | None:
        if self.workflow == "tasks":
            return "faults are aimed at the approved step, which this workflow lacks"
        if not self.fits(self.fault):
            return f"{self.fault} needs the backend {' or '.join(FAULTS[self.fault].backends)}"
        return super().unsupported()

    def fits(self, fault: str) -> bool:
        return self.backend in (FAULTS[fault].backends or [self.backend])

    def asleep_ms(self) -> float:
        fault = FAULTS[self.fault]
        waits = fault.outlasts_lease or (self.gate != "none" and self.fault != CONTROL)
        return 1000 * self.lease_s if waits and not fault.alone else 0

    def point_at(self, moment: str) -> str:
        """The point for "answered" (the step has its answer, and has done nothing yet), and for
        "before" and "after" its effect."""
        return "answer accepted" if moment == "answered" else f"{moment} {self.effect_step()}"


def fault(cell: FaultCell, crew: Crew, trial: Trial) -> None:
    FAULTS[cell.fault].inject(Scene(cell, crew, trial))


def expand(cells: Sequence[F], lab: Lab) -> list[F]:
    """Replace "all" by the faults that fit the backend, and give each arm its control."""
    expanded = [
        cell.model_copy(update={"fault": name})
        for cell in cells
        for name in FAULTS
        if name in (CONTROL, cell.fault) or (cell.fault == EVERY_FAULT and cell.fits(name))
    ]
    return list(dict.fromkeys(expanded))


KIND = Kind(FaultCell, fault, expand, default_reps=3)
