"""Kind `fault`: whether it landed, what its callers were told, and what recovery did."""

from collections.abc import Iterator

from resumebench.analysis.drawing.pivot import pivot
from resumebench.analysis.drawing.section import Entry, Section
from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.crashes import COLUMNS, CrashRow, CrashSummary, once_note
from resumebench.analysis.labels import outcomes_label
from resumebench.analysis.measures import Disturbances
from resumebench.analysis.results import Key

_ARMS_PER_TABLE = 6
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


class FaultRow(CrashRow):
    fault = Key[str]()

    def add_figures(self) -> None:
        super().add_figures()
        self.landed_trials = sum(bool(trial.faults) for trial in self.valid)
        self.errors = sorted({call.error_class for t in self.valid for call in t.unhappy_calls()})


class FaultSummary(CrashSummary[FaultRow]):
    row, untested, within_an_arm = FaultRow, "the fault did not land", ["fault"]
    columns = COLUMNS

    @staticmethod
    def tested(trial: TrialHistory) -> bool:
        return bool(trial.faults) or Disturbances.of(trial).control

    def sentences(self) -> Iterator[str]:
        if faults := [cell for cell in self.measured if cell.fault != CONTROL]:
            return self.arm_sentences(faults, "faults")
        return self.arm_sentences(self.measured, "runs with no fault")


def sections(summary: FaultSummary) -> Iterator[Section]:
    """Faults down, arms across."""
    arms, name, title = list(summary.arms(summary.detailed).items()), "faults", "Faults"
    caption = (
        "A trial counts only if its fault was seen to land. Under each outcome are the steps that "
        "did not fire exactly once, and the errors that callers were given. Each entry leads to "
        "its timeline." + once_note(summary.cells)
    )
    for number, first in enumerate(range(0, len(arms), _ARMS_PER_TABLE), 2):
        some = dict(arms[first : first + _ARMS_PER_TABLE])
        entries = (
            ((Entry(fault, note=about.format(route="the payment")),), label, _entry(cell))
            for fault, about in DESCRIPTIONS.items()
            for label, arm in some.items()
            for cell in arm
            if cell.fault == fault
        )
        yield Section(name, title, caption, table=pivot(["fault"], entries, columns=some))
        name, title, caption = f"faults-{number}", "Faults, continued", ""


def _entry(cell: FaultRow) -> Entry:
    if not cell.trials:
        return Entry(cell.verdict, tone=cell.verdict, note=cell.evidence)
    note = "; ".join(filter(None, [cell.firings(), ", ".join(cell.errors)]))
    return Entry(outcomes_label(cell.outcomes), cell.number, cell.worst, note)
