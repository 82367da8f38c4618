"""Joins the shards of a run into one run folder."""

import json
import shutil
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

from resumebench.analysis.history import trial_id
from resumebench.analysis.labels import counted
from resumebench.analysis.run import PUBLISHED, Manifest, read_history, read_manifest
from resumebench.analysis.shards import Deal, trials_due
from resumebench.errors import BadInput
from resumebench.orchestrator.run.folder import difference, judging, open_run_folder, writing
from resumebench.orchestrator.run.setting import gathered, other_version

_MOST_NAMED = 8


def merge(folders: Sequence[Path], out: Path) -> str | None:
    """Returns a sentence on what is missing, if anything is. A refusal writes nothing."""
    manifests = [read_manifest(folder) for folder in folders]
    with judging(*folders):
        joined = _joined(folders, manifests)
        missing = _missing(folders, joined)
    if out.exists() and any(out.iterdir()):
        raise BadInput(f"{out} already exists, and is never overwritten. Choose another --out.")
    with open_run_folder(out, joined, continuing=False) as merged, writing(out):
        for number, folder in enumerate(folders, 1):
            for trial in read_history(folder):
                merged.append(trial)
            for case in folder.glob("shrunk-*.json"):
                shutil.copyfile(case, out / case.name)
            for name, to in (("logs", f"logs/{number}-{folder.name}"), (PUBLISHED, PUBLISHED)):
                if (folder / name).is_dir():
                    shutil.copytree(folder / name, out / to, dirs_exist_ok=True)
    return _named(missing, joined, manifests) if missing else None


def _joined(folders: Sequence[Path], manifests: Sequence[Manifest]) -> Manifest:
    for folder, manifest in zip(folders, manifests, strict=True):
        if manifest.kind == "check":
            raise BadInput(f"{folder} holds a check. Only the shards of a `run` can be merged.")
        if not manifest.cells:
            raise BadInput(
                f"{folder} was stopped before its first trial. Complete it with --continue, "
                "or leave it out."
            )
    joined = manifests[0]
    for place, (folder, manifest) in enumerate(zip(folders, manifests, strict=True)):
        if misfit := _misfit(manifest, joined):
            earlier = f"{folders[0]}{' and those after it' * (place > 1)}"
            raise BadInput(f"{folder} cannot be merged with {earlier}: {misfit}.")
        # What only some machines could not run is missing, and can be run elsewhere.
        unsupported = {c: why for c, why in joined.unsupported.items() if c in manifest.unsupported}
        joined = joined.model_copy(
            update={
                **gathered(joined, manifest),
                "unsupported": unsupported,
                "failed": joined.failed | manifest.failed,
                "created": min(joined.created, manifest.created),
                "shard": None,
            }
        )
    return joined


def _misfit(new: Manifest, joined: Manifest) -> str | None:
    for key, what in (("resumebench", "resumebench"), ("code", "resumebench code")):
        if new.tool.get(key) != joined.tool.get(key):
            return f"it was recorded by {what} {new.tool.get(key)}, not {joined.tool.get(key)}"
    # A file's name is relative to the working directory, which need not be the same.
    same_files = sorted(new.files.values()) == sorted(joined.files.values())
    changed = sorted({name for name, _ in new.files.items() ^ joined.files.items()})
    if not same_files and new.files.keys() == joined.files.keys():
        return f"it ran other code, in {', '.join(changed)}"
    if other := difference(new, joined):
        return f"it is of another scenario: {other}"
    if new.reps != joined.reps:
        return f'it is of another scenario: its "reps" is {new.reps}, not {joined.reps}'
    if not same_files:
        return f"it ran other code, in {', '.join(changed)}"
    if versions := other_version(joined, new):
        return f"it ran with {versions[0]} {versions[2]}, not {versions[1]}"
    if new.cells != joined.cells:
        odd = [c for c in [*new.cells, *joined.cells] if (c in new.cells) != (c in joined.cells)]
        example = f"only one has {json.dumps(odd[0])}" if odd else "they are in another order"
        return f"its cells are not the same: {example}"
    return None


def _missing(folders: Sequence[Path], joined: Manifest) -> list[tuple[int, int]]:
    """Raises BadInput if a trial is in two folders."""
    found, unsupported = dict[tuple[int, int], int](), set(joined.unsupported)
    for place, folder in enumerate(folders):
        for trial in read_history(folder):
            if not 0 <= trial.cell < len(joined.cells):
                raise LookupError(f"{folder} has a trial {trial.id}, and no such cell")
            if (first := found.setdefault((trial.cell, trial.rep), place)) != place:
                raise BadInput(
                    f"Trial {trial.id} is there twice, in {folders[first]} and in {folder}. "
                    "Name each shard once."
                )
            if trial.unsupported:
                unsupported.add(trial.cell)
    return [t for t in trials_due(joined) if t not in found and t[0] not in unsupported]


def _named(
    missing: Sequence[tuple[int, int]], joined: Manifest, manifests: Sequence[Manifest]
) -> str:
    given = {manifest.shard for manifest in manifests if manifest.shard}
    if len(counts := {count for _, count in given}) == 1:
        deal = Deal(joined, count := counts.pop())
        lacks = sorted(Counter(deal.shard_of(*trial) for trial in missing).items())
        names = [
            f"{trials:,} of shard {n}/{count}" if (n, count) in given else f"shard {n}/{count}"
            for n, trials in lacks
        ]
        shares = f" They are: {_some(names)}."
    else:
        shares = ""
    ids = _some([trial_id(*trial) for trial in missing])
    return f"Missing: {counted(len(missing), 'trial')} ({ids}).{shares}"


def _some(names: Sequence[str]) -> str:
    more = len(names) - _MOST_NAMED
    return ", ".join(names[:_MOST_NAMED]) + f" and {more:,} more" * (more > 0)
