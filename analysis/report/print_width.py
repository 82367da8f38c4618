"""Lays a figure out again for a width on paper, so that its text keeps a readable size."""

import html
import math
import re
import textwrap
from typing import Any

from resumebench.analysis.drawing.figure_style import plain
from resumebench.errors import BadInput

PX_PER_INCH = 96
# Our smallest usual text, of 12 px, then prints at 7 pt, which journals accept.
SHRINK = 7 / 9
_INCHES = {"mm": 1 / 25.4, "cm": 1 / 2.54, "in": 1, "pt": 1 / 72.27}  # the point is TeX's
_LEAST_MM, _MOST_MM = 70, 400
_LEAST_PANEL_PX, _EASY_PANEL_PX = 185, 230  # wide. Many panels take the least, to fit on a page.
_LEAST_TALL_PX = 120
_CHARACTER_PX, _LINE_PX = 7.2, 17
_AXIS_PX = 56  # under a panel, for its ticks and their title


def inches_of(width: str) -> float:
    found = re.fullmatch(r"(\d+(?:\.\d+)?) *(mm|cm|in|pt)", width.strip().lower())
    inches = float(found[1]) * _INCHES[found[2]] if found else 0
    if not _LEAST_MM <= round(inches * 25.4, 6) <= _MOST_MM:
        raise BadInput(
            f'--width "{width}": give a length from {_LEAST_MM}mm to {_MOST_MM}mm with its unit, '
            "such as 85mm, 8.5cm, 3.3in or 241pt."
        )
    return inches


def fit(figure: dict[str, Any], width_px: int) -> None:
    """Changes what `figure_data` gave. Text keeps its size, and the rest gives way."""
    layout = figure["layout"]
    if all("domain" in layout.get(axis, {}) for axis in ("xaxis", "yaxis")):
        _stack_panels(figure, width_px)
    else:
        layout.get("xaxis", {}).pop("domain", None)  # there is no width to spare
    for name, axis in layout.items():
        if name.startswith("yaxis") and axis.get("ticktext"):
            before = _most_lines(axis["ticktext"])
            axis["ticktext"] = [_wrapped(label, 0.42 * width_px) for label in axis["ticktext"]]
            more = _most_lines(axis["ticktext"]) - before
            layout["height"] += len(axis["ticktext"]) * _LINE_PX * max(0, more)


def _stack_panels(figure: dict[str, Any], width_px: int) -> None:
    """Those of `drawing.panels`, in as many columns as there is room for."""
    layout, traces = figure["layout"], figure["data"]
    count = sum(name.startswith("xaxis") for name in layout)
    suffixes = ["", *map(str, range(2, count + 1))]
    xs, ys = ([layout[name + suffix] for suffix in suffixes] for name in ("xaxis", "yaxis"))
    squares = any(trace.get("type") == "heatmap" for trace in traces)  # which have text in them
    least_px = _LEAST_PANEL_PX if count > 3 and not squares else _EASY_PANEL_PX
    columns = min(len({x["domain"][0] for x in xs}), max(1, width_px // least_px))
    rows, gap = math.ceil(count / columns), 50 / width_px
    share = (1 - gap * (columns - 1)) / columns
    headings = layout.get("annotations", [])  # a panel with no title has none
    for heading in headings:
        heading["text"] = _wrapped(heading["text"], share * (width_px - 60))
    heading_px = _LINE_PX * _most_lines([heading["text"] for heading in headings])
    margins_px = layout["margin"]["t"] + 52
    panel_px = (ys[0]["domain"][1] - ys[0]["domain"][0]) * (layout["height"] - margins_px)
    if not squares:
        panel_px = min(panel_px, max(_LEAST_TALL_PX, 0.5 * share * width_px))
    row_px = panel_px + _AXIS_PX + heading_px
    plot_px = rows * row_px - _AXIS_PX - heading_px
    x_title = xs[-1].get("title", {})
    y_title = ys[0].get("title", {})
    for n, (x, y) in enumerate(zip(xs, ys, strict=True)):
        row, column = divmod(n, columns)
        left, top = column * (share + gap), 1 - row * row_px / plot_px
        x["domain"] = [left, min(1, left + share)]
        y["domain"] = [max(0, top - panel_px / plot_px), top]
        x["title"] = x_title if n >= count - columns else {}
        y["title"] = {} if column else y_title
        if len(headings) == count:
            headings[n] |= {"x": left + share / 2, "y": top}
    layout["margin"]["t"] = _legend_px(traces, width_px) + heading_px
    layout["height"] = round(plot_px + layout["margin"]["t"] + 52)


def _legend_px(traces: list[dict[str, Any]], width_px: int) -> int:
    """Plotly makes room for a legend that wraps, but not for the headings under it."""
    names = [trace["name"] for trace in traces if trace.get("name") and trace.get("showlegend")]
    entry_px = 45 + _CHARACTER_PX * max(map(len, names), default=0)
    return 20 + 29 * math.ceil(len(names) / max(1, (width_px - 76) // entry_px))


def _wrapped(label: str, width_px: float) -> str:
    text = html.unescape(str(label).replace("<br>", " "))
    lines = textwrap.wrap(text, int(width_px / _CHARACTER_PX), break_on_hyphens=False)
    return "<br>".join(map(plain, lines))


def _most_lines(labels: list[str]) -> int:
    return max((str(label).count("<br>") + 1 for label in labels), default=1)
