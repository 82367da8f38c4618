"""The workers of a search. They serve many runs at once, and are replaced as faults spoil them."""

import itertools
import threading
import time
from collections.abc import Callable, Mapping
from typing import Any

from resumebench.errors import CallFailed
from resumebench.orchestrator.faults.fault import Fault, Site
from resumebench.orchestrator.lab import Crew, Worker
from resumebench.orchestrator.lab.calls import Pending

Request = Callable[[Worker], Pending]

_REOPEN_S = 0.25


class Seat:
    """A worker with the site of its faults. It opens at its first request."""

    def __init__(self, site: Site, rig: str, options: Mapping[str, Any]) -> None:
        self.site, self.rig = site, rig
        self.worker: Worker | None = None
        self.taken = False  # by a step, so that no other run sends it anything new
        self.spoilt = False
        self._options = options
        self._lock = threading.Lock()

    @property
    def usable(self) -> bool:
        worker = self.worker
        return not (self.spoilt or (worker and (worker.retired or worker.process.ended)))

    @property
    def idle(self) -> bool:
        return not (self._lock.locked() or (self.worker and self.worker.pending))

    def open(self) -> Worker:
        with self._lock:
            self.worker = self.worker or self._open()
            return self.worker

    def send(self, request: Request, hold_at: str = "") -> Pending:
        worker = self.open()
        # A hold applies to the worker's next call, which must not be another run's.
        with self._lock:
            if hold_at:
                worker.hold(hold_at)
            try:
                return request(worker)
            finally:
                worker.traced = False

    def close(self) -> None:
        crew = self.site.crew
        if not crew.cell.is_service():  # whose callers share one process
            for worker in filter(None, [self.worker, vars(self.site).get("saboteur")]):
                worker.retire()
                crew.lab.dismiss(worker)

    def _open(self) -> Worker:
        crew = self.site.crew
        way: dict[str, Any] = {"address": self.site.address} if self.site.address else {}
        deadline_s = time.monotonic() + crew.cell.timeout_s
        while True:
            try:
                return crew.worker("worker", self.site.host, options=self._options, **way)
            except CallFailed:  # a fault may have taken the store away for a while
                if self.rig or time.monotonic() > deadline_s:
                    raise
                time.sleep(_REOPEN_S)


class Seats:
    def __init__(self, crew: Crew, workers: int) -> None:
        self._crew, self._workers = crew, workers
        # A service's callers are dealt to its replicas as workers are to hosts.
        self.hosts = workers if crew.cell.is_service() else len(crew.lab.fleet.connections)
        self._seats: list[Seat] = []
        self._turns = itertools.count()
        self._lock = threading.Lock()
        self._options = dict(crew.options)
        self._preparing = threading.Lock()

    def shared(self) -> Seat:
        """Each in turn of those that no step has taken."""
        with self._lock:
            free, turn = self._free(""), next(self._turns)
            if len(free) >= self._workers:
                return free[turn % len(free)]
            return self._add(Seat(self._site(turn), "", self._options))

    def take(self, host: int, rig: str = "", fault: Fault | None = None, **options: Any) -> Seat:
        """Requests of other runs that it has under way will meet the step's fault too."""
        with self._lock:
            free = [s for s in self._free(rig) if s.site.host == host % self.hosts]
            if free or not rig:
                seat = free[next(self._turns) % len(free)] if free else None
                seat = seat or self._add(Seat(self._site(host), "", self._options))
                seat.taken = True
                return seat
        site = self._site(host)
        seat = Seat(site, rig, {**self.prepare(fault, site), **options})
        seat.taken = True
        with self._lock:
            return self._add(seat)

    def prepare(self, fault: Fault | None, site: Site) -> Mapping[str, Any]:
        """The options that the fault asks of a worker. They are for that worker alone."""
        with self._preparing:
            try:
                if fault:
                    fault.prepare(site)
                return self._crew.options
            finally:
                self._crew.options = self._options

    def _site(self, host: int) -> Site:
        site = Site(self._crew)
        site.host = host % self.hosts
        return site

    def _add(self, seat: Seat) -> Seat:
        self._seats.append(seat)
        return seat

    def _free(self, rig: str) -> list[Seat]:
        for seat in [s for s in self._seats if not (s.usable or s.taken) and s.idle]:
            self._seats.remove(seat)
            seat.close()
        return [
            seat
            for seat in self._seats
            if seat.rig == rig and seat.usable and not seat.taken and (seat.idle or not rig)
        ]
