"""Replicas as containers of a Compose project that is made for the run, and removed after it."""

import contextlib
import ipaddress
import itertools
import json
import os
import secrets
import shutil
import subprocess
import tempfile
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from resumebench.errors import BadInput, InstrumentError
from resumebench.hosts.connection import Connection
from resumebench.hosts.host import Endpoint
from resumebench.orchestrator.programs.service.compose_override import override_of
from resumebench.orchestrator.programs.service.forwarding import forwarding
from resumebench.orchestrator.programs.service.replicas import Replica
from resumebench.scenarios.service.description import Service
from resumebench.secrets import redact

_DOCKER_S = 60
# It waits for the end of its input, which comes even when the orchestrator is killed. It goes by
# the project's name, not by the file: `down -v` would take a volume that the file names outright.
# The second round catches a container that was being made during the first.
_JANITOR = """
read -r ended
for round in 1 2; do
  docker ps -aq --filter "label=com.docker.compose.project=$1" | xargs docker rm -fv
  docker network ls -q --filter "name=$1" | xargs docker network rm
  docker volume ls -q --filter "name=$1" | xargs docker volume rm
  docker images --format '{{.Repository}}:{{.Tag}}' "$1*" | xargs docker rmi
  [ "$ended" = cleanly ] && exit
  sleep 3
done
"""


@dataclass(frozen=True)
class Project:
    name: str
    command: list[str]  # Compose, for this project and its file
    gateway: str  # this machine, as its containers reach it
    file: Path
    override: Path | None  # where the file that confines it goes, unless it is not to be
    scope: contextlib.ExitStack

    def confining(self, env: Mapping[str, str]) -> list[str]:
        """What to add to the command. `env` has the values that the file is read with."""
        import yaml

        if not self.override:
            return []
        if not self.override.exists():
            how: dict[str, Any] = {"capture_output": True, "text": True, "timeout": _DOCKER_S}
            env = {**os.environ, **env, "COMPOSE_PROFILES": "*"}
            if (read := subprocess.run([*self.command, "config"], env=env, **how)).returncode:
                raise BadInput(f"{self.file}: {redact(read.stderr.strip()[-1000:])}")
            config, network = yaml.safe_load(read.stdout), _network_of(self.name)
            self.override.write_text(json.dumps(override_of(config, self.name, network, self.file)))
        return ["-f", str(self.override)]


@contextlib.contextmanager
def open_project(file: Path, confined: bool) -> Iterator[Project]:
    if not shutil.which("docker") or _docker("info") is None:
        raise BadInput(f"{file} needs Docker, and `docker info` fails. Start it, or use `command`.")
    program = ["docker", "compose"] if _docker("compose", "version") else ["docker-compose"]
    if not shutil.which(program[0]):
        raise BadInput(f"{file} needs Compose: neither `docker compose` nor `docker-compose` runs.")
    name = f"resumebench-service-{secrets.token_hex(6)}"
    janitor = subprocess.Popen(
        ["sh", "-c", _JANITOR, "janitor", name],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    ending = b""
    try:
        with contextlib.ExitStack() as scope:
            folder = scope.enter_context(tempfile.TemporaryDirectory(prefix=f"{name}-"))
            override = Path(folder, "confined.yml") if confined else None
            command = [*program, "-p", name, "-f", str(file.resolve())]
            yield Project(name, command, _gateway(name, confined), file, override, scope)
        ending = b"cleanly\n"
    finally:
        with contextlib.suppress(subprocess.TimeoutExpired):
            janitor.communicate(ending, _DOCKER_S)


def _network_of(project: str) -> str:
    return f"{project}-receiver"


def _gateway(project: str, internal: bool) -> str:
    """An address of this machine that containers reach, and other machines have no route to."""
    _docker("network", "create", f"--internal={internal}", network := _network_of(project))
    found = _docker("network", "inspect", network, "-f", "{{(index .IPAM.Config 0).Gateway}}")
    try:
        return str(ipaddress.IPv4Address(found))
    except ValueError:
        raise InstrumentError("Docker could not make a network for the receiver.") from None


class ContainerReplica(Replica):
    """Each start makes a new container, as a scheduler would. Its process is Compose, attached."""

    def __init__(
        self,
        connection: Connection,
        service: Service,
        file: Path,
        values: Mapping[str, str],
        project: Project,
    ) -> None:
        self._published = values["port"]
        inside = {**values, "port": str(service.port or 8000)}
        super().__init__(connection, service, file, inside, enclosure=None)
        self._project = project
        self._starts = itertools.count(1)
        self._container = self._address = ""
        if project.override:
            project.scope.enter_context(forwarding(int(self._published), self._endpoint))

    def start(self) -> None:
        values, start = self._values, next(self._starts)
        self._container = f"{self._project.name}-{values['replica']}-{start}"
        self._address = ""
        options = ["--name", self._container]
        if not (confining := self._project.confining(self._service.environment(values))):
            options += ["-p", f"127.0.0.1:{self._published}:{values['port']}"]
        if (values["replica"], start) != ("1", 1):
            options.append("--no-deps")  # or they would be made anew for this replica's variables
        if self._service.uses("folder"):
            options += ["-v", f"{values['folder']}:{values['folder']}"]
        for name in self._service.environment(values):
            options += ["-e", name]  # the value may be a secret, and goes by the environment
        run = [*self._project.command, *confining, "run", "-T", *options, self._service.service]
        self._spawn(run, {})

    def signal(self, signal_name: str) -> bool:
        return _docker("kill", "--signal", signal_name, self._container) is not None

    def freeze(self, is_stopped: Callable[[int], bool]) -> bool:
        return _docker("pause", self._container) is not None

    def thaw(self) -> bool:
        return _docker("unpause", self._container) is not None

    def _endpoint(self) -> Endpoint | None:
        if not (address := self._address):
            container, network = self._container, _network_of(self._project.name)
            field = f'{{{{(index .NetworkSettings.Networks "{network}").IPAddress}}}}'
            address = _docker("inspect", "-f", field, container) or ""
            if container == self._container:
                self._address = address
        return Endpoint(address, int(self._values["port"])) if address else None


def _docker(*arguments: str) -> str | None:
    """What the command printed, or None if it failed."""
    try:
        done = subprocess.run(
            ["docker", *arguments], capture_output=True, text=True, timeout=_DOCKER_S
        )
    except subprocess.TimeoutExpired:
        return None
    return done.stdout.strip() if done.returncode == 0 else None
