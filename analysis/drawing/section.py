"""The parts of a report. All text is plain, and the report escapes it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

# Okabe and Ito's colours, which stay apart under colour blindness. Symbols and letters say the
# same without colour.
GATE_COLOURS = {"none": "#D55E00", "resumegate": "#0072B2", "remit": "#009E73"}
SERIES_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")


@dataclass(frozen=True)
class Entry:
    """One field of a table."""

    text: str
    cell: int | None = None  # links to this cell's timeline and replay command
    tone: str = ""  # an outcome or a verdict, which gives it its colour
    note: str = ""  # shown under the text, smaller


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[Entry | str]]


@dataclass(frozen=True)
class Section:
    name: str  # the anchor, and the file's name in figures/
    title: str
    caption: str
    # A plotly figure. A point whose `customdata` is a cell's number links to that cell.
    figure: Any = None
    table: Table | None = None
