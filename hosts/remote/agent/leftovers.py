"""Removes the temporary folders of agents that were killed before they could."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from resumebench.hosts.remote.agent import owner


def remove_abandoned_folders() -> Iterator[str]:
    temporary = Path(tempfile.gettempdir())
    for home in sorted(temporary.glob("resumebench-*")):
        if _is_abandoned_home(home):
            # Its other folders begin with its name; it goes last, as it is the proof of whose
            # they are.
            others = {
                f for place in (temporary, Path("/tmp")) for f in place.glob(f"{home.name}-*")
            }
            for folder in [*sorted(others), home]:
                shutil.rmtree(folder, ignore_errors=True)
                if not folder.exists():
                    yield f"folder {folder}"


def _is_abandoned_home(folder: Path) -> bool:
    named = re.fullmatch(r"resumebench-([0-9]{1,9})-\w{8}", folder.name)
    with contextlib.suppress(OSError):
        return bool(
            named
            and folder.lstat().st_uid == os.getuid()
            and (folder / "code/resumebench/hosts/bundle.py").is_file()
            and not owner.runs(int(named[1]))
        )
    return False


def main() -> None:
    for removed in remove_abandoned_folders():
        print(removed)
