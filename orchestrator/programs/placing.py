"""Where a user's Python project lies, and how it and its settings get to a host."""

import secrets
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

from resumebench.errors import BadInput
from resumebench.hosts.backends.mongodb_server import Mongod
from resumebench.hosts.connection import Connection
from resumebench.hosts.remote.confinement.enclosure import Enclosure
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.lab.templates import Installed
from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.enclosing import QUIET, enclose

if TYPE_CHECKING:
    from resumebench.hosts.backends.mongodb import MongoDB

MONGODB = "{mongodb}"
_ROOT_MARKS = ("pyproject.toml", "langgraph.json", "setup.py", "requirements.txt")
_ALLOWING = {"unconfined", "allow_hosts", "allow_writes"}


def placed(installed: Installed, lab: Lab, described: Description) -> Installed:
    """In an enclosure, and with the settings of its template's `preload`."""
    connection, root, file = installed.connection, root_of(described), file_of(described)
    is_here = connection.host.kind == "local"
    if file and not is_here and not file.is_relative_to(root):
        raise BadInput(f"{file} lies outside its project, {root}, so no other host can have it.")
    used = [Path.cwd().resolve(), *filter(None, [file])]
    key = ("enclosure", connection, root, described.model_dump_json(include=_ALLOWING))
    enclosure = lab.once(key, lambda: enclose(lab, connection, described, root, used))
    project = _project(enclosure, described, is_here)
    project["nonce"] = lab.once("nonce", lambda: secrets.token_hex(4))
    project["salt"] = lab.once("salt", lambda: secrets.token_hex(16))
    settings = {"project": project, "environment": {"env": _env(lab, connection, described)}}
    installed = replace(installed, env={**QUIET, **installed.env}, settings=settings)
    return replace(installed, enclosure=enclosure, folder=project["folder"])


def _env(lab: Lab, connection: Connection, described: Description) -> dict[str, str]:
    """MongoDB's saver connects as it is made, which is often as its module is imported."""
    if not described.uses(MONGODB):
        return described.env
    url = mongod_of(lab).own_url(connection)
    return {name: value.replace(MONGODB, url) for name, value in described.env.items()}


def mongod_of(lab: Lab) -> Mongod:
    return cast("MongoDB", lab.backend("mongodb")).throwaway()


def _project(enclosure: Enclosure, described: Description, is_here: bool) -> dict[str, Any]:
    root, file, here = root_of(described), file_of(described), Path.cwd().resolve()
    near = [_import_root(file), root, root / "src", here, file.parent] if file else []
    paths = [path for path in dict.fromkeys(near or [root, root / "src"]) if path.is_dir()]
    entry = described.target.rpartition(":")[0] or described.target
    if not is_here:  # it has only the project, and the empty folders above it
        paths = [path for path in paths if path.is_relative_to(root)]
        if not (here.is_relative_to(root) or root.is_relative_to(here)):
            here, entry = root, str(file or entry)
    copies = list(map(enclosure.copy_of, paths))
    return {"folder": enclosure.copy_of(here), "paths": copies, "entry": entry}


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
