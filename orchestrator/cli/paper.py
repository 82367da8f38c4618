"""The command `paper`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from resumebench.orchestrator.cli import command
from resumebench.orchestrator.run.exit_status import Exit

if TYPE_CHECKING:
    from resumebench.analysis.paper.folder import PaperSummary

_COLOURS = {"reproduced": "green", "differs": "yellow", "not run": "dim"}


def paper(
    only: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME[,NAME...]",
            help="Some of the experiments, such as race, dose-response, cross-host, kill, "
            "overhead, conformance and contract. An unknown name lists them all.",
        ),
    ] = None,
    hosts: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="The hosts of cross-host. Default: two containers."),
    ] = None,
    dsn: command.Dsn = None,
    out: command.Out = None,
    quick: Annotated[
        bool, typer.Option("--quick", help="Few repetitions, and LangGraph's conformance alone.")
    ] = False,
    continuing: command.Continue = False,
    as_json: command.Json = False,
) -> None:
    """Run the paper's experiments, and set each result beside the published one."""
    from resumebench.orchestrator.cli import terminal
    from resumebench.orchestrator.run.paper import PaperOptions, reproduce
    from resumebench.orchestrator.run.series import default_folder

    options = PaperOptions(
        out or default_folder("paper", continuing), only or (), hosts, dsn, quick, continuing
    )
    failures = reproduce(options, terminal.progress)
    report_paper(options.out, as_json)
    for failure in failures:
        command.complain(failure)
    raise typer.Exit(Exit.INSTRUMENT_FAILED if failures else Exit.DONE)


def report_paper(folder: Path, as_json: bool, inches: float | None = None) -> None:
    from resumebench.analysis.paper.folder import derive_paper
    from resumebench.orchestrator.run.folder import writing

    command.complain("writing the report, and exporting its figures")
    with writing(folder):
        result = derive_paper(folder, inches)
    if as_json:
        print(json.dumps(result.model_dump(), indent=1))
    else:
        _show(result, folder)


def _show(result: "PaperSummary", folder: Path) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table
    from rich.text import Text

    console = Console(markup=False, highlight=False, emoji=False)
    notes: dict[tuple[str, str], None] = {}
    for first, assessed in (("claim", result.claims), ("our explanation", result.explanations)):
        headers = (first, "published", "measured here", Column("result", no_wrap=True))
        table = Table(
            *headers, box=box.HORIZONTALS, show_lines=True, pad_edge=False, show_edge=False
        )
        for claim in assessed:
            verdict = Text(claim.result, _COLOURS[claim.result])
            if claim.result != "not run":
                table.add_row(claim.cited, claim.published, claim.measured, verdict)
            if claim.result != "reproduced" and claim.note:
                notes[f"{claim.experiment}, {claim.result}", claim.note] = None
        if table.rows:
            console.print(table, "")
    console.print(result.finding, style="bold")
    for label, note in notes:
        console.print(f"{label}: {note}")
    for warning in result.warnings:
        console.print(warning, style="yellow")
    console.print(f"Report: {folder / 'report.html'}", soft_wrap=True)
