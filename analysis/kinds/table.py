"""Where each kind is judged and drawn. A part is imported when it is asked for, since drawing is
slow to load, and one that is listed and missing is an error."""

from collections.abc import Callable, Sequence
from pkgutil import resolve_name
from typing import Any, NamedTuple

from resumebench.analysis.drawing.section import Section
from resumebench.analysis.reading import Reading, Row, Summary
from resumebench.analysis.run import UnreadableRun

Draw = Callable[[Summary[Row]], Sequence[Section]]


class Parts(NamedTuple):
    """Modules of this package."""

    judge: str  # has READING
    figures: str  # has `sections`, for the report
    terminal: str = ""  # MODULE:FUNCTION, if the terminal shows other tables than that of cells
    page: str = "report.html"  # the template of its report


KINDS = {
    "race": Parts("race.judge", "race.figures"),
    "window": Parts("race.window", "race.window_figures"),
    "kill": Parts("kill.judge", "kill.figures"),
    "fault": Parts("fault.judge", "fault.figures"),
    "chaos": Parts("chaos.judge", "chaos.figures"),
    "overhead": Parts("overhead.judge", "overhead.figures"),
    "load": Parts("load.judge", "load.figures"),
    "growth": Parts("growth.judge", "growth.figures"),
    "upgrade": Parts("upgrade.judge", "upgrade.figures", "upgrade.figures:sections"),
    "conformance": Parts("conformance.judge", "conformance.figures", "conformance.terminal:tables"),
    "check": Parts("check.judge", "check.figures", "check.figures:tables", "check.html"),
}


def reading_of(kind: str) -> Reading[Any, Any]:
    if kind not in KINDS:
        raise UnreadableRun(f'This resumebench does not know the kind "{kind}".')
    reading: Reading[Any, Any] = resolve_name(f"{__package__}.{KINDS[kind].judge}:READING")
    return reading


def figures_of(kind: str) -> Draw:
    draw: Draw = resolve_name(f"{__package__}.{KINDS[kind].figures}:sections")
    return draw


def terminal_tables_of(kind: str) -> Draw | None:
    name = KINDS[kind].terminal
    return resolve_name(f"{__package__}.{name}") if name else None
