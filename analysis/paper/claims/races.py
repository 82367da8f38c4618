"""The claims about racing resumes: the grids, the window, two hosts, and two racers."""

from collections.abc import Iterator, Sequence
from statistics import fmean, median

import numpy as np
import pandas as pd

from resumebench.analysis.kinds.race.results import RaceRow, RaceSummary
from resumebench.analysis.kinds.race.window import WindowSummary
from resumebench.analysis.paper.claim import Claim, Incomplete, Measured, cells_of, row_of
from resumebench.analysis.run import Published
from resumebench.analysis.stats.window_model import offsets_ms

LENGTHENED = "race-lengthened"

_CELL = ["backend", "racers", "jitter_ms", "node_ms"]
_COLUMNS = [*_CELL, "mean_emissions", "saturation"]
_ACROSS_HOSTS = {
    "none": "Two hosts that resume one approval both pay",
    "remit": "Behind the paper's gate, only one host pays",
}
_BEHIND = {
    "remit-unclaimed": ("neither", "The wrapper with its gate off stops no racer"),
    "claim-on-write": ("one of them", "A claim on the saver's write path comes too late"),
    "claim-on-read": ("one of them", "A claim on its read path lets one racer through"),
}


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
    misfits = pd.Series(0.0, index=range(1, 100))
    for row in rows.to_dict("records"):
        reps, racers = range(int(row["reps"])), int(row["racers"])
        offsets = np.array([offsets_ms(0, rep, racers, row["jitter_ms"]) for rep in reps])
        gaps = offsets - offsets.min(axis=1, keepdims=True) - row["node_ms"]
        misfits += [abs((gaps <= ms).mean() - row["saturation"]) for ms in misfits.index]
    return int(misfits.index[int(misfits.argmin())])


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
    """Every cell has a duplicate."""
    rows = ours(cells_of(summary))
    alike = all(rows.mean_emissions > 1)
    return Measured(_duplicating(rows), alike, "" if alike else _window_note(summary, published))


def _saturations(rows: pd.DataFrame) -> str:
    full, least = sum(rows.saturation == 1), rows.saturation.min()
    return f"{full} of {len(rows)} cells at 1.0; the least {least:.3f}"


def _every_racer_fires(summary: RaceSummary, published: Published) -> Measured:
    """No cell's saturation is below 0.9."""
    late_ms = max(cell.lateness_max_ms or 0 for cell in cells_of(summary))
    note = f"{_window_note(summary, published)} Racers waited up to {late_ms:.0f} ms for a core."
    rows = ours(cells_of(summary))
    return Measured(_saturations(rows), all(rows.saturation >= 0.9), note)


def _widest(rows: pd.DataFrame) -> str:
    """By node time: the widest jitter at which every backend is saturated."""
    least = rows.groupby(["node_ms", "jitter_ms"], as_index=False).min()
    widest = least.jitter_ms.where(least.saturation >= 0.95).groupby(least.node_ms).max()
    return ", ".join("none" if pd.isna(ms) else f"{ms:g} ms" for ms in widest)


def _wider_with_node_time(summary: RaceSummary, published: Published) -> Measured:
    """At each node time, the same widest jitter with saturation of 0.95 or more."""
    widest = _widest(ours(cells_of(summary)))
    alike = widest == _widest(theirs(published, "dose-response"))
    return Measured(widest, alike, "" if alike else _window_note(summary, published))


def _same_dose_response(summary: RaceSummary, published: Published) -> Measured:
    """Each cell with a node time above 0 is within 0.05 of its published saturation."""
    pairs = paired(ours(cells_of(summary)), theirs(published, "dose-response"))
    gaps, timed = abs(pairs.saturation - pairs.saturation_published), pairs.node_ms > 0
    text = (
        f"mean saturation {pairs.saturation[timed].mean():.3f}; the widest gap to a published cell "
        f"{gaps[timed].max():.3f}, and {gaps.max():.3f} over all {len(pairs)} cells, the empty "
        "node's too"
    )
    return Measured(text, bool(gaps[timed].max() <= 0.05 + 1e-9))


def _slope_is_one(summary: WindowSummary, published: Published) -> Measured:
    """The fitted slope is within 5% of 1 on each backend."""
    cells_of(summary)
    if not (fits := summary.fits):
        return Measured("no window was found", False)
    text = "; ".join(
        f"{f.arm['backend']}: {f.slope:.3f} × node {f.intercept:+.1f} ms" for f in fits
    )
    return Measured(text, all(abs(fit.slope - 1) <= 0.05 for fit in fits))


def _cross_host(summary: RaceSummary, published: Published, gate: str) -> Measured:
    """The same count in every repetition, and the racers overlap in each."""
    [cell], row = cells_of(summary, gate=gate), row_of(published, "cross-host", gate=gate)
    times = int(row["emissions"])
    hits, met, trials = cell.emissions.count(times), cell.overlapped_trials, cell.trials
    return Measured(f"{times} in {hits} of {trials}; {met} overlapped", hits == met == trials)


def _effects(summary: RaceSummary, published: Published, name: str) -> tuple[str, bool]:
    """In words, and whether they are within 5% of the published total."""
    fired = [times for cell in summary.measured for times in cell.emissions]
    near = abs(sum(fired) / int(row_of(published, "further", name=name)["effects"]) - 1) <= 0.05
    return f"{sum(fired):,} effects for {len(fired):,} due", near


def _in_all(summary: RaceSummary, published: Published) -> Measured:
    """The effects are within 5% of the published total, and at most one cell fewer duplicates in
    every repetition."""
    cells, totals = cells_of(summary), row_of(published, "further", name="race-totals")
    effects, near = _effects(summary, published, "race-totals")
    always = sum(min(cell.emissions) > 1 for cell in cells)
    alike = near and always >= int(totals["always"]) - 1
    text = f"{effects}; {always} of {len(cells)} cells duplicate every time"
    return Measured(text, alike, "" if alike else _window_note(summary, published))


def _on_one_core(summary: RaceSummary, published: Published) -> Measured:
    """The effects are within 5% of the published total, and no cell's saturation is below 0.9."""
    if any(host["cores"] != 1 for host in summary.run.manifest.hosts):
        raise Incomplete("the race was not pinned to one core")
    rows, (effects, near) = ours(cells_of(summary)), _effects(summary, published, "one-core")
    note = f"{_duplicating(rows)} duplicate. {_window_note(summary, published)}"
    return Measured(f"{effects}; {_saturations(rows)}", near and all(rows.saturation >= 0.9), note)


def _lengthened(summary: RaceSummary, published: Published) -> Measured:
    """No cell's saturation is below 0.9."""
    rows, (effects, _) = ours(cells_of(summary)), _effects(summary, published, "race-totals")
    note = f"The node sleeps for {rows.node_ms[0]:g} ms. That gives {effects}."
    return Measured(_saturations(rows), all(rows.saturation >= 0.9), note)


def _different_answers(summary: RaceSummary, published: Published) -> Measured:
    """In every repetition on both backends, each answer fires once and the state has one."""
    trials = [t for c in cells_of(summary, gate="none", answers="conflicting") for t in c.valid]
    hits = 0
    for trial in trials:
        fired, state = [e.answer for e in trial.approved_emissions()], trial.last_state()
        hits += sorted(fired) == [False, True] and bool(state and state.answers.get("pay") in fired)
    text = f"both fire and one is recorded in {hits} of {len(trials)}"
    return Measured(text, hits == len(trials))


def _behind(summary: RaceSummary, published: Published, gate: str, loser: str) -> Measured:
    """The same count in every repetition on both backends. The racers overlap in each, and
    {loser} is refused."""
    cells = cells_of(summary, gate=gate, answers="same")
    times = int(row_of(published, "further", name=gate)["emissions"])
    trials, met = sum(c.trials for c in cells), sum(c.overlapped_trials for c in cells)
    hits = sum(cell.emissions.count(times) for cell in cells)
    refused = sum(cell.refused_racers for cell in cells)
    text = f"{times} in {hits} of {trials}; {met} overlapped; {refused} refused"
    return Measured(text, hits == met == trials and refused == trials * (loser != "neither"))


def explanation(published: Published) -> Claim:
    """Ours, and not the paper's: that a narrower window is all that sets the two grids apart."""
    text = "With the resume lengthened to the published window, nearly every racer fires"
    saturations = _saturations(theirs(published, "race"))
    return Claim(LENGTHENED, text, _lengthened, saturations, row="race-totals")


def claims(published: Published) -> Iterator[Claim]:
    races, doses = theirs(published, "race"), theirs(published, "dose-response")
    text = "Racing resumes fire the effect more than once"
    yield Claim("race", text, _every_cell_duplicates, _duplicating(races), "6.6")
    text = "Nearly every racer fires, even with an empty node"
    yield Claim("race", text, _every_racer_fires, _saturations(races), "6.6")
    yield Claim("race", "The 40 cells in all", _in_all, row="race-totals")
    text = "On one core, nearly every racer fires as well"
    yield Claim("race-one-core", text, _on_one_core, row="one-core")
    text = "A slower node stays saturated under wider jitter"
    yield Claim("dose-response", text, _wider_with_node_time, _widest(doses))
    text = "The dose-response of a node that takes time"
    mean = doses.query("node_ms > 0").saturation.mean()
    yield Claim("dose-response", text, _same_dose_response, f"mean saturation {mean:.3f}")
    text = "The window grows with the node's own time"
    yield Claim("window", text, _slope_is_one, "inferred from three node times")
    for gate, text in _ACROSS_HOSTS.items():
        row = row_of(published, "cross-host", gate=gate)
        counts = "{emissions} in {reps_with_that_many} of {reps}".format(**row)
        yield Claim("cross-host", text, _cross_host, counts, given={"gate": gate})
    text = "Racers with different answers both fire"
    yield Claim("two-racers", text, _different_answers, row="different-answers")
    for gate, (loser, text) in _BEHIND.items():
        yield Claim("two-racers", text, _behind, row=gate, given={"gate": gate, "loser": loser})
