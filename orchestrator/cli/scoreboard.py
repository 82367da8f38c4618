"""The command `scoreboard`."""

from pathlib import Path
from typing import Annotated

import typer

from resumebench.orchestrator.cli import command
from resumebench.orchestrator.run.exit_status import Exit


def scoreboard(
    subjects: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SUBJECT]...",
            help="Such as crewai or crewai==latest. Default: every bundled framework.",
        ),
    ] = None,
    gates: Annotated[
        list[str] | None,
        typer.Option(
            "--gate",
            metavar="GATE",
            help='Set this gate, a file of your own or "all" beside resumegate, on LangGraph.',
        ),
    ] = None,
    out: command.Out = None,
    continuing: command.Continue = False,
    as_json: command.Json = False,
) -> None:
    """Ask of each framework, with and without the gate, whether it can pay twice or get stuck."""
    from resumebench.orchestrator.cli import terminal
    from resumebench.orchestrator.run.scoreboard import score
    from resumebench.orchestrator.run.series import default_folder

    folder = out or default_folder("scoreboard", continuing)
    failures = score(folder, subjects or (), gates or (), continuing, terminal.progress)
    report_scoreboard(folder, as_json)
    for failure in failures[:5]:
        command.complain(failure)
    if failures:
        command.complain("The instrument failed. To fill the gaps, repeat with --continue.")
    raise typer.Exit(Exit.INSTRUMENT_FAILED if failures else Exit.DONE)


def report_scoreboard(folder: Path, as_json: bool) -> None:
    from resumebench.analysis.scoreboard import tables
    from resumebench.analysis.scoreboard.folder import MARKDOWN, derive_scoreboard
    from resumebench.orchestrator.cli.printing import print_table, say
    from resumebench.orchestrator.run.folder import writing

    command.complain("writing the report")
    with writing(folder):
        board = derive_scoreboard(folder)
    if as_json:
        print(board.model_dump_json(indent=1))
        return
    if board.rows:
        print()
        print_table(tables.terminal_table(board))
    for title, table in tables.gate_tables(board).items():
        say(f"\n{title}", "bold")
        print_table(table)
    say(f"\n{board.finding}\n", "bold")
    for note in (*tables.notes(board), *tables.gate_notes(board)):
        say(note)
    print(f"Markdown: {folder / MARKDOWN}\nReport: {folder / 'report.html'}")
