"""Compares two runs, cell by cell, from their manifests and summaries alone."""

import json
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any

import numpy as np
from pydantic import ValidationError

from resumebench.analysis import run
from resumebench.analysis.history import Record
from resumebench.analysis.labels import settings_label
from resumebench.analysis.outcomes import Verdict
from resumebench.analysis.run import MANIFEST, Manifest, UnreadableRun, read_manifest
from resumebench.analysis.stats.latency import percentile_interval

SUMMARY = "summary.json"
_MACHINE_FACTS = ("kind", "processor", "cores")


class Shift(StrEnum):
    WORSE = "worse"
    UNPROVEN = "unproven"  # it held, and now there is no evidence either way
    BETTER = "better"
    SAME = "same"
    UNCLEAR = "unclear"  # the figure moved, but its interval is too wide to tell
    UNJUDGED = "unjudged"


@dataclass(frozen=True)
class Metric:
    name: str
    higher_is_better: bool = False
    timed: bool = True  # so it differs between machines
    exact: bool = False  # so it needs no interval
    by_trial: str = ""  # the field with its value in each trial, if the summary has no interval


_METRICS = (
    Metric("p50_ms"),
    Metric("p99_ms"),
    Metric("p50_ratio", timed=False),
    Metric("achieved_per_s", higher_is_better=True),
    Metric("window_ms", by_trial="windows_ms"),
    Metric("step_p50_ms"),
    Metric("stored_bytes", timed=False, exact=True),
)


@dataclass(frozen=True)
class VerdictChange:
    cell: str
    before: Verdict
    after: Verdict
    evidence: str
    shift: Shift


@dataclass(frozen=True)
class FigureChange:
    cell: str
    figure: str
    before: float
    after: float
    ratio: float
    ratio_ci: tuple[float, float] | None
    shift: Shift


@dataclass
class Comparison:
    name: str
    cells: int = 0  # in both runs
    verdicts: list[VerdictChange] = field(default_factory=list)
    figures: list[FigureChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def shifts(self) -> list[Shift]:
        return [change.shift for change in self.verdicts] + [c.shift for c in self.figures]


class _StoredRow(Record, extra="allow"):
    """A row of summary.json, whose keys and figures are found by name."""

    verdict: Verdict
    evidence: str = ""

    def get(self, name: str) -> Any:
        return (self.model_extra or {}).get(name)


class _StoredSummary(Record):
    cells: list[_StoredRow]


def compare_folders(before: Path, after: Path, tolerance: float) -> list[Comparison]:
    """Two run folders, or two folders of run folders, which are paired by name."""
    earlier, later = _runs_in(before), _runs_in(after)
    if (before / MANIFEST).exists() and (after / MANIFEST).exists():
        pairs = {"": (before, after)}
    else:
        pairs = {name: (earlier[name], later[name]) for name in earlier if name in later}
    if not pairs:
        raise UnreadableRun(
            f"The two have no experiment in common: {before} has {', '.join(earlier)}, and "
            f"{after} has {', '.join(later)}."
        )
    comparisons = [_compare_runs(name, *pair, tolerance) for name, pair in pairs.items()]
    if not any(comparison.cells for comparison in comparisons):
        raise UnreadableRun(f"{before} and {after} have no cell in common.")
    if "" not in pairs:
        for runs, which in ((earlier, "first"), (later, "second")):
            alone = [name for name in runs if name not in pairs]
            comparisons += [Comparison(n, notes=[f"Only the {which} has it."]) for n in alone]
    return comparisons


def _runs_in(folder: Path) -> dict[str, Path]:
    below = {path.parent.name: path.parent for path in sorted(folder.glob(f"*/{MANIFEST}"))}
    if below and not (folder / MANIFEST).exists():
        return below
    return {read_manifest(folder).name: folder}


def _read_rows(folder: Path) -> list[_StoredRow]:
    path = folder / SUMMARY
    recorded = any((folder / name).exists() for name in (run.HISTORY, run.PACKED_HISTORY))
    if recorded and not path.exists():  # as after an interrupted run
        from resumebench.analysis.summary import summarize

        return _StoredSummary.model_validate(summarize(run.read_run(folder)).as_json()).cells
    try:
        return _StoredSummary.model_validate_json(path.read_bytes()).cells
    except OSError as error:
        raise UnreadableRun(f"Cannot read {path} ({error.strerror}).") from None
    except ValidationError as error:
        raise UnreadableRun(
            f"{path} is damaged: {error.errors()[0]['msg']}. "
            "`resumebench report` writes it again from the history."
        ) from None


def _compare_runs(name: str, before: Path, after: Path, tolerance: float) -> Comparison:
    old, new = read_manifest(before), read_manifest(after)
    if old.kind != new.kind:
        raise UnreadableRun(
            f'{before} is a run of kind "{old.kind}", and {after} of kind "{new.kind}". '
            "Compare runs of one kind."
        )
    keys = _axes(old, new)
    earlier, later = (_by_keys(_read_rows(folder), keys) for folder in (before, after))
    shared = [place for place in later if place in earlier]
    comparison = Comparison(name or new.name, len(shared), notes=list(_differences(old, new, keys)))
    if len(shared) < max(len(earlier), len(later)):
        comparison.notes.append(
            f"Cells left out: {len(earlier) - len(shared):,} only in the first run, "
            f"{len(later) - len(shared):,} only in the second."
        )
    for place in shared:
        was, now = earlier[place], later[place]
        own = {key: now.get(key) for key in keys if key in now.model_fields_set}
        label = settings_label(own) or "the one cell"
        if was.verdict != now.verdict:
            both = was.verdict, now.verdict
            comparison.verdicts.append(VerdictChange(label, *both, now.evidence, _shift(*both)))
        for metric in _METRICS:
            if _positive(was.get(metric.name)) and _positive(now.get(metric.name)):
                judged = not metric.timed or _machines(old) == _machines(new)
                comparison.figures.append(_change(label, metric, was, now, tolerance, judged))
    return comparison


def _axes(old: Manifest, new: Manifest) -> list[str]:
    """Cells are paired by the keys that vary within a run. One that is fixed in each, such as the
    subject's version, may differ: that is often the point of comparing."""
    varying = {*old.axes(), *new.axes()}
    return [key for key in {**old.first_cell(), **new.first_cell()} if key in varying]


def _by_keys(rows: Sequence[_StoredRow], keys: Sequence[str]) -> dict[str, _StoredRow]:
    return {json.dumps([row.get(key) for key in keys]): row for row in rows}


def _machines(manifest: Manifest) -> list[list[Any]]:
    return [[host.get(fact) for fact in _MACHINE_FACTS] for host in manifest.hosts]


def _differences(old: Manifest, new: Manifest, axes: Sequence[str]) -> Iterator[str]:
    was, now = old.first_cell(), new.first_cell()
    for key in was:
        if key not in axes and was[key] != now.get(key, was[key]):
            yield f"{key} was {was[key]}, and is {now[key]}."
    upgrades = {
        f"{package} {version} → {new.packages[environment][package]}": None
        for environment, versions in old.packages.items()
        for package, version in versions.items()
        if new.packages.get(environment, {}).get(package, version) != version
    }
    if upgrades:
        yield f"Packages changed: {', '.join(upgrades)}."
    if _machines(old) != _machines(new):
        yield "The machines differ, so times and rates are not judged. Ratios are."


def _shift(before: Verdict, after: Verdict) -> Shift:
    if after == Verdict.VIOLATED:
        return Shift.WORSE
    if after == Verdict.HELD:
        return Shift.BETTER
    return Shift.UNPROVEN if before == Verdict.HELD else Shift.UNJUDGED


def _positive(value: Any) -> bool:
    return isinstance(value, int | float) and 0 < value < math.inf


def _change(
    label: str, metric: Metric, was: _StoredRow, now: _StoredRow, tolerance: float, judged: bool
) -> FigureChange:
    before, after = was.get(metric.name), now.get(metric.name)
    ratio = after / before
    reaches = [0.0] if metric.exact else [_reach(cell, metric) for cell in (was, now)]
    if math.inf in reaches:
        return FigureChange(label, metric.name, before, after, ratio, None, Shift.UNJUDGED)
    # The runs are independent, so the errors of their logarithms add in quadrature.
    reach = math.exp(math.hypot(*reaches))
    low, high = ratio / reach, ratio * reach
    rose, fell = low > 1 + tolerance, high < 1 / (1 + tolerance)
    if not judged:
        shift = Shift.UNJUDGED
    elif rose or fell:
        shift = Shift.BETTER if rose == metric.higher_is_better else Shift.WORSE
    else:
        shift = Shift.SAME if max(high, 1 / low) <= 1 + tolerance else Shift.UNCLEAR
    return FigureChange(label, metric.name, before, after, ratio, (low, high), shift)


def _reach(cell: _StoredRow, metric: Metric) -> float:
    """Half the width of a figure's interval, in logarithms. Infinite if it has none."""
    trials = [np.array([value]) for value in cell.get(metric.by_trial) or ()]
    match cell.get(f"{metric.name}_ci") or percentile_interval(trials, 50):
        case [low, high] if _positive(low) and _positive(high):
            return math.log(high / low) / 2
    return math.inf
