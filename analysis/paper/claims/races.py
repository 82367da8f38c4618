"""The claims about racing resumes: the grids, the window, and two hosts."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from statistics import fmean, median
from typing import Any

import numpy as np
import pandas as pd

from resumebench.analysis.kinds.race.results import RaceRow, RaceSummary
from resumebench.analysis.kinds.race.window import WindowSummary
from resumebench.analysis.paper.claims.claim import (
    Claim,
    Incomplete,
    Measured,
    cells_of,
    figures_of,
    further,
    row_of,
)
from resumebench.analysis.run import Published
from resumebench.analysis.stats.window_model import offsets_ms

LENGTHENED = "race-lengthened"

_CELL = ["backend", "racers", "jitter_ms", "node_ms"]
_COLUMNS = [*_CELL, "mean_emissions", "saturation"]
_SATURATED = 0.95
_NEARLY_ALL = "No cell's saturation is below 0.9."
_TOLERATED_TOTAL = 0.05


def ours(cells: Sequence[RaceRow]) -> pd.DataFrame:
    """With the columns of a published grid."""
    return pd.DataFrame({name: getattr(cell, name) for name in _COLUMNS} for cell in cells)


def theirs(published: Published, table: str) -> pd.DataFrame:
    rows = pd.DataFrame(published[table])
    return rows.astype(dict.fromkeys([*_COLUMNS[1:], "reps"], float))


def paired(here: pd.DataFrame, there: pd.DataFrame) -> pd.DataFrame:
    return here.merge(there, on=_CELL, suffixes=("", "_published"))


def published_window_ms(published: Published) -> int:
    """The empty node's window that best explains the published counts, given their offsets."""
    rows = pd.concat([theirs(published, "race"), theirs(published, "dose-response")])
    gaps_ms = [_gaps_beyond_node_ms(row) for row in rows.to_dict("records")]

    def misfit(window_ms: int) -> float:
        return fmean(abs(rows.saturation - [fmean(gaps <= window_ms) for gaps in gaps_ms]))

    return min(range(1, 100), key=misfit)


def _gaps_beyond_node_ms(row: Mapping[Any, Any]) -> Any:
    reps, racers = range(int(row["reps"])), int(row["racers"])
    offsets = np.array([offsets_ms(0, rep, racers, row["jitter_ms"]) for rep in reps])
    return (offsets - offsets.min(axis=1, keepdims=True) - row["node_ms"]).ravel()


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


def _duplicating(rows: pd.DataFrame) -> str:
    return f"{sum(rows.mean_emissions > 1)} of {len(rows)} cells"


def _every_cell_duplicates(summary: RaceSummary, published: Published) -> Measured:
    rows = ours(cells_of(summary))
    alike = all(rows.mean_emissions > 1)
    return Measured(_duplicating(rows), alike, "" if alike else _window_note(summary, published))


def _saturations(rows: pd.DataFrame) -> str:
    full, least = sum(rows.saturation == 1), rows.saturation.min()
    return f"{full} of {len(rows)} cells at 1.0; the least {least:.3f}"


def _nearly_all(cells: Sequence[RaceRow], note: str) -> Measured:
    return Measured(_saturations(ours(cells)), all(ours(cells).saturation >= 0.9), note)


def _every_racer_fires(summary: RaceSummary, published: Published) -> Measured:
    late_ms = max(cell.lateness_max_ms or 0 for cell in cells_of(summary))
    note = f"{_window_note(summary, published)} Racers waited up to {late_ms:.0f} ms for a core."
    return _nearly_all(cells_of(summary), note)


def _widest(rows: pd.DataFrame) -> str:
    """By node time: the widest jitter at which every backend is saturated."""
    least = rows.groupby(["node_ms", "jitter_ms"], as_index=False).min()
    widest = least.jitter_ms.where(least.saturation >= _SATURATED).groupby(least.node_ms).max()
    return ", ".join("none" if pd.isna(ms) else f"{ms:g} ms" for ms in widest)


def _wider_with_node_time(summary: RaceSummary, published: Published) -> Measured:
    widest = _widest(ours(cells_of(summary)))
    alike = widest == _widest(theirs(published, "dose-response"))
    return Measured(widest, alike, "" if alike else _window_note(summary, published))


def _same_dose_response(summary: RaceSummary, published: Published) -> Measured:
    pairs = paired(ours(cells_of(summary)), theirs(published, "dose-response")).query("node_ms > 0")
    mean, gap = pairs.saturation.mean(), max(abs(pairs.saturation - pairs.saturation_published))
    text = f"mean saturation {mean:.3f}; the widest gap to a published cell {gap:.3f}"
    return Measured(text, gap <= 0.05 + 1e-9)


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

    def measure(summary: RaceSummary, published: Published) -> Measured:
        [cell], times = cells_of(summary, gate=gate), int(row["emissions"])
        hits, met, trials = cell.emissions.count(times), cell.overlapped_trials, cell.trials
        return Measured(f"{times} in {hits} of {trials}; {met} overlapped", hits == met == trials)

    rule = "The same count in every repetition, and the racers overlap in each."
    counts = f"{row['emissions']} in {row['reps_with_that_many']} of {row['reps']}"
    return Claim("cross-host", text, rule, counts, measure)


def _effects(cells: Sequence[RaceRow], published: str) -> tuple[str, bool]:
    fired = sum(sum(cell.emissions) for cell in cells)
    due = sum(len(cell.emissions) for cell in cells)
    near = abs(fired / int(published) - 1) <= _TOLERATED_TOTAL
    return f"{fired:,} effects for {due:,} due", near


def _in_all(summary: RaceSummary, published: Published) -> Measured:
    cells, totals = cells_of(summary), figures_of(published, "race-totals")
    effects, near = _effects(cells, totals["effects"])
    always = sum(min(cell.emissions) > 1 for cell in cells)
    alike = near and always >= int(totals["always"]) - 1
    text = f"{effects}; {always} of {len(cells)} cells duplicate every time"
    return Measured(text, alike, "" if alike else _window_note(summary, published))


def _on_one_core(summary: RaceSummary, published: Published) -> Measured:
    if any(host["cores"] != 1 for host in summary.run.manifest.hosts):
        raise Incomplete("the race was not pinned to one core")
    cells = cells_of(summary)
    effects, near = _effects(cells, figures_of(published, "one-core")["effects"])
    note = f"{_duplicating(ours(cells))} duplicate. {_window_note(summary, published)}"
    saturations, nearly_all, _ = _nearly_all(cells, note)
    return Measured(f"{effects}; {saturations}", near and nearly_all, note)


def _lengthened(summary: RaceSummary, published: Published) -> Measured:
    cells = cells_of(summary)
    effects, _ = _effects(cells, figures_of(published, "race-totals")["effects"])
    return _nearly_all(cells, f"The node sleeps for {cells[0].node_ms:g} ms. That gives {effects}.")


def explanations(published: Published) -> Iterator[Claim]:
    """Ours, and not the paper's: that a narrower window is all that sets the two grids apart."""
    text = "With the resume lengthened to the published window, nearly every racer fires"
    for claim in further(published, "race-totals", LENGTHENED, text, _NEARLY_ALL, _lengthened):
        yield replace(claim, published=_saturations(theirs(published, "race")), where="")


def claims(published: Published) -> Iterator[Claim]:
    races, doses = theirs(published, "race"), theirs(published, "dose-response")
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
    yield from further(
        published,
        "race-totals",
        "race",
        "The 40 cells in all",
        "The effects are within 5% of the published total, and at most one cell fewer "
        "duplicates in every repetition.",
        _in_all,
    )
    yield from further(
        published,
        "one-core",
        "race-one-core",
        "On one core, nearly every racer fires as well",
        "The effects are within 5% of the published total, and no cell's saturation is below 0.9.",
        _on_one_core,
    )
    yield Claim(
        "dose-response",
        "A slower node stays saturated under wider jitter",
        f"At each node time, the same widest jitter with saturation of {_SATURATED} or more.",
        _widest(doses),
        _wider_with_node_time,
    )
    yield Claim(
        "dose-response",
        "The dose-response of a node that takes time",
        "Each cell with a node time above 0 is within 0.05 of its published saturation.",
        f"mean saturation {doses.query('node_ms > 0').saturation.mean():.3f}",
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
