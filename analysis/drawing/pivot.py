"""Tables and grids, laid out from entries that each name their row and their column."""

from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from resumebench.analysis.drawing.section import Entry, Table

if TYPE_CHECKING:
    from pandas import DataFrame

Field = Entry | str


def grid(
    entries: Iterable[tuple[Hashable, Hashable, Any]],
    rows: Iterable[Hashable] = (),
    columns: Iterable[Hashable] = (),
) -> "DataFrame":
    """Rows and columns come as given, or else as they first appear. An empty place has None."""
    import pandas as pd  # the orchestrator imports the kinds, and need not wait for it

    long = pd.DataFrame(list(entries), columns=["row", "column", "value"], dtype=object)
    down, across = (
        pd.Index(list(given) or long[axis].unique(), dtype=object, tupleize_cols=False)
        for axis, given in (("row", rows), ("column", columns))
    )
    # By place, since pandas would sort the headings, and not all can be.
    places = [down.get_indexer(pd.Index(long.row)), across.get_indexer(pd.Index(long.column))]
    wide = long.value.groupby(places).last().unstack()
    wide = wide.reindex(index=range(len(down)), columns=range(len(across))).astype(object)
    return wide.where(wide.notna(), None).set_axis(down).set_axis(across, axis="columns")


def pivot(
    corner: Sequence[str],
    entries: Iterable[tuple[tuple[Field, ...], str, Field]],
    rows: Iterable[tuple[Field, ...]] = (),
    columns: Iterable[str] = (),
    empty: str = "",
) -> Table:
    """A row's heading has a field under each header of the `corner`."""
    wide = grid(entries, rows, columns)
    filled = [[*head, *(field or empty for field in row)] for head, *row in wide.itertuples()]
    return Table([*corner, *wide.columns], filled)
