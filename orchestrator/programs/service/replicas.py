"""The copies of a service that can be started, killed and frozen: here, as process groups."""

import os
import sys
from collections.abc import Callable, Mapping
from pathlib import Path

from resumebench.errors import BadInput, HostLost, InstrumentError
from resumebench.hosts.connection import Connection, Process
from resumebench.hosts.remote.confinement.enclosure import Enclosure
from resumebench.orchestrator.lab import Lab
from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.enclosing import QUIET, UNCONFINED, enclose
from resumebench.scenarios.service.description import Service
from resumebench.scenarios.service.file import read_service
from resumebench.secrets import redact

_END_S = 30


class Replica:
    """The agent starts it, and so ends it with the run, however that ends."""

    def __init__(
        self,
        connection: Connection,
        service: Service,
        file: Path,
        values: Mapping[str, str],
        enclosure: Enclosure | None,  # a container has none
    ) -> None:
        self.name = f"replica {values['replica']}"
        self.process: Process | None = None
        self.away = False  # killed or frozen on purpose
        self._connection, self._service = connection, service
        self._file, self._values = file, values
        self._enclosure = enclosure

    def start(self) -> None:
        # A proxy would have the effects, and could not reach this machine's loopback.
        unproxied = os.environ.get("no_proxy") or os.environ.get("NO_PROXY", "")
        env = dict.fromkeys(("no_proxy", "NO_PROXY"), f"{unproxied},127.0.0.1".lstrip(","))
        env |= {"PATH": os.pathsep.join(self._search_path()), "PYTHONUNBUFFERED": "1"}
        self._spawn(self._service.argv(self._values), env)

    def signal(self, signal_name: str) -> bool:
        """To the whole group. False if it had ended."""
        assert self.process
        return self.process.signal(signal_name, group=True) is not None

    def kill(self) -> bool:
        assert self.process
        if landed := self.signal("SIGKILL"):
            self.process.wait(_END_S)
        return landed

    def freeze(self, is_stopped: Callable[[int], bool]) -> bool:
        assert self.process and self.process.pid
        return self.signal("SIGSTOP") and is_stopped(self.process.pid)

    def thaw(self) -> bool:
        return self.signal("SIGCONT")

    def last_lines(self) -> str:
        lines = [line[:300] for line in list(self.process.lines if self.process else ())[-15:]]
        told = "\n  ".join([" Its last lines:", *lines]) if lines else " It printed nothing."
        return redact(self._enclosure.as_the_users(told) if self._enclosure else told)

    def _search_path(self) -> list[str]:
        own = _own_programs(self._file)
        return [*own, os.environ.get("PATH", os.defpath), str(Path(sys.executable).parent)]

    def _spawn(self, argv: list[str], env: Mapping[str, str]) -> None:
        given = {**QUIET, **env, **self._service.environment(self._values)}
        folder, enclosure = self._file.resolve().parent, self._enclosure
        cwd = enclosure.copy_of(folder) if enclosure else str(folder)
        try:
            self.process = self._connection.spawn(
                self.name, argv, env=given, cwd=cwd, enclosure=enclosure
            )
        except HostLost:
            raise
        except InstrumentError as error:
            why = redact(error.without_log().rpartition("] ")[2])
            raise BadInput(f"{self._file}: cannot run {argv[0]} in {folder}: {why}") from None


def enclosure_for(
    lab: Lab, connection: Connection, described: Description, file: Path, folder: str
) -> Enclosure:
    """The replicas that share a `folder` share a copy of the project too, on each machine."""
    key = ("enclosure", folder, connection.host.kind == "local" or connection)
    root = file.resolve().parent
    return lab.once(
        key, lambda: enclose(lab, connection, described, root, passed=read_service(file).env)
    )


def require_unconfined(described: Description, file: Path) -> None:
    """For replicas that are already running."""
    if not described.unconfined:
        raise BadInput(
            f"{file}: the replicas at `urls` are already running, so nothing can confine them. "
            f"Give a `command` that starts one instead. {UNCONFINED}"
        )


def _own_programs(file: Path) -> list[str]:
    """Those of the virtual environment beside the file, or at the top of its project."""
    folders = file.resolve().parents
    top = next((folder for folder in folders if (folder / "pyproject.toml").is_file()), folders[0])
    found = (folder / name / "bin" for folder in (folders[0], top) for name in (".venv", "venv"))
    return [str(path) for path in found if path.is_dir()][:1]
