"""Reads a race: how often the approved step fired, and whether the racers really met."""

import math
from collections.abc import Iterator, Sequence
from statistics import fmean

from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.kinds.race.results import RaceRow, RaceSummary, with_models
from resumebench.analysis.labels import gate_phrase, is_service
from resumebench.analysis.outcomes import VIOLATIONS, Verdict
from resumebench.analysis.reading import Reading, Row, count, grouped, with_verdict
from resumebench.analysis.stats.intervals import bounded_mean_interval, median_of
from resumebench.analysis.stats.latency import show_ratio

NO_OVERLAP = "no two racers were under way before the approved step fired"


def overlapped(trial: TrialHistory, run: str | None = None) -> bool:
    """Whether two racers were under way at once before the effect, beyond the clocks' error.

    A racer that arrives while the winner is only tidying up would find the run finished with or
    without a gate, so it shows nothing.
    """
    racers, emissions = trial.calls_as(Role.RACER, run), trial.approved_emissions(run)
    if len(racers) < 2:
        return False
    error_ns = {call.host: call.clock_error_ns for call in trial.calls}

    def before(early_ns: int, early_host: str, late_ns: int, late_host: str) -> bool:
        doubt_ns = error_ns.get(early_host, 0) + error_ns.get(late_host, 0)
        return late_ns - early_ns > (0 if early_host == late_host else doubt_ns)

    if emissions and emissions[0].at_ns > max(racer.ended_ns for racer in racers):
        later = {call.id for call in trial.calls if call.role in (Role.CLIENT, Role.OPERATOR)}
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


def _row(cell: Row) -> RaceRow:
    emissions, most = [len(t.approved_emissions()) for t in cell.valid], cell.keys["racers"]
    racers = [call for trial in cell.valid for call in trial.calls_as(Role.RACER)]
    late_ms = [late for trial in cell.valid for late in lateness_ms(trial)]
    low, high = bounded_mean_interval(emissions, 1, most)
    return RaceRow(
        **vars(cell),
        emissions=emissions,
        mean_emissions=fmean(emissions),
        saturation=fmean(emissions) / most,
        saturation_ci=(low / most, high / most),
        overlapped_trials=sum(map(overlapped, cell.valid)),
        refused_racers=sum(call.status == "refused" for call in racers),
        failed_racers=sum(call.status == "failed" for call in racers),
        resume_p50_ms=median_of([call.took_ms for call in racers]),
        lateness_p50_ms=median_of(late_ms),
        lateness_max_ms=max(late_ms, default=None),
    )


def _warnings(summary: RaceSummary) -> Iterator[str]:
    cells = summary.measured
    cores = min((host["cores"] for host in summary.run.manifest.hosts), default=math.inf)
    if any(cell.racers > cores and cell.node_ms < (cell.lateness_max_ms or 0) for cell in cells):
        latest_ms = max(cell.lateness_max_ms or 0 for cell in cells)
        yield (
            f"Racers outnumber the {cores} cores and arrived up to {latest_ms:.0f} ms late, longer "
            "than the node works. More cores would show more duplicates in those cells."
        )
    if failed := sum(cell.failed_racers for cell in cells):
        yield (
            f"Racers that ended in an error other than a refusal: {failed}. "
            "The timelines show each error."
        )


def _conclusion(summary: RaceSummary) -> str:
    several = "subject" in summary.axes
    arms = list(grouped(summary.measured, ["subject", "gate"]).items())
    # The first sentence is the report's headline, which must not be a pass if an arm failed.
    arms.sort(key=lambda arm: not with_verdict(arm[1], Verdict.VIOLATED))
    return " ".join(
        _sentence(f"{subject} " if several else "", gate, cells) for (subject, gate), cells in arms
    )


def _sentence(subject: str, gate: str, cells: Sequence[RaceRow]) -> str:
    arm = f"{subject}{gate_phrase(gate)}" if subject else gate_phrase(gate).capitalize()
    if is_service(cells[0]):
        arm = f"With {cells[0].subject}"
    trials = sum(len(cell.emissions) for cell in cells)
    repeated = sum(times > 1 for cell in cells for times in cell.emissions)
    if repeated:
        worst = max(cells, key=lambda cell: (max(cell.emissions), -cell.racers))
        return (
            f"{arm}, {worst.racers} racing approvals paid up to {max(worst.emissions)} "
            f"times, and {repeated} of {trials} trials paid more than once."
        )
    if broken := count(cells, *VIOLATIONS):
        how = " or ".join(sorted(o for o in VIOLATIONS if count(cells, o))).replace("_", " ")
        return f"{arm}, nothing was paid twice, but {broken} of {trials} trials ended {how}."
    if met := sum(cell.overlapped_trials for cell in cells):
        note = "" if met == trials else f" (racers overlapped in {met})"
        return f"{arm}, all {trials} trials paid exactly once{note}."
    return f"{arm}, all {trials} trials paid once, but no racers overlapped, so this shows nothing."


READING = Reading[RaceRow, RaceSummary](
    tested=overlapped,
    untested=NO_OVERLAP,
    row=_row,
    across=with_models,
    warnings=_warnings,
    conclusion=_conclusion,
    columns={
        "paid": lambda cell: f"{cell.mean_emissions:.1f}×",
        "saturation (95%)": lambda cell: show_ratio(cell.saturation, cell.saturation_ci),
    },
    blanks={"emissions": []}
    | dict.fromkeys(["mean_emissions", "saturation", "saturation_ci"])
    | dict.fromkeys(["overlapped_trials", "refused_racers", "failed_racers"], 0)
    | dict.fromkeys(["resume_p50_ms", "lateness_p50_ms", "lateness_max_ms"])
    | dict.fromkeys(["replaced_void_trials", "model_saturation"]),
)
