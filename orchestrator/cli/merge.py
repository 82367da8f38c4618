"""`resumebench merge`."""

from pathlib import Path
from typing import Annotated

import typer

from resumebench.orchestrator.cli import command


def merge(
    shards: Annotated[
        list[Path], typer.Argument(metavar="SHARD...", help="Run folders of `run --shard`.")
    ],
    out: Annotated[Path, typer.Option("--out", metavar="DIR", help="The new run folder.")],
    strict: command.Strict = False,
    as_json: command.Json = False,
) -> None:
    """Join the shards of a run, and write its report."""
    from resumebench.orchestrator.run import merge as merging
    from resumebench.orchestrator.run.folder import judging
    from resumebench.orchestrator.run.runner import Result, derive

    missing = merging.merge(shards, out)
    with judging(*shards):
        summary = derive(out)
    failures = tuple(dict.fromkeys(summary.run.manifest.failed.values()))
    command.conclude(Result(out, summary, failures, missing), as_json, strict)
