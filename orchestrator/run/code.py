"""Tells whether two machines have the same code. A version number alone does not."""

import hashlib
import importlib.metadata
import os
from collections.abc import Iterable
from pathlib import Path

import resumebench
from resumebench.hosts.bundle import gate_folder


def this_resumebench() -> dict[str, str]:
    """`code` covers the Python files, which are the same in a checkout and in any wheel."""
    ours, digest = Path(resumebench.__file__).parent, hashlib.sha256()
    parts = [ours / name for name in ("analysis", "hosts", "orchestrator", "scenarios")]
    files = [ours.glob("*.py"), *(part.rglob("*.py") for part in [*parts, gate_folder()])]
    for path in (path for found in files for path in sorted(found)):
        digest.update(path.read_bytes())
    return {
        "resumebench": importlib.metadata.version("resumebench"),
        "code": digest.hexdigest()[:12],
    }


def digests_of(files: Iterable[Path]) -> dict[str, str]:
    """Of those of the user's that can be read, by their path from the working directory."""
    readable = (file for file in files if os.access(file, os.R_OK))
    return {os.path.relpath(f): hashlib.sha256(f.read_bytes()).hexdigest() for f in readable}
