"""Prints tables and sentences on stdout, with users' text kept as text."""

import re

import rich.table
from rich import box
from rich.console import Console
from rich.text import Text

from resumebench.analysis.section import Entry, Table

_TONES = {"violated": "bold red", "held": "green", "inconclusive": "yellow", "unsupported": "dim"}
_CONTROL = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")
_PIPED_WIDTH = 400  # so that a row stays one line for grep


def _text(text: str, style: str = "") -> Text:
    return Text(_CONTROL.sub(" ", text), style)


def say(text: str, style: str = "") -> None:
    console = Console()
    console.print(_text(text, style), soft_wrap=not console.is_terminal)


def print_table(table: Table) -> None:
    drawn = rich.table.Table(
        box=box.SIMPLE_HEAD, show_edge=False, pad_edge=False, collapse_padding=True
    )
    for place, header in enumerate(table.headers):
        fields = [row[place] for row in table.rows]
        numeric = all(isinstance(f, str) and re.fullmatch(r"[\d.,×]*", f) for f in fields)
        drawn.add_column(_text(header), justify="right" if numeric else "left", overflow="fold")
    for row in table.rows:
        entries = [Entry(field) if isinstance(field, str) else field for field in row]
        drawn.add_row(*(_text(entry.text, _TONES.get(entry.tone, "")) for entry in entries))
    if Console().is_terminal:
        Console().print(drawn)
        return
    piped = Console(width=_PIPED_WIDTH)
    with piped.capture() as captured:
        piped.print(drawn)
    print(re.sub(r" +$", "", captured.get(), flags=re.MULTILINE), end="", flush=True)
