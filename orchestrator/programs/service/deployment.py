"""A service's replicas with their store and their front. A replica that is killed is restarted."""

import re
import secrets
import threading
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Protocol

from resumebench.errors import BadInput, CallFailed
from resumebench.hosts.backends.files import FileStore
from resumebench.hosts.backends.mongodb_server import Mongod
from resumebench.hosts.backends.postgres import Postgres
from resumebench.hosts.backends.postgres_server import ThrowawayServer
from resumebench.hosts.connection import Connection, Process
from resumebench.hosts.remote import activity
from resumebench.hosts.remote.wire import Message
from resumebench.orchestrator.lab import Arm, Lab, SharedStore
from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.placing import mongod_of
from resumebench.orchestrator.programs.service.compose import ContainerReplica, open_project
from resumebench.orchestrator.programs.service.far_replicas import FarReplica
from resumebench.orchestrator.programs.service.overdue import Overdue
from resumebench.orchestrator.programs.service.replicas import (
    Replica,
    enclosure_for,
    require_unconfined,
)
from resumebench.scenarios.service.description import Service
from resumebench.secrets import redact

_LOOPBACK = "127.0.0.1"
_ERROR = re.compile(r"error|exception|fail|fatal|panic|warn|cannot|could not", re.IGNORECASE)
_PORT_IN_USE = re.compile(r"addr\w* ?(already )?in ?use", re.IGNORECASE)
_MOST_ERROR_LINES = 5
_FRONT_BYTES = 50_000_000
_UNMEASURED_ROOM = 3


class Sender(Protocol):
    def has_made(self, call: int | None) -> bool: ...

    def receive(self, event: Message) -> None: ...


class Shared:
    """What all the deployments of a service have in common."""

    def __init__(self, lab: Lab, file: Path, service: Service, description: Description) -> None:
        self.file, self.service, self.description = file, service, description
        self.allow_hosts = [*description.allow_hosts, *lab.allow_hosts]
        self.salt = secrets.token_hex(16)  # so that the digests of any two trials can be compared
        self.cores: int = lab.fleet.local_agent().facts["cores"]
        # More starts at once would only starve the replicas that are at work, and their leases.
        self.starts = threading.Semaphore(self.cores + 1)
        self.trials_to_come = 0
        self.overdue = Overdue(service)
        self.linger_s = self.slowest_s = 0.0  # as the first plain run shows them
        self.sticks = False  # in that run, it took an answer and did not go on
        self.questions = 0  # that it asked


class Deployment:
    def __init__(self, lab: Lab, arm: Arm, shared: Shared, first: bool) -> None:
        self.file, self.service = file, service = shared.file, shared.service
        self.shared, self._first = shared, first
        if why := _why_only_here(lab, service):
            raise BadInput(f"{file}: {why}. Leave out --hosts.")
        if service.urls:
            require_unconfined(shared.description, file)
        self.store = SharedStore(FileStore(""))  # the service makes what it needs
        here = arm.recipe(lab.fleet.local_agent(), self.store)
        self.front = lab.open_worker(here, arm.timeout_s)
        self.callers: list[Sender] = []  # of the trials under way; they share the front's process
        self.replicas: list[Replica] = []  # none, if they were already running
        self.folder = ""  # the {folder} of those that are started here
        self.start_s = 0.0  # how long they took to start
        self._lab = lab
        self._tuned: dict[str, Any] = {}
        self._database = ""
        self._mongod: Mongod | None = None
        self._own_events: Callable[[Message], None] = self.front.process.on_event
        self.front.process.on_event = self._receive
        try:
            self._surround(wants_commits="crashes" in arm.options)
        except BadInput:
            for replica in self.replicas:
                if replica.process and not first:  # the run goes on without them
                    replica.kill()
            raise

    def ask(self, method: str, **args: Any) -> Any:
        """A call on the front that is no part of any trial."""
        return self.front.call(method, **args).value()

    def tune(self, **settings: Any) -> None:
        if settings != self._tuned:
            self.ask("tune", **settings)
            self._tuned = settings

    def reachable(self, replica: int) -> int:
        """That replica, or the next one that is in service, as a load balancer would choose."""
        count = self.service.replicas
        turns = [(replica + n) % count for n in range(count)]
        return next((n for n in turns if self.replicas and not self.replicas[n].away), turns[0])

    def host_of(self, replica: int) -> Connection:
        """Replicas are dealt to the hosts in turn."""
        connections = self._lab.fleet.connections
        return connections[replica % self.service.replicas % len(connections)]

    def start(self, numbers: Sequence[int]) -> None:
        with self.shared.starts:
            for number in numbers:
                self.replicas[number].start()
            for number in numbers:
                self._await_ready(number)
                self.replicas[number].away = False
        server = _local_ids([self._server.process] if self._server else [])
        self.ask("watch", processes=[*self._process_ids(), *server], database=self._database)

    def room_for_more(self) -> int:
        """How many deployments like this one fit in half of the memory that is free."""
        spare, used = activity.spare_bytes(), activity.resident_bytes(self._process_ids())
        return _UNMEASURED_ROOM if spare is None else 1 + spare // 2 // (used + _FRONT_BYTES)

    def _process_ids(self) -> list[int]:
        mongod = self._mongod.process if self._mongod else None
        return _local_ids([mongod, *(replica.process for replica in self.replicas)])

    def restart(self, number: int) -> None:
        self.ask("forget", replica=number)
        self.start([number])

    def ended_unasked(self) -> list[int]:
        return [
            number
            for number, replica in enumerate(self.replicas)
            if replica.process and replica.process.ended and not replica.away
        ]

    def obituary(self, number: int) -> str:
        replica = self.replicas[number]
        assert replica.process
        return f"{replica.name} {replica.process.how_it_ended()}.{replica.last_lines()}"

    def error_lines(self) -> list[str]:
        """The last that its replicas have printed."""
        printed = [line for r in self.replicas if r.process for line in list(r.process.lines)]
        found = dict.fromkeys(redact(line.strip())[:300] for line in printed if _ERROR.search(line))
        return list(found)[-_MOST_ERROR_LINES:]

    def _surround(self, wants_commits: bool) -> None:
        lab, service, shared = self._lab, self.service, self.shared
        project = None
        if service.compose:
            confined = not shared.description.unconfined
            opened = open_project(self.file.parent / service.compose, confined)
            project = lab.scope.enter_context(opened)
        address = project.gateway if project else _LOOPBACK
        server, database = self._new_database() if service.uses("postgres") else (None, "")
        self._server = server
        if service.uses("mongodb"):  # the service may ignore the database in its URL
            self._mongod = mongod_of(lab) if self._first else Mongod(lab.fleet)
        # The relay would slow what is being timed. Containers have no other way to the server.
        here = all(connection.host.kind == "local" for connection in lab.fleet.connections)
        relayed = project or (here and wants_commits)
        try:
            ports = self.ask(
                "surround",
                service=service.model_dump(mode="json"),
                folder=str(self.file.resolve().parent),
                allow_hosts=shared.allow_hosts,
                address=address,
                postgres=server.endpoint if server and relayed else None,
                salt=shared.salt,
            )
        except CallFailed as error:
            where = (
                f"the receiver cannot listen on {address}: " if error.raised == "OSError" else ""
            )
            raise BadInput(f"{self.file}: {where}{error.said}") from None
        if script := shared.description.model:
            self.ask("play_model", script=script)
        if service.urls:
            for number in range(service.replicas):
                self._await_ready(number)
            return
        self.folder = folder = lab.fleet.connections[0].folder()
        for number, own in enumerate(ports):
            connection = self.host_of(number)
            values = {"replica": str(number + 1), "port": str(own["port"]), "folder": folder}
            values["receiver"] = f"http://{address}:{own['receiver']}"
            if server:
                way = (address, own["relay"]) if relayed else server.endpoint_for(connection)
                values["postgres"] = database.format(*way)
            if self._mongod:
                values["mongodb"] = self._mongod.own_url(connection)
            made = (connection, service, self.file, values)
            if project:
                self.replicas.append(ContainerReplica(*made, project))
                continue
            enclosure = enclosure_for(lab, connection, shared.description, self.file, folder)
            if connection.host.kind == "local":
                self.replicas.append(Replica(*made, enclosure))
            else:
                self.replicas.append(far := FarReplica(lab, *made, own["receiver"], enclosure))
                self.ask("find_at", replica=number, url=far.url)
        if self._first:
            lab.progress(f"starting the replicas of {self.file}")
        began_s = time.monotonic()
        try:
            self.start([0])  # alone, as it may make the tables
        except BadInput as error:
            if not _PORT_IN_USE.search(str(error)):
                raise
            self.replicas[0].kill()
            self.ask("free_ports")  # this server cannot listen on a port that is reserved
            self.start([0])
        self.start(range(1, service.replicas))
        self.start_s = time.monotonic() - began_s

    def _new_database(self) -> tuple[ThrowawayServer, str]:
        """The server, and the database's URL with {}:{} for the way to it. It is a database
        and not a schema, since not every driver takes a search path."""
        backend = self._lab.backend("postgres")
        assert isinstance(backend, Postgres)
        if not (server := backend.server):
            raise BadInput(f"{self.file}: {{postgres}} is a throwaway server. Leave out --dsn.")
        self._database = name = f"service_{secrets.token_hex(4)}"
        with backend.session() as session:
            session.execute(f"CREATE DATABASE {name}".encode())
        return server, f"postgresql://{server.user}:{server.password}@{{}}:{{}}/{name}"

    def _await_ready(self, number: int) -> None:
        replica = self.replicas[number] if self.replicas else None
        limit_s = self.service.ready_s
        deadline_s = time.monotonic() + limit_s
        while why := self.ask("why_not_ready", replica=number):
            if replica and replica.process and replica.process.ended:
                raise BadInput(f"{self.file}: before it was ready, {self.obituary(number)}")
            if time.monotonic() > deadline_s:
                raise BadInput(
                    f"{self.file}: replica {number + 1} is not ready after {limit_s:g} s "
                    f"({redact(why)}). Does it listen there, and is `ready` right? `ready_s` "
                    f"allows longer.{replica.last_lines() if replica else ''}"
                )

    def _receive(self, event: Message) -> None:
        """An effect may come after its request has ended, and is still that caller's."""
        callers = list(self.callers)
        if event["event"] == "exit":
            for caller in callers:
                caller.receive(event)
        elif event["event"] == "tally" and callers:  # it names no call, and is the latest trial's
            callers[-1].receive(event)
            return
        elif sender := next((c for c in callers if c.has_made(event.get("call"))), None):
            sender.receive(event)
            return
        self._own_events(event)


def _local_ids(processes: Sequence[Process | None]) -> list[int]:
    return [p.pid for p in processes if p and p.pid and p.connection.host.kind == "local"]


def _why_only_here(lab: Lab, service: Service) -> str:
    kinds = [connection.host.kind for connection in lab.fleet.connections]
    if kinds == ["local"]:
        return ""
    if not service.command:
        return "only a service with a `command` can be started on other hosts"
    if service.uses("folder") and kinds[1:] and set(kinds) != {"local"}:
        return "its replicas share {folder}, and these hosts share no files"
    return ""
