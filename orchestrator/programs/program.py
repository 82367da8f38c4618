"""A program: all that the orchestrator knows of what it tests."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, ClassVar

from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.backends import backend_named
from resumebench.hosts.connection import Connection
from resumebench.hosts.environments import Environment, NoFittingPython, interpreter
from resumebench.orchestrator.lab import Arm, Crew, Lab, Trial
from resumebench.orchestrator.lab.templates import Installed
from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.project_copy import modules_in, send_files
from resumebench.orchestrator.programs.serving import Servers
from resumebench.orchestrator.programs.sources import files_of_project, with_imports
from resumebench.orchestrator.workflow.interface import Workflow
from resumebench.scenarios.gates.table import GateEntry, gate_named
from resumebench.scenarios.subjects.catalog import Entry
from resumebench.scenarios.subjects.interface import Unsupported


class Uninstallable(BadInput, InstrumentError):
    """No release fits what was asked for. Like any broken subject, it stops no other."""


@dataclass(frozen=True)
class Program:
    text: str  # as the key `subject` has it, spelled the standard way
    entry: Entry = field(compare=False)
    environment: Environment = field(default_factory=Environment, compare=False)
    pins: Mapping[str, str] = field(default_factory=dict, compare=False)  # versions asked for
    file: Path | None = field(default=None, compare=False)  # the user's, if it is in one
    description: Description | None = field(default=None, hash=False)

    warning: ClassVar[str] = ""  # said before it runs

    def __str__(self) -> str:
        return self.text

    def files(self) -> list[Path]:
        """The user's own, which a continued run has to find unchanged."""
        if self.description:
            return files_of_project(self.description)
        return with_imports([self.file], [self.file.parent]) if self.file else []

    def abilities(self, arm: Arm) -> set[str]:
        """Those of `abilities.py`, and of its backend. `arm` has the cell's options."""
        return set(backend_named(arm.backend).abilities)

    def workflow(self, lab: Lab, arm: Arm) -> Workflow:
        raise NotImplementedError

    def judged_workflow(self, lab: Lab, arm: Arm) -> Workflow:
        """The same, for many runs in one process. Raises BadInput if those cannot be judged."""
        return self.workflow(lab, arm)

    def fit(self, arm: Arm) -> Arm:
        """The arm that a cell asks for, as this program runs it."""
        return replace(arm, abilities=frozenset(self.abilities(arm)))

    def unsupported(self, arm: Arm, chosen: Collection[str]) -> str | None:
        """Why it cannot run as labelled. `chosen` are the keys that are not at their default."""
        if not self._opens(arm.backend):
            return f"{self} stores its runs in {' or '.join(self.entry.backends)}"
        return None if self._takes(arm.gate) else f"{arm.gate} does not fit {self}"

    def _opens(self, backend: str) -> bool:
        spoken = [backend_named(name).speaks for name in self.entry.backends]
        return self.entry.any_store or backend_named(backend).speaks in spoken

    def _takes(self, gate: str) -> bool:
        return gate_named(gate).fits(self.entry)

    def usual(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        """What it would rather have than these keys of a bundled scenario. None is the default."""
        return {
            "backend": keys["backend"] if self._opens(keys["backend"]) else self.entry.backends[0],
            "gate": keys["gate"] if self._takes(keys["gate"]) else "none",
        }

    def expect_many_trials(self, lab: Lab) -> None:
        """They will run side by side, and it may get ready for that during its plain runs."""

    def crew(self, lab: Lab, arm: Arm, trial: Trial) -> Crew:
        return Crew(lab, arm, trial)

    def servers(self, crew: Crew, count: int) -> Servers:
        return Servers(crew, count)

    def drivers(self, connection: Connection, backend: str) -> tuple[str, ...]:
        return self.entry.drivers.get(backend, ())

    def install(self, lab: Lab, connection: Connection, backend: str, gate: GateEntry) -> Installed:
        laid = (*self.drivers(connection, backend), *gate.packages)
        installed = lab.once((self, connection, laid), lambda: self._install(lab, connection, laid))
        if not gate.file:
            return installed
        folder = send_files(lab, connection, gate.file.parent, modules_in)
        return replace(installed, gate_file=str(folder / gate.file.name))

    def _install(self, lab: Lab, connection: Connection, overlay: tuple[str, ...]) -> Installed:
        lab.progress(f"preparing {self} on {connection.host.name}")
        entry = self.entry
        wanted = replace(self.environment, overlay=overlay, last_minor=entry.last_python_minor)
        try:
            found = interpreter(connection, wanted)
        except NoFittingPython as error:
            raise Unsupported(str(error)) from None
        except InstrumentError as error:
            if "No solution found" in str(error):  # uv's words
                raise Uninstallable(f'subject "{self}": {error}') from None
            raise
        name = " + ".join([self.text, *overlay])
        return Installed(
            name, connection, found.python, found.paths, entry.module, entry.env, self.pins
        )
