"""Reads a race: how often the approved step fired, and whether the racers really met."""

import math
from collections.abc import Mapping, Sequence
from statistics import fmean, median
from typing import Any

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.outcomes import VIOLATIONS
from resumebench.analysis.reading import (
    Column,
    Reading,
    Row,
    Summary,
    gate_phrase,
    grouped,
    measured,
)
from resumebench.analysis.run import Run
from resumebench.analysis.stats import window_model
from resumebench.analysis.stats.intervals import bounded_mean_interval

NO_OVERLAP = "no two racers were under way before the approved step fired"


def overlapped(trial: TrialHistory, run: str | None = None) -> bool:
    """Whether two racers were under way at once before the effect, beyond the clocks' error.

    A racer that arrives while the winner is only tidying up would find the run finished with or
    without a gate, so it shows nothing.
    """
    racers, emissions = trial.calls_as("racer", run), trial.approved_emissions(run)
    if len(racers) < 2:
        return False
    error_ns = {call.host: call.clock_error_ns for call in trial.calls}

    def before(early_ns: int, early_host: str, late_ns: int, late_host: str) -> bool:
        doubt_ns = error_ns.get(early_host, 0) + error_ns.get(late_host, 0)
        return late_ns - early_ns > (0 if early_host == late_host else doubt_ns)

    if emissions and emissions[0].at_ns > max(racer.ended_ns for racer in racers):
        later = {call.id for call in trial.calls if call.role in ("client", "operator")}
        if emissions[0].call in later:
            return False  # every racer was turned away, so none raced for anything
    in_time = [
        racer
        for racer in racers
        if all(before(racer.began_ns, racer.host, e.at_ns, e.host) for e in emissions[:1])
    ]
    return any(
        before(one.began_ns, one.host, other.ended_ns, other.host)
        and before(other.began_ns, other.host, one.ended_ns, one.host)
        for place, one in enumerate(in_time)
        for other in in_time[place + 1 :]
    )


def lateness_ms(trial: TrialHistory) -> list[float]:
    """How long after its scheduled instant each racer really arrived."""
    return [(c.began_ns - c.due_ns) / 1e6 for c in trial.calls if c.due_ns is not None]


def _fields(cell: Mapping[str, Any], trials: Sequence[TrialHistory]) -> Row:
    emissions = [len(trial.approved_emissions()) for trial in trials]
    racers = [call for trial in trials for call in trial.calls_as("racer")]
    late_ms = [late for trial in trials for late in lateness_ms(trial)]
    took_ms = [(call.ended_ns - call.began_ns) / 1e6 for call in racers]
    interval = bounded_mean_interval(emissions, 1, cell["racers"]) if trials else None
    return {
        "emissions": emissions,
        "mean_emissions": fmean(emissions) if trials else None,
        "saturation": fmean(emissions) / cell["racers"] if trials else None,
        "saturation_ci": [bound / cell["racers"] for bound in interval] if interval else None,
        "overlapped_trials": sum(map(overlapped, trials)),
        "refused_racers": sum(call.status == "refused" for call in racers),
        "failed_racers": sum(call.status == "failed" for call in racers),
        "resume_p50_ms": median(took_ms) if took_ms else None,
        "lateness_p50_ms": median(late_ms) if late_ms else None,
        "lateness_max_ms": max(late_ms, default=None),
    }


def _across(run: Run, summary: Summary) -> None:
    window_model.add_to(run, summary)
    cells = measured(summary)
    cores = min((host["cores"] for host in run.manifest.hosts), default=math.inf)
    if any(cell["racers"] > cores and cell["node_ms"] < cell["lateness_max_ms"] for cell in cells):
        latest_ms = max(cell["lateness_max_ms"] for cell in cells)
        summary["warnings"].append(
            f"Racers outnumber the {cores} cores and arrived up to {latest_ms:.0f} ms late, longer "
            "than the node works. More cores would show more duplicates in those cells."
        )
    if failed := sum(cell["failed_racers"] for cell in cells):
        summary["warnings"].append(
            f"Racers that ended in an error other than a refusal: {failed}. "
            "The timelines show each error."
        )


def _finding(summary: Summary) -> str:
    several = "subject" in summary["axes"]
    arms = list(grouped(measured(summary), ["subject", "gate"]).items())
    # The first sentence is the report's headline, which must not be a pass if an arm failed.
    arms.sort(key=lambda arm: all(cell["verdict"] != "violated" for cell in arm[1]))
    return " ".join(
        _sentence(f"{subject} " if several else "", gate, cells) for (subject, gate), cells in arms
    )


def _sentence(subject: str, gate: str, cells: Sequence[Row]) -> str:
    arm = f"{subject}{gate_phrase(gate)}" if subject else gate_phrase(gate).capitalize()
    trials = sum(len(cell["emissions"]) for cell in cells)
    repeated = sum(count > 1 for cell in cells for count in cell["emissions"])
    if repeated:
        worst = max(cells, key=lambda cell: (max(cell["emissions"]), -cell["racers"]))
        return (
            f"{arm}, {worst['racers']} racing approvals paid up to {max(worst['emissions'])} "
            f"times, and {repeated} of {trials} trials paid more than once."
        )
    broken = {name for cell in cells for name in cell["outcomes"] if name in VIOLATIONS}
    if broken:
        count = sum(cell["outcomes"].get(name, 0) for cell in cells for name in broken)
        how = " or ".join(sorted(broken)).replace("_", " ")
        return f"{arm}, nothing was paid twice, but {count} of {trials} trials ended {how}."
    if met := sum(cell["overlapped_trials"] for cell in cells):
        note = "" if met == trials else f" (racers overlapped in {met})"
        return f"{arm}, all {trials} trials paid exactly once{note}."
    return f"{arm}, all {trials} trials paid once, but no racers overlapped, so this shows nothing."


def _saturation(cell: Row) -> str:
    low, high = cell["saturation_ci"]
    return f"{cell['saturation']:.2f} ({low:.2f}–{high:.2f})"


READING = Reading(
    tested=overlapped,
    untested=NO_OVERLAP,
    fields=_fields,
    across=_across,
    finding=_finding,
    columns=(
        Column("paid", lambda cell: f"{cell['mean_emissions']:.1f}×"),
        Column("saturation (95%)", _saturation),
    ),
)
