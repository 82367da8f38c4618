"""Finds or makes, on a host, the interpreter that a subject asks for."""

from collections.abc import Sequence
from dataclasses import dataclass

from resumebench.hosts import bundle
from resumebench.hosts.connection import Connection

_INSTALL_S = 1200


@dataclass(frozen=True)
class Environment:
    requirements: tuple[str, ...] = ()
    # The orchestrator's own environment has exactly these, so a local host needs no other.
    installed: bool = False
    # Packages laid beside the environment, so that arms with and without them share the rest.
    overlay: tuple[str, ...] = ()


@dataclass(frozen=True)
class Interpreter:
    python: str
    paths: tuple[str, ...] = ()


def interpreter(connection: Connection, environment: Environment) -> Interpreter:
    host = connection.host
    if host.python:
        python = host.python
    elif not environment.requirements or (environment.installed and host.kind == "local"):
        python = connection.python
    else:
        folder = _provision(connection, connection.python, "venv", environment.requirements)
        python = f"{folder}/bin/python"
    if not environment.overlay:
        return Interpreter(python)
    return Interpreter(python, (_provision(connection, python, "overlay", environment.overlay),))


def _provision(connection: Connection, python: str, form: str, requirements: Sequence[str]) -> str:
    from uv import find_uv_bin

    command = bundle.module_command(python, connection.home, "resumebench.hosts.provision")
    process = connection.spawn(
        "uv", [*command, find_uv_bin(), form, *requirements], stop_signal="SIGTERM"
    )
    if process.wait(_INSTALL_S) != 0:
        raise process.failure(f"could not install {' '.join(requirements)}")
    return process.lines[-1]
