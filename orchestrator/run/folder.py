"""Writes a run folder: the manifest first, then one line of history per finished trial."""

import contextlib
import errno
import fcntl
import itertools
import json
import shutil
import time
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from resumebench import scenarios
from resumebench.analysis.history import TrialHistory
from resumebench.analysis.outputs import replace_file
from resumebench.analysis.run import (
    HISTORY,
    MANIFEST,
    PACKED_HISTORY,
    PUBLISHED,
    Manifest,
    UnreadableRun,
    read_manifest,
)
from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.remote import shortage
from resumebench.orchestrator.programs.sealing import (
    IN_PARTS,
    WHOLE,
    key_stands_for,
    salt_from,
    sealed_history,
    sealed_key,
    sealed_keys,
)
from resumebench.orchestrator.programs.table import target_of
from resumebench.orchestrator.run.setting import Setting, gathered, other_version
from resumebench.secrets import redact

RESULTS = Path("results")
_SUBFOLDERS = ("logs", "figures")


class RunFolder:
    """Its `manifest` has the user's values. They are sealed on their way to the disk."""

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self.path = path
        self.manifest = manifest

    def amend(self, **changes: object) -> None:
        self.manifest = self.manifest.model_copy(update=changes)
        text = _sealed(self.manifest).model_dump_json(indent=1) + "\n"
        with writing(self.path):
            replace_file(self.path / MANIFEST, text)

    def append(self, trial: TrialHistory) -> None:
        trial = as_kept(trial, self.manifest.cells[trial.cell])
        with writing(self.path), (self.path / HISTORY).open("ab") as history:
            history.write(trial.model_dump_json(exclude_defaults=True).encode() + b"\n")

    def note(self, setting: Setting) -> None:
        if versions := other_version(self.manifest, setting):
            name, before, now = versions
            raise BadInput(
                f"{self.path} was begun with {name} {before}, and now there is {now}. "
                "Start a new run, so that versions are not mixed."
            )
        self.amend(**gathered(self.manifest, setting))


def as_kept(trial: TrialHistory, keys: Mapping[str, Any]) -> TrialHistory:
    """Without the answers and the secrets of a user's program. `keys` are those of its cell."""
    if not target_of(keys):
        return trial
    written = trial.model_dump(mode="json", exclude_defaults=True)
    return TrialHistory.model_validate(sealed_history(written))


def _sealed(manifest: Manifest) -> Manifest:
    # `merge` has only the digests to compare, so all shards of a run need the same salt.
    salt = salt_from(*sorted(manifest.files.values())) if manifest.shard else None
    changes: dict[str, Any] = {"cells": [sealed_keys(keys, salt) for keys in manifest.cells]}
    if "effects" in (scenario := manifest.scenario):
        changes["scenario"] = {k: [sealed_key(k, v, salt) for v in scenario[k]] for k in scenario}
    for name in ("unsupported", "failed"):
        changes[name] = {cell: redact(why) for cell, why in getattr(manifest, name).items()}
    return manifest.model_copy(update=changes)


def _unsealed(found: Manifest, wanted: Manifest) -> Manifest:
    """With the values of the scenario that is to continue it, where they are the same."""

    def value(key: str, kept: Any) -> Any:
        given = wanted.scenario.get(key, ())
        return next((one for one in given if key_stands_for(key, kept, one)), kept)

    if "effects" not in found.scenario:
        return found
    scenario = {
        key: [value(key, kept) for kept in values] for key, values in found.scenario.items()
    }
    cells = [{key: value(key, kept) for key, kept in cell.items()} for cell in found.cells]
    return found.model_copy(update={"scenario": scenario, "cells": cells})


@contextlib.contextmanager
def writing(folder: Path) -> Iterator[None]:
    """Explains a failure to write there. A folder that never could be written is bad input."""
    try:
        yield
    except OSError as error:
        if error.errno != errno.EROFS and (lack := shortage.behind(error)):
            raise InstrumentError(f"cannot write in {folder}: {lack}") from None
        raise BadInput(
            f"{folder} cannot be a run folder: {error.strerror}. "
            "Choose a folder that you can write to; a recorded run can be copied to one."
        ) from None


@contextlib.contextmanager
def judging(*folders: Path) -> Iterator[None]:
    """For runs recorded earlier, whose files may be well formed and yet make no sense."""
    try:
        yield
    except (LookupError, TypeError, ValueError, AttributeError, ArithmeticError) as error:
        said = " ".join(str(error).split())[:200]
        raise UnreadableRun(
            f"{' or '.join(map(str, folders))} is damaged: its files do not fit together "
            f"({type(error).__name__}: {said}). Restore them from a copy, or record the run again."
        ) from None


def copy_published(tables: Iterable[str], folder: Path) -> None:
    for name in tables:
        source = Path(scenarios.__file__).parent / "paper" / PUBLISHED / f"{name}.csv"
        with writing(folder):
            (folder / PUBLISHED).mkdir(exist_ok=True)
            shutil.copyfile(source, folder / PUBLISHED / source.name)


def is_used(path: Path, continuing: bool) -> bool:
    """Raises BadInput if it is, unless the run in it is to be continued."""
    if (used := path.exists() and any(path.iterdir())) and not continuing:
        raise BadInput(
            f"{path} already exists, and is never overwritten. "
            "Choose another --out, or add --continue to complete the run in it."
        )
    return used


def choose_folder(out: Path | None, wanted: Manifest, continuing: bool) -> Path:
    if out:
        return out
    if continuing:
        manifests = sorted(RESULTS.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime)
        misfits = {}
        for path in reversed(manifests):
            with contextlib.suppress(UnreadableRun):
                if not difference(found := _unsealed(read_manifest(path.parent), wanted), wanted):
                    obstacle, other_reps = _obstacle(found, wanted), found.reps != wanted.reps
                    misfits[path.parent] = found.shard != wanted.shard, bool(obstacle), other_reps
        if misfits:  # if even the best cannot be continued, opening it says why
            return min(misfits, key=misfits.__getitem__)
        raise BadInput(f"--continue: {RESULTS}/ has no run of this scenario. Name one with --out.")
    stem = f"{wanted.name}-{time.strftime('%Y%m%d-%H%M%S')}"
    stem += "-shard-{}-of-{}".format(*wanted.shard) if wanted.shard else ""
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(RESULTS / name for name in names if not (RESULTS / name).exists())


@contextlib.contextmanager
def open_run_folder(path: Path, wanted: Manifest, continuing: bool) -> Iterator[RunFolder]:
    with contextlib.ExitStack() as scope:
        with writing(path):
            used = is_used(path, continuing)
            if (path / PACKED_HISTORY).exists():
                raise BadInput(f"{path}: unpack {PACKED_HISTORY} with gunzip to continue the run.")
            manifest = _unsealed(read_manifest(path), wanted) if used else wanted
            if other := difference(manifest, wanted):
                raise BadInput(f"{path} holds a run of another scenario: {other}.")
            if obstacle := _obstacle(manifest, wanted):
                raise BadInput(f"{path} cannot be continued: {obstacle}")
            path.mkdir(parents=True, exist_ok=True)
            history = scope.enter_context((path / HISTORY).open("ab+"))
        try:
            fcntl.flock(history, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"{path} is being written by another resumebench.") from None
        history.seek(0)
        history.truncate(sum(len(line) for line in history if line.endswith(b"\n")))
        folder = RunFolder(path, manifest)
        try:
            folder.amend()
            with writing(path):
                for name in _SUBFOLDERS:
                    (path / name).mkdir(exist_ok=True)
            yield folder
        except Exception as error:
            # A run that has nothing to show leaves nothing, and its --out can be used again.
            logged = isinstance(error, InstrumentError) and error.log
            if not (used or logged or (path / HISTORY).stat().st_size):
                _empty_out(path)
            raise


def _empty_out(path: Path) -> None:
    for name in (*_SUBFOLDERS, PUBLISHED):
        shutil.rmtree(path / name, ignore_errors=True)
    for name in (MANIFEST, HISTORY):
        (path / name).unlink(missing_ok=True)
    with contextlib.suppress(OSError):
        path.rmdir()


def difference(found: Manifest, wanted: Manifest) -> str | None:
    def keys(manifest: Manifest) -> dict[str, object]:
        return {"kind": manifest.kind, "seed": manifest.seed, **manifest.scenario}

    # A key that only one of them has was added or dropped by a later release.
    asked = keys(wanted)
    for key, value in keys(found).items():
        if asked.get(key, value) != value:
            if "effects" in asked and key in (*WHOLE, *IN_PARTS):
                return f'its "{key}" had another value'
            return f'its "{key}" is {json.dumps(value)}, not {json.dumps(asked[key])}'
    return None


def _obstacle(found: Manifest, wanted: Manifest) -> str | None:
    """Why a run of the same scenario cannot take the wanted trials."""
    if found.shard != wanted.shard:
        if not found.shard:
            return "it is a whole run. Leave out --shard."
        return "it is shard {0}/{1}. Give --shard {0}/{1}.".format(*found.shard)
    if found.shard and found.tool.get("code") != wanted.tool["code"]:
        return "resumebench has changed since it began, which `merge` could not see. Start anew."
    if wanted.reps < found.reps:
        return f"it has {found.reps} reps, and cannot lose any. Add --set reps={found.reps}."
    for one, other, what in (
        (found.files, wanted.files, "has changed since it began"),
        (wanted.files, found.files, "is not among the files that it began with"),
    ):
        for name, digest in one.items():
            # A name is relative to the working directory, which may be another one by now.
            if (
                other[name] != digest
                if one.keys() == other.keys()
                else digest not in other.values()
            ):
                return f"{name} {what}. Start a new run, so that two versions are not mixed."
    return None
