"""The report of a search: its history with the shrunk failure beside it, and what it reached."""

from collections.abc import Iterator

from resumebench.analysis.drawing.section import Section, Steps, Table
from resumebench.analysis.kinds.chaos import reach
from resumebench.analysis.kinds.chaos.exhaustive import searched_in
from resumebench.analysis.kinds.chaos.history_figure import MOST_RUNS_PER_OUTCOME, history_figure
from resumebench.analysis.kinds.chaos.judge import ChaosRow
from resumebench.analysis.kinds.chaos.records import shrunk_of
from resumebench.analysis.labels import arm_label, counted
from resumebench.analysis.outcomes import Verdict
from resumebench.analysis.reading import Row, Summary

_MOST_CELLS = 6


def sections(summary: Summary[ChaosRow]) -> list[Section]:
    cells, keys = summary.measured, summary.axes or ["gate"]
    drawn = sorted(cells, key=lambda cell: list(Verdict).index(cell.verdict))[:_MOST_CELLS]
    found = [
        section
        for cell in drawn
        for section in sections_of(cell, f": {arm_label(cell, keys)}" if summary.axes else "")
    ]
    names = sorted({name for cell in cells for name in [*cell.landed, *cell.left_out]})
    rows = [
        [name, *(cell.left_out.get(name) or f"{cell.landed.get(name, 0):,}" for cell in cells)]
        for name in names
    ]
    caption = "Each proved that it did. For one that was left out, this gives the reason."
    if len(drawn) < len(cells):
        caption += f" The figures are of {len(drawn)} of {len(cells):,} cells, failures first."
    table = Table(["fault", *(arm_label(cell, keys) for cell in cells)], rows)
    return [*found, *([Section("landed", "Faults that landed", caption, table=table)] * bool(rows))]


def sections_of(cell: Row, label: str = "") -> Iterator[Section]:
    yield from _story(cell, label)
    if (pairs := reach.at_points(cell.valid)).counts:
        size = len(pairs.rows) * len(pairs.columns)
        exhaustive = any(map(searched_in, cell.valid))
        caption = (
            "In how many of the orders that were run a racer was hit there. A fault is not run "
            "where it would leave what another has."
            if exhaustive
            else f"How often each fault landed at each point: {pairs.reached:,} of {size:,} pairs "
            "were reached. A 0 was tried and never landed. An empty square was never drawn, or "
            "does not fit."
        )
        if len(pairs.shown) < len(pairs.rows):
            caption += (
                f" Listed are {len(pairs.shown)} points that were tried, of {len(pairs.rows)}."
            )
        figure = pairs.figure("point", "fault")
        yield Section(f"points-{cell.number}", f"Faults at points{label}", caption, figure)
    if (pairs := reach.in_one_run(cell.valid)).counts:
        caption = (
            f"In how many runs one fault was followed by another: {pairs.reached:,} of "
            f"{len(pairs.rows) ** 2:,} pairs were reached."
        )
        figure = pairs.figure("first", "then")
        yield Section(f"pairs-{cell.number}", f"Faults together{label}", caption, figure)


def _story(cell: Row, label: str) -> Iterator[Section]:
    """Of the trial that was shrunk, if one was."""
    trials = sorted(
        cell.valid, key=lambda t: ("shrunk" not in t.measures, t.id != cell.sample_trial)
    )
    if not trials:
        return
    trial, name = trials[0], f"history-{cell.number}"
    if searched := searched_in(trial):
        caption = f"{counted(searched.interleavings, 'order')} run: {searched.bound()}."
        result, steps = f"Result: {cell.evidence}.", None
        if cell.verdict == Verdict.VIOLATED:
            caption += " The search stops at the first that fails."
            steps = Steps("The order that fails", searched.sentences(), result, f"RUN {trial.id}")
        else:
            caption += f" {searched.doubt().capitalize() or 'None fails'}."
        yield Section(name, f"Every order{label}", caption, steps=steps)
        return
    caption = (
        f"Trial {trial.id}. Each line is a run, from its first request to its last. Each band is "
        "a fault, from when it landed until it was healed. Drag across the plot to zoom."
    )
    if len(trial.runs) > MOST_RUNS_PER_OUTCOME:
        caption += (
            f" Of each outcome at most {MOST_RUNS_PER_OUTCOME} runs are drawn, taken evenly, and "
            "faults that begin close together share a band."
        )
    steps = None
    if shrunk := shrunk_of(trial):
        result = f"Result: {shrunk.evidence}{shrunk.how_often}."
        result += f" A smaller case may exist: {shrunk.ended}." if shrunk.ended else ""
        steps = Steps("The failure, shrunk", shrunk.sentences, result, f"RUN/{shrunk.file}")
    yield Section(name, f"The whole search{label}", caption, history_figure(trial), steps=steps)
