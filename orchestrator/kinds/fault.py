"""Kind `fault`: one fault of a worker, a database or a link, then recovery by a new worker."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, Field

from resumebench.analysis.kinds.fault.judge import CONTROL
from resumebench.orchestrator.faults import stores, workers
from resumebench.orchestrator.faults.schedule import Scene
from resumebench.orchestrator.kinds.kind import Kind
from resumebench.orchestrator.lab.cell import Number
from resumebench.orchestrator.lab.crew import Crew
from resumebench.orchestrator.lab.lab import Lab
from resumebench.orchestrator.lab.trial import Trial
from resumebench.orchestrator.workflow.bundled import CrashCell
from resumebench.spelling import choose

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
    CONTROL: Fault(workers.control),
    "raise_after_answer": Fault(partial(workers.raise_once, "answered")),
    "raise_before_effect": Fault(partial(workers.raise_once, "before")),
    "raise_after_effect": Fault(partial(workers.raise_once, "after")),
    "kill_winner": Fault(workers.kill_winner),
    "freeze_after_answer": Fault(partial(workers.freeze, "answered"), outlasts_lease=True),
    "freeze_before_effect": Fault(partial(workers.freeze, "before"), outlasts_lease=True),
    "freeze_after_effect": Fault(partial(workers.freeze, "after"), outlasts_lease=True),
    "slow_step": Fault(workers.slow_step, outlasts_lease=True),
    "sqlite_locked": Fault(stores.lock_sqlite, ("sqlite",), outlasts_lease=True),
    "drop_before_effect": Fault(partial(stores.drop_connection, "answered"), _POSTGRES),
    "drop_after_effect": Fault(partial(stores.drop_connection, "after"), _POSTGRES),
    "first_reply_lost": Fault(stores.lose_first_reply, _POSTGRES),
    "reply_lost_after_effect": Fault(stores.lose_reply_after_effect, _POSTGRES),
    "postgres_crash": Fault(stores.crash_postgres, _POSTGRES, alone=True),
    "pgbouncer": Fault(stores.through_pgbouncer, _POSTGRES),
    "pgbouncer_unprepared": Fault(stores.through_pgbouncer, _POSTGRES),
    "partition": Fault(stores.partition, _POSTGRES, outlasts_lease=True),
    "slow_link": Fault(stores.slow_link, _POSTGRES, outlasts_lease=True),
    # A store in files would die with the container.
    "container_kill": Fault(workers.kill_container, ("postgres", "temporal"), alone=True),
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
