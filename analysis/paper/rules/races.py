"""The claims about racing resumes: the grids, the window, and two hosts."""

from collections.abc import Iterator, Sequence
from operator import attrgetter
from statistics import fmean, median

from resumebench.analysis.history import Record, group_by
from resumebench.analysis.kinds.race.results import RaceRow, RaceSummary
from resumebench.analysis.kinds.race.window import WindowSummary
from resumebench.analysis.paper.rules.claim import (
    Claim,
    Incomplete,
    Measured,
    cells_of,
    further,
    is_current,
    row_of,
)
from resumebench.analysis.run import Published
from resumebench.analysis.stats.window_model import offsets_ms

LENGTHENED = "race-lengthened"

_SATURATED = 0.95
_NEARLY_ALL = "No cell's saturation is below 0.9."
_TOLERATED_TOTAL = 0.05


class PublishedRace(Record):
    backend: str
    racers: int
    jitter_ms: float
    node_ms: float
    reps: int
    mean_emissions: float
    saturation: float


Race = RaceRow | PublishedRace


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


def window_ms(summary: RaceSummary) -> float | None:
    """The empty node's window on this machine, over the backends."""
    windows = [model.base_window_ms for model in summary.models]
    return median(windows) if windows else None


def _window_note(summary: RaceSummary, published: Published) -> str:
    cells, here_ms = summary.measured, window_ms(summary)
    errors = [abs(c.model_saturation - c.saturation) for c in cells if c.model_saturation]
    if here_ms is None:
        return ""
    return (
        f"With an empty node the window here is about {here_ms:.0f} ms; the published "
        f"counts imply about {published_window_ms(published)} ms there. Given this machine's "
        f"window, the model is within {fmean(errors):.2f} of the measured saturation on average."
    )


def _duplicating(rows: Sequence[Race]) -> str:
    return f"{sum(row.mean_emissions > 1 for row in rows)} of {len(rows)} cells"


def _every_cell_duplicates(summary: RaceSummary, published: Published) -> Measured:
    cells = cells_of(summary)
    alike = all(cell.mean_emissions > 1 for cell in cells)
    return Measured(_duplicating(cells), alike, "" if alike else _window_note(summary, published))


def _saturations(rows: Sequence[Race]) -> str:
    values = [row.saturation for row in rows]
    return f"{values.count(1)} of {len(values)} cells at 1.0; the least {min(values):.3f}"


def _every_racer_fires(summary: RaceSummary, published: Published) -> Measured:
    cells = cells_of(summary)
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
    cells = cells_of(summary)
    alike = _widest(cells) == _widest(race_rows(published, "dose-response"))
    return Measured(_widest_text(cells), alike, "" if alike else _window_note(summary, published))


def _working_rows(rows: Sequence[Race]) -> list[Race]:
    return [row for row in rows if row.node_ms]


def _same_dose_response(summary: RaceSummary, published: Published) -> Measured:
    pairs = paired(_working_rows(cells_of(summary)), race_rows(published, "dose-response"))
    gaps = [abs(ours.saturation - theirs.saturation) for ours, theirs in pairs]
    mean = fmean(ours.saturation for ours, _ in pairs)
    text = f"mean saturation {mean:.3f}; the widest gap to a published cell {max(gaps):.3f}"
    return Measured(text, max(gaps) <= 0.05 + 1e-9)


def _slope_is_one(summary: WindowSummary, published: Published) -> Measured:
    cells_of(summary)
    if not (fits := summary.fits):
        return Measured("no window was found", False)
    text = "; ".join(
        f"{fit.arm['backend']}: {fit.slope:.3f} × node {fit.intercept:+.1f} ms" for fit in fits
    )
    return Measured(text, all(abs(fit.slope - 1) <= 0.05 for fit in fits))


def _cross_host(published: Published, gate: str, text: str) -> Claim:
    row = row_of(published, "cross-host", gate=gate)

    def ours(summary: RaceSummary, published: Published) -> Measured:
        [cell], times = cells_of(summary, gate=gate), int(row["emissions"])
        hits, met, trials = cell.emissions.count(times), cell.overlapped_trials, cell.trials
        return Measured(f"{times} in {hits} of {trials}; {met} overlapped", hits == met == trials)

    rule = "The same count in every repetition, and the racers overlap in each."
    theirs = f"{row['emissions']} in {row['reps_with_that_many']} of {row['reps']}"
    return Claim("cross-host", text, rule, theirs, ours)


def _effects(cells: Sequence[RaceRow], published: str) -> tuple[str, bool]:
    fired = sum(sum(cell.emissions) for cell in cells)
    due = sum(len(cell.emissions) for cell in cells)
    near = abs(fired / int(published) - 1) <= _TOLERATED_TOTAL
    return f"{fired:,} effects for {due:,} due", near


def _in_all(summary: RaceSummary, published: Published) -> Measured:
    cells, theirs = cells_of(summary), further(published, "race-totals").figures
    effects, near = _effects(cells, theirs["effects"])
    always = sum(min(cell.emissions) > 1 for cell in cells)
    alike = near and always >= int(theirs["always"]) - 1
    text = f"{effects}; {always} of {len(cells)} cells duplicate every time"
    return Measured(text, alike, "" if alike else _window_note(summary, published))


def _on_one_core(summary: RaceSummary, published: Published) -> Measured:
    if any(host["cores"] != 1 for host in summary.run.manifest.hosts):
        raise Incomplete("the race was not pinned to one core")
    cells, theirs = cells_of(summary), further(published, "one-core").figures
    effects, near = _effects(cells, theirs["effects"])
    alike = near and min(cell.saturation for cell in cells) >= 0.9
    note = f"{_duplicating(cells)} duplicate. {_window_note(summary, published)}"
    return Measured(f"{effects}; {_saturations(cells)}", alike, note)


def _lengthened(summary: RaceSummary, published: Published) -> Measured:
    cells = cells_of(summary)
    effects, _ = _effects(cells, further(published, "race-totals").figures["effects"])
    note = f"The node sleeps for {cells[0].node_ms:g} ms. That gives {effects}."
    return Measured(_saturations(cells), min(cell.saturation for cell in cells) >= 0.9, note)


def explanation(published: Published) -> Claim:
    """Ours, and not the paper's: that a narrower window is all that sets the two grids apart."""
    text = "With the resume lengthened to the published window, nearly every racer fires"
    theirs = _saturations(race_rows(published, "race"))
    return Claim(LENGTHENED, text, _NEARLY_ALL, theirs, _lengthened)


def claims(published: Published) -> Iterator[Claim]:
    races, doses = race_rows(published, "race"), race_rows(published, "dose-response")
    yield Claim(
        "race",
        "Racing resumes fire the effect more than once",
        "Every cell has a duplicate.",
        _duplicating(races),
        _every_cell_duplicates,
        "6.6",
    )
    yield Claim(
        "race",
        "Nearly every racer fires, even with an empty node",
        _NEARLY_ALL,
        _saturations(races),
        _every_racer_fires,
        "6.6",
    )
    if is_current(published):
        yield further(published, "race-totals").claim(
            "race",
            "The 40 cells in all",
            "The effects are within 5% of the published total, and at most one cell fewer "
            "duplicates in every repetition.",
            _in_all,
        )
        yield further(published, "one-core").claim(
            "race-one-core",
            "On one core, nearly every racer fires as well",
            "The effects are within 5% of the published total, and no cell's saturation is "
            "below 0.9.",
            _on_one_core,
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
