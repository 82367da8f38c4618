"""The programs that run the bundled workflows: a framework, or a subject that a user has written.

langgraph                     the installed one, or else the paper's versions
langgraph==1.2.9              a cached environment; `==latest` is the newest release
langgraph==1.2.9 psycopg==3.3.4     with companions pinned too
langgraph==0.6.4 @2025-08-07        with companions as they were on that day
path/to/subject.py httpx==0.28.1    a subject of the user's own, and what it needs
NAME                          one that an installed package offers by an entry point
"""

import functools
import importlib.metadata
import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from datetime import date
from pathlib import Path
from typing import Annotated, Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name
from pydantic import Field

from resumebench.hosts.backends import BACKENDS, backend_named
from resumebench.hosts.connection import Connection
from resumebench.hosts.environments import Environment
from resumebench.hosts.remote.install.provision import AS_OF, NEWEST
from resumebench.orchestrator.lab import Arm, Lab
from resumebench.orchestrator.lab.templates import Installed
from resumebench.orchestrator.programs.abilities import OF_WORKERS
from resumebench.orchestrator.programs.bundled import Bundled, workflow_for
from resumebench.orchestrator.programs.program import Program
from resumebench.orchestrator.programs.project_copy import modules_in, send_files
from resumebench.scenarios.declarations import declared
from resumebench.scenarios.gates.table import GATES
from resumebench.scenarios.subjects.abilities import WORKFLOWS
from resumebench.scenarios.subjects.catalog import SUBJECTS, Entry
from resumebench.scenarios.subjects.interface import STEPS_BEFORE_QUESTION
from resumebench.scenarios.subjects.options import USUAL
from resumebench.spelling import choose

ENTRY_POINT_GROUP = "resumebench.subjects"
_Workflows = list[str] | dict[str, list[Annotated[str, Field(pattern=r"^[\w-]+\??$")]]]


class Framework(Program):
    def abilities(self, arm: Arm) -> set[str]:
        found = super().abilities(arm) | OF_WORKERS | {"workflows", "receiver"}
        if self.entry is SUBJECTS["langgraph"]:
            usual = arm.options["workflow"] in STEPS_BEFORE_QUESTION and "api" not in arm.options
            found |= {"langgraph", "cancels", *(["editions"] if usual and not arm.module else [])}
        return found

    def workflow(self, lab: Lab, arm: Arm) -> Bundled:
        steps = self.entry.workflows.get(arm.options["workflow"])
        return Bundled.of(steps) if steps else workflow_for(arm.options)

    def unsupported(self, arm: Arm, chosen: Collection[str]) -> str | None:
        if (named := self.entry.workflows) and arm.options["workflow"] not in {*named, *WORKFLOWS}:
            return f'{self} has no workflow "{arm.options["workflow"]}", only {", ".join(named)}'
        return super().unsupported(arm, chosen)

    def usual(self, keys: Mapping[str, Any]) -> dict[str, Any]:
        if self.entry is SUBJECTS["langgraph"]:
            return {}
        # Only opening it would tell whether a subject of the user's own has a gate.
        gate = {} if self.entry in SUBJECTS.values() else {"gate": "none"}
        return super().usual(keys) | dict.fromkeys(USUAL) | gate

    def _install(self, lab: Lab, connection: Connection, overlay: tuple[str, ...]) -> Installed:
        installed = super()._install(lab, connection, overlay)
        if not self.file:
            return installed
        folder, beside = connection.folder(), self.file.absolute().parent
        connection.upload(f"{folder}/{self.entry.module}.py", self.file.read_bytes())
        beside = send_files(lab, connection, beside, modules_in)
        return replace(installed, paths=(*installed.paths, folder, str(beside)))


def framework_named(text: str) -> Framework:
    """Raises ValueError, with a message for the user."""
    head, suffix, tail = text.strip().partition(".py")
    if not suffix or (tail and not tail[0].isspace()):
        return _installable(text)
    if not (path := Path(head + suffix)).is_file():
        raise ValueError(f'subject file "{path}" does not exist.')
    entry, needs = _declared_in(path), tail.split()
    return Framework(
        " ".join([str(path), *needs]), entry, Environment(tuple(needs)), _pins(needs), path
    )


@functools.cache
def _installable(text: str) -> Framework:
    first, *companions = "==".join(part.strip() for part in text.split("==")).split() or [""]
    typed, pinned, version = first.partition("==")
    # Looking for entry points reads every installed package, so a bundled name is spared it.
    known = SUBJECTS if typed in SUBJECTS else known_subjects()
    name = choose("subject", typed, known)
    entry = known[name]
    asked = [f"{entry.package}=={version.lower()}"] if pinned else []
    pins = _pins([*asked, *companions])
    spelled = " ".join([f"{name}{pinned}{version.lower()}", *companions])
    return Framework(spelled, entry, _environment(entry, pins, companions), pins)


def known_subjects() -> dict[str, Entry]:
    """The bundled subjects, then those of installed packages, which are not imported here."""
    offered = {
        point.name: _unrestricted(f"from {point.dist.name}", point.module, _name(point.dist.name))
        for point in importlib.metadata.entry_points(group=ENTRY_POINT_GROUP)
        if point.dist and point.name not in SUBJECTS
    }
    return {**SUBJECTS, **offered}


def _unrestricted(about: str, module: str, package: str = "") -> Entry:
    """A subject of the user's own says what it lacks when it is opened."""
    hooks = tuple(gate.hook for gate in GATES.values())
    return Entry(about, module, package, backends=tuple(BACKENDS), any_store=True, hooks=hooks)


def _declared_in(path: Path) -> Entry:
    entry = _unrestricted(path.name, "resumebench_subject")
    if stores := declared(path, "DECLARED_STORES", list[str], ["sqlite", "my_store.py"]):
        named = (str(path.parent / name) if name.endswith(".py") else name for name in stores)
        backends = tuple(backend_named(name).name for name in named)
        entry = replace(entry, backends=backends, any_store=False)
    workflows = (
        declared(path, "DECLARED_WORKFLOWS", _Workflows, {"refund": ["look_up", "refund?"]}) or {}
    )
    if not isinstance(workflows, dict):  # the names of bundled ones
        workflows = dict.fromkeys(workflows, ())
    for name, steps in workflows.items():
        if len({step.rstrip("?") for step in steps}) < len(steps):
            raise ValueError(f'{path}: workflow "{name}" has two steps of one name.')
        if not (steps or name in {*STEPS_BEFORE_QUESTION, *WORKFLOWS, "two_approvals"}):
            raise ValueError(f'{path}: "{name}" is no bundled workflow, so list its steps.')
    return replace(entry, workflows=workflows)


def _name(requirement: str) -> str:
    try:
        return canonicalize_name(Requirement(requirement.removesuffix(NEWEST)).name)
    except InvalidRequirement:
        raise ValueError(
            f'"{requirement}" is not a package with a version, such as langgraph==1.2.9.'
        ) from None


def _pins(requirements: list[str]) -> dict[str, str]:
    return {_name(text): text.partition("==")[2] for text in _undated(requirements)}


def _undated(words: Sequence[str]) -> list[str]:
    days = [word for word in words if word.startswith(AS_OF)]
    try:
        spelled = [f"{AS_OF}{date.fromisoformat(day.removeprefix(AS_OF))}" for day in days[:1]]
    except ValueError:
        spelled = []
    if days != spelled:
        raise ValueError(f'"{" ".join(days)}" is not one date, such as {AS_OF}2025-08-07.')
    return [word for word in words if word not in days]


def packages_of(program: Program) -> set[str]:
    """Those that are installed for it by name."""
    return set(_pins(list(program.environment.requirements)))


def at_release(program: Program, package: str, version: str = "", day: date | None = None) -> str:
    """The subject with that version and date in place of its own, or else with neither."""
    words = program.text.split(" ")
    files = (n for n, word in enumerate(words, 1) if re.search(r"\.(py|json)(:|$)", word))
    first = next(files, 1)  # a path may have spaces
    head, pin = " ".join(words[:first]), f"=={version}" if version else ""
    named = {_name(word): word for word in _undated(words[first:]) if word}
    if isinstance(program, Framework) and program.entry.package == package:
        head = head.partition("==")[0] + pin
        named.pop(package, None)
    else:
        extras = re.search(r"\[.*\]", named.get(package, ""))
        named[package] = f"{package}{extras[0] if extras else ''}{pin}"
    return " ".join([head, *named.values(), *([f"{AS_OF}{day}"] if day else [])])


def _environment(entry: Entry, pins: Mapping[str, str], companions: list[str]) -> Environment:
    packages = {_name(text): text for text in (entry.package, *entry.companions) if text}
    day = [word for word in companions if word.startswith(AS_OF)]
    if not pins and not day and (installed := _installed(packages)):
        return Environment(installed, installed=True)
    # The paper's companions go with the paper's version; any other gets what resolves with it.
    as_in_paper = pins.get(entry.package) in (None, entry.paper_pins.get(entry.package))
    versions = {**(entry.paper_pins if as_in_paper and not day else {}), **pins}
    given = {_name(text): text for text in _undated(companions)}
    wanted = {n: f"{t}=={versions[n]}" if versions.get(n) else t for n, t in packages.items()}
    wanted |= {n: text for n, text in given.items() if n not in packages or not pins[n]}
    return Environment((*wanted.values(), *day))


def _installed(packages: Mapping[str, str]) -> tuple[str, ...]:
    try:
        return tuple(f"{t}=={importlib.metadata.version(name)}" for name, t in packages.items())
    except importlib.metadata.PackageNotFoundError:
        return ()
