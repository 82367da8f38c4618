"""Build hook: has maturin compile core/ and puts the extension module into the wheel."""

import contextlib
import tempfile
import zipfile
from pathlib import Path
from typing import Any

import maturin
from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class CompileGate(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        core = Path(self.root, "core")
        module = core / "resumegate" / "_core.abi3.so"
        with tempfile.TemporaryDirectory(dir=core) as folder, contextlib.chdir(core):
            # The Python API, unlike the command, fetches Rust where cargo is missing.
            wheel = Path(folder, maturin.build_wheel(folder))
            with zipfile.ZipFile(wheel) as archive:
                # Replaced in one step, because the checkout's own install may be using it.
                Path(archive.extract(f"resumegate/{module.name}", folder)).replace(module)
        build_data["artifacts"].append(f"/{module.relative_to(self.root)}")
        build_data["pure_python"] = False
        build_data["tag"] = wheel.stem.split("-", 2)[2]
