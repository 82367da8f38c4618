"""Turns a scenario's `subject` into the module to load and the environment to load it in.

langgraph                     the installed one, or else the paper's versions
langgraph==1.2.9              a cached environment; `==latest` is the newest release
langgraph==1.2.9 psycopg==3.3.4     with companions pinned too
path/to/subject.py httpx==0.28.1    a subject of the user's own, and what it needs
path/to/service.toml          a whole service, over HTTP
NAME                          one that an installed package offers by an entry point
"""

import functools
import importlib.metadata
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from resumebench.hosts.backends import BACKENDS
from resumebench.hosts.environments import Environment
from resumebench.hosts.remote.install.provision import NEWEST
from resumebench.scenarios.subjects.catalog import GATES, SUBJECTS, Entry
from resumebench.spelling import choose

ENTRY_POINT_GROUP = "resumebench.subjects"
_FOR_A_SERVICE = ("files", "postgres")


@dataclass(frozen=True)
class SubjectSpec:
    text: str  # spelled the standard way
    entry: Entry
    environment: Environment
    pins: Mapping[str, str]  # the versions that the user asked for
    file: Path | None = None  # sent to each host, if the subject is not bundled
    service: Path | None = None  # its file, if the subject is one


def names_a_service(text: str) -> bool:
    return text.lower().endswith(".toml")


@functools.cache
def parse_subject(text: str) -> SubjectSpec:
    """Raises ValueError, with a message for the user."""
    if names_a_service(text):
        entry = Entry("a service", "resumebench.scenarios.service.front", backends=_FOR_A_SERVICE)
        return SubjectSpec(text, entry, Environment(), {}, service=Path(text))
    head, suffix, tail = text.strip().partition(".py")
    if suffix and (not tail or tail[0].isspace()):
        return _own_subject(Path(head + suffix), tail.split())
    first, *companions = "==".join(part.strip() for part in text.split("==")).split() or [""]
    typed, pinned, version = first.partition("==")
    # Looking for entry points reads every installed package, so a bundled name is spared it.
    known = SUBJECTS if typed in SUBJECTS else known_subjects()
    name = choose("subject", typed, known)
    entry = known[name]
    asked = [f"{entry.package}=={version.lower()}"] if pinned else []
    pins = _pins([*asked, *companions])
    spelled = " ".join([f"{name}{pinned}{version.lower()}", *companions])
    return SubjectSpec(spelled, entry, _environment(entry, pins, companions), pins)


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
    return Entry(about, module, package, backends=tuple(BACKENDS), gates=tuple(GATES))


def _own_subject(path: Path, requirements: list[str]) -> SubjectSpec:
    if not path.is_file():
        raise ValueError(f'subject file "{path}" does not exist.')
    entry = _unrestricted(path.name, "resumebench_subject")
    spelled = " ".join([str(path), *requirements])
    return SubjectSpec(spelled, entry, Environment(tuple(requirements)), _pins(requirements), path)


def _name(requirement: str) -> str:
    try:
        return canonicalize_name(Requirement(requirement.removesuffix(NEWEST)).name)
    except InvalidRequirement:
        raise ValueError(
            f'"{requirement}" is not a package with a version, such as langgraph==1.2.9.'
        ) from None


def _pins(requirements: list[str]) -> dict[str, str]:
    return {_name(text): text.partition("==")[2] for text in requirements}


def _environment(entry: Entry, pins: Mapping[str, str], companions: list[str]) -> Environment:
    packages = {_name(text): text for text in (entry.package, *entry.companions) if text}
    if not pins and (installed := _installed(packages)):
        return Environment(installed, installed=True)
    # The paper's companions go with the paper's version; any other gets what resolves with it.
    as_in_paper = pins.get(entry.package) in (None, entry.paper_pins.get(entry.package))
    versions = {**(entry.paper_pins if as_in_paper else {}), **pins}
    given = {_name(text): text for text in companions}
    wanted = {n: f"{t}=={versions[n]}" if versions.get(n) else t for n, t in packages.items()}
    wanted |= {n: text for n, text in given.items() if n not in packages or not pins[n]}
    return Environment(tuple(wanted.values()))


def _installed(packages: Mapping[str, str]) -> tuple[str, ...]:
    try:
        return tuple(f"{t}=={importlib.metadata.version(name)}" for name, t in packages.items())
    except importlib.metadata.PackageNotFoundError:
        return ()
