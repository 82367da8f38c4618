"""Build hook: gives resumebench its copy of the gate, out of a wheel of resumegate.

maturin builds that wheel from core/, unless RESUMEBENCH_GATE_WHEEL names one. The copy goes into a
folder of resumebench's own, so that no file belongs to both distributions.
"""

import contextlib
import os
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import maturin
from hatchling.builders.hooks.plugin.interface import BuildHookInterface

_MODULE = "resumegate/_core.abi3.so"
_PATH_FILE = "zz-resumebench.pth"


class CarryGate(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        core = Path(self.root, "core")
        editable = version == "editable"
        self._scratch = tempfile.TemporaryDirectory(dir=core if editable else None)
        folder = Path(self._scratch.name)
        if given := os.environ.get("RESUMEBENCH_GATE_WHEEL"):
            wheel = Path(given)
        else:
            with contextlib.chdir(core):
                # The Python API, unlike the command, fetches Rust where cargo is missing.
                wheel = folder / maturin.build_wheel(str(folder))
        with zipfile.ZipFile(wheel) as archive:
            archive.extractall(folder)
        if editable:
            # Replaced in one step, because the checkout's own install may be using it.
            (folder / _MODULE).replace(core / _MODULE)
        else:
            build_data["force_include"] |= {
                str(folder / "resumegate"): "resumebench/_carried/resumegate",
                str(Path(self.root, "src", _PATH_FILE)): _PATH_FILE,
            }
        build_data["pure_python"] = False
        build_data["tag"] = wheel.stem.split("-", 2)[2]

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self._scratch.cleanup()
