"""Writes a run folder: the manifest first, then one line of history per finished trial."""

import contextlib
import fcntl
import itertools
import json
import shutil
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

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

RESULTS = Path("results")
_SUBFOLDERS = ("logs", "figures")


class RunFolder:
    def __init__(self, path: Path, history: BinaryIO, manifest: Manifest) -> None:
        self.path = path
        self.manifest = manifest
        self._history = history

    def amend(self, **changes: object) -> None:
        self.manifest = self.manifest.model_copy(update=changes)
        with self._writing():
            replace_file(self.path / MANIFEST, self.manifest.model_dump_json(indent=1) + "\n")

    def append(self, trial: TrialHistory) -> None:
        with self._writing():
            self._history.write(trial.model_dump_json(exclude_defaults=True).encode() + b"\n")
            self._history.flush()

    @contextlib.contextmanager
    def _writing(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise InstrumentError(f"cannot write in {self.path}: {error.strerror}.") from None


def copy_published(tables: Iterable[str], folder: Path) -> None:
    for name in tables:
        (folder / PUBLISHED).mkdir(exist_ok=True)
        source = Path(scenarios.__file__).parent / "paper" / PUBLISHED / f"{name}.csv"
        shutil.copyfile(source, folder / PUBLISHED / source.name)


def choose_folder(out: Path | None, wanted: Manifest, continuing: bool) -> Path:
    if out:
        return out
    if continuing:
        manifests = sorted(RESULTS.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime)
        for path in reversed(manifests):
            with contextlib.suppress(UnreadableRun):
                if not _difference(read_manifest(path.parent), wanted):
                    return path.parent
        raise BadInput(f"--continue: {RESULTS}/ has no run of this scenario. Name one with --out.")
    stem = f"{wanted.name}-{time.strftime('%Y%m%d-%H%M%S')}"
    names = itertools.chain([stem], (f"{stem}-{n}" for n in itertools.count(2)))
    return next(RESULTS / name for name in names if not (RESULTS / name).exists())


@contextlib.contextmanager
def open_run_folder(path: Path, wanted: Manifest, continuing: bool) -> Iterator[RunFolder]:
    with contextlib.ExitStack() as scope:
        try:
            used = path.exists() and any(path.iterdir())
            if used and not continuing:
                raise BadInput(
                    f"{path} already exists, and is never overwritten. "
                    "Choose another --out, or add --continue to complete the run in it."
                )
            if (path / PACKED_HISTORY).exists():
                raise BadInput(f"{path}: unpack {PACKED_HISTORY} with gunzip to continue the run.")
            manifest = read_manifest(path) if used else wanted
            if difference := _difference(manifest, wanted):
                raise BadInput(f"{path} holds a run of another scenario: {difference}.")
            path.mkdir(parents=True, exist_ok=True)
            history = scope.enter_context((path / HISTORY).open("ab+"))
            fcntl.flock(history, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"{path} is being written by another resumebench.") from None
        except OSError as error:
            raise BadInput(f"{path} cannot be a run folder: {error.strerror}.") from None
        history.seek(0)
        history.truncate(sum(len(line) for line in history if line.endswith(b"\n")))
        folder = RunFolder(path, history, manifest)
        folder.amend()
        for name in _SUBFOLDERS:
            (path / name).mkdir(exist_ok=True)
        try:
            yield folder
        except BadInput:
            if not used and not (path / HISTORY).stat().st_size:
                _empty_out(path)  # so that the mended command can have the same --out
            raise


def _empty_out(path: Path) -> None:
    for name in _SUBFOLDERS:
        shutil.rmtree(path / name, ignore_errors=True)
    for name in (MANIFEST, HISTORY):
        (path / name).unlink()
    with contextlib.suppress(OSError):
        path.rmdir()


def _difference(found: Manifest, wanted: Manifest) -> str | None:
    def keys(manifest: Manifest) -> dict[str, object]:
        single = {"kind": manifest.kind, "reps": manifest.reps, "seed": manifest.seed}
        return {**single, **manifest.scenario}

    # A key that the run lacks was added by a later release.
    asked = keys(wanted)
    for key, value in keys(found).items():
        if asked.get(key) != value:
            return f'its "{key}" is {json.dumps(value)}, not {json.dumps(asked.get(key))}'
    return None
