"""Checks, on a host, that the gate's compiled module fits it.

Where it does not, the copy that was sent is replaced by a stand-in, which loads the gate that is
installed there or says how to install one. Arms without the gate are not affected.
"""

import importlib.machinery
import importlib.util
import platform
import shutil
import sys
from pathlib import Path

_CODE = Path(__file__).parents[3]


def main() -> None:
    gate = _CODE / "resumegate"
    try:
        spec = importlib.machinery.PathFinder.find_spec("_core", [str(gate)])
        if spec is None:
            raise ImportError("it was built for another Python")
        importlib.util.module_from_spec(spec)
    except ImportError as error:
        reason = str(error).replace(f"{gate}/", "")
        shutil.rmtree(gate)
        stand_in = f"from {__name__} import load_installed\nload_installed({reason!r})\n"
        gate.with_suffix(".py").write_text(stand_in)


def load_installed(reason: str) -> None:
    elsewhere = [entry for entry in sys.path if Path(entry) != _CODE]
    spec = importlib.machinery.PathFinder.find_spec("resumegate", elsewhere)
    if spec is None or spec.loader is None:
        raise ImportError(
            f"the gate's compiled module does not fit this {platform.system()} "
            f"{platform.machine()} machine ({reason}). Copy resumebench's core/ folder there, run "
            "`pip install ./core` in an environment that also has the subject, and name that "
            "environment's interpreter as the host's `python`."
        )
    sys.modules["resumegate"] = module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
