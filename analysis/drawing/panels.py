"""Figures, their panels, and the few sorts of trace that are drawn in them."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from resumebench.analysis.drawing.figure_style import Marker, translucent, wrapped
from resumebench.analysis.results import R, grouped

MOST_PANELS = 12

# Each is x, y and perhaps the number of the cell that it links to.
Dots = Iterable[Sequence[Any]]


@dataclass(frozen=True)
class Panel:
    figure: Any
    place: Mapping[str, int]  # its row and column, if the figure has several

    def trace(self, name: str | None, dots: Dots, **look: Any) -> None:
        """Traces of one name, in whichever panels, share one entry in the legend."""
        columns = dict(zip(("x", "y", "customdata"), zip(*dots, strict=True), strict=False))
        listed = name is None or any(trace.name == name for trace in self.figure.data)
        look = {"name": name, "legendgroup": name, "showlegend": not listed, **look}
        if columns:
            self.figure.add_scatter(**columns, **look, **self.place)

    def markers(self, name: str | None, dots: Dots, marker: Marker, **look: Any) -> None:
        self.trace(name, dots, **{"mode": "markers", "marker": marker, **look})

    def line(self, name: str | None, dots: Dots, colour: str, width: float, **look: Any) -> None:
        self.trace(name, dots, mode="lines", line={"color": colour, "width": width}, **look)

    def diagonal(self, name: str, least: float, most: float) -> None:
        dots = (least, least), (most, most)
        self.line(name, dots, "#9AA3AE", 1, line_dash="dot", hoverinfo="skip", legendrank=2000)


def error_bars(estimates: Iterable[tuple[float, Sequence[float] | None]], colour: str) -> Marker:
    """For a trace's `error_y` or `error_x`, from each value and its interval."""
    spans = [(value, *(interval or (value, value))) for value, interval in estimates]
    return {
        "array": [high - value for value, _, high in spans],
        "arrayminus": [value - low for value, low, _ in spans],
        "color": translucent(colour, 0.45),
        "thickness": 1.5,
        "width": 0,
    }


def new_figure(x_title: str = "", y_title: str = "", height: int = 400) -> tuple[Any, Panel]:
    import plotly.graph_objects as go

    axes = {"xaxis": {"title": {"text": x_title}}, "yaxis": {"title": {"text": y_title}}}
    figure = go.Figure(layout={"template": {}, "height": height, "showlegend": True, **axes})
    return figure, Panel(figure, {})


def label_rows(figure: Any, labels: Sequence[str], width: int) -> None:
    """Name the rows at y = 0, 1 and so on, from the top down."""
    ticks = {"tickvals": list(range(len(labels))), "ticktext": [wrapped(t, width) for t in labels]}
    figure.update_yaxes(**ticks, range=[len(labels) - 0.5, -0.5], showgrid=False)


def panels(
    titles: Sequence[str], x_title: str, y_title: str, panel_px: int = 230
) -> tuple[Any, list[Panel]]:
    """Small multiples."""
    from plotly.subplots import make_subplots

    count = len(titles)
    columns = {1: 1, 2: 2, 4: 2, 7: 4, 8: 4, 10: 5}.get(count, 3)
    rows = math.ceil(count / columns)
    headings = [wrapped(title, 108 // columns) for title in titles]
    heading_px = 17 * max(heading.count("<br>") + 1 for heading in headings)
    gap_px = 56 + heading_px
    plot_px = rows * panel_px + (rows - 1) * gap_px + (70 if rows == 1 else 0)
    slots: list[Any] = [{} for _ in titles] + [None] * columns
    specs = [slots[row * columns :][:columns] for row in range(rows)]
    figure, _ = new_figure(height=plot_px + 104 + heading_px)
    spacing = {"horizontal_spacing": 0.055, "vertical_spacing": gap_px / plot_px}
    make_subplots(rows, columns, specs=specs, subplot_titles=headings, figure=figure, **spacing)
    figure.update_annotations(font_size=13, yshift=4)
    figure.update_layout(margin_t=52 + heading_px)
    places = [{"row": n // columns + 1, "col": n % columns + 1} for n in range(count)]
    for place in places[-columns:]:
        figure.update_xaxes(title_text=x_title, **place)
    figure.update_yaxes(title_text=y_title, col=1)
    return figure, [Panel(figure, place) for place in places]


def facets(
    cells: Iterable[R], keys: Sequence[str], x_title: str, y_title: str, panel_px: int = 230
) -> tuple[Any, list[tuple[Panel, list[R]]], str]:
    """A panel for each combination of `keys`, so that no figure pools cells that differ. Of too
    many it takes an even selection, and the last result is then a note for the caption."""
    groups, note = list(grouped(cells, keys).values()), ""
    if len(groups) > MOST_PANELS:
        note = f" These are {MOST_PANELS} of {len(groups):,} panels; cells.csv has every cell."
        groups = [groups[n * (len(groups) - 1) // (MOST_PANELS - 1)] for n in range(MOST_PANELS)]
    figure, found = panels([g[0].label(keys) for g in groups], x_title, y_title, panel_px)
    return figure, list(zip(found, groups, strict=True)), note
