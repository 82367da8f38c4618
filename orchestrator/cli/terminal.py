"""What the user sees in the terminal: progress on stderr, results on stdout."""

import contextlib
import html
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn

from resumebench.analysis.drawing.section import Entry, Section, Table
from resumebench.analysis.history import group_by
from resumebench.analysis.kinds.table import terminal_tables_of
from resumebench.analysis.labels import counted, outcomes_label
from resumebench.analysis.outcomes import Verdict
from resumebench.analysis.report import hardware_table
from resumebench.analysis.report.hosts_figures import what_they_were
from resumebench.analysis.results import Row, Summary, abridged, grouped, with_verdict
from resumebench.orchestrator.cli.printing import print_table, say
from resumebench.orchestrator.run.runner import Watcher

_MOST_ROWS = 60
_MOST_REASONS = 6
_PLAIN_EVERY_S = 15
_LIVE_EVERY_S = 3
_NOTEBOOK_EVERY_S = 0.5


class _Meter(Watcher):
    """A bar on a terminal, and otherwise a plain line now and then."""

    def __init__(self, bar: Progress, label: str) -> None:
        self._prefix = f"{label}: " if label else ""
        self._bar = bar
        self._task = bar.add_task("starting", total=None)
        self._trials = self._done = 0
        self._total_ms = self._done_ms = 0.0
        self._began = self._said = time.monotonic()

    def status(self, text: str) -> None:
        self._show(text, True)

    def planned(self, expected_ms: Sequence[float]) -> None:
        self._trials, self._total_ms = len(expected_ms), sum(expected_ms)
        self._done, self._done_ms, self._began = 0, 0, time.monotonic()
        self._bar.reset(self._task, total=self._total_ms)
        self.status(f"running {counted(self._trials, 'trial')}")

    def live(self, lines: Sequence[str]) -> None:
        joint = "; " if self._bar.disable else "\n"
        text = joint.join([f"trial {self._done + 1:,} of {self._trials:,}", *lines])
        self._show(text, time.monotonic() - self._said >= _LIVE_EVERY_S)

    def finished(self, expected_ms: float) -> None:
        self._done += 1
        self._done_ms += expected_ms
        now = time.monotonic()
        left_s = (now - self._began) * max(0, self._total_ms / (self._done_ms or 1) - 1)
        left = f"{left_s:.0f} s" if left_s < 120 else f"{left_s / 60:.0f} min"
        text = f"{self._done:,} of {self._trials:,} trials, about {left} left"
        self._show(text, now - self._said >= _PLAIN_EVERY_S)

    def _show(self, text: str, worth_a_line: bool) -> None:
        text = self._prefix + text
        self._bar.update(self._task, description=text, completed=self._done_ms)
        if self._bar.disable and worth_a_line:
            self._said = time.monotonic()
            print(f"{text}\n", end="", file=sys.stderr, flush=True)  # one write: hosts share it


class _NotebookMeter(_Meter):
    """A bar in the cell's output. That of rich would need ipywidgets."""

    def __init__(self, bar: Progress, label: str) -> None:
        super().__init__(bar, label)
        display = sys.modules["IPython.display"].display  # which a kernel has loaded
        self._output = display({"text/plain": "starting"}, raw=True, display_id=True)

    def _show(self, text: str, worth_a_line: bool) -> None:
        if worth_a_line or time.monotonic() - self._said >= _NOTEBOOK_EVERY_S:
            self._said = time.monotonic()
            share = f' value="{self._done_ms / self._total_ms:.3f}"' if self._total_ms else ""
            bar = f"<progress{share}></progress> {html.escape(text)}"
            self._output.update({"text/html": bar, "text/plain": text}, raw=True)

    def close(self) -> None:
        self._output.update({"text/plain": ""}, raw=True)


@contextlib.contextmanager
def progress(label: str = "") -> Iterator[Watcher]:
    console = Console(stderr=True)
    bar = Progress(
        BarColumn(24),
        TextColumn("{task.description}", markup=False),
        console=console,
        transient=True,
        redirect_stdout=False,
        refresh_per_second=2,  # drawing competes with the racers for cores
        disable=console.is_jupyter or not console.is_interactive,
    )
    if console.is_jupyter:
        with contextlib.closing(_NotebookMeter(bar, label)) as meter:
            yield meter
    else:
        with contextlib.nullcontext() if bar.disable else bar:
            yield _Meter(bar, label)


def show_summary(summary: Summary[Row], folder: Path) -> None:
    if own_tables := terminal_tables_of(summary.run.manifest.kind):
        _show_tables(own_tables(summary))
    else:
        print()
        table = _gates_side_by_side(summary) or _cell_by_cell(summary)
        print_table(table, key_columns=sum(header in summary.axes for header in table.headers))
    _show_tables(hardware_table.sections(summary, _MOST_ROWS))
    say(f"\n{summary.conclusion}\n", "bold")
    for line in summary.afterword(folder):
        say(line)
    if len(hosts := summary.run.hosts_used()) > 1:
        say(what_they_were(hosts))
    unjudged = with_verdict(summary.cells, Verdict.INCONCLUSIVE, Verdict.UNSUPPORTED)
    reasons = list(group_by(unjudged, lambda cell: (cell.verdict, cell.evidence)).items())
    for (verdict, evidence), cells in reasons[:_MOST_REASONS]:
        say(f"{counted(len(cells), 'cell')} {verdict}: {evidence}")
    if more := reasons[_MOST_REASONS:]:
        say(f"cells.csv has {counted(len(more), 'more reason')}.")
    for warning in summary.warnings:
        say(f"Warning: {warning}", "yellow")
    print(f"Report: {folder / 'report.html'}")


def _show_tables(sections: Iterable[Section]) -> None:
    for section in sections:
        say(f"\n{section.title}", "bold")
        if section.table:
            print_table(section.table)
        say(section.caption, "dim")


def _cell_by_cell(summary: Summary[Row]) -> Table:
    columns, cells = summary.columns, summary.cells
    keys = summary.axes or ["subject", "gate"]
    rows: list[list[Entry | str]] = [
        [
            *(str(cell.keys[key]) for key in keys),
            *summary.columns_of(cell),
            outcomes_label(cell.outcomes),
            Entry(cell.verdict, tone=cell.verdict),
        ]
        for cell in abridged(cells, _MOST_ROWS)
    ]
    if len(rows) < len(cells):
        say(f"{len(rows)} of {len(cells):,} cells, some of each verdict. cells.csv has them all.")
    return Table([*keys, *columns, "trials", "verdict"], rows)


def _gates_side_by_side(summary: Summary[Row]) -> Table | None:
    """For a race, whose first column says enough of a cell."""
    keys = summary.axes_but("gate")
    groups = grouped(summary.cells, keys)
    if (
        summary.run.manifest.kind != "race"
        or "gate" not in summary.axes
        or len(groups) > _MOST_ROWS
    ):
        return None
    gates = [gate for (gate,) in grouped(summary.cells, ["gate"])]
    rows = []
    for setting, cells in groups.items():
        row: list[Entry | str] = list(map(str, setting))
        by_gate = {cell.gate: cell for cell in cells}
        for cell in map(by_gate.get, gates):
            if cell is None:  # a bundled scenario drops the gates that do not fit a subject
                row.append("")
                continue
            figure = f"paid {summary.columns_of(cell)[0]} " if cell.valid else ""
            row.append(Entry(f"{figure}{cell.verdict}", tone=cell.verdict))
        rows.append(row)
    return Table([*keys, *("no gate" if gate == "none" else gate for gate in gates)], rows)
