"""Copies a user's project, on this machine or to another host."""

import contextlib
import io
import os
import re
import shutil
import zipfile
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from resumebench.errors import BadInput
from resumebench.hosts.connection import Connection
from resumebench.orchestrator.lab import Lab

_LEFT_BEHIND = frozenset({"__pycache__", "node_modules", "results"})
_MOST_BYTES = 100_000_000
_MOST_FILES = 20_000
_UNPACK_S = 120
# By itself zipfile forgets which files are programs.
_UNPACK = """\
import os, sys, zipfile
archive = zipfile.ZipFile(sys.argv[1])
os.makedirs(sys.argv[2], exist_ok=True)
for entry in archive.infolist():
    os.chmod(archive.extract(entry, sys.argv[2]), entry.external_attr >> 16 & 0o777 | 0o600)
"""
# On this machine, what is not copied is linked. It can then be read, and a write to it is refused.
_LINKED = re.compile(r"\.git|\.hg|\.svn|node_modules")
_SIGNS_OF_NO_SOURCE = ("pyvenv.cfg", "conda-meta", "CACHEDIR.TAG", "history.jsonl")
_OF_AN_AGENT = re.compile(r"resumebench-\d+-\w{8}.*")
_MOST_COPIED, _MOST_LINKED_ABOVE = 4000, 2000
_MOST_COPIED_BYTES, _SMALL_BYTES = 200_000_000, 200_000


Listing = Callable[[Path], Iterator[Path]]


def send_files(lab: Lab, connection: Connection, root: Path, listing: Listing) -> Path:
    """Returns where the host has the folder, which on this machine is where it is."""

    def send() -> Path:
        unpack(lab, connection, root, listing, folder := connection.folder())
        return Path(folder)

    is_here = connection.host.kind == "local"
    return root if is_here else lab.once(("copy", connection, root, listing), send)


def unpack(lab: Lab, connection: Connection, root: Path, listing: Listing, folder: str) -> None:
    """Make a copy in a folder of another host. The files travel only once."""

    def send() -> str:
        lab.progress(f"sending {root.name} to {connection.host.name}")
        connection.upload(path := f"{connection.folder()}/project.zip", _archive(root, listing))
        return path

    archive = lab.once(("archive", connection, root, listing), send)
    process = connection.spawn("unpack", [connection.python, "-c", _UNPACK, archive, folder])
    process.succeed(_UNPACK_S, "could not unpack the project")


def copy_here(root: Path, top: Path, used: Sequence[Path], real: Sequence[Path]) -> None:
    """Copy the project to its own path below `top`, amid links to all that is around it, so that
    a relative path finds what it did. `real` paths are linked, and `used` ones never left out.
    Of a large project, the files nearest its top are copied."""
    wanted = {folder for path in (root, *used, *real) for folder in (path, *path.parents)}
    folders, count, size = deque([Path(root.anchor)]), 0, 0
    while folders:
        folder = folders.popleft()
        inside, copy = folder.is_relative_to(root), Path(f"{top}{folder}")
        if folder in real or (inside and count > _MOST_COPIED and folder not in wanted):
            copy.symlink_to(folder)
            continue
        copy.mkdir()
        names = {path.name for path in wanted if path.parent == folder and path.name}
        with contextlib.suppress(OSError):
            listed = [e.name for e in os.scandir(folder) if not _OF_AN_AGENT.fullmatch(e.name)]
            names.update(listed if inside else listed[:_MOST_LINKED_ABOVE])
        for name in sorted(names):
            path, count = folder / name, count + inside
            with contextlib.suppress(OSError):
                if inside and path.is_symlink():
                    (copy / name).symlink_to(_within(top, root, path.readlink()))
                    continue
                if (path in wanted or (inside and _is_source(path))) and path.is_dir():
                    folders.append(path)
                    continue
                if inside and path not in real and path.is_file():
                    more = path.stat().st_size
                    fits = size + more <= _MOST_COPIED_BYTES or more <= _SMALL_BYTES
                    if path in wanted or (fits and (count <= _MOST_COPIED or name.endswith(".py"))):
                        shutil.copy2(path, copy / name)  # with its date, which bytecode goes by
                        size += more
                        continue
            with contextlib.suppress(FileExistsError):
                (copy / name).symlink_to(path)


def _within(top: Path, root: Path, target: Path) -> Path:
    return Path(f"{top}{target}") if target.is_relative_to(root) else target


def _is_source(path: Path) -> bool:
    signs = (path / sign for sign in _SIGNS_OF_NO_SOURCE)
    return path.is_dir() and not _LINKED.fullmatch(path.name) and not any(map(Path.exists, signs))


def _archive(root: Path, listing: Listing) -> bytes:
    buffer, size = io.BytesIO(), 0
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED, strict_timestamps=False) as archive:
        for count, path in enumerate(listing(root), 1):
            size += path.stat().st_size
            if size > _MOST_BYTES or count > _MOST_FILES:
                raise BadInput(
                    f"{root} is too large to send to a host: the limits are {_MOST_FILES:,} files "
                    f"and {_MOST_BYTES // 10**6} MB. The project of a workflow is the nearest "
                    "folder with a pyproject.toml, and that of a service is its file's folder."
                )
            archive.write(path, path.relative_to(root))
    return buffer.getvalue()


def contents(root: Path) -> Iterator[Path]:
    """Hidden files stay here, because they hold secrets, and so do environments and runs."""
    for folder, folders, files in os.walk(root):
        folders[:] = [
            name
            for name in folders
            if not name.startswith(".")
            and not Path(folder, name, "pyvenv.cfg").exists()
            and (name not in _LEFT_BEHIND or Path(folder, name, "__init__.py").exists())
        ]
        paths = [Path(folder, name) for name in [*folders, *files] if not name.startswith(".")]
        yield from (path for path in paths if path.is_file() or path.is_dir())


def modules_in(root: Path) -> Iterator[Path]:
    """Only Python's files and packages, since a lone file may lie in any folder."""
    yield from root.glob("*.py")
    for marker in root.glob("*/__init__.py"):
        yield from contents(marker.parent)
