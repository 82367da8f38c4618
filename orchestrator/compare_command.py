"""The command `compare`."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from resumebench.hosts.errors import BadInput
from resumebench.orchestrator import command

if TYPE_CHECKING:
    from resumebench.analysis.comparison import Comparison, FigureChange

_COLOURS = {"worse": "bold red", "unproven": "yellow", "better": "green"}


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
    """Show what changed between two runs: verdicts, and latency with intervals."""
    with command.explained_errors():
        import dataclasses
        import json

        from resumebench.analysis.comparison import Shift, compare_folders

        if not 0 <= tolerance < math.inf:
            raise BadInput(f"--tolerance is a percentage of 0 or more, not {tolerance:g}.")
        comparisons = compare_folders(before, after, tolerance / 100)
        shifts = [shift for comparison in comparisons for shift in comparison.shifts()]
        if as_json:
            runs = [dataclasses.asdict(comparison) for comparison in comparisons]
            regressions = shifts.count(Shift.WORSE)
            print(json.dumps({"format": 1, "regressions": regressions, "runs": runs}, indent=1))
        else:
            _show(comparisons, shifts)
        if strict and Shift.WORSE in shifts:
            raise typer.Exit(command.Exit.VIOLATED)
        if strict and Shift.UNPROVEN in shifts:
            raise typer.Exit(command.Exit.INCONCLUSIVE)


def _show(comparisons: Sequence["Comparison"], shifts: Sequence[str]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    from resumebench.analysis.labels import counted

    console = Console(markup=False, highlight=False, emoji=False)

    def table(headers: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        columns = [Column(header, overflow="fold") for header in headers]
        shown = Table(*columns, box=box.SIMPLE_HEAD, pad_edge=False, collapse_padding=True)
        for row in rows:
            shown.add_row(*row, style=_COLOURS.get(row[-1]))
        if rows:
            console.print(shown)

    for found in comparisons:
        changed = f"{counted(len(found.verdicts), 'verdict')} changed"
        counts = f": {counted(found.cells, 'cell')} compared, {changed}" if found.cells else ""
        console.print(found.name + counts, style="bold")
        for note in found.notes:
            console.print(note)
        table(
            ["cell", "before", "after", "evidence", ""],
            [[c.cell, c.before, c.after, c.evidence, c.shift] for c in found.verdicts],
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
        console.print("A figure with no interval is not judged. An interval needs two trials.")
    worse, better = shifts.count("worse"), shifts.count("better")
    console.print(f"{counted(worse, 'regression')}, {counted(better, 'improvement')}.")


def _figure_row(change: "FigureChange") -> list[str]:
    from resumebench.analysis.latency import show_ms, show_ratio

    values = map(show_ms, (change.before, change.after))
    return [change.figure, *values, show_ratio(change.ratio, change.ratio_ci), change.shift]
