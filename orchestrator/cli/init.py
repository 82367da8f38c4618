"""The command `init`."""

from typing import Annotated

import typer

from resumebench.orchestrator.cli import command
from resumebench.orchestrator.cli.check import (
    Answers,
    Effects,
    Env,
    Input,
    Model,
    Python,
    options_of,
)

_WARNING = "The workflow runs once, offline. What it does to this machine's files, it really does."


def init(
    typed: typer.Context,
    target: Annotated[
        str,
        typer.Argument(
            metavar="FILE.py:NAME", help="Default: the graph found here.", show_default=False
        ),
    ] = "",
    input: Input = None,
    answer: Answers = None,
    effect: Effects = None,
    env: Env = None,
    model: Model = "",
    python: Python = "",
) -> None:
    """Find your graph, run it once offline, and write its check's options to pyproject.toml."""
    from resumebench.orchestrator.run.init import init as run_init

    command.complain(_WARNING)
    done = run_init(options_of(typed))
    print("Added to pyproject.toml:", "", done.table, *done.advice, sep="\n")
