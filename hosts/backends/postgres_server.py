"""A throwaway Postgres server, which an agent supervises."""

import os
import pwd
import re
import secrets
import shutil
import socket
from pathlib import Path

from resumebench.errors import InstrumentError
from resumebench.hosts.connection import Connection
from resumebench.hosts.fleet import Fleet
from resumebench.hosts.host import Endpoint
from resumebench.hosts.remote.wire import Message
from resumebench.secrets import remember

_START_S = 180
_PORT_TRIES = 3
_USUAL_PLACES = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql*/bin")
# Durability settings stay at Postgres's defaults.
SETTINGS = {"max_connections": "800", "unix_socket_directories": "", "lc_messages": "C"}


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


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return int(listener.getsockname()[1])


def _on_this_machine(fleet: Fleet) -> tuple[Connection, str, str | None]:
    binaries = find_binaries()
    if binaries is None:
        raise InstrumentError(
            'backend "postgres" needs a server, and no initdb was found. Install PostgreSQL '
            "(on Debian: apt install postgresql), or name a running one with --dsn."
        )
    return fleet.home(), str(binaries), unprivileged_user()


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
        self._folder = self._connection.folder(self._account)
        self._create()
        for tries_left in reversed(range(_PORT_TRIES)):
            self._listening = Endpoint(self._connection.host.private_address, free_port())
            try:
                self.start()
                break
            except InstrumentError as error:
                if not tries_left or "could not bind" not in str(error):
                    raise
        self.endpoint = self.endpoint_for(None)  # on the orchestrator's loopback

    def endpoint_for(self, connection: Connection | None) -> Endpoint:
        return self._fleet.route(connection, self._listening, at=self._connection)

    def start(self) -> None:
        address, port = self._listening
        settings = {**SETTINGS, "listen_addresses": address, "port": port}
        self._process = self._connection.spawn(
            "postgres",
            [f"{self._binaries}/postgres", "-D", "data"]
            + [f"--{name}={value}" for name, value in settings.items()],
            user=self._account,
            cwd=self._folder,
            stop_signal="SIGQUIT",
        )
        self._process.wait_for_line("ready to accept connections", _START_S)
        self._process.on_event = self._mourn

    def crash(self) -> None:
        """An immediate shutdown: no checkpoint is written, so `start` replays the log."""
        self._process.on_event = lambda event: None
        self._process.signal("SIGQUIT")
        self._process.wait(_START_S)

    def _mourn(self, event: Message) -> None:
        """A server that ends unasked voids the trials, which would otherwise blame the subject."""
        if event["event"] == "exit":
            for connection in self._fleet.connections:
                connection.lose(f"the run's Postgres server {self._process.how_it_ended()}")

    def _create(self) -> None:
        self._connection.upload(f"{self._folder}/password", self.password.encode())
        options = ["--no-sync", "--no-locale", "--encoding=UTF8", "--auth=scram-sha-256"]
        process = self._connection.spawn(
            "initdb",
            [f"{self._binaries}/initdb", "data", "-U", self.user, "--pwfile=password", *options],
            env={"TZ": "UTC"},  # or it reads every zone file to guess one, slowly in a container
            user=self._account,
            cwd=self._folder,
        )
        if process.wait(_START_S) != 0:
            raise process.failure("could not create a Postgres cluster")
        rule = b"host all all samenet scram-sha-256\n"
        self._connection.upload(f"{self._folder}/data/pg_hba.conf", rule, 0o600)
