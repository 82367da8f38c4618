"""A throwaway Postgres server, which an agent supervises."""

import contextlib
import os
import pwd
import re
import secrets
import shutil
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from resumebench.errors import InstrumentError
from resumebench.hosts.backends.server import Server
from resumebench.hosts.backends.small_disk import SmallDisk
from resumebench.hosts.connection import Connection, Process
from resumebench.hosts.fake_clock import FakeClock
from resumebench.hosts.fleet import Fleet
from resumebench.hosts.host import Endpoint
from resumebench.hosts.remote.faults import faketime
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


@dataclass
class Cluster:
    """A server's files: a folder, and maybe a tablespace that a fault can fill."""

    name: str
    disk: SmallDisk | None = None


class ThrowawayServer:
    """Listens on loopback, or in a container of its own if any host is one, behind a random
    password. Its agent stops it and removes its files."""

    user = "resumebench"

    def __init__(self, fleet: Fleet) -> None:
        self.password = secrets.token_hex(16)
        remember(self.password)
        self.cluster = Cluster("data")
        self.clock: FakeClock | None = None
        # Faults overlap, so whoever stops the server, or needs it up for a while, holds this.
        self.steering = threading.RLock()
        self.failing_over = threading.Lock()
        self._outages = 0
        self._fleet = fleet
        place = _in_a_container if fleet.network else _on_this_machine
        self._connection, self._binaries, self._account = place(fleet)
        self._folder = self._connection.folder(self._account, _LOG_SEGMENT_BYTES)
        self._create()
        self._server = Server(
            fleet, lambda port: self._spawn(self.cluster, port), "ready to accept connections"
        )
        self.endpoint = self.endpoint_for(None)  # on the orchestrator's loopback

    @property
    def is_down(self) -> bool:
        return self._outages > 0

    @property
    def process(self) -> Process:
        return self._server.process

    @property
    def writes_refused(self) -> int:
        return self._server.writes_refused

    def endpoint_for(self, connection: Connection | None, server: Server | None = None) -> Endpoint:
        listening = Endpoint(self._connection.host.private_address, (server or self._server).port)
        return self._fleet.route(connection, listening, at=self._connection)

    def start(self) -> None:
        """Ends one outage. The server comes up with the last."""
        with self.steering:
            self._outages -= 1
            if not self._outages:
                self._server.restart()

    def crash(self) -> None:
        """An immediate shutdown: no checkpoint is written, so `start` replays the log."""
        with self.steering:
            self._outages += 1
            if self._outages == 1:
                self._server.stop("SIGQUIT")

    def fake_its_clock(self) -> None:
        """Restarts the server, since libfaketime can only be loaded as a process starts."""
        self.clock = FakeClock(self._connection, self._folder)
        self.crash()
        self.start()

    def new_disk(self) -> SmallDisk:
        return SmallDisk(self._connection, self._account)

    @contextlib.contextmanager
    def standby(self) -> Iterator[tuple[Cluster, Server]]:
        """A copy that follows the server by streaming replication. Whichever of the two clusters
        is not the server's when the scope ends is removed."""
        primary = self.cluster
        copy = Cluster(f"data-{secrets.token_hex(4)}", primary.disk and self.new_disk())
        try:
            self._back_up(primary, copy)
            ready = "ready to accept read-only connections"
            standby = Server(self._fleet, lambda port: self._spawn(copy, port), ready)
            try:
                yield copy, standby
            finally:
                if not standby.process.ended:
                    standby.stop("SIGQUIT")
        finally:
            self._remove(primary if self.cluster is copy else copy)

    def _back_up(self, primary: Cluster, copy: Cluster) -> None:
        address = self._connection.host.private_address
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync", "--no-manifest"]
        options += [f"--host={address}", f"--port={self._server.port}", f"--username={self.user}"]
        if primary.disk and copy.disk:
            options.append(f"--tablespace-mapping={primary.disk.path}={copy.disk.path}")
        login = {"PGPASSWORD": self.password, "PGSSLMODE": "disable", "PGGSSENCMODE": "disable"}
        self._run("pg_basebackup", "copy the Postgres cluster", login, "-D", copy.name, *options)

    def _remove(self, cluster: Cluster) -> None:
        if cluster.disk:
            cluster.disk.close()
        if not self._connection.lost:
            self._connection.spawn("rm", ["rm", "-rf", cluster.name], cwd=self._folder)

    def _spawn(self, cluster: Cluster, port: int) -> Process:
        address = self._connection.host.private_address
        settings = {**SETTINGS, "listen_addresses": address, "port": port}
        return self._connection.spawn(
            "Postgres",
            [f"{self._binaries}/postgres", "-D", cluster.name]
            + [f"--{name}={value}" for name, value in settings.items()],
            env=faketime.environment(self._folder) if self.clock else {},
            user=self._account,
            cwd=self._folder,
            stop_signal="SIGQUIT",
        )

    def _create(self) -> None:
        self._connection.upload(f"{self._folder}/password", self.password.encode())
        options = ["--no-sync", "--no-locale", "--encoding=UTF8", "--auth=scram-sha-256"]
        options.append("--no-clean")  # so that a disk which it fills is still full when looked at
        options += ["-U", self.user, "--pwfile=password"]
        zone = {"TZ": "UTC"}  # or it reads every zone file to guess one, slowly in a container
        self._run("initdb", "create a Postgres cluster", zone, "data", *options)
        rules = b"host all all samenet scram-sha-256\nhost replication all samenet scram-sha-256\n"
        self._connection.upload(f"{self._folder}/data/pg_hba.conf", rules, 0o600)

    def _run(self, program: str, purpose: str, env: dict[str, str], *arguments: str) -> None:
        command = [f"{self._binaries}/{program}", *arguments]
        where: dict[str, Any] = {"user": self._account, "cwd": self._folder}
        process = self._connection.spawn(program, command, env=env, **where)
        process.succeed(_CREATE_S, f"could not {purpose}")
