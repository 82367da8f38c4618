"""A throwaway mongod on loopback, which an agent supervises."""

import secrets

from resumebench.hosts.backends.server import Program, Server
from resumebench.hosts.connection import Connection, Process
from resumebench.hosts.fleet import Fleet
from resumebench.hosts.host import LOOPBACK, Endpoint
from resumebench.secrets import remember

MONGOD = Program("mongod", "RESUMEBENCH_MONGOD", "mongodb")
_JOURNAL_BYTES = 200 << 20  # it sets aside two files of 100 MB
# Durability settings stay at MongoDB's defaults.
_OPTIONS = [
    f"--bind_ip={LOOPBACK}",
    "--nounixsocket",
    "--auth",
    "--quiet",
    "--wiredTigerCacheSizeGB=0.25",  # or it takes half of the machine's memory
    "--slowOpSampleRate=0",  # the log of a slow operation has the user's data in it
    "--setParameter=diagnosticDataCollectionEnabled=false",
    "--setParameter=enableDetailedConnectionHealthMetricLogLines=false",
]


class Mongod:
    """It is behind a random password. Its agent stops it and removes its files."""

    user = "resumebench"

    def __init__(self, fleet: Fleet) -> None:
        from pymongo import MongoClient
        from pymongo.errors import PyMongoError

        self._fleet, self._program = fleet, MONGOD.require('backend "mongodb" needs a server')
        self._server = Server(fleet, self._spawn, "Waiting for connections")
        self.password = secrets.token_hex(16)
        remember(self.password)
        try:  # A server with no user lets a client on loopback make the first.
            with MongoClient[dict[str, object]](LOOPBACK, self._server.port) as client:
                client.admin.command("createUser", self.user, pwd=self.password, roles=["root"])
        except PyMongoError as error:
            raise self.process.failure(f"could not be given a password: {error}") from None

    @property
    def process(self) -> Process:
        return self._server.process

    def url(self, connection: Connection | None = None, database: str = "") -> str:
        """For that host, or else for the orchestrator."""
        host, port = self._fleet.route(connection, Endpoint(LOOPBACK, self._server.port))
        return f"mongodb://{self.user}:{self.password}@{host}:{port}/{database}?authSource=admin"

    def own_url(self, connection: Connection) -> str:
        """What {mongodb} stands for. The user's code may choose any database on this server."""
        return self.url(connection, "app")

    def _spawn(self, port: int) -> Process:
        connection = self._fleet.local_agent()
        folder = connection.folder(spare_bytes=_JOURNAL_BYTES)
        command = [self._program, f"--dbpath={folder}", f"--port={port}", *_OPTIONS]
        return connection.spawn("MongoDB", command, cwd=folder)
