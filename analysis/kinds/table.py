"""Where each kind is summarized and drawn. A part is imported only when it is asked for."""

from collections.abc import Callable, Iterable
from pkgutil import resolve_name
from typing import Any, NamedTuple

from resumebench.analysis.drawing.section import Section
from resumebench.analysis.results import Row, Summary
from resumebench.analysis.run import UnreadableRun

Draw = Callable[[Summary[Row]], Iterable[Section]]


class Parts(NamedTuple):
    """Names within this package."""

    summary: str  # MODULE:CLASS
    figures: str  # the module that has `sections`, for the report
    terminal: str = ""  # its function for the terminal, if that shows other tables than the cells'
    page: str = "report.html"  # the template of its report


KINDS = {
    "race": Parts("race.results:RaceSummary", "race.figures"),
    "window": Parts("race.window:WindowSummary", "race.window"),
    "kill": Parts("kill:KillSummary", "kill"),
    "fault": Parts("fault:FaultSummary", "fault"),
    "chaos": Parts("chaos.results:ChaosSummary", "chaos.figures"),
    "overhead": Parts("overhead:OverheadSummary", "overhead"),
    "load": Parts("load.results:LoadSummary", "load.figures"),
    "growth": Parts("growth:GrowthSummary", "growth"),
    "upgrade": Parts("upgrade:UpgradeSummary", "upgrade", "sections"),
    "conformance": Parts("conformance.results:ConformanceSummary", "conformance.tables", "tables"),
    "check": Parts("check.verdict:JudgedCheck", "check.tables", "tables", "check.html"),
}


def summary_type(kind: str) -> type[Summary[Any]]:
    if kind not in KINDS:
        raise UnreadableRun(f'This resumebench does not know the kind "{kind}".')
    found: type[Summary[Any]] = resolve_name(f"{__package__}.{KINDS[kind].summary}")
    return found


def figures_of(kind: str) -> Draw:
    draw: Draw = resolve_name(f"{__package__}.{KINDS[kind].figures}:sections")
    return draw


def terminal_tables_of(kind: str) -> Draw | None:
    _, module, name, _ = KINDS[kind]
    return resolve_name(f"{__package__}.{module}:{name}") if name else None
