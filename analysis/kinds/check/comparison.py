"""What the gate changed: a gated check beside an ungated one of the same workflow."""

import json
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path
from typing import Any

from resumebench.analysis.kinds.check.findings import Finding
from resumebench.analysis.kinds.check.rows import CheckRow
from resumebench.analysis.measures import Check
from resumebench.analysis.outcomes import Verdict
from resumebench.analysis.probes import Family, Probe
from resumebench.analysis.results import Summary
from resumebench.analysis.run import Manifest, UnreadableRun, read_manifest

_MOST_EARLIER_RUNS = 50
# The keys that must agree, with what each is where an older check lacks it.
_SAME = dict.fromkeys(("target", "input", "answers", "effects", "returns", "key", "backend"))
_SAME |= {"config": None, "context": None, "sink": None}
_SAME |= {"rejects": "[]", "always": "[]", "fires": "{}", "raises": "[]"}
_VERSIONED = ("langgraph", "langchain")


class Checked(Summary[CheckRow]):
    findings: list[Finding]


def progress_since(earlier: Sequence[Finding], probes: Sequence[Probe], gated: Checked) -> str:
    """`probes` are the earlier check's. A finding is fixed only if every probe that showed it has
    been judged again."""
    cells = [cell for cell in gated.detailed if cell.gate != "none"]
    excused = {site for cell in cells for trial in cell.valid for site in Check.of(trial).faulty}
    asked = gated.run.manifest.scenario.get("probe", ["all"])
    all_kills = any(str(probe).strip().casefold() in ("all", Family.KILL) for probe in asked)

    def was_judged(probe: Probe) -> bool:
        """The gate has other points to kill at, so all of its kills stand for any earlier one."""
        alike = [cell for cell in cells if cell.probe == probe]
        if probe.family == Family.KILL and all_kills:
            alike = [cell for cell in cells if cell.family == Family.KILL]
        return bool(alike) and all(c.verdict in (Verdict.HELD, Verdict.VIOLATED) for c in alike)

    before = [finding for finding in earlier if finding.gate == "none"]
    known, now = [f.name for f in before], [f.name for f in gated.findings if f.gate != "none"]
    untried = [
        f.name
        for f in before
        if f.name not in now
        and ((f.effect, f.node) in excused or not all(was_judged(probes[n]) for n in f.cells))
    ]
    fixed = [name for name in known if name not in now and name not in untried]
    told = f"fixed: {_listed(fixed)}. Remaining: {_listed([n for n in now if n in known])}."
    if new := [name for name in now if name not in known]:
        told += f" Seen only behind the gate: {_listed(new)}."
    return told + (f" Not tried again: {_listed(untried)}." if untried else "")


def with_earlier_check(summary: Checked, folder: Path) -> str:
    """For a gated check: a comparison with the latest ungated one beside it, if there is one."""
    if any(cell.gate == "none" for cell in summary.cells):
        return ""
    ours = summary.run.manifest
    paths = sorted(folder.parent.glob("*/summary.json"), key=lambda path: -path.stat().st_mtime)
    for path in paths[:_MOST_EARLIER_RUNS]:
        try:
            theirs = read_manifest(path.parent)
            ungated = {cell.get("gate") for cell in theirs.cells} == {"none"}
            if theirs.kind != "check" or not ungated or _settings(theirs) != _settings(ours):
                continue
            findings = [Finding(**found) for found in json.loads(path.read_bytes())["findings"]]
            probes = [Probe.parse(cell["probe"]) for cell in theirs.cells]
            told = f"Compared with {path.parent}, the gate "
            told += progress_since(findings, probes, summary)
        except (UnreadableRun, OSError, ValueError, KeyError, TypeError):
            continue  # whatever else lies there is none of our business
        if changed := ", ".join(_other_versions(theirs, ours)):
            told += f" The versions differ too, which may be the cause: {changed}."
        return told
    return ""


def _settings(manifest: Manifest) -> set[tuple[Any, ...]]:
    return {tuple(cell.get(key, usual) for key, usual in _SAME.items()) for cell in manifest.cells}


def _other_versions(before: Manifest, now: Manifest) -> Iterator[str]:
    old, new = (
        {name: version for found in manifest.packages.values() for name, version in found.items()}
        | {"resumebench": manifest.tool.get("resumebench", "")}
        for manifest in (before, now)
    )
    for name in sorted(old.keys() & new.keys()):
        if old[name] != new[name] and name.startswith((*_VERSIONED, "resumebench")):
            yield f"{name} {old[name]} then, {new[name]} now"


def _listed(names: Collection[str]) -> str:
    return ", ".join(dict.fromkeys(names)) or "nothing"
