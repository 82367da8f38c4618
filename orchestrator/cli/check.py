"""The command `check`."""

import json
from typing import TYPE_CHECKING, Annotated, Any

import typer

from resumebench.errors import BadInput
from resumebench.orchestrator.cli import command
from resumebench.orchestrator.run.exit_status import exit_status

if TYPE_CHECKING:
    from resumebench.orchestrator.programs.options import Options
    from resumebench.orchestrator.run.runner import Result


def _option(name: str, metavar: str, help_text: str) -> Any:
    return typer.Option(name, metavar=metavar, help=help_text, show_default=False)


# `init` and `replay` take some of these too.
Input = Annotated[
    list[str] | None, _option("--input", "JSON", "The workflow's input, or @FILE. Repeatable.")
]
Answers = Annotated[
    list[str] | None,
    _option("--answer", "JSON", "One per question; the last serves the rest. Default: true."),
]
Rejects = Annotated[
    list[str] | None, _option("--reject", "JSON", "The answer that means no, like --answer.")
]
Config = Annotated[str, _option("--config", "JSON", "Values for `configurable`.")]
Context = Annotated[str, _option("--context", "JSON", "The run's context.")]
Unconfined = Annotated[
    bool, typer.Option("--unconfined", help="Let the code reach any host and write any file.")
]
AllowHosts = Annotated[
    list[str] | None, _option("--allow-host", "HOST[:PORT]", "The code may reach this host.")
]
AllowWrites = Annotated[
    list[str] | None, _option("--allow-write", "PATH", "The code may write here, for real.")
]
Effects = Annotated[
    list[str] | None,
    _option(
        "--effect",
        "MODULE:FUNCTION",
        'What must happen once; or a request to the receiver, "POST /path". Repeatable.',
    ),
]
Stubs = Annotated[
    list[str] | None,
    _option(
        "--stub", "MODULE:FUNCTION", "A call that only reads. It is replaced, and not counted."
    ),
]
Returns = Annotated[
    list[str] | None,
    _option("--returns", "[EFFECT=]JSON", "What it returns; or a MODULE:FUNCTION for that."),
]
Env = Annotated[
    list[str] | None,
    _option("--env", "NAME[=VALUE]", "For the workflow. {receiver} is the receiver's URL."),
]
Model = Annotated[
    str, _option("--model", "JSON", "A script for the model, in place of a real one.")
]
Python = Annotated[
    str, _option("--python", "PATH", "The workflow's interpreter. Default: its .venv, or ours.")
]


def options_of(typed: typer.Context) -> "Options":
    """The parameters of `check` and `init` are named like the options that they give."""
    from resumebench.orchestrator.programs.options import Options
    from resumebench.orchestrator.settings import settings_of

    given = {name: v for name, v in typed.params.items() if v and name in Options.__annotations__}
    given |= {"set": settings_of(given.get("set", ())), "hosts": str(given.get("hosts", ""))}
    return Options(**given)


def check(
    typed: typer.Context,
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET",
            help="A graph as FILE.py:NAME or langgraph.json:NAME; a FILE.py that has start, answer "
            "and status; or a service.toml.",
            show_default=False,
        ),
    ] = "",
    input: Input = None,
    answer: Answers = None,
    reject: Rejects = None,
    effect: Effects = None,
    always: Annotated[
        list[str] | None, _option("--always", "EFFECT", "It is meant to fire whatever the answer.")
    ] = None,
    fires: Annotated[
        list[str] | None,
        _option("--fires", "EFFECT=N", "How often it is due. Default: as in a plain run."),
    ] = None,
    raises: Annotated[
        list[str] | None,
        _option("--raises", "MODULE:CLASS", "The error of a lost reply. Default: usual timeouts."),
    ] = None,
    stub: Stubs = None,
    returns: Returns = None,
    key: Annotated[
        list[str] | None,
        _option("--key", "[EFFECT=]ARGUMENT", "The idempotency key, if the receiver honours it."),
    ] = None,
    waive: Annotated[
        list[str] | None, _option("--waive", "NAME", "A node, tool or thread that may go untested.")
    ] = None,
    accept: Annotated[
        str, _option("--accept", "FILE", "Findings that do not fail the check.")
    ] = "",
    config: Config = "",
    context: Context = "",
    env: Env = None,
    model: Model = "",
    keep_saver: Annotated[
        bool, typer.Option("--keep-saver", help="Test the graph with its own checkpointer.")
    ] = False,
    offline: Annotated[
        bool, typer.Option("--offline", help="Confine it, even if the project says `unconfined`.")
    ] = False,
    unconfined: Unconfined = False,
    allow_host: AllowHosts = None,
    allow_write: AllowWrites = None,
    allow_program: Annotated[list[str] | None, typer.Option("--allow-program", hidden=True)] = None,
    explore: Annotated[
        str, _option("--explore", "DURATION", "Also search with random faults, such as for 60s.")
    ] = "",
    set: command.Sets = None,
    python: Python = "",
    hosts: command.HostsFile = None,
    dsn: command.Dsn = None,
    out: command.Out = None,
    junit: Annotated[str, _option("--junit", "FILE", "Also write JUnit XML here.")] = "",
    markdown: Annotated[str, _option("--markdown", "FILE", "Also write a summary here.")] = "",
    as_json: command.Json = False,
) -> None:
    """Find out whether a workflow or a service can pay twice, or without a yes.

    Each --effect is replaced by a recorder. All other code runs for real, many times. Options can
    be kept in pyproject.toml, under [tool.resumebench].
    """
    from resumebench.analysis.kinds.check.verdict import UNCONFINED
    from resumebench.orchestrator.cli import terminal
    from resumebench.orchestrator.programs.options import NO_ALLOW_PROGRAM
    from resumebench.orchestrator.programs.table import sort_of
    from resumebench.orchestrator.run.check import run_check

    if allow_program:
        raise BadInput(NO_ALLOW_PROGRAM.replace("allow_", "--allow-"))
    options = sort_of(target).complete(given := options_of(typed))
    command.complain(sort_of(options.target).warning)
    if options.unconfined and not options.offline:
        command.complain(UNCONFINED)
    with terminal.progress() as watcher:
        result = run_check(given, out, dsn, watcher)
    if as_json:
        print(json.dumps(result.summary.as_json(), indent=1))
    else:
        _show(result, options)
    for failure in result.failures[:5]:
        command.complain(f"The instrument failed: {failure}")
    raise typer.Exit(exit_status(result, strict=True))


def _show(result: "Result", options: "Options") -> None:
    """The details come first, since the eye falls on the end."""
    from resumebench.analysis.kinds.check.comparison import with_earlier_check
    from resumebench.analysis.kinds.check.findings import as_text
    from resumebench.analysis.kinds.check.tables import families_table, findings_table
    from resumebench.analysis.kinds.check.verdict import JudgedCheck
    from resumebench.orchestrator.cli.printing import print_table, say
    from resumebench.orchestrator.programs.sealing import key_stands_for
    from resumebench.orchestrator.programs.table import sort_of
    from resumebench.orchestrator.run.check import replay_options

    summary = result.summary
    assert isinstance(summary, JudgedCheck)
    for finding in summary.findings:
        headline, *rest = as_text(finding, result.folder, replay_options(options)).split("\n")
        say(f"\n{headline}", "bold" if finding.accepted else "bold red")
        print(*("".join(c if c.isprintable() else " " for c in line) for line in rest), sep="\n")
    print()
    print_table(families_table(summary))
    if all(finding.accepted for finding in summary.findings):
        say("\n  - ".join(["\nNot tested:", *summary.not_tested]))
    if summary.notes or summary.warnings or summary.doubts():
        print()
    for note in summary.notes:
        say(f"Note: {note}")
    for warning in summary.warnings:
        say(f"Warning: {warning}", "yellow")
    for doubt in summary.doubts():
        say(doubt, "yellow")
    if summary.findings:
        print()
        print_table(findings_table(summary))
    word = "Incomplete" if result.failures else summary.verdict.capitalize()
    colour = {"Passed": "green", "Failed": "red"}.get(word, "yellow")
    say(f"\n{word}. {summary.conclusion}", f"bold {colour}")
    values = sort_of(options.target).describe(options).as_keys()
    if compared := with_earlier_check(
        summary, result.folder, lambda key, kept: key_stands_for(key, kept, values.get(key))
    ):
        say(compared)
    print(f"Report: {result.folder / 'report.html'}")
