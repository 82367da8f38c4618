"""Which hardware each trial ran on. Times from unlike hardware are not one sample."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from resumebench.analysis.history import TrialHistory
from resumebench.analysis.labels import counted
from resumebench.analysis.run import Manifest, Run
from resumebench.analysis.trials import Line, Trials

_AND = " and "


def hardware_of(hosts: Iterable[Mapping[str, Any]]) -> str:
    """Such as "AMD EPYC 7763, 8 cores", from what the hosts said of themselves."""
    sorts = {
        f"{h.get('processor', 'unknown')}, {counted(h.get('cores', 0), 'core')}" for h in hosts
    }
    return _AND.join(sorted(sorts))


def ran_on(manifest: Manifest, trial: TrialHistory) -> str:
    """That of the hosts which it used, since trials rotate over them. The machines of a sweep give
    their hosts the same names, so the manifest's hosts may be those of another machine."""
    names = trial.hosts()
    used = hardware_of([host for host in manifest.hosts if host["name"] in names] or manifest.hosts)
    if (machine := manifest.machines.get(trial.machine)) is None:
        return used
    fits = set(used.split(_AND)) <= set(machine.hardware.split(_AND))
    return used if fits else machine.hardware


def split_by_hardware(run: Run, counting: Iterable[Line]) -> dict[str, Run]:
    """A run of those lines for each hardware. Empty unless there are several."""
    manifest, found = run.manifest, dict[str, list[Line]]()
    known = {machine.hardware for machine in manifest.machines.values()}
    if len(known | {hardware_of([host]) for host in manifest.hosts}) > 1:
        for line in counting:
            found.setdefault(ran_on(manifest, line.read()), []).append(line)
    parts = {name: replace(run, history=Trials(found[name])) for name in sorted(found)}
    return parts if len(parts) > 1 else {}
