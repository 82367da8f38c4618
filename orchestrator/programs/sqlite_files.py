"""Finds the SQLite databases that a program keeps in its folder."""

from pathlib import Path

_HEADER = b"SQLite format 3\0"


def sqlite_files(folder: str | Path) -> list[str]:
    """Their names, relative to the folder. A file's first bytes decide, whatever it is called."""
    root = Path(folder)
    return sorted(str(path.relative_to(root)) for path in root.rglob("*") if _is_database(path))


def _is_database(path: Path) -> bool:
    # A link may lead out of the folder, to a database that no fault may touch.
    if path.is_symlink() or not path.is_file():
        return False
    try:
        with path.open("rb") as file:
            return file.read(len(_HEADER)) == _HEADER
    except OSError:
        return False
