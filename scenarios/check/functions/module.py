"""What a worker opens for a file of three functions. Its environment need not have LangGraph."""

import os
import re
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from resumebench.scenarios.check.environment.surroundings import Surroundings
from resumebench.scenarios.check.functions import gate, writes
from resumebench.scenarios.check.functions.subject import OwnFunctions
from resumebench.scenarios.check.functions.survey import Survey
from resumebench.scenarios.check.project import Project, WorkflowError, preload_libraries
from resumebench.scenarios.subjects.interface import Probe, Setup

FOLDER, POSTGRES = "{folder}", "{postgres}"
_PAIR = re.compile(r"(\w+)=(?:'((?:[^'\\]|\\.)*)'|(\S*))")

_project: Project
_surroundings: Surroundings
_scratch: Path


def preload(project: dict[str, Any], environment: dict[str, Any], scratch: str) -> None:
    """A library that reads {folder} as it is imported gets one that belongs to no trial."""
    global _project, _surroundings, _scratch
    _project, _scratch = Project(**project), Path(scratch)
    _surroundings = Surroundings(project["entry"], **environment)
    _surroundings.enter()
    _fill({FOLDER: _made(_scratch / "libraries")})
    writes.watch_sqlite()
    gate.watch()
    preload_libraries(_project)


def before_fork() -> None:
    _surroundings.late_imports.load()


def open(setup: Setup, probe: Probe) -> Any:
    options = setup.options
    named = options["effects"] or options["routes"] or options.get("survey")
    if not named and all(lib.split(".")[0] != "resumebench" for lib in _project.libraries()):
        raise WorkflowError(
            "No effect is named, so there is nothing to count. Add --effect MODULE:FUNCTION, or "
            "mark its place with resumebench.effect(). `resumebench init` suggests some."
        )
    _project.enter()
    home = _scratch / setup.store_id
    folder = _made(home / "folder")

    def point_at_the_store() -> None:
        values = {FOLDER: folder, str(_scratch / "libraries"): folder}
        _fill(values | ({POSTGRES: url_of(setup.address)} if setup.backend == "postgres" else {}))

    kind = Survey if options.get("survey") else OwnFunctions
    return kind(_project, setup, probe, _surroundings, home, point_at_the_store)


def _made(folder: Path) -> str:
    folder.mkdir(parents=True, exist_ok=True)
    return str(folder)


def _fill(values: dict[str, str]) -> None:
    for placeholder, value in values.items():
        os.environ.update(
            {name: text.replace(placeholder, value) for name, text in os.environ.items()}
        )


def url_of(conninfo: str) -> str:
    """Every driver takes a URL, and few take libpq's pairs."""
    keys = {
        key: re.sub(r"\\(.)", r"\1", quoted or plain)
        for key, quoted, plain in _PAIR.findall(conninfo)
    }
    login = ":".join(quote(keys.pop(key), safe="") for key in ("user", "password") if key in keys)
    host = keys.pop("hostaddr", "") or keys.get("host", "")
    keys.pop("host", "")
    server = f"{quote(host, safe='')}:{keys.pop('port', 5432)}/{quote(keys.pop('dbname', ''))}"
    return f"postgresql://{login}@{server}?{urlencode(keys, quote_via=quote)}"
