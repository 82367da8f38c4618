"""Finds the savers that the environment of a user's graph lacks, and lays them beside it."""

import json
from collections.abc import Mapping

from packaging.version import Version

from resumebench.errors import BadInput, HostLost, InstrumentError
from resumebench.hosts.connection import Connection
from resumebench.hosts.environments import Environment, interpreter
from resumebench.orchestrator.lab import Lab

_STEP_S = 120
_MONGODB_STORE = "langgraph-store-mongodb"
_WHAT_IS_INSTALLED = """\
import importlib.metadata, json, sys
sys.path[:] = filter(None, sys.path)
found = {name: list(importlib.metadata.distributions(name=name)) for name in sys.argv[1:]}
print(json.dumps({name: copies[0].version for name, copies in found.items() if copies}))
"""


def lacking(installed: Mapping[str, str], backend: str, gated: bool = False) -> list[str]:
    """What to lay beside an environment, so that it has that backend's saver and store, and what
    the gate imports. The installer picks releases that fit the project's langgraph-checkpoint."""
    saver, base = f"langgraph-checkpoint-{backend}", Version(installed["langgraph-checkpoint"])
    wanted = [] if saver in installed else [saver]
    if backend == "postgres" and "psycopg" not in installed:
        wanted.append("psycopg[binary]")
    if backend == "mongodb" and _MONGODB_STORE not in installed:
        wanted.append(_MONGODB_STORE)
    if backend == "sqlite" and wanted and base.major < 3:
        wanted.append("aiosqlite<0.22")
    # Before 3.2 the SQLite store imports it, and does not declare it.
    is_old = Version(installed[saver]) < Version("3.2") if saver in installed else True
    if backend == "sqlite" and is_old and "orjson" not in installed:
        wanted.append("orjson")
    if gated and "jsonschema" not in installed:  # LangGraph brings the gate's other dependencies
        wanted.append("jsonschema")
    return wanted and [*wanted, f"langgraph-checkpoint<={base.base_version}"]


def lay_savers(
    lab: Lab, connection: Connection, python: str, backend: str, gated: bool = False
) -> list[str]:
    """langgraph is a namespace package, so they are found in it once these are on the path."""
    asked = ["langgraph", "langgraph-checkpoint", f"langgraph-checkpoint-{backend}", _MONGODB_STORE]
    look = [python, "-c", _WHAT_IS_INSTALLED, *asked, "psycopg", "orjson", "jsonschema"]
    process = connection.spawn("look for savers", look)
    if process.wait(_STEP_S) != 0:
        raise BadInput(str(process.failure(f"could not run {python}.")))
    installed = json.loads(process.lines[-1])
    where = f'host "{connection.host.name}": {python}'
    if not {"langgraph", "langgraph-checkpoint"} <= installed.keys():
        raise BadInput(
            f"{where} has no LangGraph. --python names the interpreter that your workflow runs in."
        )
    if not (wanted := lacking(installed, backend, gated)):
        return []
    lab.progress(f"laying {(names := ', '.join(wanted[:-1]))} beside {python}")
    try:
        return list(
            interpreter(connection, Environment(overlay=tuple(wanted), python=python)).paths
        )
    except HostLost:
        raise
    except InstrumentError as error:
        raise BadInput(
            f"{where} lacks {names}. Install that there. {error.without_log()}"
        ) from None
