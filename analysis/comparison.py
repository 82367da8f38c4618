"""Compares two runs, cell by cell, from their manifests and summaries alone."""

import json
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from resumebench.analysis import run
from resumebench.analysis.hardware import hardware_of
from resumebench.analysis.history import Record
from resumebench.analysis.labels import counted, settings_label
from resumebench.analysis.outcomes import Verdict
from resumebench.analysis.rates import rates_of
from resumebench.analysis.run import MANIFEST, Manifest, UnreadableRun, read_manifest
from resumebench.analysis.stats.intervals import difference
from resumebench.analysis.stats.latency import percentile_interval
from resumebench.analysis.summary import summarize
from resumebench.secrets import HIDDEN

_Row = Mapping[str, Any]  # of summary.json, whose keys and figures are found by name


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


_SHIFTS = {Verdict.VIOLATED: Shift.WORSE, Verdict.HELD: Shift.BETTER}
_METRICS = (
    Metric("p50_ms"),
    Metric("p99_ms"),
    Metric("p50_ratio", timed=False),
    Metric("throughput_ratio", higher_is_better=True, timed=False),
    Metric("achieved_per_s", higher_is_better=True),
    Metric("knee_per_s", higher_is_better=True),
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


@dataclass(frozen=True)
class RateChange:
    cell: str
    rate: str
    before: float
    after: float
    difference: float
    difference_ci: tuple[float, float]
    shift: Shift


@dataclass
class Comparison:
    name: str
    cells: int = 0  # in both runs
    verdicts: list[VerdictChange] = field(default_factory=list)
    rates: list[RateChange] = field(default_factory=list)
    figures: list[FigureChange] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)

    def shifts(self) -> list[Shift]:
        return [c.shift for changes in (self.verdicts, self.rates, self.figures) for c in changes]


class _StoredRow(Record, extra="allow"):
    verdict: Verdict


class _StoredSummary(Record):
    cells: list[_StoredRow]
    by_hardware: dict[str, list[_StoredRow]] = {}


class _Cell(NamedTuple):
    pooled: _Row
    by_hardware: dict[str, _Row]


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


def _cells_by(keys: Sequence[str], folder: Path, manifest: Manifest) -> dict[str, _Cell]:
    path = folder / "summary.json"
    if not path.exists() and (whole := run.read_run(folder)).history:  # as after an interrupted run
        stored = _StoredSummary.model_validate(summarize(whole).as_json())
    else:
        remedy = " `resumebench report` writes it again from the history."
        stored = run.read_record(path, _StoredSummary, "has no results", remedy)
    found = {}
    for place, row in enumerate({"evidence": "", **row.model_dump()} for row in stored.cells):
        parts = {name: rows[place].model_dump() for name, rows in stored.by_hardware.items()}
        ran: dict[str, _Row] = {name: part for name, part in parts.items() if part["trials"]}
        cell = _Cell(row, ran if parts else {_hardware(manifest): row})
        found[json.dumps([row.get(key) for key in keys])] = cell
    return found


def _compare_runs(name: str, before: Path, after: Path, tolerance: float) -> Comparison:
    old, new = read_manifest(before), read_manifest(after)
    if old.kind != new.kind:
        raise UnreadableRun(
            f'{before} is a run of kind "{old.kind}", and {after} of kind "{new.kind}". '
            "Compare runs of one kind."
        )
    # Cells are paired by the keys that vary within a run. One that is fixed in each, such as the
    # subject's version, may differ: that is often the point of comparing.
    varying = {*old.axes(), *new.axes()}
    keys = [key for key in {**old.first_cell(), **new.first_cell()} if key in varying]
    earlier, later = _cells_by(keys, before, old), _cells_by(keys, after, new)
    pairs = [(earlier[place], cell) for place, cell in later.items() if place in earlier]
    comparison = Comparison(name or new.name, len(pairs), notes=list(_differences(old, new, keys)))
    if len(pairs) < max(len(earlier), len(later)):
        comparison.notes.append(
            f"Cells left out: {len(earlier) - len(pairs):,} only in the first run, "
            f"{len(later) - len(pairs):,} only in the second."
        )
    same_hosts = [host.get("kind") for host in old.hosts] == [
        host.get("kind") for host in new.hosts
    ]
    unlike = apart = 0
    for first, second in pairs:
        was, now = first.pooled, second.pooled
        label = settings_label({key: now[key] for key in keys if key in now}) or "the one cell"
        if (then := was["verdict"]) != (verdict := now["verdict"]):
            shift = _SHIFTS.get(verdict, Shift.UNPROVEN if then == Verdict.HELD else Shift.UNJUDGED)
            comparison.verdicts.append(VerdictChange(label, then, verdict, now["evidence"], shift))
        alike = list(_on_the_same_hardware(label, first, second)) if same_hosts else []
        unlike += not alike and bool(was.get("trials") and now.get("trials"))
        apart += any(where != label for where, _, _ in alike)
        pooled = [(label, was, now)]
        for rows in alike or pooled if then == verdict == Verdict.VIOLATED else ():
            comparison.rates += _rate_changes(*rows, tolerance, bool(alike))
        for metric in _METRICS:
            for where, one, other in alike if alike and metric.timed else pooled:
                if _positive(one.get(metric.name)) and _positive(other.get(metric.name)):
                    judged = bool(alike) or not metric.timed
                    comparison.figures.append(_change(where, metric, one, other, tolerance, judged))
    if unlike:
        some = f" in {counted(unlike, 'cell')}" if apart else ""
        comparison.notes.append(
            f"The machines differ{some}, so times and rates are not judged. Ratios are."
        )
    if apart:
        comparison.notes.append(
            "Trials ran on several sorts of hardware. Times and rates are compared on each sort "
            "that both runs had."
        )
    return comparison


def _hardware(manifest: Manifest) -> str:
    """Of a run whose trials had the same."""
    known = {machine.hardware for machine in manifest.machines.values()}
    return "; ".join(sorted(known)) or hardware_of(manifest.hosts)


def _on_the_same_hardware(label: str, was: _Cell, now: _Cell) -> Iterator[tuple[str, _Row, _Row]]:
    several = len(was.by_hardware.keys() | now.by_hardware.keys()) > 1
    for name, row in was.by_hardware.items():
        if name in now.by_hardware:
            yield f"{label}, on {name}" if several else label, row, now.by_hardware[name]


def _differences(old: Manifest, new: Manifest, axes: Sequence[str]) -> Iterator[str]:
    was, now = old.first_cell(), new.first_cell()
    for key in was:
        # Each run has a salt of its own, so two digests say nothing of each other.
        is_sealed = HIDDEN in f"{was[key]} {now.get(key)}"
        if key not in axes and was[key] != now.get(key, was[key]) and not is_sealed:
            yield f"{key} was {was[key]}, and is {now[key]}."
    upgrades = {
        f"{package} {version} → {new.packages[environment][package]}": None
        for environment, versions in old.packages.items()
        for package, version in versions.items()
        if new.packages.get(environment, {}).get(package, version) != version
    }
    if upgrades:
        yield f"Packages changed: {', '.join(upgrades)}."


def _rate_changes(
    label: str, was: _Row, now: _Row, tolerance: float, judged: bool
) -> Iterator[RateChange]:
    """Those that moved. A rate may be 0, so it is judged by its difference, not by a ratio."""
    earlier, later = rates_of(was), rates_of(now)
    if was.get("racers") != now.get("racers"):  # of which saturation is a share
        earlier.pop("saturation", None)
    # Where every violation is a duplicate, two rates say one thing.
    moves = {(earlier[name], later[name]): name for name in earlier if name in later}
    for (before, after), name in moves.items():
        change, low, high = difference(before, after)
        if not change:
            continue
        most_up, most_down = tolerance * before.value, -tolerance * after.value
        if not judged:
            shift = Shift.UNJUDGED
        elif low > most_up or high < most_down:
            shift = Shift.WORSE if change > 0 else Shift.BETTER
        else:
            shift = Shift.SAME if most_down <= low and high <= most_up else Shift.UNCLEAR
        yield RateChange(label, name, before.value, after.value, change, (low, high), shift)


def _positive(value: Any) -> bool:
    return isinstance(value, int | float) and 0 < value < math.inf


def _change(
    label: str, metric: Metric, was: _Row, now: _Row, tolerance: float, judged: bool
) -> FigureChange:
    before, after = was[metric.name], now[metric.name]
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


def _reach(cell: _Row, metric: Metric) -> float:
    """Half the width of a figure's interval, in logarithms. Infinite if it has none."""
    trials = [np.array([value]) for value in cell.get(metric.by_trial) or ()]
    match cell.get(f"{metric.name}_ci") or percentile_interval(trials, 50):
        case [low, high] if _positive(low) and _positive(high):
            return math.log(high / low) / 2
    return math.inf
