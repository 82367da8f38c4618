"""Prints, as JSON, the newest interpreter on the PATH up to Python 3.MINOR, or null."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

_OLDEST_MINOR = 10  # that workers run on
_START_S = 20


def _starts(python: str) -> bool:
    """pyenv keeps a file of this name for each version, and those that are not selected fail."""
    try:
        done = subprocess.run([python, "-c", ""], capture_output=True, timeout=_START_S)
    except (OSError, subprocess.TimeoutExpired):
        return False
    return done.returncode == 0


def main() -> None:
    minors = range(int(sys.argv[1]), _OLDEST_MINOR - 1, -1)
    folders = os.get_exec_path()
    paths = (shutil.which(f"python3.{n}", path=folder) for n in minors for folder in folders)
    working = (str(Path(path).absolute()) for path in paths if path and _starts(path))
    print(json.dumps(next(working, None)))
