"""Finds the ungated check of the same workflow, to say what the gate has changed."""

import json
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from resumebench.analysis.kinds.check.findings import Finding
from resumebench.analysis.kinds.check.results import CheckSummary
from resumebench.analysis.probes import Probe
from resumebench.analysis.run import Manifest, UnreadableRun, read_manifest

_MOST_EARLIER_RUNS = 50
# The keys that must agree, with what each is where an older check lacks it.
_SAME = dict.fromkeys(("target", "input", "answers", "effects", "returns", "key", "backend"))
_SAME |= {"config": None, "context": None, "sink": None}
_SAME |= {"more_inputs": "[]", "stubs": "{}", "effect_keys": "{}"}
_SAME |= {"rejects": "[]", "always": "[]", "fires": "{}", "raises": "[]"}
_VERSIONED = ("langgraph", "langchain")


def with_earlier_check(
    summary: CheckSummary, folder: Path, is_ours: Callable[[str, Any], bool] = lambda *_: False
) -> str:
    """For a gated check: a comparison with the latest ungated one beside it, if there is one.
    `is_ours` knows this check's value of a key by the digest that another folder has for it."""
    if any(cell.gate == "none" for cell in summary.cells):
        return ""
    ours = summary.run.manifest
    paths = sorted(folder.parent.glob("*/summary.json"), key=lambda path: -path.stat().st_mtime)
    for path in paths[:_MOST_EARLIER_RUNS]:
        try:
            theirs = read_manifest(path.parent)
            ungated = {cell.get("gate") for cell in theirs.cells} == {"none"}
            if theirs.kind != "check" or not ungated or not _alike(theirs, ours, is_ours):
                continue
            findings = [Finding(**found) for found in json.loads(path.read_bytes())["findings"]]
            probes = [Probe.parse(cell["probe"]) for cell in theirs.cells]
            told = f"Compared with {path.parent}, the gate "
            told += summary.progress_since(findings, probes)
        except (UnreadableRun, OSError, ValueError, KeyError, TypeError):
            continue  # whatever else lies there is none of our business
        if changed := ", ".join(_other_versions(theirs, ours)):
            told += f" The versions differ too, which may be the cause: {changed}."
        return told
    return ""


def _alike(theirs: Manifest, ours: Manifest, is_ours: Callable[[str, Any], bool]) -> bool:
    for key, usual in _SAME.items():
        then, now = ({cell.get(key, usual) for cell in one.cells} for one in (theirs, ours))
        if then != now and not (len(then) == len(now) == 1 and is_ours(key, *then)):
            return False
    return True


def _other_versions(before: Manifest, now: Manifest) -> Iterator[str]:
    old, new = (
        {name: version for found in manifest.packages.values() for name, version in found.items()}
        | {"resumebench": manifest.tool.get("resumebench", "")}
        for manifest in (before, now)
    )
    for name in sorted(old.keys() & new.keys()):
        if old[name] != new[name] and name.startswith((*_VERSIONED, "resumebench")):
            yield f"{name} {old[name]} then, {new[name]} now"
