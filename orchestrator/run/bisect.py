"""Runs a scenario at some releases of a package, to find those at which its verdicts changed."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from resumebench.analysis.outcomes import Verdict
from resumebench.analysis.results import Row
from resumebench.errors import BadInput, CallFailed, HostLost, InstrumentError
from resumebench.orchestrator.plan.halving import narrow
from resumebench.orchestrator.plan.releases import Release
from resumebench.orchestrator.plan.scenario import Scenario, scenario_with
from resumebench.orchestrator.programs.frameworks import at_release, packages_of
from resumebench.orchestrator.programs.program import Uninstallable
from resumebench.orchestrator.run.runner import Settings, run_scenario
from resumebench.orchestrator.run.series import Watch
from resumebench.orchestrator.settings import settings_of
from resumebench.secrets import redact

_DECIDED = (Verdict.HELD, Verdict.VIOLATED)
_LONGEST_REASON = 400


class Subjects:
    """A scenario, with only those of its subjects that use the package."""

    def __init__(self, reference: str, sets: Sequence[str], package: str) -> None:
        self.package, self._reference, self._keys = package, reference, settings_of(sets)
        programs = {cell.program: 0 for cell in scenario_with(reference, self._keys).cells}
        self._programs = {at_release(p, package): p for p in programs if package in packages_of(p)}
        if not self._programs:
            named = ", ".join(sorted({name for p in programs for name in packages_of(p)}))
            raise BadInput(
                f'--package: no subject of {reference} names "{package}"'
                f"{f', only {named}' if named else ''}. Choose another subject with --set, "
                f'or add the package to this one: --set "subject={next(iter(programs))} {package}".'
            )

    def at(self, release: Release) -> tuple[Scenario, dict[str, str]]:
        """Also gives each subject a name that is the same at every release."""
        names = {
            at_release(program, self.package, release.version, release.day): name
            for name, program in self._programs.items()
        }
        return scenario_with(self._reference, {**self._keys, "subject": list(names)}), names


@dataclass(frozen=True)
class Tried:
    release: Release
    folder: Path
    rows: Mapping[str, Row] = field(default_factory=dict)  # by keys that no release changes
    axes: Sequence[str] = ()
    packages: Mapping[str, Mapping[str, str]] = field(default_factory=dict)  # by environment
    problem: str = ""

    def verdict(self, cell: str) -> Verdict | None:
        row = self.rows.get(cell)
        return row.verdict if row and row.verdict in _DECIDED else None

    def why_undecided(self, cell: str) -> str:
        if row := self.rows.get(cell):
            return f"{row.verdict}: {row.evidence}"
        return self.problem or "its run has no such cell"

    def packages_for(self, cell: str) -> Mapping[str, str]:
        subject = f"{self.rows[cell].subject} "
        return next(
            (found for name, found in self.packages.items() if name.startswith(subject)), {}
        )


@dataclass(frozen=True)
class Change:
    cell: str
    before: Tried
    after: Tried
    skipped: Sequence[Tried]  # all that lie between those two


class Bisection:
    def __init__(
        self, subjects: Subjects, releases: Sequence[Release], settings: Settings, watch: Watch
    ) -> None:
        """`releases` are oldest first. Each that is tried gets a run folder in `settings.out`."""
        self.package, self.releases = subjects.package, releases
        self._subjects, self._settings, self._watch = subjects, settings, watch
        self._tried: dict[int, Tried] = {}

    @property
    def tried(self) -> list[Tried]:
        return [self._tried[place] for place in sorted(self._tried)]

    def changes(self) -> list[Change]:
        """One for each cell that is held at one end and violated at the other."""
        first, last = self._end(0), self._end(len(self.releases) - 1)
        both = [cell for cell in first.rows if first.verdict(cell) and last.verdict(cell)]
        if changed := [cell for cell in both if first.verdict(cell) != last.verdict(cell)]:
            return list(map(self._search, changed))
        ends = f"{self.package} {first.release.version} and {last.release.version}"
        held = sum(first.verdict(cell) == Verdict.HELD for cell in both)
        raise BadInput(
            f"no verdict differs between {ends}, so there is nothing to search for: {held} held at "
            f"both, {len(both) - held} violated at both, {self.undecided()} undecided. "
            f"Choose releases further apart, or other keys. The runs are in {first.folder.parent}."
        )

    def undecided(self) -> int:
        """How many cells lack a verdict at an end."""
        first, *_, last = self.tried
        cells = first.rows.keys() | last.rows.keys()
        return sum(not (first.verdict(cell) and last.verdict(cell)) for cell in cells)

    def _search(self, cell: str) -> Change:
        def has_changed(place: int) -> bool | None:
            verdict = self._or_skipped(place).verdict(cell)
            return verdict != self._tried[0].verdict(cell) if verdict else None

        before, after = narrow(len(self.releases), has_changed)
        between = [self._tried[place] for place in range(before + 1, after)]
        return Change(cell, self._tried[before], self._tried[after], between)

    def _end(self, place: int) -> Tried:
        try:
            tried = self._tried[place] = self._run(place)
        except InstrumentError as error:
            if not isinstance(error, CallFailed | BadInput):
                raise
            problem = str(error)
            if isinstance(error, Uninstallable) and self.releases[place].day:
                problem += "\nIf a companion is missing on that day, try --undated."
        else:
            if any(map(tried.verdict, tried.rows)):
                return tried
            problem = tried.why_undecided(next(iter(tried.rows), ""))
        raise BadInput(
            f"{self.package} {self.releases[place].version} gives no verdict, so the search cannot "
            f"start from it. Choose another release for that end.\n{problem}"
        )

    def _or_skipped(self, place: int) -> Tried:
        if place not in self._tried:
            try:
                self._tried[place] = self._run(place)
            except HostLost:
                raise
            except (InstrumentError, BadInput) as error:
                said = error.without_log() if isinstance(error, InstrumentError) else str(error)
                problem = " ".join(redact(said).split())[:_LONGEST_REASON]
                self._tried[place] = Tried(
                    self.releases[place], self._folder(place), problem=problem
                )
        return self._tried[place]

    def _folder(self, place: int) -> Path:
        assert self._settings.out
        return self._settings.out / self.releases[place].version

    def _run(self, place: int) -> Tried:
        release, folder = self.releases[place], self._folder(place)
        scenario, names = self._subjects.at(release)
        if named := [c for c in scenario.cells if c.program.environment.python]:
            raise BadInput(
                f"{named[0].program} is set to run in {named[0].program.environment.python}, where "
                "no release can be installed. Leave out that interpreter."
            )
        continuing = self._settings.continuing and folder.exists()
        settings = replace(self._settings, out=folder, continuing=continuing)
        with self._watch(f"{self.package} {release.version}") as watcher:
            summary = run_scenario(scenario, settings, watcher).summary
        rows = {
            json.dumps({**row.keys, "subject": names.get(row.subject)}, sort_keys=True): row
            for row in summary.cells
        }
        return Tried(release, folder, rows, summary.axes, summary.run.manifest.packages)
