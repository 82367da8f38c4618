"""The command `compare`."""

import dataclasses
import json
import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from resumebench.errors import BadInput
from resumebench.orchestrator.run.exit_status import Exit

if TYPE_CHECKING:
    from resumebench.analysis.comparison import Comparison, FigureChange, RateChange

_TONES = {"worse": "violated", "unproven": "inconclusive", "better": "held"}


def compare(
    before: Annotated[
        Path, typer.Argument(metavar="BEFORE", help="A run folder, or a folder made by `paper`.")
    ],
    after: Annotated[Path, typer.Argument(metavar="AFTER", help="The one to judge against it.")],
    strict: Annotated[
        bool,
        typer.Option(
            "--strict", help="Exit 1 on a regression, 3 if a cell that held now has no verdict."
        ),
    ] = False,
    tolerance: Annotated[
        float,
        typer.Option(
            metavar="PERCENT", help="A figure changed if its whole interval is past this."
        ),
    ] = 10,
    as_json: Annotated[bool, typer.Option("--json", help="Print JSON, not tables.")] = False,
) -> None:
    """Show what changed between two runs: verdicts, and rates and latency with intervals."""
    from resumebench.analysis.comparison import Shift, compare_folders
    from resumebench.orchestrator.run.folder import judging

    if not 0 <= tolerance < math.inf:
        raise BadInput(f"--tolerance is a percentage of 0 or more, not {tolerance:g}.")
    with judging(before, after):
        comparisons = compare_folders(before, after, tolerance / 100)
    shifts = [shift for comparison in comparisons for shift in comparison.shifts()]
    if as_json:
        runs = [dataclasses.asdict(comparison) for comparison in comparisons]
        regressions = shifts.count(Shift.WORSE)
        print(json.dumps({"format": 1, "regressions": regressions, "runs": runs}, indent=1))
    else:
        _show(comparisons, shifts)
    if strict and Shift.WORSE in shifts:
        raise typer.Exit(Exit.VIOLATED)
    if strict and Shift.UNPROVEN in shifts:
        raise typer.Exit(Exit.INCONCLUSIVE)


def _show(comparisons: Sequence["Comparison"], shifts: Sequence[str]) -> None:
    from resumebench.analysis.drawing.section import Entry, Table
    from resumebench.analysis.labels import counted
    from resumebench.orchestrator.cli.printing import print_table, say

    def table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        if rows:
            toned = [[Entry(text, tone=_TONES.get(row[-1], "")) for text in row] for row in rows]
            print()
            print_table(Table(headers, toned))
            print()

    for found in comparisons:
        changed = f"{counted(len(found.verdicts), 'verdict')} changed"
        counts = f": {counted(found.cells, 'cell')} compared, {changed}" if found.cells else ""
        say(found.name + counts, "bold")
        for note in found.notes:
            say(note)
        table(
            ["cell", "before", "after", "evidence", ""],
            [[c.cell, c.before, c.after, c.evidence, c.shift] for c in found.verdicts],
        )
        table(
            ["cell", "rate", "before", "after", "after - before (95%)", ""],
            list(map(_rate_row, found.rates)),
        )
        labels = ["", *(change.cell for change in found.figures)]
        table(
            ["cell", "figure", "before", "after", "after ÷ before (95%)", ""],
            [
                [change.cell if change.cell != above else "", *_figure_row(change)]
                for change, above in zip(found.figures, labels, strict=False)
            ],
        )
    if any(c.ratio_ci is None for found in comparisons for c in found.figures):
        say("A figure with no interval is not judged. An interval needs two trials.")
    if unclear := shifts.count("unclear"):
        say(f"Too uncertain to judge: {counted(unclear, 'figure')}. More reps would tell more.")
    worse, better = shifts.count("worse"), shifts.count("better")
    say(f"{counted(worse, 'regression')}, {counted(better, 'improvement')}.")


def _rate_row(change: "RateChange") -> list[str]:
    moved = "{:+.3f} ({:+.3f} to {:+.3f})".format(change.difference, *change.difference_ci)
    values = (f"{value:.3f}" for value in (change.before, change.after))
    return [change.cell, change.rate, *values, moved, change.shift]


def _figure_row(change: "FigureChange") -> list[str]:
    from resumebench.analysis.stats.latency import show_ms, show_ratio

    values = map(show_ms, (change.before, change.after))
    return [change.figure, *values, show_ratio(change.ratio, change.ratio_ci), change.shift]
