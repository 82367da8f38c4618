"""What a search reached: which fault landed at which point, and which after which in one run.

Each is a grid of counts, with 0 where it was tried and never landed, and None where it was not.
"""

import itertools
from collections import Counter
from collections.abc import Iterable
from typing import Any

import pandas as pd

from resumebench.analysis.drawing.figure_style import plain
from resumebench.analysis.drawing.panels import new_figure
from resumebench.analysis.drawing.pivot import grid
from resumebench.analysis.history import group_by
from resumebench.analysis.kinds.chaos.records import Search

_FEW_ROWS, _MOST_ROWS = 40, 120
_ROW_PX = 19
_SCALE = [[0, "#cfe3f0"], [1, "#4f9fcd"]]


def at_points(searches: Iterable[Search]) -> pd.DataFrame:
    counts, points = Counter[tuple[str, str]](), list[str]()
    for search in searches:
        if searched := search.searched:
            points += searched.points
            counts.update({(point, fault): orders for fault, point, orders in searched.pairs})
        points += search.points
        for taken in (taken for taken in search.taken if taken.at):
            counts[taken.at, taken.name] += not taken.missed
    rows = dict.fromkeys([*points, *(point for point, _ in counts)])
    return grid(((*pair, n) for pair, n in counts.items()), rows, sorted({f for _, f in counts}))


def in_one_run(searches: Iterable[Search]) -> pd.DataFrame:
    counts, landed = Counter[tuple[str, str]](), set[str]()
    for search in searches:
        landed.update(taken.name for taken in search.landed)
        for faults in group_by(search.landed, lambda taken: taken.run).values():
            counts.update(set(itertools.combinations((taken.name for taken in faults), 2)))
    names = sorted(landed)
    return grid(((*pair, n) for pair, n in counts.items()), names, names)


def share(counts: pd.DataFrame) -> str:
    return f"{counts.astype(bool).to_numpy().sum():,} of {counts.size:,}"


def abridged(counts: pd.DataFrame) -> pd.DataFrame:
    """Of many rows, only those with something in them."""
    return counts if len(counts) <= _FEW_ROWS else counts.dropna(how="all").head(_MOST_ROWS)


def heat_map(counts: pd.DataFrame, rows_are: str, columns_are: str) -> Any:
    rows, columns, numbers = counts.index, counts.columns, counts.to_numpy()
    figure, panel = new_figure(height=150 + _ROW_PX * len(rows))
    # By rank, or one frequent pair would make all others look alike.
    ranks = [[(count and count.bit_length()) or None for count in row] for row in numbers]
    shades = {"zmin": 0, "colorscale": _SCALE, "showscale": False}
    figure.add_heatmap(z=ranks, **shades, xgap=2, ygap=2, hoverinfo="skip")
    tried = [(x, y) for y, row in enumerate(numbers) for x, n in enumerate(row) if n is not None]
    texts = [f"{numbers[y, x]:,}" for x, y in tried]
    hovers = [plain(f"{rows[y]} · {columns[x]}: {numbers[y, x]:,}") for x, y in tried]
    hover = {"hovertext": hovers, "hoverinfo": "text"}
    panel.trace(None, tried, text=texts, mode="text", textfont_size=11, **hover)
    figure.update_layout(showlegend=False, margin_b=8)
    figure.update_yaxes(_axis(rows, rows_are), range=[len(rows) - 0.5, -0.5])
    figure.update_xaxes(_axis(columns, columns_are), range=[-0.5, len(columns) - 0.5])
    figure.update_xaxes(side="top", showline=False, ticks="", tickangle=-35)
    # A few columns are not stretched over the page.
    return figure.update_xaxes(domain=[0, min(1, len(columns) / 10)])


def _axis(names: Iterable[str], title: str) -> dict[str, Any]:
    texts = [f"{plain(name[:48])} " for name in names]
    ticks = {"tickvals": list(range(len(texts))), "ticktext": texts}
    return {**ticks, "title": {"text": title}, "showgrid": True, "fixedrange": True}
