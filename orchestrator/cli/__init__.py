"""The command line. Each command imports what it needs when it runs, so that --help is instant."""

import atexit
import gc
from collections.abc import Callable
from typing import Annotated

import typer

from resumebench.errors import BadInput
from resumebench.orchestrator.cli import (
    bisect,
    check,
    clean,
    command,
    compare,
    doctor,
    init,
    listing,
    merge,
    paper,
    replay,
    scoreboard,
)

app = typer.Typer(
    help="Race and crash agent workflows at their human approvals, and count the side effects.",
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def run(
    scenario: Annotated[
        str, typer.Argument(metavar="SCENARIO", help="A TOML file, or a name from `list`.")
    ],
    sets: command.Sets = None,
    hosts: command.HostsFile = None,
    dsn: command.Dsn = None,
    python: command.Python = None,
    out: command.Out = None,
    continuing: command.Continue = False,
    strict: command.Strict = False,
    as_json: command.Json = False,
    serial: Annotated[
        bool, typer.Option("--serial", help="Run one trial at a time, whatever cores are free.")
    ] = False,
    allow_host: Annotated[
        list[str] | None,
        typer.Option(
            "--allow-host", metavar="HOST[:PORT]", help="Let a service's client go there."
        ),
    ] = None,
    shard: Annotated[
        str | None,
        typer.Option("--shard", metavar="N/COUNT", help="Run only this share, for `merge`."),
    ] = None,
    cluster: Annotated[
        str | None,
        typer.Option("--cluster", metavar="ADDRESS", help="Run on this Dask scheduler's workers."),
    ] = None,
) -> None:
    """Run a scenario and write its report."""
    from resumebench.hosts.fleet import read_hosts
    from resumebench.orchestrator.cli import terminal
    from resumebench.orchestrator.plan.scenario import bundled_hosts, load_scenario
    from resumebench.orchestrator.run.runner import Settings, run_scenario
    from resumebench.orchestrator.run.spreading import parse_shard

    loaded = load_scenario(scenario, sets or [])
    for warning in {cell.program.warning for cell in loaded.cells} - {""}:
        command.complain(warning)
    listed = read_hosts(hosts or bundled_hosts(scenario), python)
    settings = Settings(
        out, listed, dsn, continuing, serial, allow_host or (), parse_shard(shard), cluster
    )
    with terminal.progress() as watcher:
        result = run_scenario(loaded, settings, watcher)
    command.conclude(result, as_json, strict)


def report(
    folder: command.RunPath,
    strict: command.Strict = False,
    as_json: command.Json = False,
    export: Annotated[
        bool,
        typer.Option(
            "--export",
            help="Also write trials.csv, figures as SVG, PNG and PDF, and tables as CSV and LaTeX.",
        ),
    ] = False,
    width: Annotated[
        str | None,
        typer.Option(
            "--width", metavar="LENGTH", help="Export figures for this width in print, as in 85mm."
        ),
    ] = None,
) -> None:
    """Judge a run's history again, and rewrite its summary and report."""
    from resumebench.analysis.paper.folder import Index
    from resumebench.analysis.report.export import export_run
    from resumebench.analysis.report.print_width import inches_of
    from resumebench.analysis.scoreboard.board import Index as ScoreboardIndex
    from resumebench.orchestrator.run.folder import judging, writing
    from resumebench.orchestrator.run.runner import Result, derive

    inches = None if width is None else inches_of(width)
    with judging(folder):
        if Index.path(folder).exists():
            paper.report_paper(folder, as_json, inches)
            return
        if ScoreboardIndex.path(folder).exists():
            if inches:
                raise BadInput(f"--width: a scoreboard exports no figures. Name a run in {folder}.")
            scoreboard.report_scoreboard(folder, as_json)
            return
        summary = derive(folder)
        with writing(folder):
            problem = export_run(folder, summary, inches) if export or inches else None
        result = Result(folder, summary, (problem,) if problem else ())
        command.conclude(result, as_json, strict)


_COMMANDS: dict[str, Callable[..., None]] = {
    "run": run,
    "report": report,
    "merge": merge.merge,
    "init": init.init,
    "check": check.check,
    "scoreboard": scoreboard.scoreboard,
    "paper": paper.paper,
    "compare": compare.compare,
    "bisect": bisect.bisect,
    "replay": replay.replay,
    "list": listing.list_names,
    "doctor": doctor.doctor,
    "clean": clean.clean,
}
for _name, _function in _COMMANDS.items():
    app.command(_name)(command.explained_errors()(_function))


def main() -> None:
    # Or a tenth of a short command goes to searching the libraries for garbage, again at its end.
    gc.set_threshold(20_000)
    atexit.register(gc.freeze)
    command.hide_password()
    app(prog_name="resumebench")
