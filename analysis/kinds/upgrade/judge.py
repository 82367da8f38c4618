"""Reads an upgrade: whether the parked run came through, and if not, whether anybody was told."""

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from resumebench.analysis import outcomes
from resumebench.analysis.history import Role, TrialHistory
from resumebench.analysis.labels import counted
from resumebench.analysis.outcomes import VIOLATIONS, Judgement, Outcome, gravest
from resumebench.analysis.reading import Key, Reading, Row, Summary

_LONGEST_ERROR = 160


@dataclass(frozen=True)
class UpgradeRow(Row):
    change, direction = Key[str](), Key[str]()
    failure: Literal["silent", "loud"] | None  # loud, if the caller got an error
    error: str | None
    emissions: list[int]


def first_error(trial: TrialHistory) -> str | None:
    """What the resuming release said, if it complained at all."""
    errors = [trial.measures.get("open_error")]
    errors += [call.error for call in trial.calls if call.status in ("failed", "refused")]
    return next((" ".join(error.split())[:_LONGEST_ERROR] for error in errors if error), None)


def judge(trial: TrialHistory) -> Judgement:
    if trial.void:
        return Judgement(Outcome.VOID, trial.void)
    error = first_error(trial)
    if "open_error" in trial.measures:
        return Judgement(Outcome.STRANDED, f"the store cannot be opened: {error}")
    found = gravest(outcomes.judge(trial), *_changed_fields(trial))
    if found.outcome not in VIOLATIONS:
        return found
    return Judgement(found.outcome, found.evidence + (f"; {error}" if error else "; no error"))


def _changed_fields(trial: TrialHistory) -> Iterator[Judgement]:
    parked = json.dumps(trial.measures.get("parked_fields"))
    for invoice in (emission.answer for emission in trial.emissions if emission.step == "invoice"):
        for name, due in trial.measures.get("due_fields", {}).items():
            seen = invoice.get(name) if isinstance(invoice, dict) else None
            told = f"{parked} was parked, and the payment saw {name} = {json.dumps(seen)}"
            if str(seen) != str(due):
                yield Judgement(Outcome.LOST, told)
            elif type(seen) is not type(due):
                yield Judgement(Outcome.PROPERTY_VIOLATED, f"{told}, which is not of its type")


def _row(cell: Row) -> UpgradeRow:
    errors = [first_error(trial) for trial in cell.valid if judge(trial).outcome in VIOLATIONS]
    return UpgradeRow(
        **vars(cell),
        failure=None if not errors else "loud" if all(errors) else "silent",
        error=next(filter(None, map(first_error, cell.valid)), None),
        emissions=[len(trial.approved_emissions()) for trial in cell.valid],
    )


def _conclusion(summary: Summary[UpgradeRow]) -> str:
    if not (cells := summary.measured):
        return ""
    loud, silent = (sum(cell.failure == how for cell in cells) for how in ("loud", "silent"))
    told = f"The parked run came through in {len(cells) - loud - silent} of "
    told += f"{counted(len(cells), 'case')}."
    if loud:
        told += f" {loud} failed with an error."
    if silent:
        changes = ", ".join(dict.fromkeys(c.change for c in cells if c.failure == "silent"))
        told += f" {silent} went wrong with no error at all (change: {changes})."
    return told


READING = Reading[UpgradeRow, Summary[UpgradeRow]](
    tested=lambda trial: bool(trial.calls_as(Role.RESUMER)),
    untested="the other release never tried to resume",
    judge=judge,
    row=_row,
    conclusion=_conclusion,
    columns={"failure": lambda cell: cell.failure or ""},
)
