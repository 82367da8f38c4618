"""Reads a kill: where it landed, what was stored by then, and what recovery did."""

from collections import Counter
from collections.abc import Mapping, Sequence
from statistics import median
from typing import Any

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds import crashes
from resumebench.analysis.outcomes import VIOLATIONS
from resumebench.analysis.reading import Column, Reading, Row, Summary, measured
from resumebench.analysis.run import Run

CONTROL, TIMED, RANDOM = "none", "timed", "random"
_PUNCTUAL_MS = 1


def tested(trial: TrialHistory) -> bool:
    """A kill that missed makes its trial void, so what remains to ask for is the recovery."""
    return any(call.role == "witness" for call in trial.calls)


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


def _fields(cell: Mapping[str, Any], trials: Sequence[TrialHistory]) -> Row:
    late_ms = [late for trial in trials for late in lateness_ms(trial)]
    return {
        **crashes.fields(cell, trials),
        "landed": dict(Counter(place for trial in trials if (place := landing(trial)))),
        "lateness_p50_ms": median(late_ms) if late_ms else None,
    }


def _across(run: Run, summary: Summary) -> None:
    late_ms = [late for trial in run.latest().values() for late in lateness_ms(trial)]
    if late_ms and median(late_ms) > _PUNCTUAL_MS:
        summary["warnings"].append(
            f"Timed kills came {median(late_ms):.1f} ms late at the median, so the machine was "
            "busy. Each trial records where its kill really landed."
        )


def _finding(summary: Summary) -> str:
    cells = measured(summary)
    kills = [cell for cell in cells if cell["point"] != CONTROL]
    controls = [cell for cell in cells if cell["point"] == CONTROL]
    keys = ("recovery", "sink")
    if not kills:
        return crashes.arm_sentences(summary, controls, "runs with no kill", keys)
    finding = crashes.arm_sentences(summary, kills, "kills", keys)
    failing = {cell["recovery"] for cell in controls if crashes.count([cell], *VIOLATIONS)}
    if crashes.count([c for c in controls if c["recovery"] == "resubmit"], "duplicated"):
        finding = f"Sending the input again repeats work with no kill at all. {finding}"
    if "continue" in failing:
        finding += " A control fails as well, so in its arm the kills are not the only cause."
    return finding


def stored(cell: Row) -> str:
    found = " or ".join(cell["found"]).replace("unknown", "nothing").replace("_", " ")
    if cell["durable"] and found != "finished":
        return f"{found}: {', '.join(cell['durable'])}"
    return found


READING = Reading(
    tested=tested,
    untested="no recovery was tried",
    judge=crashes.judge,
    fields=_fields,
    across=_across,
    finding=_finding,
    columns=(Column("stored", stored), *crashes.COLUMNS),
)
