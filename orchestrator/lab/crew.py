"""The workers of one trial: taken from the lab, and handed back or ended when it is over."""

import contextlib
import time
from collections import Counter
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from resumebench.orchestrator.lab.cell import Cell
from resumebench.orchestrator.lab.lab import Lab, Recipe, SharedStore
from resumebench.orchestrator.lab.trial import Trial
from resumebench.orchestrator.lab.worker import Worker

_LEAD_NS = 250_000
_LEAD_PER_CALL_NS = 120_000
_OPENERS_PER_HOST = 4


class Crew:
    def __init__(self, lab: Lab, cell: Cell, trial: Trial) -> None:
        self.lab = lab
        self.scope = contextlib.ExitStack()  # for what must be undone when the trial ends
        self.cell = cell
        self.trial = trial
        self.options: Mapping[str, Any] = {}  # for every worker, over those of the cell
        self.changes: Mapping[str, Any] = {}  # likewise, to its recipe
        self.overrun_s = 0.0  # by which a lease may last longer, since a clock has jumped back
        self._own_store = lab.new_store(cell) if cell.needs_own_store() else None
        self._workers: dict[Worker, Recipe | None] = {}  # with its recipe, if it may be used again
        self._counts: Counter[str] = Counter()

    @property
    def store(self) -> SharedStore:
        return self._own_store or self.lab.store_of(self.cell)

    def use_own_store(self, store: SharedStore | None = None) -> None:
        """Give this trial an empty store that no other touches. Call it before any worker opens."""
        self._own_store = store or self._own_store or self.lab.new_store(self.cell)

    def worker(self, role: str, host: int = 0, **how: Any) -> Worker:
        return self.workers(role, 1, first_host=host, **how)[0]

    def workers(
        self, role: str, count: int, first_host: int = 0, *, fresh: bool = False, **changes: Any
    ) -> list[Worker]:
        """Workers dealt to the hosts in turn. A fresh one has served no earlier trial.
        `changes` are those of `Lab.recipe`."""
        cell, lab = self.cell, self.lab
        changes = {"store": self.store, "options": self.options, **self.changes, **changes}
        changes["options"] = {**changes["options"], **self.changes.get("options", {})}
        hosts = range(first_host, first_host + min(count, len(lab.fleet.connections)))
        per_host = [lab.recipe(cell, host, **changes) for host in hosts]
        recipes = [per_host[n % len(per_host)] for n in range(count)]
        warm = cell.isolation == "warm"
        found = [lab.take_idle(recipe) if warm and not fresh else None for recipe in recipes]
        reusable = warm and not self._own_store and "address" not in changes

        def take(place: int) -> Worker:
            worker = found[place] or lab.open_worker(recipes[place], cell.timeout_s)
            self._workers[worker] = recipes[place] if reusable else None
            return worker

        if found.count(None) > 1:
            with ThreadPoolExecutor(_OPENERS_PER_HOST * len(lab.fleet.connections)) as openers:
                workers = list(openers.map(take, range(count)))
        else:
            workers = list(map(take, range(count)))
        for worker in workers:
            self._name(worker, role)
        return workers

    def _name(self, worker: Worker, role: str) -> None:
        self._counts[role] += 1
        cell, name = self.cell, f"{role} {self._counts[role]}"
        worker.assign(self.trial, name, cell.node_ms, cell.timeout_s + cell.node_ms / 1000)

    def retire_on(self, host: str) -> None:
        for worker in self._workers:
            if worker.host == host:
                worker.retire()

    def enlisted(self) -> list[Worker]:
        return list(self._workers)

    def retire_all(self) -> None:
        for worker in self.enlisted():
            worker.retire()

    def next_instant(self, calls: int = 1) -> int:
        """The earliest instant by which that many calls, sent now, will all have arrived."""
        trip_ns = max(worker.process.connection.clock.round_trip_ns for worker in self._workers)
        return time.monotonic_ns() + trip_ns + _LEAD_NS + calls * _LEAD_PER_CALL_NS

    def control_failed_reads(self) -> None:
        """An unreadable run counts against the subject only if its reader can read at all. If
        the store or the adapter is broken instead, this raises."""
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
def open_crew(lab: Lab, cell: Cell, trial: Trial, kind: type[Crew] = Crew) -> Iterator[Crew]:
    crew, sound = kind(lab, cell, trial), False
    try:
        yield crew
        crew.control_failed_reads()
        sound = True
    finally:
        crew.close(sound)
