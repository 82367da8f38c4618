"""Splits a grid's cells into panels, so that no figure pools cells that differ."""

from collections.abc import Sequence
from dataclasses import dataclass

from resumebench.analysis.drawing.figure_style import MOST_PANELS
from resumebench.analysis.labels import arm_label
from resumebench.analysis.reading import Row, grouped


@dataclass(frozen=True)
class Facets:
    titles: list[str]
    groups: list[list[Row]]
    note: str  # for the caption, if some panels are left out


def facets(cells: Sequence[Row], keys: Sequence[str]) -> Facets:
    """A panel for each combination of `keys`; of too many, an even selection."""
    groups = list(grouped(cells, keys).values())
    note = ""
    if len(groups) > MOST_PANELS:
        note = f" These are {MOST_PANELS} of {len(groups):,} panels; cells.csv has every cell."
        groups = [groups[n * (len(groups) - 1) // (MOST_PANELS - 1)] for n in range(MOST_PANELS)]
    return Facets([arm_label(group[0], keys) for group in groups], groups, note)
