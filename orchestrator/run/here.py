"""Runs trials from this machine: those of a whole run, or those that a cluster gives it."""

import contextlib
import itertools
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from resumebench.analysis.history import TrialHistory
from resumebench.errors import HostLost
from resumebench.hosts.remote.agent import limits
from resumebench.orchestrator.kinds.kind import TrialResult, run_trial
from resumebench.orchestrator.kinds.table import kind_named
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.plan.cores import lanes_for
from resumebench.orchestrator.plan.preflight import preflight
from resumebench.orchestrator.plan.scenario import Scenario
from resumebench.orchestrator.plan.slots import (
    Slot,
    by_company,
    overlapping,
    side_by_side,
    with_second_tries,
)
from resumebench.orchestrator.programs.cell import Cell
from resumebench.orchestrator.run.lane import Brief
from resumebench.orchestrator.run.lanes import in_lanes, open_lanes
from resumebench.orchestrator.run.setting import Setting, machine_of, setting_of
from resumebench.orchestrator.run.tally import Tally


class Recorder(Protocol):
    """A run folder, or the way to one."""

    path: Path

    def append(self, trial: TrialHistory) -> None: ...

    def note(self, setting: Setting) -> None: ...


@dataclass(frozen=True)
class Here:
    scenario: Scenario
    lab: Lab
    recorder: Recorder
    serial: bool

    def expand(self) -> list[Cell]:
        return list(kind_named(self.scenario.kind).expand(self.scenario.cells, self.lab))

    def preflight(self, cells: Sequence[Cell]) -> tuple[dict[int, str], dict[int, str]]:
        unsupported, failed = preflight(cells, self.lab)
        self.recorder.note(setting_of(self.lab))
        return unsupported, failed

    def run(self, slots: Sequence[Slot], tally: Tally) -> str | None:
        """Returns why it had to stop, if it did."""
        try:
            return self._run(slots, tally)
        except HostLost as lost:
            return str(lost)
        finally:
            self.recorder.note(setting_of(self.lab))

    def _run(self, slots: Sequence[Slot], tally: Tally) -> str | None:
        lab, scenario = self.lab, self.scenario
        protocol, (machine, _) = kind_named(scenario.kind).protocol, machine_of(lab)

        def run(slot: Slot, shared: bool = False) -> TrialResult:
            return run_trial(
                lab, protocol, slot.cell, slot.index, slot.rep, scenario.seed, shared, machine
            )

        def again(slot: Slot, first: TrialResult) -> TrialResult:
            self.recorder.append(first.history)
            return run(slot)

        alone, untimed, sleepers = (slots, [], []) if self.serial else by_company(slots)
        cores = min(connection.facts["cores"] for connection in lab.fleet.connections)
        in_company = itertools.chain(
            overlapping(untimed, lab.lanes(), lambda slot: run(slot, True)),
            side_by_side(sleepers, cores, lambda slot: run(slot, True), tally.wanted),
        )
        if (lanes := self._lanes_for(alone)) > 1:
            busy = self._in_lanes(alone, lanes, machine, tally)
        else:
            busy = ((slot, run(slot)) for slot in alone if tally.wanted(slot))
        with contextlib.closing(busy):
            for slot, result in itertools.chain(
                busy,
                # A probe has one trial, and a busy machine must not decide its verdict.
                with_second_tries(in_company, again) if scenario.kind == "check" else in_company,
            ):
                self._keep(slot.cell, result.history)
                tally.add(slot, result)
                if isinstance(result.failure, HostLost):
                    return str(result.failure)
        return None

    def _lanes_for(self, slots: Sequence[Slot]) -> int:
        """Lanes would have to share a user's server, or another host."""
        lab, (first, *others) = self.lab, self.lab.fleet.connections
        if self.serial or lab.dsn or lab.allow_hosts or others or first.host.kind != "local":
            return 1
        return lanes_for(slots, limits.whole_cores(), limits.memory_gb())

    def _in_lanes(
        self, slots: Sequence[Slot], count: int, machine: str, tally: Tally
    ) -> Generator[tuple[Slot, TrialResult], None, None]:
        lab, scenario, logs = self.lab, self.scenario, self.recorder.path / "logs"
        cells = {slot.index: slot.cell for slot in slots}
        keys = {index: cell.as_keys() for index, cell in cells.items()}
        brief = Brief(
            scenario.kind, scenario.seed, keys, lab.fleet.connections[0].host, machine, logs
        )
        lab.dismiss_idle()  # some poll their stores
        lab.progress(f"starting {count} lanes, to run trials side by side")
        with open_lanes(count, brief, self.recorder.note) as lanes:
            yield from in_lanes(slots, lanes, limits.whole_cores(), tally.wanted)

    def _keep(self, cell: Cell, trial: TrialHistory) -> None:
        latest, refine = trial, kind_named(self.scenario.kind).refine
        try:
            for refined in refine(cell, trial, self.lab, self.recorder.path):
                latest = refined
        finally:
            self.recorder.append(latest)
