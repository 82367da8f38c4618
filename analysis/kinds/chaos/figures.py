"""The report of a search: its history with the shrunk failure beside it, and what it reached."""

from collections.abc import Iterator

from resumebench.analysis.drawing.pivot import pivot
from resumebench.analysis.drawing.section import Section
from resumebench.analysis.kinds.chaos import reach, results
from resumebench.analysis.kinds.chaos.history_figure import MOST_RUNS_PER_OUTCOME, history_figure
from resumebench.analysis.kinds.chaos.records import Search
from resumebench.analysis.labels import counted
from resumebench.analysis.outcomes import GRAVITY, Verdict
from resumebench.analysis.results import Row

_MOST_CELLS = 6


def sections(summary: results.ChaosSummary) -> Iterator[Section]:
    cells, keys = summary.measured, summary.axes or ["gate"]
    drawn = sorted(cells, key=lambda cell: GRAVITY[cell.verdict])[:_MOST_CELLS]
    for cell in drawn:
        yield from sections_of(cell, f": {cell.label(keys)}" if summary.axes else "")
    entries = [
        ((name,), cell.label(keys), cell.left_out.get(name) or f"{cell.landed[name]:,}")
        for cell in cells
        for name in [*cell.landed, *cell.left_out]
    ]
    caption = "Each proved that it did. For one that was left out, this gives the reason."
    if len(drawn) < len(cells):
        caption += f" The figures are of {len(drawn)} of {len(cells):,} cells, failures first."
    if entries:
        table = pivot(["fault"], sorted(entries), columns=[c.label(keys) for c in cells], empty="0")
        yield Section("landed", "Faults that landed", caption, table=table)


def sections_of(cell: Row, label: str = "") -> Iterator[Section]:
    if not cell.valid:
        return
    yield _whole_search(cell, label)
    if not (counts := reach.at_points(map(Search.of, cell.valid))).empty:
        caption = (
            "In how many of the orders that were run a racer was hit there. A fault is not run "
            "where it would leave what another has."
            if Search.of(cell.valid[0]).searched
            else f"How often each fault landed at each point: {reach.share(counts)} pairs were "
            "reached. A 0 was tried and never landed. An empty square was never drawn, or does "
            "not fit."
        )
        if len(shown := reach.abridged(counts)) < len(counts):
            caption += f" Listed are {len(shown)} points that were tried, of {len(counts)}."
        figure = reach.heat_map(shown, "point", "fault")
        yield Section(f"points-{cell.number}", f"Faults at points{label}", caption, figure)
    if (counts := reach.in_one_run(map(Search.of, cell.valid))).notna().any(axis=None):
        caption = "In how many runs one fault was followed by another: "
        caption += f"{reach.share(counts)} pairs were reached."
        figure = reach.heat_map(reach.abridged(counts), "first", "then")
        yield Section(f"pairs-{cell.number}", f"Faults together{label}", caption, figure)


def _whole_search(cell: Row, label: str) -> Section:
    """Of the trial that was shrunk, if one was."""
    name, steps = f"history-{cell.number}", results.steps_to_fail(cell)
    if searched := results.searched_in(cell):
        caption = f"{counted(searched.interleavings, 'order')} run: {searched.bound()}."
        if cell.verdict == Verdict.VIOLATED:
            caption += " The search stops at the first that fails."
        else:
            caption += f" {searched.doubt().capitalize() or 'None fails'}."
        return Section(name, f"Every order{label}", caption, steps=steps)
    shrunk = results.shrunk_in(cell)
    trial = shrunk[0] if shrunk else min(cell.valid, key=lambda t: t.id != cell.sample_trial)
    caption = (
        f"Trial {trial.id}. Each line is a run, from its first request to its last. Each band is "
        "a fault, from when it landed until it was healed. Drag across the plot to zoom."
    )
    if len(trial.runs) > MOST_RUNS_PER_OUTCOME:
        caption += (
            f" Of each outcome at most {MOST_RUNS_PER_OUTCOME} runs are drawn, taken evenly, and "
            "faults that begin close together share a band."
        )
    return Section(name, f"The whole search{label}", caption, history_figure(trial), steps=steps)
