"""The look that all figures share. The report lays TEMPLATE under every figure that it shows."""

import html
import textwrap
from itertools import cycle
from typing import Any

from resumebench.analysis.results import Row

Marker = dict[str, Any]

INK, MUTED, RULE = "#1c2430", "#5d6877", "#e3e7ec"
# Okabe and Ito's colours, which stay apart under colour blindness. Symbols and letters say the
# same without colour.
SERIES_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")
_OUTCOMES = {
    "once": ("#0072B2", "circle"),
    "duplicated": ("#D55E00", "diamond"),
    "wrong_answer": ("#CC79A7", "star"),
    "lost": ("#7A1F1F", "x"),
    "stranded": ("#5B3A8C", "square"),
    "property_violated": ("#8C6D1F", "pentagon"),
    "in_doubt": ("#E69F00", "triangle-up"),
    "void": ("#9AA3AE", "circle-open"),
}
OUTCOME_COLOURS = {outcome: colour for outcome, (colour, _) in _OUTCOMES.items()}
VERDICT_COLOURS = {
    "held": "#0072B2",
    "violated": "#D55E00",
    "inconclusive": "#E69F00",
    "unsupported": "#9AA3AE",
}
# These two are the same in every report. Any other gate gets its look by its place in the run.
_GATES = {"none": ("#D55E00", "diamond"), "resumegate": ("#0072B2", "circle")}
_OTHER_COLOURS = ("#009E73", "#CC79A7", "#E69F00", "#5B3A8C", "#56B4E9", "#8C6D1F", INK, "#7A1F1F")
_OTHER_SYMBOLS = ("square", "triangle-up", "star", "cross", "triangle-down", "pentagon", "x")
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


def gate_marker(cell: Row, size: int = 9) -> Marker:
    others = [gate for gate in dict.fromkeys(cell.gates) if gate not in _GATES]
    looks = dict(zip(others, zip(cycle(_OTHER_COLOURS), cycle(_OTHER_SYMBOLS)), strict=False))
    colour, symbol = (looks | _GATES)[cell.gate]
    return {"color": colour, "symbol": symbol, "size": size}


def gate_dash(cell: Row) -> str:
    """So that lines which lie on each other can be told apart."""
    place = list(dict.fromkeys(cell.gates)).index(cell.gate)
    return ("solid", "dash", "dot", "dashdot", "longdash")[place % 5]


def series_marker(place: int) -> Marker:
    return {
        "color": SERIES_COLOURS[place % len(SERIES_COLOURS)],
        "symbol": SERIES_SYMBOLS[(place + place // len(SERIES_COLOURS)) % len(SERIES_SYMBOLS)],
        "size": 9,
    }


def outcome_marker(outcome: str, size: int = 8) -> Marker:
    colour, symbol = _OUTCOMES[outcome]
    return {"color": colour, "symbol": symbol, "size": size}


def translucent(colour: str, opacity: float) -> str:
    red, green, blue = bytes.fromhex(colour.removeprefix("#"))
    return f"rgba({red},{green},{blue},{opacity})"


def shaded(colour: str, step: int) -> str:
    """Step 1 is the colour itself. 0 is lighter, and 2 and 3 are darker."""
    towards, share = (255, 0.45) if step == 0 else (0, 0.36 * (step - 1))
    mixed = (round(part + share * (towards - part)) for part in bytes.fromhex(colour[1:]))
    return f"#{bytes(mixed).hex()}"
