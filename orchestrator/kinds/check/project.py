"""Brings the user's project to each host, with the savers that its environment lacks."""

import importlib.metadata
import json
import secrets
from functools import partial
from pathlib import Path

from packaging.version import Version

from resumebench.errors import BadInput
from resumebench.hosts.connection import Connection
from resumebench.hosts.environments import Environment, interpreter
from resumebench.orchestrator.kinds.check.cell import CheckCell
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.lab.project_copy import send_folder

_ROOT_MARKS = ("pyproject.toml", "langgraph.json", "setup.py", "requirements.txt")
_STEP_S = 120
# By backend: the distribution that has each module.
_SAVERS = {
    "sqlite": {
        "langgraph.checkpoint.sqlite": "langgraph-checkpoint-sqlite",
        "aiosqlite": "aiosqlite",
        "sqlite_vec": "sqlite-vec",  # this and orjson are for the `store`
        "orjson": "orjson",
    },
    "postgres": {
        "langgraph.checkpoint.postgres": "langgraph-checkpoint-postgres",
        "psycopg": "psycopg",
        "psycopg_binary": "psycopg-binary",
        "psycopg_pool": "psycopg-pool",
        "orjson": "orjson",
    },
}
_WHAT_IS_MISSING = """\
import importlib.metadata, importlib.util, json, sys
def missing(name):
    try:
        return importlib.util.find_spec(name) is None
    except ImportError:
        return True
sys.path[:] = filter(None, sys.path)
lacking = [name for name in sys.argv[1:] if missing(name)]
base = "0" if "langgraph" in lacking else importlib.metadata.version("langgraph-checkpoint")
print(json.dumps([lacking, base]))
"""
# langgraph is a namespace package, so the savers are found beside it once they are on the path.
_MODULE = """\
import sys
sys.path.extend({overlay!r})
from resumebench.scenarios.check.release import require_recent_langgraph
require_recent_langgraph()
from resumebench.scenarios.check.module import Module
_module = Module({overlay!r}, **{project!r})
preload, before_fork, open = _module.preload, _module.before_fork, _module.open
"""


def root_of(target: str, root: str = "") -> Path:
    """The nearest folder above the workflow that looks like a project's."""
    if root or not (file := _file(target)):
        return Path(root).resolve()
    home = _import_root(file)
    above = [folder for folder in (home, *home.parents) if folder != Path.home()]
    return next((f for f in above if any((f / mark).is_file() for mark in _ROOT_MARKS)), home)


def send_project(lab: Lab, cell: CheckCell) -> None:
    def send(connection: Connection) -> None:
        overlay = _overlay(lab, connection, cell.backend)
        nonce = lab.once("nonce", lambda: secrets.token_hex(4))
        salt = lab.once("salt", lambda: secrets.token_hex(16))
        project = {**_project(lab, connection, cell), "nonce": nonce, "salt": salt}
        project["around"] = cell.around()
        source = _MODULE.format(overlay=overlay, project=project)
        connection.upload(f"{connection.home}/code/{cell.module()}.py", source.encode())

    for connection in lab.fleet.connections:
        lab.once((connection, cell.module()), partial(send, connection))


def _file(target: str) -> Path | None:
    entry = target.rpartition(":")[0]
    return Path(entry).resolve() if entry.endswith(".py") else None


def _import_root(file: Path) -> Path:
    return next(folder for folder in file.parents if not (folder / "__init__.py").exists())


def _project(lab: Lab, connection: Connection, cell: CheckCell) -> dict[str, object]:
    root, file, here = root_of(cell.target, cell.root), _file(cell.target), Path.cwd().resolve()
    near = [_import_root(file), root, root / "src", here, file.parent] if file else []
    paths = [path for path in dict.fromkeys(near or [root, root / "src"]) if path.is_dir()]
    entry = cell.target.rpartition(":")[0]
    if connection.host.kind == "local":
        return {"folder": str(here), "paths": list(map(str, paths)), "entry": entry}
    if file and not file.is_relative_to(root):
        raise BadInput(f"{entry} lies outside its project, {root}, so no other host can have it.")
    copy = send_folder(lab, connection, root)
    return {
        "folder": str(copy / here.relative_to(root) if here.is_relative_to(root) else copy),
        "paths": [str(copy / p.relative_to(root)) for p in paths if p.is_relative_to(root)],
        "entry": str(copy / file.relative_to(root)) if file else entry,
    }


def _fitting(distribution: str, base: Version) -> str:
    """Our own release of it, unless the project's langgraph-checkpoint is too old for that."""
    if distribution.startswith("langgraph") and base < Version("4.1"):
        return f"{distribution}<{3 if base.major < 3 else 3.1}"
    if distribution == "aiosqlite" and base.major < 3:
        return "aiosqlite<0.22"
    return f"{distribution}=={importlib.metadata.version(distribution)}"


def _overlay(lab: Lab, connection: Connection, backend: str) -> list[str]:
    if not (python := connection.host.python):
        return []
    savers = _SAVERS.get(backend, {})
    process = connection.spawn(
        "look for savers", [python, "-c", _WHAT_IS_MISSING, "langgraph", *savers]
    )
    if process.wait(_STEP_S) != 0:
        raise BadInput(str(process.failure(f"could not run {python}.")))
    missing, base = json.loads(process.lines[-1])
    if "langgraph" in missing:
        raise BadInput(
            f'host "{connection.host.name}": {python} has no LangGraph. '
            "--python names the interpreter that your workflow runs in."
        )
    if "psycopg" not in missing and "psycopg_binary" in missing:
        missing.remove("psycopg_binary")  # it would have to match their psycopg exactly
    if not missing:
        return []
    wanted = tuple(_fitting(savers[module], Version(base)) for module in missing)
    lab.progress(f"laying {', '.join(savers[m] for m in missing)} beside {python}")
    return list(interpreter(connection, Environment(overlay=wanted)).paths)
