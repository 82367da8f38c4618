"""What a claim of the paper is made of, and how a run is set against one."""

import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from resumebench.analysis.results import R, Summary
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
    # It gets the experiment's summary, the published tables, the summaries of `also`, and `given`.
    # Its docstring, filled in from `given`, is the rule that the report shows.
    measure: Callable[..., Measured]
    published: str = ""
    where: str = ""  # the section or the table of the paper
    row: str = ""  # or else its name in further.csv, which has both
    also: tuple[str, ...] = ()
    given: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Assessment:
    """One claim, as claims.json has it."""

    experiment: str
    claim: str
    published: str
    measured: str
    result: Literal["reproduced", "differs", "not run"]
    rule: str
    note: str
    where: str

    @property
    def cited(self) -> str:
        return f"{self.claim} ({self.where})" if self.where else self.claim


def assess(
    claims: Iterable[Claim],
    published: Published,
    results: Mapping[str, object],
    missing: Mapping[str, str],
) -> Iterator[Assessment]:
    """`results` are summaries and model checks. `missing` says why one is absent or partial. A
    folder has the tables of the release that made it, so a claim that they lack is left out."""
    rows = {
        "": {"published": "", "where": ""},
        **{r["name"]: r for r in published.get("further", ())},
    }
    for claim in (claim for claim in claims if claim.row in rows):
        names, row = (claim.experiment, *claim.also), rows[claim.row]
        note = next((missing[n] for n in names if n in missing), "some of its cells have no result")
        shown, alike = "", None
        try:
            if results.keys() >= set(names):
                own, *others = (results[name] for name in names)
                shown, alike, note = claim.measure(own, published, *others, **claim.given)
        except Incomplete as lack:
            note = str(lack) or note
        yield Assessment(
            claim.experiment,
            claim.text,
            claim.published or row["published"],
            shown,
            "not run" if alike is None else "reproduced" if alike else "differs",
            " ".join(str(inspect.getdoc(claim.measure)).split()).format(**claim.given),
            note.strip(),
            claim.where if claim.published else row["where"],
        )


def row_of(published: Published, table: str, **keys: str) -> dict[str, str]:
    """The `figures` of a row, such as "least=3 most=6", are given as columns of their own."""
    row = next(row for row in published[table] if keys.items() <= row.items())
    return row | dict(pair.split("=") for pair in row.get("figures", "").split())


def first(cells: Iterable[R]) -> R:
    for cell in cells:
        return cell
    raise Incomplete


def cells_of(summary: Summary[R], **keys: object) -> list[R]:
    wanted = [cell for cell in summary.cells if keys.items() <= cell.keys.items()]
    if not wanted or not all(cell.valid for cell in wanted):
        raise Incomplete
    return [cell for cell in summary.measured if keys.items() <= cell.keys.items()]
