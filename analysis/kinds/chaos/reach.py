"""What a search reached: which fault landed at which point, and which after which in one run."""

import itertools
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from resumebench.analysis.drawing.figure_style import plain
from resumebench.analysis.drawing.panels import new_figure
from resumebench.analysis.history import TrialHistory, group_by
from resumebench.analysis.kinds.chaos.exhaustive import searched_in
from resumebench.analysis.kinds.chaos.records import taken_in

_FEW_ROWS, _MOST_ROWS = 40, 120
_ROW_PX = 19
_SCALE = [[0, "#cfe3f0"], [1, "#4f9fcd"]]


@dataclass(frozen=True)
class Reach:
    rows: list[str]
    columns: list[str]
    counts: Counter[tuple[str, str]]  # by row and column. 0 where it was tried, and never landed.

    @property
    def reached(self) -> int:
        return sum(map(bool, self.counts.values()))

    @property
    def shown(self) -> list[str]:
        """Of many rows, only those with something in them."""
        tried = {row for row, _ in self.counts}
        few = len(self.rows) <= _FEW_ROWS
        return [row for row in self.rows if few or row in tried][:_MOST_ROWS]

    def figure(self, rows_are: str, columns_are: str) -> Any:
        rows = self.shown
        counts = [[self.counts.get((row, column)) for column in self.columns] for row in rows]
        figure, _ = new_figure(height=150 + _ROW_PX * len(rows))
        figure.add_heatmap(
            # By rank, or one frequent pair would make all others look alike.
            z=[[(count and count.bit_length()) or None for count in row] for row in counts],
            zmin=0,
            colorscale=_SCALE,
            showscale=False,
            xgap=2,
            ygap=2,
            hoverinfo="skip",
        )
        tried = [
            (x, y, n) for y, row in enumerate(counts) for x, n in enumerate(row) if n is not None
        ]
        figure.add_scatter(
            x=[x for x, _, _ in tried],
            y=[y for _, y, _ in tried],
            text=[f"{count:,}" for _, _, count in tried],
            mode="text",
            textfont={"size": 11},
            hovertext=[plain(f"{rows[y]} · {self.columns[x]}: {n:,}") for x, y, n in tried],
            hoverinfo="text",
        )
        # A few columns are not stretched over the page.
        across = _axis(self.columns, columns_are) | {"side": "top", "showline": False, "ticks": ""}
        figure.update_layout(
            showlegend=False,
            margin={"b": 8},
            xaxis=across
            | {"range": [-0.5, len(self.columns) - 0.5], "tickangle": -35}
            | {"domain": [0, min(1, len(self.columns) / 10)]},
            yaxis=_axis(rows, rows_are) | {"range": [len(rows) - 0.5, -0.5]},
        )
        return figure


def at_points(trials: Sequence[TrialHistory]) -> Reach:
    counts, points = Counter[tuple[str, str]](), list[str]()
    for trial in trials:
        if searched := searched_in(trial):
            points += searched.points
            counts.update({(point, fault): orders for fault, point, orders in searched.pairs})
        points += trial.measures.get("points", ())
        for taken in taken_in(trial):
            if taken.at:
                counts[taken.at, taken.name] += not taken.missed
    rows = dict.fromkeys([*points, *(point for point, _ in counts)])
    return Reach(list(rows), sorted({fault for _, fault in counts}), counts)


def in_one_run(trials: Sequence[TrialHistory]) -> Reach:
    counts, names = Counter[tuple[str, str]](), set[str]()
    for trial in trials:
        landed = [taken for taken in taken_in(trial) if not taken.missed]
        names |= {taken.name for taken in landed}
        for faults in group_by(landed, lambda taken: taken.run).values():
            counts.update(set(itertools.combinations((taken.name for taken in faults), 2)))
    return Reach(sorted(names), sorted(names), counts)


def _axis(names: Sequence[str], title: str) -> dict[str, Any]:
    ticks = {"tickvals": list(range(len(names))), "ticktext": [f"{plain(n[:48])} " for n in names]}
    return {**ticks, "title": {"text": title}, "showgrid": True, "fixedrange": True}
