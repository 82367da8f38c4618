"""What a worker takes for a subject's module. The orchestrator makes one for each host."""

from typing import Any

from resumebench.scenarios.check.around.surroundings import Surroundings
from resumebench.scenarios.check.project import (
    Project,
    WorkflowError,
    count_as_libraries,
    preload_libraries,
)
from resumebench.scenarios.check.subject import OwnWorkflow
from resumebench.scenarios.check.survey import Survey
from resumebench.scenarios.subjects.interface import Probe, Setup
from resumebench.scenarios.subjects.langgraph import subject as langgraph


class Module:
    def __init__(self, overlay: list[str], around: dict[str, Any], **project: Any) -> None:
        count_as_libraries(overlay)
        self._around = Surroundings(project["entry"], **around)
        self._project = Project(**project)

    def preload(self) -> None:
        self._around.enter()
        langgraph.preload()
        preload_libraries(self._project)

    def before_fork(self) -> None:
        self._around.late_imports.load()

    def open(self, setup: Setup, probe: Probe) -> OwnWorkflow:
        project, options = self._project, setup.options
        named = options["effects"] or options["routes"] or options.get("survey")
        if not named and all(lib.split(".")[0] != "resumebench" for lib in project.libraries()):
            raise WorkflowError(
                "No effect is named, so the real one would run, many times. Add --effect "
                "MODULE:FUNCTION, or mark its place with resumebench.effect(). "
                "`resumebench init` suggests some."
            )
        project.enter()
        kind = Survey if options.get("survey") else OwnWorkflow
        return kind(project, setup, probe, self._around)
