"""Runs a scenario into a run folder: set up, try each arm, run the trials, derive."""

import hashlib
import importlib.metadata
import itertools
import os
import platform
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.kinds.table import summary_type
from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.outputs import write_summary
from resumebench.analysis.results import Row, Summary
from resumebench.analysis.run import Manifest, read_history, read_run
from resumebench.analysis.summary import summarize
from resumebench.errors import BadInput, HostLost
from resumebench.hosts.backends import backend_named
from resumebench.hosts.fleet import Listed
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.kinds.kind import TrialResult, run_trial
from resumebench.orchestrator.kinds.table import kind_named
from resumebench.orchestrator.lab.lab import Lab, open_lab
from resumebench.orchestrator.plan.preflight import preflight
from resumebench.orchestrator.plan.scenario import Scenario
from resumebench.orchestrator.plan.slots import (
    Slot,
    by_company,
    overlapping,
    plan,
    side_by_side,
    with_second_tries,
)
from resumebench.orchestrator.programs.cell import Cell
from resumebench.orchestrator.run import late_effects
from resumebench.orchestrator.run.folder import (
    RunFolder,
    choose_folder,
    copy_published,
    judging,
    open_run_folder,
    writing,
)

_MOST_STRAYS = 100
_FAILURES_PER_CELL = 2  # in a row, after which the cell's other trials would only fail too


class Watcher:
    """Is told of a run's progress. This one shows nothing."""

    def status(self, text: str) -> None:
        """What set-up is doing."""

    def planned(self, expected_ms: Sequence[float]) -> None:
        """The trials still to run, by how long each should take."""

    def finished(self, expected_ms: float) -> None:
        """One of them is over, or has been given up."""


@dataclass(frozen=True)
class Settings:
    out: Path | None = None
    hosts: Sequence[Listed] = (LocalHost(),)
    dsn: str | None = field(default=None, repr=False)
    continuing: bool = False
    serial: bool = False
    allow_hosts: Sequence[str] = ()


@dataclass(frozen=True)
class Result:
    folder: Path
    summary: Summary[Row]
    failures: tuple[str, ...] = ()  # how the instrument failed, if it did


def run_scenario(scenario: Scenario, settings: Settings, watcher: Watcher | None = None) -> Result:
    watcher = watcher or Watcher()
    path, failures = record(scenario, settings, watcher)
    watcher.status("writing the report")
    return Result(path, derive(path), failures)


def derive(folder: Path) -> Summary[Row]:
    """Make the summary, the table, the figures and the report from the history."""
    from resumebench.analysis.report.pages import write_report

    summary = summarize(read_run(folder))
    with writing(folder):
        write_summary(folder, summary)
        write_report(folder, summary)
    return summary


def record(
    scenario: Scenario, settings: Settings, watcher: Watcher
) -> tuple[Path, tuple[str, ...]]:
    """Run the trials that the folder lacks. Returns it, and how the instrument failed."""
    if settings.dsn and any(cell.backend == "postgres" for cell in scenario.cells):
        from resumebench.hosts.backends.postgres import parse_dsn

        parse_dsn(settings.dsn)
    elif settings.dsn and not any(backend_named(cell.backend).file for cell in scenario.cells):
        raise BadInput("--dsn is given, but no cell uses it. Add --set backend=postgres.")
    wanted = manifest_of(scenario)
    path = choose_folder(settings.out, wanted, settings.continuing)
    with (
        open_run_folder(path, wanted, settings.continuing) as folder,
        open_lab(settings.hosts, path / "logs", settings.dsn, watcher.status) as lab,
    ):
        lab.allow_hosts = settings.allow_hosts
        cells = _prepare(scenario, lab, folder)
        folder.amend(reps=scenario.reps)  # only now, so that a refusal leaves a whole run whole
        copy_published(kind_named(scenario.kind).cites, path)
        try:
            failures = _run_all(scenario, cells, lab, folder, settings, watcher)
        finally:
            _note_setting(lab, folder)
        if strays := folder.manifest.strays:
            failures += _account_for(strays, cells[0], folder)
    return path, tuple(dict.fromkeys([*folder.manifest.failed.values(), *failures]))


def _account_for(strays: Sequence[str], cell: Cell, folder: RunFolder) -> list[str]:
    """In the check of a service they leave probes inconclusive. Elsewhere they fail the run."""
    failure = f"{strays[0]} fired when no trial was under way to count it."
    if "workers" in cell.arm().abilities:
        return [failure]
    if folder.manifest.kind != "check" or not (history := read_history(folder.path)):
        return [f"{failure} {late_effects.RAISE_IT}"]
    for trial in late_effects.unjudged(strays, history):
        folder.append(trial)
    folder.amend(strays=[])  # or they would cast doubt on every probe
    return []


def manifest_of(scenario: Scenario) -> Manifest:
    arms = {(cell.program, cell.gate, cell.backend): cell for cell in scenario.cells}
    files = {file for cell in arms.values() for file in cell.files() if os.access(file, os.R_OK)}
    return Manifest(
        name=scenario.name,
        kind=scenario.kind,
        reps=scenario.reps,
        seed=scenario.seed,
        scenario=scenario.values(),
        files={
            os.path.relpath(f): hashlib.sha256(f.read_bytes()).hexdigest() for f in sorted(files)
        },
        gate_keys=list({key: 0 for cell in scenario.cells for key, _ in cell.gate_keys}),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        tool={
            "resumebench": importlib.metadata.version("resumebench"),
            "python": platform.python_version(),
        },
    )


def _prepare(scenario: Scenario, lab: Lab, folder: RunFolder) -> list[Cell]:
    """Settle which cells there are, and which of them cannot run."""
    kind = kind_named(scenario.kind)
    if folder.manifest.cells:
        with judging(folder.path):
            cells = [kind.cell(**keys) for keys in folder.manifest.cells]
            summarize(read_run(folder.path))  # so that damage is found before more is added
    else:
        cells = list(kind.expand(scenario.cells, lab))
        folder.amend(cells=[cell.as_keys() for cell in cells])
    unsupported, failed = preflight(cells, lab)
    folder.amend(unsupported=unsupported, failed=failed)
    _note_setting(lab, folder)
    return cells


def _note_setting(lab: Lab, folder: RunFolder) -> None:
    manifest = folder.manifest
    for name, versions in lab.templates.packages.items():
        before = manifest.packages.get(name, versions)
        for package in sorted((before.keys() & versions.keys()) - {"resumebench"}):
            if before[package] != versions[package]:
                raise BadInput(
                    f"{folder.path} was begun with {package} {before[package]}, and now there is "
                    f"{versions[package]}. Start a new run, so that versions are not mixed."
                )
    backends = {name: backend.describe() for name, backend in lab.backends.items()}
    hosts: dict[str, Any] = {h["name"]: h for h in [*manifest.hosts, *lab.fleet.describe()]}
    folder.amend(
        strays=list(dict.fromkeys([*manifest.strays, *lab.ledger.strays]))[:_MOST_STRAYS],
        hosts=list(hosts.values()),
        backends={**manifest.backends, **backends},
        packages={**manifest.packages, **lab.templates.packages},
    )


def _keep(scenario: Scenario, cell: Cell, trial: TrialHistory, lab: Lab, folder: RunFolder) -> None:
    latest = trial
    try:
        for refined in kind_named(scenario.kind).refine(cell, trial, lab, folder.path):
            latest = refined
    finally:
        folder.append(latest)


def _run_all(
    scenario: Scenario,
    cells: Sequence[Cell],
    lab: Lab,
    folder: RunFolder,
    settings: Settings,
    watcher: Watcher,
) -> list[str]:
    protocol = kind_named(scenario.kind).protocol
    history = read_history(folder.path)
    judge = summary_type(scenario.kind).judge
    done = {(t.cell, t.rep) for t in history if t.unsupported or judge(t).outcome != Outcome.VOID}
    given_up = {*folder.manifest.unsupported, *folder.manifest.failed}
    given_up |= {trial.cell for trial in history if trial.unsupported}
    slots = [
        slot
        for slot in plan(cells, scenario.reps, scenario.seed)
        if slot.index not in given_up and (slot.index, slot.rep) not in done
    ]
    watcher.planned([slot.expected_ms() for slot in slots])

    def wanted(slot: Slot) -> bool:
        if slot.index in given_up:
            watcher.finished(slot.expected_ms())
        return slot.index not in given_up

    def run(slot: Slot, shared: bool = False) -> TrialResult:
        return run_trial(lab, protocol, slot.cell, slot.index, slot.rep, scenario.seed, shared)

    def again(slot: Slot, first: TrialResult) -> TrialResult:
        folder.append(first.history)
        return run(slot)

    alone, untimed, sleepers = (slots, [], []) if settings.serial else by_company(slots)
    cores = min(connection.facts["cores"] for connection in lab.fleet.connections)
    failures: dict[int, str] = {}
    failures_in_a_row: Counter[int] = Counter()
    in_company = itertools.chain(
        overlapping(untimed, lab.lanes(), lambda slot: run(slot, True)),
        side_by_side(sleepers, cores, lambda slot: run(slot, True), wanted),
    )
    for slot, result in itertools.chain(
        ((slot, run(slot)) for slot in alone if wanted(slot)),
        # A probe has one trial, and a busy machine must not decide its verdict.
        with_second_tries(in_company, again) if scenario.kind == "check" else in_company,
    ):
        _keep(scenario, slot.cell, result.history, lab, folder)
        watcher.finished(slot.expected_ms())
        if isinstance(result.failure, HostLost):
            return [str(result.failure)]
        if result.failure:
            failures.setdefault(slot.index, f"trial {result.history.id}: {result.failure}")
        failures_in_a_row[slot.index] = failures_in_a_row[slot.index] + 1 if result.failure else 0
        if result.history.unsupported or failures_in_a_row[slot.index] >= _FAILURES_PER_CELL:
            given_up.add(slot.index)
    return list(failures.values())
