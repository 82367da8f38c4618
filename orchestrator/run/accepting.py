"""Reads a file of accepted findings. Each line has the id of one, and the reason."""

from pathlib import Path

from resumebench.errors import BadInput
from resumebench.orchestrator.programs.options import kept_for
from resumebench.toml_file import read_toml

_EXAMPLE = '"app.py:graph: charge in pay: raced" = "Mended by PAY-12"'


def name_of(target: str) -> str:
    """The same from whichever folder the check is started."""
    file, rest = _split(target)
    if not file.is_file():
        return target
    return file.resolve().relative_to(_root_of(file)).as_posix() + rest


def accepted_for(target: str, typed: str) -> dict[str, str]:
    """A project's targets may share one file. The entries of the others are left out."""
    if not (named := typed or kept_for(target).accept):
        return {}
    own, root = name_of(target), _root_of(_split(target)[0])

    def is_anothers(name: str) -> bool:
        other = name.partition(": ")[0]
        return other != own and len(other) < 255 and (root / _split(other)[0]).is_file()

    return {name: why for name, why in read_accepted(Path(named)).items() if not is_anothers(name)}


def read_accepted(path: Path) -> dict[str, str]:
    accepted = {}
    for name, reason in read_toml(path).items():
        if not isinstance(reason, str) or ": " not in name:
            raise BadInput(
                f'{path}: "{name[:200]}" is no accepted finding. A check prints the line for each '
                f"finding, and one looks like this: {_EXAMPLE}"
            )
        if not reason.strip():
            raise BadInput(f'{path}: "{name[:200]}" has no reason. Write it between the quotes.')
        accepted[name.strip()] = " ".join(reason.split())
    return accepted


def _split(target: str) -> tuple[Path, str]:
    """The file, and the name in it."""
    file, colon, name = target.rpartition(":")
    return (Path(file), colon + name) if colon else (Path(target), "")


def _root_of(file: Path) -> Path:
    folders = file.resolve().parents
    marked = (f for f in folders if (f / "pyproject.toml").exists() or (f / ".git").exists())
    return next(marked, folders[0])
