"""A throwaway Postgres server, which an agent supervises."""

import os
import pwd
import re
import secrets
import shutil
from pathlib import Path

from resumebench.errors import InstrumentError
from resumebench.hosts.backends.server import Server
from resumebench.hosts.connection import Connection
from resumebench.hosts.fleet import Fleet
from resumebench.hosts.host import Endpoint
from resumebench.hosts.process import Process
from resumebench.secrets import remember

_CREATE_S = 180
_LOG_SEGMENT_BYTES = 17 << 20  # it fails unless a whole one fits
_USUAL_PLACES = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin")
# Durability settings stay at Postgres's defaults.
SETTINGS = {"max_connections": "800", "unix_socket_directories": "", "lc_messages": "C"}
SETTINGS["restart_after_crash"] = "off"  # a crash of its own must be seen, and stop the run


def find_binaries() -> Path | None:
    """Debian and others keep the server's programs off the PATH."""
    if on_path := shutil.which("initdb"):
        return Path(on_path).resolve().parent
    found = [path for place in _USUAL_PLACES for path in Path("/").glob(f"{place}/initdb")]
    newest = max(found, key=lambda p: [int(n) for n in re.findall(r"\d+", str(p))], default=None)
    return newest.parent if newest else None


def unprivileged_user() -> str | None:
    """The account for a server that refuses to run as root; None when we are not root."""
    if os.geteuid() != 0:
        return None
    return "postgres" if any(user.pw_name == "postgres" for user in pwd.getpwall()) else "nobody"


def _on_this_machine(fleet: Fleet) -> tuple[Connection, str, str | None]:
    binaries = find_binaries()
    if binaries is None:
        raise InstrumentError(
            'backend "postgres" needs a server, and no initdb was found. Install PostgreSQL '
            "(on Debian: apt install postgresql), or name a running one with --dsn."
        )
    return fleet.local_agent(), str(binaries), unprivileged_user()


def _in_a_container(fleet: Fleet) -> tuple[Connection, str, str | None]:
    from resumebench.hosts.transports.docker_host import DockerHost
    from resumebench.hosts.transports.docker_images import POSTGRES_FOLDER

    assert fleet.network
    image = fleet.network.images.for_postgres(fleet.network.images.base("postgres", None))
    host = DockerHost("postgres", fleet.network, image, user="nobody")
    return fleet.join(host), POSTGRES_FOLDER, None


class ThrowawayServer:
    """Listens on loopback, or in a container of its own if any host is one, behind a random
    password. Its agent stops it and removes its files."""

    user = "resumebench"

    def __init__(self, fleet: Fleet) -> None:
        self.password = secrets.token_hex(16)
        remember(self.password)
        self._fleet = fleet
        place = _in_a_container if fleet.network else _on_this_machine
        self._connection, self._binaries, self._account = place(fleet)
        self._folder = self._connection.folder(self._account, _LOG_SEGMENT_BYTES)
        self._create()
        self._server = Server(fleet, self._spawn, "ready to accept connections")
        self.endpoint = self.endpoint_for(None)  # on the orchestrator's loopback

    def endpoint_for(self, connection: Connection | None) -> Endpoint:
        listening = Endpoint(self._connection.host.private_address, self._server.port)
        return self._fleet.route(connection, listening, at=self._connection)

    def start(self) -> None:
        self._server.restart()

    def crash(self) -> None:
        """An immediate shutdown: no checkpoint is written, so `start` replays the log."""
        self._server.stop("SIGQUIT")

    def _spawn(self, port: int) -> Process:
        address = self._connection.host.private_address
        settings = {**SETTINGS, "listen_addresses": address, "port": port}
        return self._connection.spawn(
            "Postgres",
            [f"{self._binaries}/postgres", "-D", "data"]
            + [f"--{name}={value}" for name, value in settings.items()],
            user=self._account,
            cwd=self._folder,
            stop_signal="SIGQUIT",
        )

    def _create(self) -> None:
        self._connection.upload(f"{self._folder}/password", self.password.encode())
        options = ["--no-sync", "--no-locale", "--encoding=UTF8", "--auth=scram-sha-256"]
        options.append("--no-clean")  # so that a disk which it fills is still full when looked at
        process = self._connection.spawn(
            "initdb",
            [f"{self._binaries}/initdb", "data", "-U", self.user, "--pwfile=password", *options],
            env={"TZ": "UTC"},  # or it reads every zone file to guess one, slowly in a container
            user=self._account,
            cwd=self._folder,
        )
        if process.wait(_CREATE_S) != 0:
            raise process.failure("could not create a Postgres cluster")
        rule = b"host all all samenet scram-sha-256\n"
        self._connection.upload(f"{self._folder}/data/pg_hba.conf", rule, 0o600)
