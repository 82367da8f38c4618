"""How a kind of experiment is read, and what that gives: a row for each cell, and a summary."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import MISSING, dataclass, field, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, Generic, TypeVar, cast

from pydantic_core import to_jsonable_python

from resumebench.analysis import outcomes
from resumebench.analysis.history import TrialHistory, group_by
from resumebench.analysis.outcomes import Outcome, Verdict
from resumebench.analysis.run import FORMAT, Run

T = TypeVar("T")
R = TypeVar("R", bound="Row", covariant=True)
S = TypeVar("S", bound="Summary[Row]")


class Key(Generic[T]):
    """A key of the scenario, as a typed attribute of a row."""

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, row: "Row", owner: type) -> T:
        return cast(T, row.keys[self._name])


@dataclass(frozen=True)
class Row:
    """The results of one cell. A kind adds its fields in a subclass, and they are written under
    their names. Those with a default need several cells, so `Reading.across` sets them."""

    subject, backend, gate, node_ms = Key[str](), Key[str](), Key[str](), Key[float]()
    number: int
    keys: Mapping[str, Any]
    recorded: Sequence[TrialHistory] = field(repr=False)
    valid: Sequence[TrialHistory] = field(repr=False)  # neither void nor unsupported
    outcomes: Counter[Outcome]  # gravest first
    verdict: Verdict
    evidence: str
    sample_trial: str | None  # the one most worth looking at
    tested_trials: int
    violation_rate_ci: tuple[float, float] | None
    replaced_void_trials: int

    @property
    def trials(self) -> int:
        return self.outcomes.total()

    @property
    def worst(self) -> Outcome:
        """The gravest outcome that counts."""
        return next((found for found in self.outcomes if found != Outcome.VOID), Outcome.VOID)

    def as_json(self, blanks: Mapping[str, Any]) -> dict[str, Any]:
        """A field that is a record is spread out: `p50.ms` is written as `p50_ms`."""
        written = {"cell": self.number, **self.keys, "trials": self.trials}
        written["outcomes"] = {outcome.value: count for outcome, count in self.outcomes.items()}
        written |= {"verdict": self.verdict.value, "evidence": self.evidence}
        written |= {"sample_trial": self.sample_trial, "tested_trials": self.tested_trials}
        written |= {"violation_rate_ci": self.violation_rate_ci, **({} if self.valid else blanks)}
        last = {"replaced_void_trials": self.replaced_void_trials}
        for own in fields(self)[len(fields(Row)) :]:
            plain = to_jsonable_python(value := getattr(self, own.name))
            parts = {f"_{k}": v for k, v in plain.items()} if is_dataclass(value) else {"": plain}
            place = written if own.default is MISSING else last
            place |= {own.name + suffix: part for suffix, part in parts.items()}
        return written | last


@dataclass(frozen=True)
class Summary(Generic[R]):
    """The results of a run. A kind adds what is of the whole run, such as fits, in a subclass."""

    run: Run = field(repr=False)
    reading: "Reading[Any, Any]" = field(repr=False)
    axes: list[str]  # the keys that differ between cells
    cells: Sequence[Row]
    warnings: list[str]

    @property
    def detailed(self) -> list[R]:
        """The cells with the kind's own fields: all of them, unless the kind has `blanks`."""
        return [cast(R, cell) for cell in self.cells if type(cell) is not Row]

    @property
    def measured(self) -> list[R]:
        return [cell for cell in self.detailed if cell.valid]

    @property
    def conclusion(self) -> str:
        return self.reading.conclusion(self) or "No trial gave a result."

    def axes_but(self, *keys: str) -> list[str]:
        return [key for key in self.axes if key not in keys]

    def columns_of(self, cell: Row) -> list[str]:
        return [show(cell) if cell.valid else "" for show in self.reading.columns.values()]

    def amended(self: S, changed: Iterable[Row]) -> S:
        by_number = {cell.number: cell for cell in changed}
        return replace(self, cells=[by_number.get(cell.number, cell) for cell in self.cells])

    def as_json(self) -> dict[str, Any]:
        """What summary.json holds. Users read it, so its fields never change."""
        manifest, own = self.run.manifest, fields(self)[len(fields(Summary)) :]
        return {
            "format": FORMAT,
            **{name: getattr(manifest, name) for name in ("kind", "name", "reps", "seed")},
            "keys": list(manifest.first_cell()),
            "axes": self.axes,
            "cells": [cell.as_json(self.reading.blanks) for cell in self.cells],
            "warnings": self.warnings,
            **{part.name: to_jsonable_python(getattr(self, part.name)) for part in own},
            "finding": self.conclusion,
        }


@dataclass(frozen=True)
class Reading(Generic[R, S]):
    # Whether a trial put the subject to the test. `held` needs one that did.
    tested: Callable[[TrialHistory], bool]
    untested: str  # what an inconclusive cell lacked, when none did
    row: Callable[[Row], R]  # adds the kind's own fields
    conclusion: Callable[[S], str]  # the result in a plain sentence or two
    columns: Mapping[str, Callable[[R], str]]  # by title, for the terminal and the report
    judge: Callable[[TrialHistory], outcomes.Judgement] = outcomes.judge
    across: Callable[[Summary[R]], S] | None = None  # adds what needs several cells
    warnings: Callable[[S], Iterable[str]] = lambda summary: ()
    # If `row` needs a valid trial: what is written for a cell that has none.
    blanks: Mapping[str, Any] = field(default_factory=dict)
    as_shown: Callable[[TrialHistory], TrialHistory] = lambda trial: trial  # in a timeline
    # What the terminal prints after the conclusion, given the run folder.
    afterword: Callable[[S, Path], Iterable[str]] = lambda summary, folder: ()
    continuable: bool = True  # whether `--continue` can complete a run of it


def grouped(cells: Iterable[R], keys: Sequence[str]) -> dict[tuple[Any, ...], list[R]]:
    return group_by(cells, lambda cell: tuple(cell.keys[key] for key in keys))


def count(cells: Iterable[Row], *wanted: Outcome) -> int:
    return sum(cell.outcomes[outcome] for cell in cells for outcome in wanted)


def with_verdict(cells: Iterable[R], *wanted: Verdict) -> list[R]:
    return [cell for cell in cells if cell.verdict in wanted]
