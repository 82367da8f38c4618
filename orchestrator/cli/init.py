"""The command `init`."""

from typing import Annotated

import typer

from resumebench.orchestrator.cli import command
from resumebench.orchestrator.cli.check import (
    AllowHosts,
    Answers,
    Effects,
    Env,
    Input,
    Model,
    Python,
    Rejects,
    Returns,
    Stubs,
    Unconfined,
    options_of,
)

_WARNING = "Unconfined, the program runs once for real: its effects happen unless you name them."


def init(
    typed: typer.Context,
    target: Annotated[
        str,
        typer.Argument(
            metavar="TARGET",
            help="Default: the graph or three functions found here.",
            show_default=False,
        ),
    ] = "",
    input: Input = None,
    answer: Answers = None,
    reject: Rejects = None,
    effect: Effects = None,
    stub: Stubs = None,
    returns: Returns = None,
    env: Env = None,
    model: Model = "",
    python: Python = "",
    allow_host: AllowHosts = None,
    unconfined: Unconfined = False,
) -> None:
    """Find your program, try it, and write its check's options to pyproject.toml."""
    from resumebench.orchestrator.run.init import init as run_init

    if unconfined:
        command.complain(_WARNING)
    print(*run_init(options_of(typed)), sep="\n")
