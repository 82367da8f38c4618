"""What the user sees in the terminal: progress on stderr, results on stdout."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from resumebench.analysis.reading import Summary, measured, reading_of
from resumebench.orchestrator.runner import Unwatched, Watcher


@contextlib.contextmanager
def progress() -> Iterator[Watcher]:
    yield Unwatched()


def show_summary(summary: Summary, folder: Path) -> None:
    columns = reading_of(summary["kind"]).columns
    for cell in summary["cells"]:
        shown = [column.show(cell) for column in columns] if cell in measured(summary) else []
        print(*(cell[key] for key in summary["axes"]), *shown, cell["outcomes"], cell["verdict"])
    print(summary["finding"], *summary["warnings"], folder / "report.html", sep="\n")
