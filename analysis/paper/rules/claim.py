"""What a claim is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from resumebench.analysis.reading import R, Summary
from resumebench.analysis.run import Published


class Measured(NamedTuple):
    measured: str
    reproduced: bool
    note: str = ""


class Incomplete(Exception):
    """The run lacks a cell that the claim is about. A message, if given, says why."""


@dataclass(frozen=True)
class Claim:
    experiment: str
    text: str
    rule: str
    published: str
    # Given the experiment's summary, the published tables, and the summary of each of `also`.
    measure: Callable[..., Measured]
    where: str = ""  # the section or the table of the paper
    also: tuple[str, ...] = ()


class Further(NamedTuple):
    """A row of further.csv: a result that has no table of its own."""

    where: str
    published: str
    figures: Mapping[str, str]

    def claim(
        self, experiment: str, text: str, rule: str, measure: Callable[..., Measured], *also: str
    ) -> Claim:
        return Claim(experiment, text, rule, self.published, measure, self.where, also)


def is_current(published: Published) -> bool:
    """A folder has the tables of the release that made it, and the first releases had fewer."""
    return "further" in published


def further(published: Published, name: str) -> Further:
    row = row_of(published, "further", name=name)
    figures = dict(pair.split("=") for pair in row["figures"].split())
    return Further(row["where"], row["published"], figures)


def row_of(published: Published, table: str, **keys: str) -> Mapping[str, str]:
    return next(row for row in published[table] if keys.items() <= row.items())


def cells_of(summary: Summary[R], **keys: object) -> list[R]:
    wanted = [cell for cell in summary.cells if keys.items() <= cell.keys.items()]
    if not wanted or not all(cell.valid for cell in wanted):
        raise Incomplete
    return [cell for cell in summary.measured if keys.items() <= cell.keys.items()]
