"""What a claim is made of."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from resumebench.analysis.results import R, Summary
from resumebench.analysis.run import Published


class Measured(NamedTuple):
    measured: str
    reproduced: bool
    note: str = ""


# Given the experiment's summary, the published tables, and the summary of each of `also`.
Measure = Callable[..., Measured]


class Incomplete(Exception):
    """The run lacks a cell that the claim is about. A message, if given, says why."""


@dataclass(frozen=True)
class Claim:
    experiment: str
    text: str
    rule: str
    published: str
    measure: Measure
    where: str = ""  # the section or the table of the paper
    also: tuple[str, ...] = ()


def further(
    published: Published, name: str, experiment: str, text: str, rule: str, measure: Measure
) -> Iterator[Claim]:
    """The claim of a row of further.csv, which has the results without a table of their own. A
    folder has the tables of the release that made it, and so its claims."""
    for row in published.get("further", ()):
        if row["name"] == name:
            yield Claim(experiment, text, rule, row["published"], measure, row["where"])


def figures_of(published: Published, name: str) -> dict[str, str]:
    pairs = row_of(published, "further", name=name)["figures"].split()
    return dict(pair.split("=") for pair in pairs)


def row_of(published: Published, table: str, **keys: str) -> Mapping[str, str]:
    return next(row for row in published[table] if keys.items() <= row.items())


def cells_of(summary: Summary[R], **keys: object) -> list[R]:
    wanted = [cell for cell in summary.cells if keys.items() <= cell.keys.items()]
    if not wanted or not all(cell.valid for cell in wanted):
        raise Incomplete
    return [cell for cell in summary.measured if keys.items() <= cell.keys.items()]
