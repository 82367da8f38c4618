"""Workers that serve one run alone. The owner has it while faults land, and a successor, which is
born later and on the next host, goes on with it."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from resumebench.analysis.history import Role
from resumebench.analysis.schedule import Schedule, Step
from resumebench.errors import InstrumentError
from resumebench.orchestrator.faults.fault import Site
from resumebench.orchestrator.faults.table import FAULTS, fault_of
from resumebench.orchestrator.lab import Crew, Missed, Pending, Worker
from resumebench.orchestrator.schedules.pool import Pool
from resumebench.orchestrator.schedules.sends import SENDS
from resumebench.orchestrator.workflow.client import Client, Senders


class _Senders(Senders):
    def __init__(self, pool: "Dedicated", opener: Callable[[], Sequence[Worker]]) -> None:
        self._pool, self._opened = pool, functools.cache(opener)

    def next(self) -> Sequence[Worker]:
        return self._opened()

    def wait(self, call: Pending, happened: Callable[[], bool]) -> bool:
        if not self._pool.in_force:
            return super().wait(call, happened)
        arm = self._pool.crew.arm
        return call.unless_waiting(3 * arm.lease_s + 3 + arm.node_ms / 1000, happened)


def _stride(steps: Sequence[Step], hosts: int) -> int:
    """Racers that leave some hosts idle go on to the next ones in each repetition."""
    racers = max((min(len(s.racers), 1) if s.threads else len(s.racers) for s in steps), default=0)
    return racers if racers < hosts else 0


class Dedicated(Pool):
    serves_one_run = True

    def __init__(self, crew: Crew, schedule: Schedule, steps: Sequence[Step]) -> None:
        super().__init__(crew)
        self.in_force = 0  # faults
        self._schedule, self._anew = schedule, schedule.finish == "anew"
        self._first_host = crew.trial.rep * (1 if self._anew else _stride(steps, crew.hosts))
        self._role = "parker" if any(step.racers for step in steps) else Role.OWNER
        # The victims of timed faults are all new, so that they run at one pace.
        self._timed = any(step.at_ms is not None for step in steps)
        self._sites: dict[int, Site] = {}
        self._victim: Worker | None = None
        self._successors: _Senders | None = None
        self._unrecovered = self._taken_over = False
        struck = [step for step in steps if step.fault]
        for step in sorted(struck, key=lambda step: not fault_of(step).moves_store):
            fault_of(step).prepare(self._site(step.host))
        # Those that are to take over open first, because a fault may keep them from opening later.
        lasting = any(FAULTS[step.fault].lasts and step.at and step.for_s != 0 for step in struck)
        self._ready = self._open_successors() if lasting and self._anew else []

    def admit(self, client: Client) -> None:
        self._give(client, self._site(0))

    @contextlib.contextmanager
    def take(self, client: Client, step: Step) -> Iterator[Site]:
        site = self._site(step.host)
        if step.send and SENDS[step.send].options:
            site = Site(self.crew, site.host, Role.OWNER)
            site.options |= SENDS[step.send].options
        if not step.send:
            self._give(client, site)
        site.worker.traced = self._anew
        yield site

    @contextlib.contextmanager
    def striking(
        self, client: Client, step: Step, site: Site, call: Pending | None
    ) -> Iterator[None]:
        self._victim, self._successors, self._unrecovered = site.worker, None, True
        self.in_force += 1
        self.hand_over(client)
        try:
            yield
        finally:
            self.in_force -= 1

    def hand_over(self, client: Client) -> None:
        if self._unrecovered and not self.in_force:
            self._unrecovered = False
            client.await_calls()
            self.crew.await_own_recovery(self._taken_over)
        if not self._successors:
            self._successors = _Senders(self, self._next_successors)
            self._successors.first_look = Role.WITNESS
        client.senders = self._successors
        client.forget()

    def recover(self, client: Client) -> bool:
        client.await_calls()  # an operator may step in only after that
        if self._anew:
            self.hand_over(client)
        if self._schedule.finish != "never":
            client.senders.role = Role.CLIENT
            client.go_on(read=True)
        return True

    @contextlib.contextmanager
    def noting(
        self, client: Client, number: int, name: str, at: str = ""
    ) -> Iterator[dict[str, Any]]:
        """A request that fails before any fault is no miss: the program cannot be run."""
        try:
            yield {}
        except Missed:
            for call in [] if self._victim else client.calls_to("start", "resume"):
                if call.status != "ok" and call.role != Role.RACER:
                    told = f"{call.method} failed in {call.worker}: {call.error}"
                    raise InstrumentError(f'host "{call.host}": {told}') from None
            raise

    def _site(self, host: int) -> Site:
        if host not in self._sites:
            self._sites[host] = Site(self.crew, self._first_host + host, self._role, self._timed)
        return self._sites[host]

    def _give(self, client: Client, site: Site) -> None:
        def owner() -> list[Worker]:
            site.worker.traced = self._anew
            return [site.worker]

        client.senders = _Senders(self, owner)
        client.senders.role = None

    def _next_successors(self) -> list[Worker]:
        ready = [worker for worker in self._ready if not worker.retired]  # by a store's crash
        workers, self._ready = ready or self._open_successors(), []
        self._taken_over = bool(self.in_force)
        return workers

    def _open_successors(self) -> list[Worker]:
        count, host = self._schedule.workers, self._site(0).host + 1
        workers = self.crew.workers("successor", count, host, fresh=True)
        # One stays warm in place of an owner that is gone, so that a trial costs one fork.
        replaces = bool(self._victim and self._victim.retired and not self._timed)
        for spare in workers[replaces:]:
            self.crew.scope.callback(spare.retire)
        return workers
