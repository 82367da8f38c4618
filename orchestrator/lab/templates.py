"""Starts worker processes: by forking a template that has imported the program, or cold."""

import threading
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from resumebench.errors import BadInput, CallFailed, HostLost, InstrumentError, WorkerHung
from resumebench.hosts.connection import Connection, Process
from resumebench.hosts.remote.confinement.enclosure import Enclosure
from resumebench.hosts.remote.faults import faketime
from resumebench.hosts.remote.install.provision import NEWEST
from resumebench.hosts.remote.worker import template
from resumebench.scenarios.subjects.catalog import NO_TELEMETRY
from resumebench.scenarios.subjects.interface import Unsupported
from resumebench.secrets import redact

_IMPORT_S = 120
_OPENER = "resumebench.scenarios.gates.opening:open_subject"


@dataclass(frozen=True)
class Installed:
    """A program as it lies on one host."""

    name: str  # for messages and the manifest
    connection: Connection
    python: str
    paths: tuple[str, ...]
    module: str
    env: Mapping[str, str | None] = field(hash=False)
    pins: Mapping[str, str] = field(hash=False)  # the versions that the user asked for
    settings: Mapping[str, Any] = field(default_factory=dict, hash=False)  # for its `preload`
    gate_file: str = field(default="", compare=False)  # a user's, which each worker loads
    enclosure: Enclosure | None = field(default=None, hash=False)  # if it is a user's code
    folder: str | None = None  # in which it starts


class Templates:
    def __init__(self) -> None:
        self.packages: dict[str, dict[str, str]] = {}  # every version found, by environment
        self._templates: dict[object, Process] = {}
        self._locks: defaultdict[object, threading.Lock] = defaultdict(threading.Lock)

    def new_process(self, program: Installed, module: str, cold: bool, fake_clock: bool) -> Process:
        """`module` is what the worker opens: the program's own, or one that wraps it."""
        with self._locks[key := (program, module, fake_clock)]:
            if key not in self._templates or self._templates[key].ended:
                process = _launch(*key, cold=False)
                self._note_versions(process, program)
                self._templates[key] = process
        return _launch(*key, cold=True) if cold else program.connection.fork(self._templates[key])

    def _note_versions(self, process: Process, program: Installed) -> None:
        assert process.ready
        host, versions = process.connection.host, process.ready["versions"]
        for package, wanted in program.pins.items():
            found = versions.get(package, "none")
            if host.python and wanted and f"=={wanted}" != NEWEST and found != wanted:
                raise BadInput(
                    f'host "{host.name}": {host.python} has {package} {found}, and the subject '
                    f"asks for {wanted}. Leave out the pin, or the interpreter."
                )
        self.packages[f"{program.name} on {host.name}"] = versions


def _launch(program: Installed, module: str, fake_clock: bool, cold: bool) -> Process:
    connection = program.connection
    env = {name: v and v.format(scratch=connection.home) for name, v in program.env.items()}
    env = {**NO_TELEMETRY, **env, **(faketime.environment(connection.home) if fake_clock else {})}
    label, python = "worker" if cold else "template", program.python
    place: dict[str, Any] = {"enclosure": program.enclosure, "cwd": program.folder}
    process = connection.spawn_module(
        label, template.__name__, python=python, env=env, channel=True, **place
    )
    setup = {"module": module, "subject": program.module, "settings": program.settings}
    process.send({**setup, "opener": _OPENER, "paths": program.paths, "cold": cold})
    try:
        error = process.wait_until_ready(_IMPORT_S).get("error")
    except InstrumentError as failure:
        slow = not process.ended and not isinstance(failure, HostLost)
        process.discard()
        if slow:
            raise process.failure(f"is still importing after {_IMPORT_S} s", WorkerHung) from None
        raise
    if error and error["status"] == "unsupported":
        raise Unsupported(error["message"])
    if error:
        connection.log.write(process.name, error["traceback"])
        raised, said = error["type"], redact(error["message"])
        message = f'host "{connection.host.name}": cannot load {program.name} in {program.python}'
        raise CallFailed(f"{message}: {raised}: {said}", raised, said, str(connection.log.path))
    return process
