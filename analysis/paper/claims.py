"""The paper's claims, each with the rule that decides whether a run has reproduced it.

The rules are fixed here, ahead of any run. They compare summaries, and change no verdict.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from enum import StrEnum
from operator import attrgetter
from statistics import fmean, median
from typing import Any, NamedTuple

from resumebench.analysis.history import Record, group_by
from resumebench.analysis.kinds.conformance.judge import ConformanceRow, compared, framework_of
from resumebench.analysis.kinds.kill.judge import KillRow
from resumebench.analysis.kinds.overhead.judge import OverheadRow
from resumebench.analysis.kinds.race.results import RaceRow, RaceSummary
from resumebench.analysis.kinds.race.window import WindowSummary
from resumebench.analysis.reading import R, Summary
from resumebench.analysis.run import Published
from resumebench.analysis.stats.latency import show_ratio
from resumebench.analysis.stats.window_model import offsets_ms

CONTRACT = "contract"  # the model check, which is no run folder

_SATURATED = 0.95


class ClaimStatus(StrEnum):
    REPRODUCED = "reproduced"
    DIFFERS = "differs"
    NOT_RUN = "not run"


@dataclass(frozen=True)
class Assessment:
    """One claim, as claims.json holds it."""

    experiment: str
    claim: str
    published: str
    measured: str
    result: ClaimStatus
    rule: str
    note: str


class ModelRun(Record, extra="allow"):
    title: str  # the fault that was switched on
    violated: list[str]
    distinct_states: int


class ModelCheck(Record, extra="allow"):
    """The output of the contract's model check."""

    bounds: dict[str, int]
    checks: list[ModelRun]


class PublishedRace(Record):
    backend: str
    racers: int
    jitter_ms: float
    node_ms: float
    reps: int
    mean_emissions: float
    saturation: float


Race = RaceRow | PublishedRace


class Measured(NamedTuple):
    measured: str
    reproduced: bool
    note: str = ""


class Incomplete(Exception):
    """The run lacks a cell that the claim is about."""


@dataclass(frozen=True)
class Claim:
    experiment: str
    text: str
    rule: str
    published: str
    measure: Callable[[Any, Published], Measured]  # given the experiment's summary


def _cells(summary: Summary[R], **keys: object) -> list[R]:
    wanted = [cell for cell in summary.cells if keys.items() <= cell.keys.items()]
    if not wanted or not all(cell.valid for cell in wanted):
        raise Incomplete
    return [cell for cell in summary.measured if keys.items() <= cell.keys.items()]


def race_rows(published: Published, table: str) -> list[PublishedRace]:
    return [PublishedRace.model_validate(row) for row in published[table]]


def paired(cells: Sequence[Race], rows: Sequence[Race]) -> list[tuple[Race, Race]]:
    keys = attrgetter("backend", "racers", "jitter_ms", "node_ms")
    theirs = group_by(rows, keys)
    return [(ours[0], theirs[key][0]) for key, ours in group_by(cells, keys).items()]


def published_window_ms(published: Published) -> int:
    """The empty node's window that best explains the published counts, given their offsets."""
    rows = [row for table in ("race", "dose-response") for row in race_rows(published, table)]
    gaps_ms = [_gaps_beyond_node_ms(row) for row in rows]

    def misfit(window_ms: int) -> float:
        return fmean(
            abs(fmean(gap <= window_ms for gap in gaps) - row.saturation)
            for row, gaps in zip(rows, gaps_ms, strict=True)
        )

    return min(range(1, 100), key=misfit)


def _gaps_beyond_node_ms(row: PublishedRace) -> list[float]:
    trials = [offsets_ms(0, rep, row.racers, row.jitter_ms) for rep in range(row.reps)]
    return [at_ms - min(offsets) - row.node_ms for offsets in trials for at_ms in offsets]


def _window_note(summary: RaceSummary, published: Published) -> str:
    cells, windows = summary.measured, [model.base_window_ms for model in summary.models]
    errors = [abs(c.model_saturation - c.saturation) for c in cells if c.model_saturation]
    if not windows:
        return ""
    return (
        f"With an empty node the window here is about {median(windows):.0f} ms; the published "
        f"counts imply about {published_window_ms(published)} ms there. Given this machine's "
        f"window, the model is within {fmean(errors):.2f} of the measured saturation on average."
    )


def _duplicating(rows: Sequence[Race]) -> str:
    return f"{sum(row.mean_emissions > 1 for row in rows)} of {len(rows)} cells"


def _every_cell_duplicates(summary: RaceSummary, published: Published) -> Measured:
    cells = _cells(summary)
    alike = all(cell.mean_emissions > 1 for cell in cells)
    return Measured(_duplicating(cells), alike, "" if alike else _window_note(summary, published))


def _saturations(rows: Sequence[Race]) -> str:
    values = [row.saturation for row in rows]
    return f"{values.count(1)} of {len(values)} cells at 1.0; the least {min(values):.3f}"


def _every_racer_fires(summary: RaceSummary, published: Published) -> Measured:
    cells = _cells(summary)
    late_ms = max(cell.lateness_max_ms or 0 for cell in cells)
    note = f"{_window_note(summary, published)} Racers waited up to {late_ms:.0f} ms for a core."
    return Measured(_saturations(cells), min(cell.saturation for cell in cells) >= 0.9, note)


def _widest(rows: Sequence[Race]) -> list[float]:
    """By node time: the widest jitter at which every backend is saturated, or -1 if none is."""
    widest = dict.fromkeys(sorted(row.node_ms for row in rows), -1.0)
    for (node_ms, jitter_ms), same in group_by(rows, lambda r: (r.node_ms, r.jitter_ms)).items():
        if all(row.saturation >= _SATURATED for row in same):
            widest[node_ms] = max(widest[node_ms], jitter_ms)
    return list(widest.values())


def _widest_text(rows: Sequence[Race]) -> str:
    return ", ".join("none" if ms < 0 else f"{ms:g} ms" for ms in _widest(rows))


def _wider_with_node_time(summary: RaceSummary, published: Published) -> Measured:
    cells = _cells(summary)
    alike = _widest(cells) == _widest(race_rows(published, "dose-response"))
    return Measured(_widest_text(cells), alike, "" if alike else _window_note(summary, published))


def _working_rows(rows: Sequence[Race]) -> list[Race]:
    return [row for row in rows if row.node_ms]


def _same_dose_response(summary: RaceSummary, published: Published) -> Measured:
    pairs = paired(_working_rows(_cells(summary)), race_rows(published, "dose-response"))
    gaps = [abs(ours.saturation - theirs.saturation) for ours, theirs in pairs]
    mean = fmean(ours.saturation for ours, _ in pairs)
    text = f"mean saturation {mean:.3f}; the widest gap to a published cell {max(gaps):.3f}"
    return Measured(text, max(gaps) <= 0.05 + 1e-9)


def _slope_is_one(summary: WindowSummary, published: Published) -> Measured:
    _cells(summary)
    if not (fits := summary.fits):
        return Measured("no window was found", False)
    text = "; ".join(
        f"{fit.arm['backend']}: {fit.slope:.3f} × node {fit.intercept:+.1f} ms" for fit in fits
    )
    return Measured(text, all(abs(fit.slope - 1) <= 0.05 for fit in fits))


def _row(published: Published, table: str, **keys: str) -> Mapping[str, str]:
    return next(row for row in published[table] if keys.items() <= row.items())


def _cross_host(published: Published, gate: str, text: str) -> Claim:
    row = _row(published, "cross-host", gate=gate)

    def ours(summary: RaceSummary, published: Published) -> Measured:
        [cell], times = _cells(summary, gate=gate), int(row["emissions"])
        hits, met, trials = cell.emissions.count(times), cell.overlapped_trials, cell.trials
        return Measured(f"{times} in {hits} of {trials}; {met} overlapped", hits == met == trials)

    rule = "The same count in every repetition, and the racers overlap in each."
    theirs = f"{row['emissions']} in {row['reps_with_that_many']} of {row['reps']}"
    return Claim("cross-host", text, rule, theirs, ours)


def _kill(published: Published, recovery: str, text: str) -> Claim:
    row = _row(published, "kill", recovery=recovery)
    step, times = row["step"], int(row["emissions"])

    def ours(summary: Summary[KillRow], published: Published) -> Measured:
        killed, control = (
            _cells(summary, recovery=recovery, point=point)[0] for point in (row["point"], "none")
        )
        note = f"With no kill at all, the same call gives {step} ×{control.applied[step]}."
        alike = killed.applied[step] == times and len(killed.outcomes) == 1
        return Measured(f"{step} ×{killed.applied[step]}", alike, note)

    return Claim("kill", text, "The same count in every repetition.", f"{step} ×{times}", ours)


def _overhead(published: Published, protocol: str, text: str) -> Claim:
    row, alone = _row(published, "overhead", protocol=protocol), protocol == "sequential"
    least, most = float(row["least_p50_ratio"]), float(row["most_p50_ratio"])

    def ours(summary: Summary[OverheadRow], published: Published) -> Measured:
        def chosen(gate: str) -> list[OverheadRow]:
            return [c for c in _cells(summary, gate=gate) if (c.concurrency == 1) == alone]

        def span(gate: str) -> str:
            ratios = [cell.p50.ratio for cell in chosen(gate)]
            return f"{min(ratios):.3f} to {max(ratios):.3f}"

        cells = chosen("remit-unclaimed")
        intervals = [cell.p50.ratio_ci for cell in cells if cell.p50.ratio_ci]
        if not cells or len(intervals) < len(cells):
            raise Incomplete
        alike = all(low <= most and high >= least for low, high in intervals)
        each = "; ".join(f"{c.backend}: {show_ratio(*c.shown_ratio)}" for c in cells)
        note = (
            f"With its gate on, remit gives {span('remit')}, and resumegate {span('resumegate')}."
        )
        if any(high - low > most - least for low, high in intervals):
            note += " Our intervals are wider than the published range, so this is a weak test."
        return Measured(each if alone else span("remit-unclaimed"), alike, note)

    rule = "With remit's gate off, each cell's 95% interval meets the published range."
    return Claim("overhead", text, rule, f"{least:.3f} to {most:.3f}", ours)


def _conformance(published: Published, framework: str) -> Claim:
    theirs = [row["verdict"] for row in published["conformance"] if row["subject"] == framework]

    def tally(verdicts: Sequence[str]) -> str:
        return ", ".join(f"{verdicts.count(name)} {name}" for name in sorted(set(verdicts)))

    def ours(summary: Summary[ConformanceRow], published: Published) -> Measured:
        cells = [cell for cell in compared(summary) if framework_of(cell.subject) == framework]
        if len(cells) < len(theirs):
            raise Incomplete
        others = [cell for cell in cells if cell.verdict != cell.paper_verdict]
        note = " ".join(f"{c.property} ({c.probe}) is {c.verdict}: {c.evidence}." for c in others)
        return Measured(tally([cell.verdict for cell in cells]), not others, note)

    rule = "Each probe that stands for a published verdict gives that verdict."
    return Claim("conformance", f"The verdicts on {framework}", rule, tally(theirs), ours)


def _same_fault_matrix(model: ModelCheck, published: Published) -> Measured:
    theirs = {row["fault"]: set(row["breaks"].split()) for row in published[CONTRACT]}
    ours = {check.title: set(check.violated) for check in model.checks}
    alike = sum(ours.get(fault) == broken for fault, broken in theirs.items())
    note = "Ours is written from a description of the paper's model, and checked at a small bound."
    return Measured(f"{alike} of {len(theirs)} rows alike", alike == len(theirs), note)


def claims(published: Published) -> Iterator[Claim]:
    races, doses = race_rows(published, "race"), race_rows(published, "dose-response")
    yield Claim(
        "race",
        "Racing resumes fire the effect more than once",
        "Every cell has a duplicate.",
        _duplicating(races),
        _every_cell_duplicates,
    )
    yield Claim(
        "race",
        "Nearly every racer fires, even with an empty node",
        "No cell's saturation is below 0.9.",
        _saturations(races),
        _every_racer_fires,
    )
    yield Claim(
        "dose-response",
        "A slower node stays saturated under wider jitter",
        f"At each node time, the same widest jitter with saturation of {_SATURATED} or more.",
        _widest_text(doses),
        _wider_with_node_time,
    )
    yield Claim(
        "dose-response",
        "The dose-response of a node that takes time",
        "Each cell with a node time above 0 is within 0.05 of its published saturation.",
        f"mean saturation {fmean(row.saturation for row in _working_rows(doses)):.3f}",
        _same_dose_response,
    )
    yield Claim(
        "window",
        "The window grows with the node's own time",
        "The fitted slope is within 5% of 1 on each backend.",
        "inferred from three node times",
        _slope_is_one,
    )
    yield _cross_host(published, "none", "Two hosts that resume one approval both pay")
    yield _cross_host(published, "remit", "Behind the paper's gate, only one host pays")
    yield _kill(
        published, "resubmit", "After a SIGKILL, sending the input again repeats finished work"
    )
    yield _kill(published, "continue", "After a SIGKILL, invoke(None) does not")
    yield _overhead(published, "sequential", "The saver wrapper leaves the median resume as it is")
    yield _overhead(published, "concurrent", "It does so under concurrent runs too")
    for framework in dict.fromkeys(row["subject"] for row in published["conformance"]):
        yield _conformance(published, framework)
    yield Claim(
        CONTRACT,
        "The contract holds in the model, and each fault breaks what it should",
        "Without a fault and with each of six, exactly the published properties break.",
        f"{len(published[CONTRACT])} rows",
        _same_fault_matrix,
    )


def assess(
    published: Published, results: Mapping[str, object], missing: Mapping[str, str]
) -> Iterator[Assessment]:
    """`results` are summaries, and the model check. `missing` says why one is absent or partial."""
    for claim in claims(published):
        name, status, shown = claim.experiment, ClaimStatus.NOT_RUN, ""
        note = missing.get(name, "some of its cells have no result")
        with suppress(Incomplete):
            if name in results:
                shown, alike, note = claim.measure(results[name], published)
                status = ClaimStatus.REPRODUCED if alike else ClaimStatus.DIFFERS
        yield Assessment(name, claim.text, claim.published, shown, status, claim.rule, note.strip())
