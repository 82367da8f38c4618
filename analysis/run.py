"""Reads a run folder: its manifest and its history."""

import csv
import gzip
import zlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path, PurePath
from typing import Any, TypeVar

from pydantic import ValidationError

from resumebench.analysis.history import Record, TrialHistory
from resumebench.analysis.trials import Line, Trials

_R = TypeVar("_R", bound=Record)
FORMAT = 1
MANIFEST = "manifest.json"
HISTORY = "history.jsonl"
PACKED_HISTORY = "history.jsonl.gz"  # as a published run keeps it
PUBLISHED = "published"
_MOST_BYTES_PARSED = 5_000_000  # of a history. Its later lines are kept compressed.

# The paper's figures, by table. They are shown beside ours, and no verdict depends on them.
Published = Mapping[str, list[dict[str, str]]]


class UnreadableRun(Exception):
    """The folder is not a run, or is damaged. The message is for the user."""


class Machine(Record):
    """One that ran trials. Times from two are comparable only if they have the same `hardware`."""

    hostname: str
    hardware: str  # the processors and usable cores of the hosts on which its workers ran
    system: str = ""


class Manifest(Record):
    format: int = FORMAT
    name: str
    kind: str
    reps: int
    seed: int
    shard: tuple[int, int] | None = None  # (2, 8) if it has only the trials of the second of eight
    scenario: dict[str, list[Any]]  # every key, with the values it takes
    cells: list[dict[str, Any]] = []  # a trial names its cell by position here
    unsupported: dict[int, str] = {}  # cells that cannot run as labelled, and why
    failed: dict[int, str] = {}  # cells whose subject could not be set up, and why
    strays: list[str] = []  # emissions that came when no trial was there to count them
    files: dict[str, str] = {}  # the SHA-256 of each of the user's files that results depend on
    gate_keys: list[str] = []  # those of users' gates, which a cell has only with that gate
    created: str = ""
    tool: dict[str, str] = {}
    hosts: list[dict[str, Any]] = []
    machines: dict[str, Machine] = {}  # by the name that a trial has for it
    backends: dict[str, dict[str, str]] = {}
    packages: dict[str, dict[str, str]] = {}  # by environment: every version found in it
    # Of a check:
    checked: str = ""  # its target, as the ids of its findings have it
    accepted: dict[str, str] = {}  # the reason, by the id of a finding
    replay_with: list[str] = []  # the options that were typed, and that a replay needs again

    def first_cell(self) -> dict[str, Any]:
        return self.keys_of(0) if self.cells else {}

    def keys_of(self, cell: int) -> dict[str, Any]:
        keys = self.cells[cell]
        return keys | {key: keys.get(key) for key in self.gate_keys}

    def gate_names(self) -> list[str]:
        """Each cell's gate as it is shown. Own keys that vary make one gate into several arms."""
        files = {cell["gate"]: PurePath(cell["gate"]).name for cell in self.cells}
        short = len(set(files.values())) == len(files)
        varied = [k for k in self.gate_keys if len({c[k] for c in self.cells if k in c}) > 1]

        def name(cell: Mapping[str, Any]) -> str:
            own = ", ".join(f"{key} {cell[key]}" for key in varied if key in cell)
            return (files[cell["gate"]] if short else cell["gate"]) + (f" ({own})" if own else "")

        return list(map(name, self.cells))

    def version_of(self, subject: str, package: str) -> str | None:
        """As the subject's workers loaded it."""
        for environment, versions in self.packages.items():
            if environment.rpartition(" on ")[0].partition(" + ")[0] == subject:
                return versions.get(package)
        return None

    def axes(self) -> list[str]:
        """The keys that differ between cells."""
        first = self.first_cell()
        return [key for key in first if any(cell.get(key) != first[key] for cell in self.cells)]


@dataclass(frozen=True)
class Run:
    manifest: Manifest
    history: Sequence[TrialHistory]  # in the order recorded, replaced attempts included
    published: Published = field(default_factory=dict)

    def hosts_used(self) -> list[dict[str, Any]]:
        """Those that got a call or sent load. A run can have more hosts than racers."""
        return [host for host in self.manifest.hosts if host["name"] in self._names_used]

    @cached_property
    def _names_used(self) -> set[str]:
        return {name for trial in self.history for name in trial.hosts()}


class _Versioned(Record):
    format: int = FORMAT


def read_record(path: Path, record: type[_R], absent: str, remedy: str = "") -> _R:
    """`absent` says what it means that the file is not there."""
    try:
        text = path.read_bytes()
        if (found := _Versioned.model_validate_json(text).format) > FORMAT:
            raise UnreadableRun(
                f"{path} has format {found}, and this resumebench reads up to {FORMAT}. Upgrade it."
            )
        return record.model_validate_json(text)
    except OSError as error:
        why = f"cannot read its {path.name} ({error.strerror})"
        raise UnreadableRun(f"{path.parent} {absent}: {why}.") from None
    except ValidationError as error:
        raise UnreadableRun(f"{path} is damaged: {error.errors()[0]['msg']}.{remedy}") from None


def read_manifest(folder: Path) -> Manifest:
    return read_record(folder / MANIFEST, Manifest, "is not a run folder")


def read_history(folder: Path) -> Trials:
    """Every finished trial. A last line without its end was torn by a kill, and is left out."""
    path = next((p for p in (folder / HISTORY, folder / PACKED_HISTORY) if p.exists()), None)
    if path is None:
        return Trials()
    kept, size = [], 0
    for number, line in enumerate(_lines(path), 1):
        if not line.endswith(b"\n") or not line.strip():
            continue
        try:
            parsed = Line.of(TrialHistory.model_validate_json(line))
        except ValidationError as error:
            raise UnreadableRun(
                f"{path}, line {number}, is damaged: {error.errors()[0]['msg']}. "
                "Delete that line, and --continue will run its trial again."
            ) from None
        size += len(line)
        kept.append(parsed if size <= _MOST_BYTES_PARSED else parsed.compressed(line))
    return Trials(kept)


def _lines(path: Path) -> Iterator[bytes]:
    try:
        with gzip.open(path) if path.name == PACKED_HISTORY else path.open("rb") as lines:
            yield from lines
    except (OSError, EOFError, zlib.error) as error:
        raise UnreadableRun(f"Cannot read {path}: {error}.") from None


def read_published(folder: Path) -> Published:
    return {
        path.stem: list(csv.DictReader(path.read_text(encoding="utf-8").splitlines()))
        for path in sorted((folder / PUBLISHED).glob("*.csv"))
    }


def read_run(folder: Path) -> Run:
    return Run(read_manifest(folder), read_history(folder), read_published(folder))
