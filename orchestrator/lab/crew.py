"""The workers of one trial: taken from the lab, and handed back or ended when it is over."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, TypeVar

from resumebench.analysis.history import TrialHistory
from resumebench.errors import InstrumentError
from resumebench.hosts.connection import Connection
from resumebench.orchestrator.lab.lab import Installable, Lab, Recipe, SharedStore
from resumebench.orchestrator.lab.targets import Target, Workers
from resumebench.orchestrator.lab.trial import Missed, Trial
from resumebench.orchestrator.lab.worker import Worker
from resumebench.scenarios.gates.table import GateEntry, gate_named

_LEAD_NS = 250_000
_LEAD_PER_CALL_NS = 120_000
_OPENERS_PER_HOST = 4

T = TypeVar("T")


class Runnable(Installable, Hashable, Protocol):
    def crew(self, lab: Lab, arm: "Arm", trial: Trial) -> "Crew": ...


@dataclass(frozen=True)
class Arm:
    """What the workers of a trial run, and how."""

    program: Runnable
    backend: str
    gate: str
    options: Mapping[str, Any] = field(hash=False)  # what the program's `open` is told
    module: str | None = None  # that workers open, instead of the program's own
    isolation: str = "warm"
    lease_s: float = 1
    timeout_s: float = 30
    node_ms: float = 0
    abilities: frozenset[str] = frozenset()  # of the program and its store
    own_store: bool = False  # each trial has an empty one, and workers that serve no other
    idempotent: bool = False  # the sink drops an effect whose key it has seen
    fake_clock: bool = False  # the time of day is one that a fault can shift
    gate_keys: tuple[tuple[str, Any], ...] = ()  # the gate's own

    @property
    def gate_entry(self) -> GateEntry:
        return gate_named(self.gate).given(dict(self.gate_keys))

    def told(self, **options: Any) -> "Arm":
        return replace(self, options={**self.options, **options})

    def store_in(self, lab: Lab, *apart: Hashable) -> SharedStore:
        """Each arm has its own, because versions and gates differ in their tables."""
        key = ("store", self.program, self.backend, self.gate_entry, *apart)
        return lab.once(key, lambda: lab.new_store(self.backend))

    def recipe(
        self, connection: Connection, store: SharedStore, address: str | None = None
    ) -> Recipe:
        opened = (self.program, self.module, self.backend, self.gate_entry, self.options)
        return Recipe(
            connection, *opened, store, address, self.isolation == "cold", self.fake_clock
        )


class Crew:
    def __init__(self, lab: Lab, arm: Arm, trial: Trial) -> None:
        self.lab, self.trial = lab, trial
        self.arm = arm  # a fault may change it for the workers that open from then on
        trial.idempotent = arm.idempotent
        self.scope = contextlib.ExitStack()  # for what must be undone when the trial ends
        self.overrun_s = 0.0  # by which a lease may last longer, since a clock has jumped back
        self._own_store = lab.new_store(arm.backend) if arm.own_store else None
        self._workers: dict[Worker, Recipe | None] = {}  # with its recipe, if it may be used again
        self._wants_only = False
        self._only: Worker | None = None
        self._counts: Counter[str] = Counter()

    @property
    def store(self) -> SharedStore:
        return self._own_store or self.arm.store_in(self.lab)

    @property
    def hosts(self) -> int:
        """How many places its workers are dealt to."""
        return len(self.lab.fleet.connections)

    def use_own_store(self, store: SharedStore | None = None) -> None:
        """Give this trial an empty store that no other touches. Call it before any worker opens."""
        self._own_store = store or self._own_store or self.lab.new_store(self.arm.backend)

    def use_one_process(self) -> None:
        """One worker plays every role, since no other could reach a store in its memory."""
        self._wants_only = True

    def worker(self, role: str, host: int = 0, **how: Any) -> Worker:
        return self.workers(role, 1, host, **how)[0]

    def workers(
        self,
        role: str,
        count: int,
        first_host: int = 0,
        *,
        fresh: bool = False,
        arm: Arm | None = None,
        store: SharedStore | None = None,
        address: str | None = None,
    ) -> list[Worker]:
        """Workers dealt to the hosts in turn. A fresh one has served no earlier trial."""
        if self._wants_only:  # opened this late, so that it gets the protocol's options
            self._wants_only = False
            self._only = self.worker("process")
        if self._only:
            return [self._only.in_role(role) for _ in range(count)]
        lab, arm, store = self.lab, arm or self.arm, store or self.store
        per_host = [arm.recipe(connection, store, address) for connection in lab.fleet.connections]
        recipes = [per_host[(first_host + n) % len(per_host)] for n in range(count)]
        warm = arm.isolation == "warm"
        found = [lab.take_idle(recipe) if warm and not fresh else None for recipe in recipes]
        reusable = warm and not (self._own_store or address)

        def take(place: int) -> Worker:
            worker = found[place] or lab.open_worker(recipes[place], arm.timeout_s)
            self._workers[worker] = recipes[place] if reusable else None
            return worker

        if found.count(None) > 1:
            with ThreadPoolExecutor(_OPENERS_PER_HOST * len(per_host)) as openers:
                workers = list(openers.map(take, range(count)))
        else:
            workers = list(map(take, range(count)))
        for worker in workers:
            self._name(worker, role)
        return workers

    def _name(self, worker: Worker, role: str) -> None:
        self._counts[role] += 1
        arm, name = self.arm, f"{role} {self._counts[role]}"
        worker.assign(self.trial, name, arm.node_ms, arm.timeout_s + arm.node_ms / 1000)

    def target(self, worker: Worker) -> Target:
        """What a fault has to hit, in order to hit the work that was sent to this worker."""
        return Workers(worker)

    def dismiss(self, worker: Worker) -> None:
        worker.retire()
        self.lab.dismiss(worker)

    def enlisted(self) -> list[Worker]:
        return list(self._workers)

    def retire_all(self) -> None:
        for worker in self.enlisted():
            worker.retire()

    def next_instant(self, calls: int = 1) -> int:
        """The earliest instant by which that many calls, sent now, will all have arrived."""
        trip_ns = max(worker.process.connection.clock.round_trip_ns for worker in self._workers)
        return time.monotonic_ns() + trip_ns + _LEAD_NS + calls * _LEAD_PER_CALL_NS

    def await_own_recovery(self, has_had_a_lease: bool = False) -> None:
        """After a fault, give a program that runs by itself the time to recover. Workers do not."""

    def settle(self) -> None:
        """Wait for the effects that come after their replies. A worker's never do."""

    def conclude(self) -> None:
        """Ends a sound trial. An unreadable run counts against the subject only if its reader can
        read at all. If the store or the adapter is broken instead, this raises."""
        last = {call.run: call for call in self.trial.calls if call.method == "inspect"}
        readers = {call.worker for call in last.values() if call.status == "failed"}
        for worker in self._workers:
            if worker.name in readers and not worker.process.ended:
                worker.inspect(f"{self.trial.id}-never-started", role="control").value()

    def close(self, sound: bool) -> None:
        """Only workers that ended a sound trial idle and unharmed are kept warm."""
        try:
            self.scope.close()
        finally:
            for worker, recipe in list(self._workers.items()):
                fit = sound and not (worker.retired or worker.pending or worker.process.ended)
                worker.abandon_calls("unanswered", "the trial ended first")
                worker.assign(None)
                if recipe and fit:
                    self.lab.keep_warm(worker, recipe)
                else:
                    self.lab.dismiss(worker)


@contextlib.contextmanager
def open_crew(lab: Lab, arm: Arm, trial: Trial) -> Iterator[Crew]:
    """Raises BadInput if the user's code was refused anything, unless it is only surveyed."""
    lab.refusals.tolerated = bool(arm.options.get("survey"))
    with lab.refusals.stopping():
        crew, sound = arm.program.crew(lab, arm, trial), False
        try:
            try:
                yield crew
            finally:
                lab.fleet.raise_if_unsound()
            crew.conclude()
            sound = True
        finally:
            crew.close(sound)


def dry_run(lab: Lab, arm: Arm, protocol: Callable[[Crew], T]) -> tuple[TrialHistory, T]:
    """A trial that belongs to no run folder, and what its protocol returned. Later trials depend
    on it, so it raises where another would be void."""
    trial = Trial(0, 0, 0, lab.ledger)
    trial.names_calls = False
    try:
        with open_crew(lab, arm, trial) as crew:
            found = protocol(crew)
    except Missed as miss:
        raise InstrumentError(str(miss)) from None
    finally:
        history = trial.close()
    return history, found
