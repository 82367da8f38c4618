"""The look that all figures share. The report lays TEMPLATE under every figure that it shows."""

import html
import math
import textwrap
from collections.abc import Sequence
from typing import Any

from resumebench.analysis.drawing.section import GATE_COLOURS, SERIES_COLOURS

INK, MUTED, RULE = "#1c2430", "#5d6877", "#e3e7ec"
MOST_PANELS = 12
OUTCOME_COLOURS = {
    "once": "#0072B2",
    "duplicated": "#D55E00",
    "wrong_answer": "#CC79A7",
    "lost": "#7A1F1F",
    "stranded": "#5B3A8C",
    "property_violated": "#8C6D1F",
    "in_doubt": "#E69F00",
    "void": "#9AA3AE",
}
OUTCOME_SYMBOLS = {
    "once": "circle",
    "duplicated": "diamond",
    "wrong_answer": "star",
    "lost": "x",
    "stranded": "square",
    "property_violated": "cross",
    "in_doubt": "triangle-up",
    "void": "circle-open",
}
VERDICT_COLOURS = {
    "held": "#0072B2",
    "violated": "#D55E00",
    "inconclusive": "#E69F00",
    "unsupported": "#9AA3AE",
}
GATE_SYMBOLS = {"none": "diamond", "resumegate": "circle", "remit": "square"}
SERIES_SYMBOLS = ("circle", "diamond", "square", "triangle-up", "triangle-down", "star", "cross")

_AXIS = {
    "automargin": True,
    "gridcolor": "#eef1f4",
    "linecolor": "#c5ccd5",
    "zeroline": False,
    "tickfont": {"size": 12, "color": MUTED},
    "title": {"font": {"size": 13, "color": MUTED}, "standoff": 10},
}
TEMPLATE = {
    "layout": {
        "font": {"family": "system-ui, 'Segoe UI', sans-serif", "size": 13, "color": INK},
        "colorway": SERIES_COLOURS,
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "margin": {"l": 56, "r": 20, "t": 36, "b": 52},
        "xaxis": {**_AXIS, "showline": True, "ticks": "outside", "tickcolor": "#c5ccd5"},
        "yaxis": _AXIS,
        "legend": {"orientation": "h", "x": 0, "y": 1, "yref": "container", "yanchor": "top"},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": "white", "font": {"color": INK}, "align": "left"},
    }
}


def plain(text: object) -> str:
    """Text that plotly shows as it is. It would read tags, entities and %{fields} in it."""
    return html.escape(str(text), quote=False).replace("%{", "&#37;{")


def wrapped(text: str, width: int) -> str:
    """Plain text over at most three lines."""
    lines = textwrap.wrap(text, width, max_lines=3, placeholder="…", break_on_hyphens=False)
    return "<br>".join(map(plain, lines))


def gate_colour(gate: str) -> str:
    return GATE_COLOURS.get(gate, MUTED)


def series_marker(place: int) -> dict[str, Any]:
    return {
        "color": SERIES_COLOURS[place % len(SERIES_COLOURS)],
        "symbol": SERIES_SYMBOLS[(place + place // len(SERIES_COLOURS)) % len(SERIES_SYMBOLS)],
        "size": 9,
    }


def outcome_marker(outcome: str) -> dict[str, Any]:
    return {"color": OUTCOME_COLOURS[outcome], "symbol": OUTCOME_SYMBOLS[outcome], "size": 8}


def name_each_series_once(figure: Any) -> None:
    """One legend entry for the traces of one name across all panels, and none for the nameless."""
    named = {None}
    for trace in figure.data:
        shown = trace.name not in named and len(trace.x) > 0
        trace.update(legendgroup=trace.name, showlegend=shown)
        if shown:
            named.add(trace.name)
    figure.update_layout(showlegend=True)


def diagonal(least: float, most: float, name: str) -> dict[str, Any]:
    """A scatter trace's arguments for the dotted line on which y equals x."""
    return {
        "x": [least, most],
        "y": [least, most],
        "name": name,
        "mode": "lines",
        "line": {"color": "#9AA3AE", "dash": "dot", "width": 1},
        "hoverinfo": "skip",
        "legendrank": 2000,
    }


def translucent(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return f"rgba({red},{green},{blue},{opacity})"


def error_bars(
    values: Sequence[float], intervals: Sequence[Sequence[float]], colour: str = MUTED
) -> dict[str, Any]:
    """For a trace's `error_y` or `error_x`, from each value's (low, high)."""
    return {
        "array": [high - value for value, (_, high) in zip(values, intervals, strict=True)],
        "arrayminus": [value - low for value, (low, _) in zip(values, intervals, strict=True)],
        "color": translucent(colour, 0.45),
        "thickness": 1.5,
        "width": 0,
    }


def new_figure(x_title: str = "", y_title: str = "", height: int = 400) -> Any:
    import plotly.graph_objects as go

    axes = {"xaxis": {"title": {"text": x_title}}, "yaxis": {"title": {"text": y_title}}}
    return go.Figure(layout={"template": {}, "height": height, **axes})


def panels(
    titles: Sequence[str], x_title: str, y_title: str, panel_height: int = 230
) -> tuple[Any, list[dict[str, int]]]:
    """Small multiples, and each one's place: `figure.add_scatter(..., **places[n])`."""
    from plotly.subplots import make_subplots

    count = len(titles)
    columns = {1: 1, 2: 2, 4: 2, 7: 4, 8: 4, 10: 5}.get(count, 3)
    rows = math.ceil(count / columns)
    headings = [wrapped(title, 108 // columns) for title in titles]
    heading_px = 17 * max(heading.count("<br>") + 1 for heading in headings)
    gap_px = 56 + heading_px
    plot_px = rows * panel_height + (rows - 1) * gap_px + (70 if rows == 1 else 0)
    figure = make_subplots(
        rows,
        columns,
        specs=[
            [{} if r * columns + c < count else None for c in range(columns)] for r in range(rows)
        ],
        subplot_titles=headings,
        horizontal_spacing=0.055,
        vertical_spacing=gap_px / plot_px,
        figure=new_figure(height=plot_px + 104 + heading_px),
    )
    figure.update_annotations(font_size=13, yshift=4)
    figure.update_layout(margin_t=52 + heading_px)
    places = [{"row": n // columns + 1, "col": n % columns + 1} for n in range(count)]
    for place in places[-columns:]:
        figure.update_xaxes(title_text=x_title, **place)
    figure.update_yaxes(title_text=y_title, col=1)
    return figure, places
