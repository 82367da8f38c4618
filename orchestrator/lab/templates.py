"""Starts worker processes: by forking a template that has imported the subject, or cold."""

import dataclasses
import threading
from collections import defaultdict

from resumebench.errors import BadInput, CallFailed, HostLost, InstrumentError, WorkerHung
from resumebench.hosts import bundle
from resumebench.hosts.connection import Connection, Process
from resumebench.hosts.environments import NoFittingPython, interpreter
from resumebench.hosts.fleet import Progress
from resumebench.hosts.remote.faults import faketime
from resumebench.hosts.remote.install.provision import NEWEST
from resumebench.orchestrator.lab.subjects import SubjectSpec
from resumebench.scenarios.subjects.catalog import GATES, NO_TELEMETRY
from resumebench.scenarios.subjects.interface import Unsupported
from resumebench.secrets import redact

_IMPORT_S = 120

# Host, subject, module, the packages laid beside its environment, and whether its clock is fake.
_Key = tuple[Connection, str, str, tuple[str, ...], bool]


class Uninstallable(BadInput, InstrumentError):
    """No release fits what was asked for. Like any broken subject, it stops no other."""


class Templates:
    def __init__(self, progress: Progress) -> None:
        self.packages: dict[str, dict[str, str]] = {}  # every version found, by environment
        self._progress = progress
        self._templates: dict[_Key, Process] = {}
        self._launches: dict[_Key, tuple[str, list[str]]] = {}
        self._uninstallable: dict[_Key, Uninstallable] = {}
        self._locks: defaultdict[_Key, threading.Lock] = defaultdict(threading.Lock)

    def new_process(
        self,
        connection: Connection,
        subject: SubjectSpec,
        module: str,
        gate: str,
        cold: bool,
        fake_clock: bool = False,
    ) -> Process:
        key = (connection, subject.text, module, GATES[gate], fake_clock)
        with self._locks[key]:
            if key in self._uninstallable:
                raise self._uninstallable[key]
            if key not in self._launches:
                self._progress(f"preparing {subject.text} on {connection.host.name}")
                try:
                    self._launches[key] = _prepare(connection, subject, GATES[gate])
                except InstrumentError as error:
                    if "No solution found" not in str(error):  # uv's words
                        raise
                    self._uninstallable[key] = Uninstallable(f'subject "{subject.text}": {error}')
                    raise self._uninstallable[key] from None
            if key not in self._templates or self._templates[key].ended:
                template = self._launch(connection, subject, key, cold=False)
                self._note_versions(template, subject, GATES[gate])
                self._templates[key] = template
        if cold:
            return self._launch(connection, subject, key, cold=True)
        return connection.fork(self._templates[key])

    def _launch(
        self, connection: Connection, subject: SubjectSpec, key: _Key, cold: bool
    ) -> Process:
        python, paths = self._launches[key]
        env = {k: v and v.format(scratch=connection.home) for k, v in subject.entry.env.items()}
        if key[4]:
            env |= faketime.environment(connection.home)
        process = connection.spawn(
            "worker" if cold else "template",
            bundle.module_command(
                python, connection.home, "resumebench.hosts.remote.worker.template"
            ),
            env={**NO_TELEMETRY, **env},
            channel=True,
        )
        process.send(
            {"module": key[2], "subject": subject.entry.module, "paths": paths, "cold": cold}
        )
        try:
            error = process.wait_until_ready(_IMPORT_S).get("error")
        except InstrumentError as failure:
            slow = not process.ended and not isinstance(failure, HostLost)
            process.discard()
            if slow:
                raise process.failure(
                    f"is still importing after {_IMPORT_S} s", WorkerHung
                ) from None
            raise
        if error and error["status"] == "unsupported":
            raise Unsupported(error["message"])
        if error:
            connection.log.write(process.name, error["traceback"])
            raised, said = error["type"], redact(error["message"])
            message = f'host "{connection.host.name}": cannot load {subject.text} in {python}'
            raise CallFailed(f"{message}: {raised}: {said}", raised, said, str(connection.log.path))
        return process

    def _note_versions(
        self, template: Process, subject: SubjectSpec, overlay: tuple[str, ...]
    ) -> None:
        assert template.ready
        host, versions = template.connection.host, template.ready["versions"]
        for package, wanted in subject.pins.items():
            found = versions.get(package, "none")
            if host.python and wanted and f"=={wanted}" != NEWEST and found != wanted:
                raise BadInput(
                    f'host "{host.name}": {host.python} has {package} {found}, and the subject '
                    f"asks for {wanted}. Leave out the pin, or the interpreter."
                )
        self.packages[" + ".join([subject.text, *overlay]) + f" on {host.name}"] = versions


def _prepare(
    connection: Connection, subject: SubjectSpec, overlay: tuple[str, ...]
) -> tuple[str, list[str]]:
    last_minor = subject.entry.last_python_minor
    wanted = dataclasses.replace(subject.environment, overlay=overlay, last_minor=last_minor)
    try:
        found = interpreter(connection, wanted)
    except NoFittingPython as error:
        raise Unsupported(str(error)) from None
    paths = list(found.paths)
    if subject.file:
        paths.append(folder := connection.folder())
        connection.upload(f"{folder}/{subject.entry.module}.py", subject.file.read_bytes())
        if connection.host.kind == "local":
            paths.append(str(subject.file.absolute().parent))  # for the modules beside it
    return found.python, paths
