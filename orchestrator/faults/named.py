"""The faults that a scenario can name. Each is a short schedule."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from resumebench.analysis.kinds.fault.judge import CONTROL
from resumebench.hosts.backends import BACKENDS
from resumebench.orchestrator.faults import stores
from resumebench.orchestrator.faults.fault import Fault
from resumebench.orchestrator.faults.schedule import (
    GoOn,
    Recover,
    Schedule,
    Send,
    StopAt,
    Strike,
    TakeOver,
)
from resumebench.orchestrator.faults.workers import Freeze, Kill, KillContainer, Raise, Stall
from resumebench.orchestrator.lab.cell import Number
from resumebench.orchestrator.workflow.bundled import CrashKeys
from resumebench.spelling import choose

EVERY_FAULT = "all"

_ANSWERED, _BEFORE, _AFTER = StopAt("answered"), StopAt("before"), StopAt("after")
_POOLED = (Strike(stores.Pool()), Send(1), Send(1, new_owner=True))
# Each ends with Recover.
FAULTS: dict[str, Schedule] = {
    CONTROL: (Send(),),
    "raise_after_answer": (_ANSWERED, Strike(Raise())),
    "raise_before_effect": (_BEFORE, Strike(Raise())),
    "raise_after_effect": (_AFTER, Strike(Raise())),
    "kill_winner": (StopAt("before", raced=True), Strike(Kill())),
    "freeze_after_answer": (_ANSWERED, Strike(Freeze()), TakeOver()),
    "freeze_before_effect": (_BEFORE, Strike(Freeze()), TakeOver()),
    "freeze_after_effect": (_AFTER, Strike(Freeze()), TakeOver()),
    "slow_step": (_BEFORE, Strike(Stall()), TakeOver()),
    "sqlite_locked": (_AFTER, Strike(stores.LockStore()), GoOn(20)),
    "drop_before_effect": (_ANSWERED, Strike(stores.DropConnections())),
    "drop_after_effect": (_AFTER, Strike(stores.DropConnections())),
    # Behind a gate, that commit is the one that accepts the answer.
    "first_reply_lost": (Send(1), Strike(stores.LoseReply()), Send(1)),
    "reply_lost_after_effect": (_AFTER, Strike(stores.LoseReply()), GoOn(3600)),
    "postgres_crash": (_AFTER, Strike(stores.CrashStore()), GoOn()),
    "pgbouncer": _POOLED,
    "pgbouncer_unprepared": _POOLED,
    "partition": (_BEFORE, Strike(stores.Partition()), GoOn(0), TakeOver()),
    "slow_link": (Strike(stores.Delay()), Send()),
    "container_kill": (_AFTER, Strike(KillContainer())),
}
_OPTIONS: dict[str, dict[str, Any]] = {
    # In place of SQLite's 5 s, which each of several writes would wait out.
    "sqlite_locked": {"store_timeout_s": 0.5},
    "pgbouncer_unprepared": {"prepare": False},
}


def _faults_in(name: str) -> list[Fault]:
    return [step.fault for step in FAULTS.get(name, ()) if isinstance(step, Strike)]


def hits_other_trials(name: str) -> bool:
    return any(fault.alone for fault in _faults_in(name))


def needs_a_store(name: str) -> bool:
    return any(fault.needs for fault in _faults_in(name))


def backends_for(name: str) -> list[str]:
    needed = {fault.needs for fault in _faults_in(name) if fault.needs}
    return [backend for backend, (_, abilities) in BACKENDS.items() if needed <= abilities]


def _fault(typed: str) -> str:
    return choose("fault", typed, [EVERY_FAULT, *FAULTS])


class FaultKeys(CrashKeys):
    delay_ms: Annotated[Number, Field(gt=0, le=10_000)] = 20  # slow_link's round trip
    fault: Annotated[str, AfterValidator(_fault)] = EVERY_FAULT

    def options(self) -> dict[str, Any]:
        return super().options() | _OPTIONS.get(self.fault, {})

    def asleep_ms(self) -> float:
        faults = _faults_in(self.fault)
        waits = any(fault.slow or self.gate != "none" for fault in faults)
        return 1000 * self.lease_s if waits and not hits_other_trials(self.fault) else 0

    def schedule(self) -> Schedule:
        usual, chosen = Strike(stores.Delay()), Strike(stores.Delay(self.delay_ms))
        return (*(chosen if step == usual else step for step in FAULTS[self.fault]), Recover())
