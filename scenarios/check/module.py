"""What a worker opens for a user's graph. Its LangGraph may be too old for our modules to load."""

import importlib.metadata
import re
import sys
from typing import Any

from resumebench.scenarios.check.project import (
    Project,
    WorkflowError,
    count_as_libraries,
    preload_libraries,
)
from resumebench.scenarios.subjects.interface import Probe, Setup, Unsupported

_OLDEST = (0, 6)  # the first whose questions have ids

_project: Project
_surroundings: Any


def preload(project: dict[str, Any], environment: dict[str, Any], libraries: list[str]) -> None:
    global _project, _surroundings
    release = importlib.metadata.version("langgraph")
    if tuple(map(int, re.findall(r"\d+", release)[:2])) < _OLDEST:
        raise Unsupported(
            f"The check needs LangGraph 0.6 or later, and {sys.executable} has {release}. "
            "Upgrade it, or name another interpreter with --python."
        )
    from resumebench.scenarios.check import survey  # noqa: F401 (before the fork)
    from resumebench.scenarios.check.environment.surroundings import Surroundings
    from resumebench.scenarios.check.functions import gate
    from resumebench.scenarios.subjects.langgraph import subject

    count_as_libraries(libraries)
    _project, _surroundings = Project(**project), Surroundings(project["entry"], **environment)
    _surroundings.enter()
    subject.preload()
    gate.watch()
    preload_libraries(_project)


def before_fork() -> None:
    _surroundings.late_imports.load()


def open(setup: Setup, probe: Probe) -> Any:
    from resumebench.scenarios.check.subject import OwnGraph
    from resumebench.scenarios.check.survey import Survey

    named = setup.options["effects"] or setup.options["routes"] or setup.options.get("survey")
    if not named and all(lib.split(".")[0] != "resumebench" for lib in _project.libraries()):
        raise WorkflowError(
            "No effect is named, so the real one would run, many times. Add --effect "
            "MODULE:FUNCTION, or mark its place with resumebench.effect(). "
            "`resumebench init` suggests some."
        )
    _project.enter()
    return (Survey if setup.options.get("survey") else OwnGraph)(
        _project, setup, probe, _surroundings
    )
