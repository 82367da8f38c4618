"""What every command shares: options, exit statuses, signals and the way errors are shown."""

import contextlib
import json
import os
import resource
import signal
import sys
import traceback
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.remote import shortage
from resumebench.orchestrator.run.exit_status import Exit, exit_status
from resumebench.secrets import redact

if TYPE_CHECKING:
    from resumebench.orchestrator.run.runner import Result

_LEAST_MEMORY_MB = 256

RunPath = Annotated[Path, typer.Argument(metavar="RUN", help="A run folder.")]
Sets = Annotated[
    list[str] | None,
    typer.Option("--set", metavar="KEY=V[,V...]", help="Override a scenario key. Repeatable."),
]
HostsFile = Annotated[
    Path | None,
    typer.Option("--hosts", metavar="FILE", help="Where workers run. Default: this machine."),
]
Dsn = Annotated[
    str | None,
    typer.Option(
        "--dsn",
        metavar="URL",
        help="A Postgres or MongoDB server, for stores of the run's own. Default: a throwaway one.",
    ),
]
Python = Annotated[
    str | None,
    typer.Option("--python", metavar="PATH", help="Run subjects in this interpreter, as it is."),
]
Out = Annotated[
    Path | None,
    typer.Option("--out", metavar="DIR", help="The run folder. Default: a new one in results/."),
]
Continue = Annotated[bool, typer.Option("--continue", help="Run the trials that a run lacks.")]
Strict = Annotated[
    bool, typer.Option("--strict", help="Exit 1 if a cell is violated, 3 if one is inconclusive.")
]
Json = Annotated[bool, typer.Option("--json", help="Print the summary instead of the table.")]


def complain(text: str) -> None:
    print(redact(text), file=sys.stderr)


def _how_to_go_on() -> str:
    continuable = sys.argv[1:2] in (["run"], ["paper"], ["scoreboard"], ["bisect"])
    return " To complete the run, repeat the command with --continue." if continuable else ""


def hide_password() -> None:
    """Take --dsn's password out of the process list."""
    if (shown := redact(" ".join(sys.argv))) != " ".join(sys.argv):
        from setproctitle import setproctitle

        setproctitle(" ".join(map(redact, sys.argv)) if "--dsn" in shown else shown)


def _memory_cap_mb() -> int | None:
    caps = [resource.getrlimit(kind)[0] for kind in (resource.RLIMIT_AS, resource.RLIMIT_DATA)]
    return min((cap >> 20 for cap in caps if cap != resource.RLIM_INFINITY), default=None)


def _fit_under_memory_cap() -> None:
    """numpy's OpenBLAS reserves memory for each core as it loads, and hangs or exits without."""
    if cap_mb := _memory_cap_mb():
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
        if cap_mb < _LEAST_MEMORY_MB:
            complain(f"Memory is capped at {cap_mb} MB. Raise it to 1 GB or more (ulimit -v).")
            raise typer.Exit(Exit.INSTRUMENT_FAILED)


@contextlib.contextmanager
def explained_errors() -> Iterator[None]:
    """Turn known failures into a message and an exit status, and signals into an orderly end."""
    _fit_under_memory_cap()
    from resumebench.analysis.run import UnreadableRun

    received = signal.SIGINT

    def interrupt(number: int, frame: Any) -> None:
        nonlocal received
        received = signal.Signals(number)
        raise KeyboardInterrupt

    for ending in (signal.SIGINT, signal.SIGTERM):
        signal.signal(ending, interrupt)
    try:
        yield
    except (BadInput, UnreadableRun) as error:
        complain(str(error))
        raise typer.Exit(Exit.BAD_INPUT) from None
    except InstrumentError as error:
        complain(str(error))
        raise typer.Exit(Exit.INSTRUMENT_FAILED) from None
    except (PermissionError, IsADirectoryError, NotADirectoryError) as error:
        complain(f"{error}. Name another path, or change what is there.")
        raise typer.Exit(Exit.BAD_INPUT) from None
    except KeyboardInterrupt:
        complain(f"Interrupted. Finished trials are kept.{_how_to_go_on()}")
        raise typer.Exit(128 + received) from None
    except (typer.Exit, BrokenPipeError):
        raise
    except Exception as error:
        # Python's own status for this would be 1, which here means a violated cell.
        complain(_explanation(error))
        raise typer.Exit(Exit.INSTRUMENT_FAILED) from None


def _explanation(error: Exception) -> str:
    if lack := shortage.behind(error):
        return f"Stopped: {lack}"
    # Under a cap, libraries fail to load in ways that do not mention memory.
    if isinstance(error, ImportError | SystemError | OSError) and (cap_mb := _memory_cap_mb()):
        said = str(error).strip().rpartition("\n")[2]
        return f"Stopped, with memory capped at {cap_mb} MB: {said}. {shortage.MORE_MEMORY}"
    return f"{traceback.format_exc()}This is a defect in resumebench."


def conclude(result: "Result", as_json: bool, strict: bool) -> None:
    """Show a result, say how the instrument failed if it did, and exit."""
    if as_json:
        print(json.dumps(result.summary.as_json(), indent=1))
    else:
        from resumebench.orchestrator.cli.terminal import show_summary

        show_summary(result.summary, result.folder)
    for failure in result.failures[:5]:
        complain(failure)
    if result.failures:
        complain(f"The instrument failed.{_how_to_go_on()}")
    if result.missing:
        complain(
            f"{result.missing} Merge again with them, or complete this run with "
            f"`run SCENARIO --continue --out {result.folder}`."
        )
    raise typer.Exit(exit_status(result, strict))
