"""Reads a kill: where it landed, what was stored by then, and what recovery did."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.kinds import crashes
from resumebench.analysis.outcomes import VIOLATIONS, Outcome
from resumebench.analysis.reading import Key, Reading, Row, Summary, count
from resumebench.analysis.stats.intervals import median_of

CONTROL, TIMED, RANDOM = "none", "timed", "random"
_PUNCTUAL_MS = 1


@dataclass(frozen=True)
class KillRow(crashes.CrashRow):
    point, order, at_ms, recovery = Key[str](), Key[str](), Key[float | None](), Key[str]()
    landed: dict[str, int]  # trials, by the last thing that the victim did
    lateness_p50_ms: float | None


def landing(trial: TrialHistory) -> str | None:
    """The last thing that the victim is known to have done. None in the control."""
    if not trial.faults:
        return None
    kill = trial.faults[0]
    if "point" in kill.detail:
        return str(kill.detail["point"])
    events = [(mark.at_ns, mark.name) for mark in trial.marks if mark.worker == kill.target]
    events += [(e.at_ns, f"{e.step} fired") for e in trial.emissions if e.worker == kill.target]
    events += [
        (call.ended_ns, call.state.status)
        for call in trial.calls
        if call.worker == kill.target and call.state
    ]
    return max(events, default=(0, "before any point"))[1]


def lateness_ms(trial: TrialHistory) -> list[float]:
    """How long after its planned instant a timed kill was sent."""
    return [(f.at_ns - f.planned_ns) / 1e6 for f in trial.faults if f.planned_ns is not None]


def _row(cell: Row) -> KillRow:
    return KillRow(
        **vars(crashes.row(cell)),
        landed=dict(Counter(place for trial in cell.valid if (place := landing(trial)))),
        lateness_p50_ms=median_of([late for trial in cell.valid for late in lateness_ms(trial)]),
    )


def _warnings(summary: Summary[KillRow]) -> Iterator[str]:
    late_ms = [late for trial in summary.run.latest().values() for late in lateness_ms(trial)]
    if late_ms and median(late_ms) > _PUNCTUAL_MS:
        yield (
            f"Timed kills came {median(late_ms):.1f} ms late at the median, so the machine was "
            "busy. Each trial records where its kill really landed."
        )


def _conclusion(summary: Summary[KillRow]) -> str:
    cells = summary.measured
    kills = [cell for cell in cells if cell.point != CONTROL]
    controls = [cell for cell in cells if cell.point == CONTROL]
    keys = ("recovery", "sink")
    if not kills:
        return crashes.arm_sentences(summary.axes, controls, "runs with no kill", *keys)
    told = crashes.arm_sentences(summary.axes, kills, "kills", *keys)
    failing = {cell.recovery for cell in controls if count([cell], *VIOLATIONS)}
    if count([c for c in controls if c.recovery == "resubmit"], Outcome.DUPLICATED):
        told = f"Sending the input again repeats work with no kill at all. {told}"
    if "continue" in failing:
        told += " A control fails as well, so in its arm the kills are not the only cause."
    return told


def stored(cell: KillRow) -> str:
    found = " or ".join(cell.found).replace("unknown", "nothing").replace("_", " ")
    if cell.durable and found != "finished":
        return f"{found}: {', '.join(cell.durable)}"
    return found


READING = Reading[KillRow, Summary[KillRow]](
    # A kill that missed makes its trial void, so what remains to ask for is the recovery.
    tested=lambda trial: bool(trial.calls_as(Role.WITNESS)),
    untested="no recovery was tried",
    judge=crashes.judge,
    row=_row,
    warnings=_warnings,
    conclusion=_conclusion,
    columns={"stored": stored, **crashes.COLUMNS},
)
