"""Gives a host that our build of the gate does not fit the compiled module of a wheel that does.

Wheels are looked for in one folder and never in a package index, where the name is not ours.
"""

import os
import zipfile
import zlib
from pathlib import Path

from resumebench.hosts import bundle
from resumebench.hosts.connection import Connection
from resumebench.hosts.remote.install import gate_fit

_CHECK_S = 60


def fit_gate(connection: Connection) -> None:
    def check(*arguments: str) -> int | None:
        return connection.spawn_module("gate check", gate_fit.__name__, *arguments).wait(_CHECK_S)

    if check() == 0:
        return
    folder = Path(os.environ.get("RESUMEBENCH_WHEELS") or "dist").absolute()
    copies, passed_over = [], []
    for wheel in sorted(folder.glob(f"resumegate-*_{connection.facts['architecture']}.whl")):
        try:
            module = _compiled_module(wheel)
        except ValueError as flaw:
            passed_over.append(f"{wheel.name} {flaw}")
            continue
        copies.append(f"{connection.folder()}/{gate_fit.MODULE}")
        connection.upload(copies[-1], module)
        passed_over.append(f"{wheel.name} does not load there either")
    check(
        f"{folder} has no wheel of resumegate that fits it"
        + (f": {'; '.join(passed_over)}. " if passed_over else ". ")
        + "Build one with `make dist`, and name its folder in RESUMEBENCH_WHEELS. Or install the "
        "gate and the subject there, and name that environment as the host's `python`.",
        *copies,
    )


def _compiled_module(wheel: Path) -> bytes:
    """Raises ValueError unless the wheel holds the very gate that the other hosts run."""
    try:
        with zipfile.ZipFile(wheel) as archive:
            theirs = {n: archive.read(n) for n in archive.namelist() if n.endswith(".py")}
            module = archive.read(f"resumegate/{gate_fit.MODULE}")
    except (OSError, KeyError, zipfile.BadZipFile, zlib.error) as error:
        raise ValueError(f"cannot be read ({error})") from None
    gate = bundle.gate_folder()
    ours = {f"resumegate/{p.relative_to(gate)}": p.read_bytes() for p in gate.rglob("*.py")}
    if theirs != ours:
        raise ValueError(f"was built from other code than the gate in {gate}")
    return module
