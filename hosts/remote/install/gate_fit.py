"""Sees to it, on a host, that the gate which was sent there has a compiled module that fits.

    gate_fit                    exits with 1 if the module does not load
    gate_fit REMEDY MODULE...   takes the first of these that loads in its place

If none does, the gate is replaced by a stand-in whose import fails with the reason and the remedy.
Arms without the gate are not affected, nor are environments that have a gate of their own.
"""

import importlib.machinery
import importlib.util
import platform
import re
import shutil
import sys
from pathlib import Path

MODULE = "_core.abi3.so"


def gate_version() -> str | None:
    """That of the gate which this process imports. It may have come with no metadata."""
    spec = importlib.util.find_spec("resumegate")
    source = Path(spec.origin).read_bytes() if spec and spec.origin else b""
    found = re.search(rb'^__version__ = "(.+)"', source, re.MULTILINE)
    return found[1].decode() if found else None


def _misfit(module: Path) -> str | None:
    loader = importlib.machinery.ExtensionFileLoader("_core", str(module))
    try:
        loader.create_module(importlib.machinery.ModuleSpec("_core", loader, origin=str(module)))
    except ImportError as error:
        # glibc words a module of another architecture as if it were missing.
        reason = str(error).replace(f"{module.parent}/", "")
        unseen = module.exists() and reason.startswith(MODULE) and "No such file" in reason
        return "it was built for another architecture" if unseen else reason
    return None


def main() -> None:
    sent = Path(__file__).parents[5] / "gate" / "resumegate"
    if not (reason := _misfit(sent / MODULE)):
        return
    if len(sys.argv) == 1:
        sys.exit(1)
    remedy, *others = sys.argv[1:]
    for other in map(Path, others):
        if not _misfit(other):
            shutil.move(other, sent / MODULE)
            return
    shutil.rmtree(sent)
    machine = f"{platform.system()} {platform.machine()}"
    said = f"the gate's compiled module does not fit this {machine} machine ({reason}). {remedy}"
    sent.with_suffix(".py").write_text(f"raise ImportError({said!a})\n")
