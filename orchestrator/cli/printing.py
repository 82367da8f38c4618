"""Prints tables and sentences on stdout, with users' text kept as text."""

import re
from collections.abc import Sequence

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from resumebench.analysis.drawing.section import Entry, Table
from resumebench.analysis.labels import setting_label

_TONES = {
    "violated": "bold red",
    "held": "green",
    "inconclusive": "yellow",
    "unsupported": "dim",
    "in_doubt": "cyan",
}
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_GAP = 2  # between two columns
_PIPED_WIDTH = 400  # so that a row stays one line for grep


def _text(text: str, style: str = "") -> Text:
    return Text(_CONTROL.sub(" ", text), style)


def say(text: str, style: str = "") -> None:
    console = Console()
    console.print(_text(text, style), soft_wrap=not console.is_terminal)


def print_table(table: Table, key_columns: int = 0) -> None:
    """In a narrow terminal, the first key columns become headings, so that no name is broken."""
    console, lifted = Console(), 0
    while (
        console.is_terminal and lifted < key_columns - 1 and _width(table, lifted) > console.width
    ):
        lifted += 1
    if not lifted:
        _draw(table)
        return
    parts: dict[str, list[Sequence[Entry | str]]] = {}
    for row in table.rows:
        settings = zip(table.headers[:lifted], (_entry(field).text for field in row), strict=False)
        parts.setdefault(", ".join(setting_label(*s) for s in settings), []).append(row[lifted:])
    for place, (heading, rows) in enumerate(parts.items()):
        say(f"\n{heading}" if place else heading, "bold")
        _draw(Table(table.headers[lifted:], rows))


def _entry(field: Entry | str) -> Entry:
    return Entry(field) if isinstance(field, str) else field


def _width(table: Table, from_column: int) -> int:
    columns = list(zip(table.headers, *table.rows, strict=True))[from_column:]
    return sum(max(len(_entry(f).text) for f in column) + _GAP for column in columns) - _GAP


def _draw(table: Table) -> None:
    drawn = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for place, header in enumerate(table.headers):
        fields = [row[place] for row in table.rows]
        numeric = all(isinstance(f, str) and re.fullmatch(r"[\d.,×]*", f) for f in fields)
        drawn.add_column(_text(header), justify="right" if numeric else "left", overflow="fold")
    for row in table.rows:
        entries = map(_entry, row)
        drawn.add_row(*(_text(entry.text, _TONES.get(entry.tone, "")) for entry in entries))
    if Console().is_terminal:
        Console().print(drawn)
        return
    piped = Console(width=_PIPED_WIDTH)
    with piped.capture() as captured:
        piped.print(drawn)
    print(re.sub(r" +$", "", captured.get(), flags=re.MULTILINE), end="", flush=True)
