"""Where a user's Python project lies, and how it and its settings get to a host."""

import secrets
from dataclasses import replace
from pathlib import Path
from typing import Any

from resumebench.errors import BadInput
from resumebench.hosts.connection import Connection
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.lab.templates import Installed
from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.project_copy import contents, send_files

_ROOT_MARKS = ("pyproject.toml", "langgraph.json", "setup.py", "requirements.txt")


def placed(installed: Installed, lab: Lab, described: Description) -> Installed:
    """With the settings of its template's `preload`."""
    environment: dict[str, Any] = {
        "offline": not described.unconfined,
        "allow_hosts": described.allow_hosts,
        "allow_programs": [],
    }
    environment["env"] = described.env | described.secret_env
    project = _project(lab, installed.connection, described)
    project["nonce"] = lab.once("nonce", lambda: secrets.token_hex(4))
    project["salt"] = lab.once("salt", lambda: secrets.token_hex(16))
    return replace(installed, settings={"project": project, "environment": environment})


def _project(lab: Lab, connection: Connection, described: Description) -> dict[str, Any]:
    root, file, here = root_of(described), file_of(described), Path.cwd().resolve()
    near = [_import_root(file), root, root / "src", here, file.parent] if file else []
    paths = [path for path in dict.fromkeys(near or [root, root / "src"]) if path.is_dir()]
    entry = described.target.rpartition(":")[0] or described.target
    if connection.host.kind == "local":
        return {"folder": str(here), "paths": list(map(str, paths)), "entry": entry}
    if file and not file.is_relative_to(root):
        raise BadInput(f"{entry} lies outside its project, {root}, so no other host can have it.")
    copy = send_files(lab, connection, root, contents)
    return {
        "folder": str(copy / here.relative_to(root) if here.is_relative_to(root) else copy),
        "paths": [str(copy / p.relative_to(root)) for p in paths if p.is_relative_to(root)],
        "entry": str(copy / file.relative_to(root)) if file else entry,
    }


def file_of(description: Description) -> Path | None:
    entry = description.target.rpartition(":")[0] or description.target
    return Path(entry).resolve() if entry.endswith(".py") else None


def python_of(description: Description) -> str | None:
    """The interpreter that the user named, or else that of the project's own environment."""
    found = (root_of(description) / name / "bin" / "python" for name in (".venv", "venv"))
    named = [Path(description.python).absolute()] if description.python else []
    return next((str(python) for python in [*named, *found] if python.exists()), None)


def root_of(description: Description) -> Path:
    """The nearest folder above the workflow that looks like a project's."""
    if description.root or not (file := file_of(description)):
        return Path(description.root).resolve()
    home = _import_root(file)
    above = [folder for folder in (home, *home.parents) if folder != Path.home()]
    return next((f for f in above if any((f / mark).is_file() for mark in _ROOT_MARKS)), home)


def _import_root(file: Path) -> Path:
    return next(folder for folder in file.parents if not (folder / "__init__.py").exists())
