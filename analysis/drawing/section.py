"""The parts of a report. All text is plain, and the report escapes it."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Entry:
    """One field of a table."""

    text: str
    cell: int | None = None  # links to this cell's timeline and replay command
    tone: str = ""  # an outcome or a verdict, which gives it its colour
    note: str = ""  # shown under the text, smaller

    def __str__(self) -> str:
        return f"{self.text} ({self.note})" if self.note else self.text


@dataclass(frozen=True)
class Table:
    headers: Sequence[str]
    rows: Sequence[Sequence[Entry | str]]

    @classmethod
    def of(cls, rows: Iterable[Mapping[str, Entry | str]]) -> "Table":
        """Each row has its fields under their headers."""
        listed = list(rows)
        return cls(list(listed[0]) if listed else [], [list(row.values()) for row in listed])


@dataclass(frozen=True)
class Steps:
    """How to bring a failure about."""

    title: str
    sentences: Sequence[str]
    result: str
    replay: str  # what follows the run folder in that command


@dataclass(frozen=True)
class Section:
    name: str  # the anchor, and the file's name in figures/
    title: str
    caption: str
    # A plotly figure. A point whose `customdata` is a cell's number links to that cell.
    figure: Any = None
    table: Table | None = None
    steps: Steps | None = None  # beside the figure
