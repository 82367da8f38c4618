"""Finds or makes, on a host, the interpreter that a subject asks for."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, runtime_checkable

from resumebench.hosts.connection import Connection, connect
from resumebench.hosts.host import Host
from resumebench.hosts.remote.install import provision, pythons
from resumebench.hosts.transports.local import LocalHost

_INSTALL_S = 1200
_SEARCH_S = 120


@dataclass(frozen=True)
class Environment:
    requirements: tuple[str, ...] = ()
    # The orchestrator's own environment has exactly these, so a local host needs no other.
    installed: bool = False
    # Packages laid beside the environment, so that arms with and without them share the rest.
    overlay: tuple[str, ...] = ()
    # A tool's own, made even where the user named an interpreter for subjects.
    apart: bool = False
    python: str | None = None  # for a local host whose user named none
    last_minor: int | None = None  # of the newest Python 3 that these packages run on

    def named_for(self, host: Host) -> str | None:
        return host.python or (self.python if host.kind == "local" else None)


class NoFittingPython(Exception):
    """The host has none that the packages run on. The message says what to do."""


@dataclass(frozen=True)
class Interpreter:
    python: str
    paths: tuple[str, ...] = ()


@runtime_checkable
class _KeepsEnvironments(Protocol):
    """A host whose files end with the run, but for those that it is told to keep."""

    def keep(self, environment: str) -> None: ...


def interpreter(connection: Connection, environment: Environment) -> Interpreter:
    host = connection.host
    if (named := environment.named_for(host)) and not environment.apart:
        python = named
    elif other := _other_python(connection, environment):
        python = f"{_provision(connection, other, 'venv', environment.requirements)}/bin/python"
    elif not environment.requirements or (environment.installed and host.kind == "local"):
        python = connection.python
    else:
        folder = _provision(connection, connection.python, "venv", environment.requirements)
        python = f"{folder}/bin/python"
    if not environment.overlay:
        return Interpreter(python)
    return Interpreter(python, (_provision(connection, python, "overlay", environment.overlay),))


def _other_python(connection: Connection, environment: Environment) -> str | None:
    """None if the agent's own will do."""
    own, last = connection.facts["python"], environment.last_minor
    if last is None or int(own.split(".")[1]) <= last:
        return None
    search = connection.spawn_module("search", pythons.__name__, str(last))
    if found := json.loads(search.succeed(_SEARCH_S, "could not look for another Python")):
        return str(found)
    raise NoFittingPython(
        f'it needs Python 3.{last} or older, and host "{connection.host.name}" has only {own}. '
        f"Put python3.{last} on its PATH"
    )


def _provision(connection: Connection, python: str, form: str, requirements: Sequence[str]) -> str:
    from uv import find_uv_bin

    def step(on: Connection, python: str, name: str, *arguments: str) -> Any:
        command = [provision.__name__, name, form, *arguments, *requirements]
        process = on.spawn_module("install", *command, python=python, stop_signal="SIGTERM")
        failed = f"could not install {' '.join(requirements)}"
        return json.loads(process.succeed(_INSTALL_S, failed))

    host = connection.host
    if host.kind == "local":
        return str(step(connection, python, "make", find_uv_bin()))
    if isinstance(found := step(connection, python, "find"), str):
        return found
    # Packages are fetched here and sent over, so that the host needs neither an installer nor an
    # index, and the credentials for ours stay with us.
    with connect(LocalHost(host.name), connection.log.path.parent) as here:
        archive = step(here, here.python, "pack", find_uv_bin(), *found)
    copy = f"{connection.folder()}/packages.tar.gz"
    connection.upload(copy, Path(archive).read_bytes())
    folder = str(step(connection, python, "unpack", copy))
    if isinstance(host, _KeepsEnvironments):
        host.keep(folder)
    return folder
