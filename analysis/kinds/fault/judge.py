"""Reads a fault: whether it landed, what its callers were told, and what recovery did."""

from dataclasses import dataclass

from resumebench.analysis.kinds import crashes
from resumebench.analysis.reading import Key, Reading, Row, Summary

CONTROL = "none"
DESCRIPTIONS = {
    CONTROL: "The control: no fault.",
    "raise_after_answer": "The step raises once, as soon as it has its answer.",
    "raise_before_effect": "The call that pays raises once, without paying.",
    "raise_after_effect": "The call that pays raises once, having paid.",
    "kill_winner": "Two workers answer at once; the first to come to the payment is killed.",
    "freeze_after_answer": "SIGSTOP as the step gets its answer; a successor tries; SIGCONT.",
    "freeze_before_effect": "SIGSTOP just before the payment; a successor tries; SIGCONT.",
    "freeze_after_effect": "SIGSTOP just after the payment; a successor tries; SIGCONT.",
    "slow_step": "A live step outlasts the lease while a successor tries.",
    "sqlite_locked": "After the payment, SQLite stays locked until the owner gives up.",
    "drop_before_effect": "The connection is dropped as the step gets its answer.",
    "drop_after_effect": "The connection is dropped just after the payment.",
    "first_reply_lost": "The first commit after the answer lands, and its reply is lost.",
    "reply_lost_after_effect": "The first commit after the payment lands, and its reply is lost.",
    "postgres_crash": "Postgres crashes just after the payment, and is restarted.",
    "pgbouncer": "PgBouncer in transaction mode; recovery connects directly.",
    "pgbouncer_unprepared": "The same, with prepared statements switched off.",
    "partition": "The owner's host loses the database before paying; a successor tries; it heals.",
    "slow_link": "Every round trip to the database is delayed.",
    "container_kill": "The owner's container is killed just after the payment.",
    "sigterm_drains": "SIGTERM just before the payment; the request ends within its grace time.",
    "sigterm_overruns": "SIGTERM just after the payment; the grace time runs out; SIGKILL.",
    "deploy_parked": "New code replaces the old while the run is parked.",
    "deploy_in_flight": "New code replaces the old, which is killed as the step gets its answer.",
    "deploy_in_doubt": "New code replaces the old, which is killed just after the payment.",
    "receiver_refuses": "The receiver refuses {route} with a 503, without applying it.",
    "receiver_loses_reply": "The receiver applies {route}, and hangs up without a reply.",
    "receiver_late": "The receiver applies {route}, and is silent until the client times out.",
    "receiver_500": "The receiver applies {route}, and replies with a 500.",
    "postgres_crash_in_recovery": "The owner is killed, and Postgres crashes under the recovery.",
    "failover_sync": "A synchronous replica is cut off before the payment, and then takes over.",
    "failover_async": "An asynchronous replica is cut off before the payment, and then takes over.",
    "host_clock_ahead": "The owner's clock jumps an hour ahead before it pays; a successor tries.",
    "host_clock_behind": "A parked run is answered by a worker whose clock is an hour behind.",
    "store_clock_ahead": "Postgres's clock jumps an hour ahead before paying; a successor tries.",
    "store_clock_behind": "Postgres's clock jumps an hour back while the run is parked.",
    "disk_full": "The store's disk is full from just after the payment until the owner gives up.",
}


@dataclass(frozen=True)
class FaultRow(crashes.CrashRow):
    fault = Key[str]()
    landed_trials: int
    errors: list[str]  # the classes of those that callers were given


def _row(cell: Row) -> FaultRow:
    unhappy = [c for t in cell.valid for c in t.calls if c.status in ("failed", "refused")]
    return FaultRow(
        **vars(crashes.row(cell)),
        landed_trials=sum(bool(trial.faults) for trial in cell.valid),
        errors=sorted({call.error.partition(":")[0] for call in unhappy}),
    )


def _conclusion(summary: Summary[FaultRow]) -> str:
    cells = summary.measured
    if faults := [cell for cell in cells if cell.fault != CONTROL]:
        return crashes.arm_sentences(summary.axes, faults, "faults", "sink")
    return crashes.arm_sentences(summary.axes, cells, "runs with no fault", "sink")


READING = Reading[FaultRow, Summary[FaultRow]](
    tested=lambda trial: bool(trial.faults or trial.measures.get("control")),
    untested="the fault did not land",
    judge=crashes.judge,
    row=_row,
    conclusion=_conclusion,
    columns=crashes.COLUMNS,
)
