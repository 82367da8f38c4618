"""The faults that a scenario can name. Each is a short schedule."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from resumebench.analysis.kinds.fault import CONTROL
from resumebench.hosts.backends import BACKENDS
from resumebench.orchestrator.faults import stores
from resumebench.orchestrator.faults.clocks import JumpHostClock, JumpStoreClock
from resumebench.orchestrator.faults.deploys import Deploy, Terminate
from resumebench.orchestrator.faults.disks import FillDisk
from resumebench.orchestrator.faults.failover import Failover
from resumebench.orchestrator.faults.fault import Fault
from resumebench.orchestrator.faults.receiver import Mishandle, SlowReceiver
from resumebench.orchestrator.faults.schedule import (
    GoOn,
    Heal,
    Recover,
    RecoverTo,
    Schedule,
    Send,
    Step,
    StopAt,
    Strike,
    TakeOver,
)
from resumebench.orchestrator.faults.workers import Freeze, Kill, KillContainer, Raise, Stall
from resumebench.orchestrator.lab.cell import Number
from resumebench.orchestrator.workflow.bundled import CrashKeys
from resumebench.scenarios.receiver.server import Mishap
from resumebench.spelling import choose

EVERY_FAULT = "all"

_ANSWERED, _BEFORE, _AFTER = StopAt("answered"), StopAt("before"), StopAt("after")
_POOLED = (Strike(stores.Pool()), Send(1), Send(1, new_owner=True))
_AMPLE_GRACE_S, _SHORT_GRACE_S = 30, 0.2
_BLOCKED_S = 1  # for a call that may wait for as long as the fault lasts
_JUMP_S = 3600
_DEPLOY = Strike(Deploy(_SHORT_GRACE_S))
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
    "sigterm_drains": (_BEFORE, Strike(Terminate(_AMPLE_GRACE_S)), GoOn(_AMPLE_GRACE_S)),
    "sigterm_overruns": (_AFTER, Strike(Terminate(_SHORT_GRACE_S)), Heal()),
    "deploy_parked": (Send(1), _DEPLOY, Heal()),
    "deploy_in_flight": (_ANSWERED, _DEPLOY, Heal()),
    "deploy_in_doubt": (_AFTER, _DEPLOY, Heal()),
    "receiver_refuses": (_BEFORE, Strike(Mishandle(Mishap.REFUSED))),
    "receiver_loses_reply": (_AFTER, Strike(Mishandle(Mishap.LOST))),
    "receiver_late": (_AFTER, Strike(SlowReceiver()), TakeOver()),
    "receiver_500": (_AFTER, Strike(Mishandle(Mishap.ERROR))),
    "postgres_crash_in_recovery": (
        *(_ANSWERED, Strike(Kill()), Heal()),
        *(RecoverTo(), Strike(stores.CrashStore()), GoOn(_BLOCKED_S)),
    ),
    "failover_sync": (_ANSWERED, Strike(Failover(synchronous=True)), GoOn(_BLOCKED_S)),
    "failover_async": (_ANSWERED, Strike(Failover(synchronous=False)), GoOn()),
    "host_clock_ahead": (_ANSWERED, Strike(JumpHostClock()), TakeOver()),
    # Within one process, LangGraph keeps its ids in order whatever the clock says.
    "host_clock_behind": (Send(1), Strike(JumpHostClock(-_JUMP_S)), Send(new_owner=True)),
    "store_clock_ahead": (_ANSWERED, Strike(JumpStoreClock()), TakeOver()),
    "store_clock_behind": (Send(1), Strike(JumpStoreClock(-_JUMP_S)), Send()),
    "disk_full": (_AFTER, Strike(FillDisk()), GoOn()),
}
# It destroys what the store had acknowledged, which no subject can make up for.
ONLY_BY_NAME = frozenset({"failover_async"})
_OPTIONS: dict[str, dict[str, Any]] = {
    # In place of SQLite's 5 s, which each of several writes would wait out.
    "sqlite_locked": {"store_timeout_s": 0.5},
    "pgbouncer_unprepared": {"prepare": False},
    # Only the jump can end this lease, and no heartbeat renews it before the successor has tried.
    "host_clock_ahead": {"lease_s": 600},
    "store_clock_ahead": {"lease_s": 600},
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
        return (*map(self._as_chosen, FAULTS[self.fault]), Recover())

    def _as_chosen(self, step: Step) -> Step:
        return Strike(stores.Delay(self.delay_ms)) if step == Strike(stores.Delay()) else step
