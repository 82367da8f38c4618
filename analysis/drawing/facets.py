"""Splits a grid's cells into panels, so that no figure pools cells that differ."""

from collections.abc import Sequence

from resumebench.analysis.drawing.figure_style import MOST_PANELS
from resumebench.analysis.labels import arm_label
from resumebench.analysis.reading import R, grouped


def facets(cells: Sequence[R], keys: Sequence[str]) -> tuple[list[str], list[list[R]], str]:
    """A panel for each combination of `keys`; of too many, an even selection.

    Returns their titles, their cells, and a note for the caption if some are left out."""
    groups, note = list(grouped(cells, keys).values()), ""
    if len(groups) > MOST_PANELS:
        note = f" These are {MOST_PANELS} of {len(groups):,} panels; cells.csv has every cell."
        groups = [groups[n * (len(groups) - 1) // (MOST_PANELS - 1)] for n in range(MOST_PANELS)]
    return [arm_label(group[0], keys) for group in groups], groups, note
