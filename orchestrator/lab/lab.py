"""What a run's trials share: hosts, backends, stores, warm workers and the ledger."""

import contextlib
import secrets
import tempfile
import threading
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar, cast

from resumebench.errors import HostLost, InstrumentError
from resumebench.hosts.backends import Backend, Store, WithoutTheGate, backend_named
from resumebench.hosts.backends.addresses import reach_of
from resumebench.hosts.connection import Connection
from resumebench.hosts.fleet import Fleet, Listed, Progress, open_fleet
from resumebench.orchestrator.lab.refusals import Refusals
from resumebench.orchestrator.lab.templates import Installed, Templates
from resumebench.orchestrator.lab.trial import Ledger
from resumebench.orchestrator.lab.worker import Worker
from resumebench.scenarios.gates.table import GateEntry
from resumebench.scenarios.subjects.interface import Unsupported

# Bounds memory and database connections. The trial in progress may hold more.
_MOST_IDLE_WORKERS = 160
_MOST_LANES = 8

T = TypeVar("T")


@dataclass(eq=False)
class SharedStore:
    store: Store
    id: str = field(default_factory=lambda: secrets.token_hex(8))
    has_tables: bool = False
    opening: threading.Lock = field(default_factory=threading.Lock)


class Installable(Protocol):
    """What a lab needs of a program."""

    def install(
        self, lab: "Lab", connection: Connection, backend: str, gate: GateEntry
    ) -> Installed: ...


@dataclass(frozen=True)
class Recipe:
    """How a worker is opened. Workers of one recipe can stand in for each other."""

    connection: Connection
    program: Installable
    module: str | None  # instead of the program's own
    backend: str
    gate: GateEntry
    options: Mapping[str, Any] = field(hash=False)
    store: SharedStore
    address: str | None  # instead of the store's own, to go through a proxy
    cold: bool
    fake_clock: bool


class Lab:
    def __init__(
        self, fleet: Fleet, dsn: str | None, progress: Progress, scope: contextlib.ExitStack
    ) -> None:
        self.fleet = fleet
        self.dsn = dsn
        self.allow_hosts: Sequence[str] = ()  # for a user's code, and for the client of a service
        self.refusals = Refusals(fleet)
        self.ledger = Ledger()
        self.templates = Templates()
        self.backends: dict[str, Backend] = {}
        self.progress = progress
        self.live: Callable[[Sequence[str]], None] = lambda lines: None  # see `Watcher.live`
        self.scope = scope  # for what must last as long as the run
        self._made: dict[Hashable, object] = {}
        self._making: defaultdict[Hashable, threading.Lock] = defaultdict(threading.Lock)
        self._idle: dict[Worker, Recipe] = {}  # least recently used first
        self._workers: set[Worker] = set()
        self._lock = threading.RLock()

    def backend(self, name: str) -> Backend:
        with self._lock:
            if name not in self.backends:
                self.progress(f"starting {name}")
                opened = backend_named(name).open(self.fleet, self.dsn)
                self.backends[name] = self.scope.enter_context(opened)
                # A frozen worker's locks would keep its backend from being cleared.
                self.scope.callback(self._dismiss_everyone)
            return self.backends[name]

    def lanes(self) -> int:
        """How many busy trials keep the cores at work. Each waits for a reply now and then."""
        cores: int = min(connection.facts["cores"] for connection in self.fleet.connections)
        return min(cores + 1, _MOST_LANES)

    def once(self, key: Hashable, make: Callable[[], T]) -> T:
        """What `make` gave, or how it failed, the first time that this run asked for the key."""
        with self._making[key]:
            if key not in self._made:
                try:
                    self._made[key] = make()
                except (InstrumentError, Unsupported) as problem:
                    self._made[key] = problem
        if isinstance(made := self._made[key], Exception):
            raise made
        return cast(T, made)

    def new_store(self, backend: str) -> SharedStore:
        return SharedStore(self.backend(backend).new_store())

    def take_idle(self, recipe: Recipe) -> Worker | None:
        with self._lock:
            for worker in reversed(self._idle):
                if not worker.process.ended and self._idle[worker] == recipe:
                    del self._idle[worker]
                    return worker
        return None

    def open_worker(self, recipe: Recipe, timeout_s: float) -> Worker:
        try:
            return self._open(recipe, timeout_s)
        except InstrumentError as error:
            if isinstance(error, HostLost) or not (self._idle and recipe.store.has_tables):
                raise
            self.dismiss_idle()  # they may hold the connections that this one was refused
            return self._open(recipe, timeout_s)

    def keep_warm(self, worker: Worker, recipe: Recipe) -> None:
        with self._lock:
            self._idle[worker] = recipe
            if len(self._idle) > _MOST_IDLE_WORKERS:
                self.dismiss(next(iter(self._idle)))

    def dismiss(self, worker: Worker) -> None:
        with self._lock:
            self._idle.pop(worker, None)
            self._workers.discard(worker)
        worker.process.discard()

    def dismiss_idle(self) -> None:
        """End the warm workers, as after a fault that broke their connections."""
        with self._lock:
            idle = list(self._idle)
            for worker in idle:
                self.dismiss(worker)
        for worker in idle:
            worker.process.wait(worker.timeout_s)

    def _dismiss_everyone(self) -> None:
        for worker in list(self._workers):
            self.dismiss(worker)

    def _open(self, recipe: Recipe, timeout_s: float) -> Worker:
        connection, store = recipe.connection, recipe.store.store
        backend, gate = backend_named(recipe.backend).speaks, recipe.gate
        with self._lock:
            address, gate_address = recipe.address or store.address(connection), ""
            if gate.name == "resumegate" and isinstance(store, WithoutTheGate):
                gate_address = store.of_the_gate.address(connection)
            elif gate.backend:
                gate_address = self.backend(gate.backend).new_store().address(connection)
        program = recipe.program.install(self, connection, backend, gate)
        if program.enclosure:
            for reached in filter(None, (address, gate_address)):
                connection.submit("admit", None, **reach_of(reached))
        module = recipe.module or program.module
        process = self.templates.new_process(program, module, recipe.cold, recipe.fake_clock)
        self._workers.add(worker := Worker(process, self.ledger))

        def open_subject(first: bool) -> None:
            opening = worker.call(
                "open",
                backend=backend,
                address=address,
                gate_address=gate_address,
                store_id=recipe.store.id,
                gate=gate.name,
                gate_source=program.gate_file or gate.module,
                gate_hook=gate.hook,
                gate_keys=dict(gate.keys),
                hooks=None,
                first=first,
                name=f"{connection.host.name} {process.name}",
                options=dict(recipe.options),
            )
            worker.methods = frozenset(opening.value(max(timeout_s, 10)))

        try:
            with recipe.store.opening:
                if not recipe.store.has_tables:
                    open_subject(first=True)
                    recipe.store.has_tables = True
                    return worker
            open_subject(first=False)
        except BaseException:
            self.dismiss(worker)
            raise
        return worker


@contextlib.contextmanager
def open_lab(
    hosts: Sequence[Listed], logs: Path, dsn: str | None, progress: Progress = lambda text: None
) -> Iterator[Lab]:
    with open_fleet(hosts, logs, progress) as fleet:
        lab = Lab(fleet, dsn, progress, contextlib.ExitStack())
        with lab.refusals.stopping(), lab.scope:
            yield lab


@contextlib.contextmanager
def open_passing_lab(hosts: Sequence[Listed], dsn: str | None = None) -> Iterator[Lab]:
    """A lab with no run folder, whose logs go with it."""
    try:
        with tempfile.TemporaryDirectory() as logs, open_lab(hosts, Path(logs), dsn) as lab:
            yield lab
    except InstrumentError as error:
        error.log = ""
        raise
