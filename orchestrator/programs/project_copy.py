"""Copies a user's project to a host."""

import io
import os
import zipfile
from collections.abc import Callable, Iterator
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
import os, zipfile
archive = zipfile.ZipFile("project.zip")
for entry in archive.infolist():
    os.chmod(archive.extract(entry, "project"), entry.external_attr >> 16 & 0o777 | 0o600)
"""


Listing = Callable[[Path], Iterator[Path]]


def send_files(lab: Lab, connection: Connection, root: Path, listing: Listing) -> Path:
    """Returns where the host has the folder, which on this machine is where it is."""

    def send() -> Path:
        lab.progress(f"sending {root.name} to {connection.host.name}")
        folder = connection.folder()
        connection.upload(f"{folder}/project.zip", _archive(root, listing))
        process = connection.spawn("unpack", [connection.python, "-c", _UNPACK], cwd=folder)
        process.succeed(_UNPACK_S, "could not unpack the project")
        return Path(folder, "project")

    is_here = connection.host.kind == "local"
    return root if is_here else lab.once(("copy", connection, root, listing), send)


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
