"""A run's results as tidy tables: a row for each observation, and one plain value in each field."""

import json
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import pandas as pd

from resumebench.analysis.hardware import ran_on
from resumebench.analysis.history import TrialHistory
from resumebench.analysis.outcomes import VIOLATIONS, Outcome, Verdict
from resumebench.analysis.results import Row, Summary


class _Trial(NamedTuple):
    trial: str
    rep: int
    outcome: str
    tested: bool
    evidence: str
    emissions: int
    applied: int
    most_per_effect: int
    refused_calls: int
    failed_calls: int
    faults_landed: int
    duration_ms: float
    machine: str
    hardware: str


class _Emission(NamedTuple):
    trial: str
    rep: int
    outcome: str
    run: str
    branch: str
    step: str
    item: str
    answer: str
    idempotency_key: str | None
    applied: bool
    worker: str
    host: str
    at_ms: float
    hardware: str


def cells(summary: Summary[Row]) -> pd.DataFrame:
    written, columns = summary.as_json()["cells"], dict[str, list[Any]]()
    keys = {key for cell in summary.cells for key in cell.keys}
    for name in dict.fromkeys(name for cell in written for name in cell):
        values = [cell.get(name) for cell in written]
        columns |= {name: list(map(_plain, values))} if name in keys else _spread(name, values)
    return pd.DataFrame({name: _series(values) for name, values in columns.items()})


def trials(summary: Summary[Row]) -> pd.DataFrame:
    return _beside_keys(summary, _Trial._fields, _trials(summary))


def emissions(summary: Summary[Row]) -> pd.DataFrame:
    return _beside_keys(summary, _Emission._fields, _emissions(summary))


def _trials(summary: Summary[Row]) -> Iterator[tuple[Row, _Trial]]:
    for cell in summary.cells:
        valid = {trial.id for trial in cell.valid}
        for trial in cell.recorded:
            outcome, applied = _outcome(cell, trial), trial.applied_per_effect()
            record = _Trial(
                trial=trial.id,
                rep=trial.rep,
                outcome=outcome,
                tested=trial.id in valid and (outcome in VIOLATIONS or bool(summary.tested(trial))),
                evidence=trial.unsupported or cell.judged[trial.id][0].evidence,
                emissions=len(trial.emissions),
                applied=applied.total(),
                most_per_effect=max(applied.values(), default=0),
                refused_calls=sum(call.status == "refused" for call in trial.calls),
                failed_calls=sum(call.status == "failed" for call in trial.calls),
                faults_landed=len(trial.faults),
                duration_ms=trial.duration_ns / 1e6,
                machine=trial.machine,
                hardware=ran_on(summary.run.manifest, trial),
            )
            yield cell, record


def _emissions(summary: Summary[Row]) -> Iterator[tuple[Row, _Emission]]:
    for cell in summary.cells:
        for trial in cell.recorded:
            hardware = ran_on(summary.run.manifest, trial)
            for fired in trial.emissions:
                record = _Emission(
                    trial.id,
                    trial.rep,
                    _outcome(cell, trial),
                    *fired.effect,
                    answer=json.dumps(fired.answer),
                    idempotency_key=fired.key,
                    applied=fired.applied,
                    worker=fired.worker,
                    host=fired.host,
                    at_ms=fired.at_ns / 1e6,
                    hardware=hardware,
                )
                yield cell, record


def _outcome(cell: Row, trial: TrialHistory) -> str:
    return str(Verdict.UNSUPPORTED if trial.unsupported else cell.judged[trial.id][0].outcome)


def _beside_keys(
    summary: Summary[Row], names: Sequence[str], rows: Iterable[tuple[Row, Sequence[Any]]]
) -> pd.DataFrame:
    """Each row starts with its cell's number and keys, so that grouping needs no join."""
    manifest, own = summary.run.manifest, {name: list[Any]() for name in ("cell", *names)}
    for cell, row in rows:
        for column, value in zip(own.values(), (cell.number, *row), strict=True):
            column.append(sys.intern(value) if type(value) is str else value)  # most of it repeats
    settings = [manifest.keys_of(number) for number in range(len(manifest.cells))]
    columns = {"cell": _series(own.pop("cell"))}
    places, numbers = pd.factorize(columns["cell"])
    for key in dict.fromkeys(key for keys in settings for key in keys):
        values = _series([_plain(settings[number].get(key)) for number in numbers])
        # A user's gate may name a key of its own like one of our columns.
        columns[f"key_{key}" if key in ("cell", *names) else key] = values.take(places).reset_index(
            drop=True
        )
    return pd.DataFrame(columns | {name: _series(own.pop(name)) for name in names}, copy=False)


def _spread(name: str, values: Sequence[Any]) -> dict[str, list[Any]]:
    """The columns for one field of summary.json, from its value in each cell."""
    given = [value for value in values if value is not None]
    if name.endswith("_ci"):
        ends = enumerate(("low", "high"))
        return {f"{name}_{end}": [v[n] if v else None for v in values] for n, end in ends}
    if any(isinstance(value, dict) for value in given):
        counts = _all_of(int, (part for value in given for part in value.values()))
        parts = Outcome if name.endswith("outcomes") else {p: 0 for value in given for p in value}
        absent = 0 if counts else None
        return {
            f"{name}_{part}": [None if v is None else _plain(v.get(part, absent)) for v in values]
            for part in parts
        }
    if not any(isinstance(value, list) for value in given):
        return {name: list(values)}
    if any(given) and _all_of(str, (item for value in given for item in value)):
        return {name: [None if value is None else ", ".join(value) for value in values]}
    return {}  # samples and curves do not fit in a cell's row


def _all_of(sort: type, values: Iterable[Any]) -> bool:
    return all(isinstance(value, sort) for value in values)


def _plain(value: Any) -> Any:
    return json.dumps(value) if isinstance(value, list | tuple | dict) else value


def _series(values: list[Any]) -> "pd.Series[Any]":
    """Left to itself, pandas makes objects of a column that is all missing, or of flags."""
    given = [value for value in values if value is not None]
    if values and not given:
        return pd.Series(values, dtype=float)
    flags = len(given) < len(values) and _all_of(bool, given)
    return pd.Series(values, dtype="boolean") if flags else pd.Series(values)
