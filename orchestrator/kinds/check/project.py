"""Brings the user's project to each host, with the savers that its environment lacks."""

import json
import secrets
from collections.abc import Mapping
from functools import partial
from pathlib import Path

from packaging.version import Version

from resumebench.errors import BadInput, HostLost, InstrumentError
from resumebench.hosts.connection import Connection
from resumebench.hosts.environments import Environment, interpreter
from resumebench.orchestrator.kinds.check.cell import CheckCell
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.lab.project_copy import send_folder

_ROOT_MARKS = ("pyproject.toml", "langgraph.json", "setup.py", "requirements.txt")
_STEP_S = 120
_WHAT_IS_INSTALLED = """\
import importlib.metadata, json, sys
sys.path[:] = filter(None, sys.path)
found = {name: list(importlib.metadata.distributions(name=name)) for name in sys.argv[1:]}
print(json.dumps({name: copies[0].version for name, copies in found.items() if copies}))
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


def lacking(installed: Mapping[str, str], backend: str) -> list[str]:
    """What to lay beside an environment, so that it has that backend's saver and store. The
    installer picks their releases and dependencies, to fit the project's langgraph-checkpoint."""
    saver, base = f"langgraph-checkpoint-{backend}", Version(installed["langgraph-checkpoint"])
    wanted = [] if saver in installed else [saver]
    if backend == "postgres" and "psycopg" not in installed:
        wanted.append("psycopg[binary]")
    if backend == "sqlite" and wanted and base.major < 3:
        wanted.append("aiosqlite<0.22")
    # Before 3.2 the SQLite store imports it, and does not declare it.
    is_old = Version(installed[saver]) < Version("3.2") if saver in installed else True
    if backend == "sqlite" and is_old and "orjson" not in installed:
        wanted.append("orjson")
    return wanted and [*wanted, f"langgraph-checkpoint<={base.base_version}"]


def _overlay(lab: Lab, connection: Connection, backend: str) -> list[str]:
    if not (python := connection.host.python):
        return []
    asked = ["langgraph", "langgraph-checkpoint", f"langgraph-checkpoint-{backend}"]
    look = [python, "-c", _WHAT_IS_INSTALLED, *asked, "psycopg", "orjson"]
    process = connection.spawn("look for savers", look)
    if process.wait(_STEP_S) != 0:
        raise BadInput(str(process.failure(f"could not run {python}.")))
    installed = json.loads(process.lines[-1])
    where = f'host "{connection.host.name}": {python}'
    if not {"langgraph", "langgraph-checkpoint"} <= installed.keys():
        raise BadInput(
            f"{where} has no LangGraph. --python names the interpreter that your workflow runs in."
        )
    if not (wanted := lacking(installed, backend)):
        return []
    lab.progress(f"laying {(names := ', '.join(wanted[:-1]))} beside {python}")
    try:
        return list(interpreter(connection, Environment(overlay=tuple(wanted))).paths)
    except HostLost:
        raise
    except InstrumentError as error:
        raise BadInput(
            f"{where} lacks {names}. Install that there. {error.without_log()}"
        ) from None
