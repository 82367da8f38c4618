"""Runs a scenario into a run folder: set up, try each arm, run the trials, derive."""

import contextlib
import platform
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

from resumebench.analysis.kinds.table import summary_type
from resumebench.analysis.outcomes import Outcome
from resumebench.analysis.outputs import write_summary
from resumebench.analysis.results import Row, Summary
from resumebench.analysis.run import Manifest, read_history, read_run
from resumebench.analysis.shards import trials_due
from resumebench.analysis.summary import summarize
from resumebench.hosts.backends import check_dsn
from resumebench.hosts.fleet import Listed
from resumebench.hosts.transports.local import LocalHost
from resumebench.orchestrator.kinds.table import kind_named
from resumebench.orchestrator.lab.lab import open_lab
from resumebench.orchestrator.plan.scenario import Scenario
from resumebench.orchestrator.plan.slots import (
    Slot,
    plan,
)
from resumebench.orchestrator.programs.cell import Cell
from resumebench.orchestrator.run import late_effects
from resumebench.orchestrator.run.cluster.messages import Job
from resumebench.orchestrator.run.cluster.scheduler import connect
from resumebench.orchestrator.run.cluster.site import Cluster
from resumebench.orchestrator.run.cluster.staff import Staff
from resumebench.orchestrator.run.code import digests_of, this_resumebench
from resumebench.orchestrator.run.folder import (
    RunFolder,
    choose_folder,
    copy_published,
    judging,
    open_run_folder,
    writing,
)
from resumebench.orchestrator.run.here import Here
from resumebench.orchestrator.run.spreading import check_for_cluster, check_for_shards
from resumebench.orchestrator.run.tally import Tally


class Watcher:
    """Is told of a run's progress. This one shows nothing."""

    def status(self, text: str) -> None:
        """What set-up is doing."""

    def planned(self, expected_ms: Sequence[float]) -> None:
        """The trials still to run, by how long each should take."""

    def live(self, lines: Sequence[str]) -> None:
        """How the trial under way is going, in place of the lines before."""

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
    shard: tuple[int, int] | None = None
    cluster: object = None  # the address of a Dask scheduler, or a Dask cluster or client


@dataclass(frozen=True)
class Result:
    folder: Path
    summary: Summary[Row]
    failures: tuple[str, ...] = ()  # how the instrument failed, if it did
    missing: str | None = None  # what a merge lacked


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
    if settings.dsn:
        check_dsn(settings.dsn, {cell.backend for cell in scenario.cells})
    if settings.shard:
        check_for_shards(scenario)
    if settings.cluster is not None:
        check_for_cluster(scenario, settings.hosts)
    wanted = manifest_of(scenario, settings.shard)
    path = choose_folder(settings.out, wanted, settings.continuing)
    with (
        open_run_folder(path, wanted, settings.continuing) as folder,
        _open_site(scenario, wanted, settings, folder, watcher) as site,
    ):
        cells = _prepare(scenario, site, folder)
        folder.amend(reps=scenario.reps)  # only now, so that a refusal leaves a whole run whole
        copy_published(kind_named(scenario.kind).cites, path)
        slots, tally = _still_to_run(scenario, cells, folder), Tally(watcher.finished)
        watcher.planned([slot.expected_ms() for slot in slots])
        stopped = site.run(slots, tally)
        failures = [stopped] if stopped else list(tally.failures.values())
        if strays := folder.manifest.strays:
            failures += _account_for(strays, cells[0], folder)
    return path, tuple(dict.fromkeys([*folder.manifest.failed.values(), *failures]))


@contextlib.contextmanager
def _open_site(
    scenario: Scenario, wanted: Manifest, settings: Settings, folder: RunFolder, watcher: Watcher
) -> Iterator[Here | Cluster]:
    if settings.cluster is None:
        with open_lab(settings.hosts, folder.path / "logs", settings.dsn, watcher.status) as lab:
            lab.allow_hosts = settings.allow_hosts
            lab.live = watcher.live
            yield Here(scenario, lab, folder, settings.serial)
        return
    job = Job(
        **wanted.model_dump(include={"name", "kind", "reps", "seed", "files", "tool"}),
        cells=[cell.as_keys() for cell in scenario.cells],
        directory=str(Path.cwd()),
        python=settings.hosts[0].python,
        dsn=settings.dsn,
        serial=settings.serial,
        allow_hosts=list(settings.allow_hosts),
    )
    watcher.status("connecting to the Dask scheduler")
    with (
        connect(settings.cluster) as scheduler,
        contextlib.closing(Staff(scheduler, job, watcher.status)) as staff,
    ):
        yield Cluster(staff, folder)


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


def manifest_of(scenario: Scenario, shard: tuple[int, int] | None = None) -> Manifest:
    arms = {(cell.program, cell.gate, cell.backend): cell for cell in scenario.cells}
    files = {file for cell in arms.values() for file in cell.files()}
    return Manifest(
        name=scenario.name,
        kind=scenario.kind,
        reps=scenario.reps,
        seed=scenario.seed,
        shard=shard,
        scenario=scenario.values(),
        files=digests_of(sorted(files)),
        gate_keys=list({key: 0 for cell in scenario.cells for key, _ in cell.gate_keys}),
        created=datetime.now(UTC).isoformat(timespec="seconds"),
        tool={**this_resumebench(), "python": platform.python_version()},
    )


def _prepare(scenario: Scenario, site: Here | Cluster, folder: RunFolder) -> list[Cell]:
    """Settle which cells there are, and which of them cannot run."""
    if folder.manifest.cells:
        with judging(folder.path):
            cells = [kind_named(scenario.kind).cell(**keys) for keys in folder.manifest.cells]
            summarize(read_run(folder.path))  # so that damage is found before more is added
    else:
        cells = site.expand()
        folder.amend(cells=[cell.as_keys() for cell in cells])
    unsupported, failed = site.preflight(cells)
    folder.amend(unsupported=unsupported, failed=failed)
    return cells


def _still_to_run(scenario: Scenario, cells: Sequence[Cell], folder: RunFolder) -> list[Slot]:
    history = read_history(folder.path)
    judge = summary_type(scenario.kind).judge
    done = {(t.cell, t.rep) for t in history if t.unsupported or judge(t).outcome != Outcome.VOID}
    due = set(trials_due(folder.manifest)) - done
    given_up = {*folder.manifest.unsupported, *folder.manifest.failed}
    given_up |= {trial.cell for trial in history if trial.unsupported}
    return [
        slot
        for slot in plan(cells, scenario.reps, scenario.seed)
        if slot.index not in given_up and (slot.index, slot.rep) in due
    ]
