"""The schedules that a scenario or a probe can name. Each is the steps of one run."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from pydantic import AfterValidator, Field

from resumebench.analysis.kinds.fault import CONTROL
from resumebench.analysis.schedule import END, REPLIED, Moment, Racer, Step
from resumebench.orchestrator.faults.table import fault_of
from resumebench.orchestrator.lab import Arm, Crew
from resumebench.orchestrator.programs.abilities import lack
from resumebench.orchestrator.programs.cell import CrashKeys, Number
from resumebench.orchestrator.schedules.sends import SENDS
from resumebench.spelling import choose

EVERY_FAULT = "all"

_ANSWERED, _BEFORE, _AFTER = Moment.ANSWERED, Moment.BEFORE, Moment.AFTER
_AMPLE_GRACE_S, _SHORT_GRACE_S = 30, 0.2
_BLOCKED_S = 1  # for a call that may wait for as long as the fault lasts
_JUMP_S = 3600
_SHORT = {"grace_s": _SHORT_GRACE_S}
_AHEAD, _BEHIND = {"by_s": _JUMP_S}, {"by_s": -_JUMP_S}
_POOLED = [Step(fault="pgbouncer"), Step(request=1, host=1, fault="pgbouncer")]

NAMED_FAULTS: dict[str, list[Step]] = {
    CONTROL: [Step(request=END)],
    "raise_after_answer": [Step(at=_ANSWERED, fault="raise")],
    "raise_before_effect": [Step(at=_BEFORE, fault="raise")],
    "raise_after_effect": [Step(at=_AFTER, fault="raise")],
    "kill_winner": [Step(at=_BEFORE, fault="kill", racers=(Racer(), Racer()))],
    "freeze_after_answer": [Step(at=_ANSWERED, fault="freeze")],
    "freeze_before_effect": [Step(at=_BEFORE, fault="freeze")],
    "freeze_after_effect": [Step(at=_AFTER, fault="freeze")],
    "slow_step": [Step(at=_BEFORE, fault="stall")],
    "sqlite_locked": [Step(at=_AFTER, fault="sqlite_locked", for_s=20)],
    "drop_before_effect": [Step(at=_ANSWERED, fault="drop_connections")],
    "drop_after_effect": [Step(at=_AFTER, fault="drop_connections")],
    # Behind a gate, that commit is the one that accepts the answer.
    "first_reply_lost": [Step(request=1, fault="lose_reply")],
    "reply_lost_after_effect": [Step(at=_AFTER, fault="lose_reply", for_s=3600)],
    "postgres_crash": [Step(at=_AFTER, fault="postgres_crash")],
    "pgbouncer": _POOLED,
    "pgbouncer_unprepared": _POOLED,
    "partition": [Step(at=_BEFORE, fault="partition")],
    "slow_link": [Step(fault="slow_link")],
    "container_kill": [Step(at=_AFTER, fault="container_kill")],
    "sigterm_drains": [
        Step(
            at=_BEFORE, fault="sigterm", settings={"grace_s": _AMPLE_GRACE_S}, for_s=_AMPLE_GRACE_S
        )
    ],
    "sigterm_overruns": [Step(at=_AFTER, fault="sigterm", settings=_SHORT, stays=True)],
    "deploy_parked": [Step(at=REPLIED, fault="deploy", settings=_SHORT, for_s=0)],
    "deploy_in_flight": [Step(at=_ANSWERED, fault="deploy", settings=_SHORT, for_s=0)],
    "deploy_in_doubt": [Step(at=_AFTER, fault="deploy", settings=_SHORT, for_s=0)],
    "receiver_refuses": [Step(at=_BEFORE, fault="receiver_refuses")],
    "receiver_loses_reply": [Step(at=_AFTER, fault="receiver_loses_reply")],
    "receiver_late": [Step(at=_AFTER, fault="receiver_late")],
    "receiver_500": [Step(at=_AFTER, fault="receiver_500")],
    "postgres_crash_in_recovery": [
        Step(at=_ANSWERED, fault="kill"),
        Step(at=Moment.RECOVERY, host=1, fault="postgres_crash", for_s=_BLOCKED_S),
    ],
    "failover_sync": [Step(at=_ANSWERED, fault="failover_sync", for_s=_BLOCKED_S)],
    "failover_async": [Step(at=_ANSWERED, fault="failover_async")],
    "host_clock_ahead": [Step(at=_ANSWERED, fault="host_clock", settings=_AHEAD, stays=True)],
    # Within one process, LangGraph keeps its ids in order whatever the clock says.
    "host_clock_behind": [Step(request=1, host=1, fault="host_clock", settings=_BEHIND)],
    "store_clock_ahead": [Step(at=_ANSWERED, fault="store_clock", settings=_AHEAD, stays=True)],
    "store_clock_behind": [Step(request=1, fault="store_clock", settings=_BEHIND)],
    "disk_full": [Step(at=_AFTER, fault="disk_full")],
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

# What real clients do when the effect has happened, and its call has not returned.
_CANCEL, _INPUT = Step(at=_AFTER, fault="cancel"), Step(send="input_again")
CLIENTS: dict[str, list[Step]] = {
    "input after a crash": [Step(at=_AFTER, fault="kill"), _INPUT],
    "input while running": [Step(at=_AFTER, fault="stall", lasts=2), _INPUT],
    "input after a cancel": [_CANCEL, _INPUT],
    "cancel": [_CANCEL],
    "dropped stream": [Step(at=_AFTER, fault="drop_stream")],
    "drain": [Step(at=_AFTER, fault="drain")],
    "checkpoint_id": [Step(send="answers_with_checkpoint")],
}


def lack_for(arm: Arm, steps: Sequence[Step]) -> str:
    """Why the arm cannot take these steps, or "" if it can."""
    faults = (need for step in steps if step.fault for need in fault_of(step).needs)
    sends = (need for step in steps if step.send for need in SENDS[step.send].needs)
    return lack(arm, [*faults, *sends])


def _fault(typed: str) -> str:
    return choose("fault", typed, [EVERY_FAULT, *NAMED_FAULTS])


class FaultKeys(CrashKeys):
    delay_ms: Annotated[Number, Field(gt=0, le=10_000)] = 20  # slow_link's round trip
    fault: Annotated[str, AfterValidator(_fault)] = EVERY_FAULT

    def hits_other_trials(self) -> bool:
        return any(fault_of(step).alone for step in NAMED_FAULTS.get(self.fault, ()) if step.fault)

    def asleep_ms(self) -> float:
        faults = [fault_of(step) for step in NAMED_FAULTS.get(self.fault, ()) if step.fault]
        waits = any(fault.slow or self.gate != "none" for fault in faults)
        return 1000 * self.lease_s if waits and not self.hits_other_trials() else 0

    def settings(self) -> Mapping[str, Mapping[str, Any]]:
        """By fault: what the cell's keys choose."""
        return {"slow_link": {"round_trip_ms": self.delay_ms}}

    def steps_for(self, crew: Crew) -> list[Step]:
        """The cell's fault. The crew's workers are told what it needs of them."""
        crew.arm = crew.arm.told(**_OPTIONS.get(self.fault, {}))
        chosen = self.settings()
        return [
            step.model_copy(update={"settings": {**step.settings, **chosen.get(step.fault, {})}})
            for step in NAMED_FAULTS[self.fault]
        ]
