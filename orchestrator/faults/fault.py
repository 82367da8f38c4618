"""What a fault is. It acts, proves that it landed, and heals. It never drives a client."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any, ClassVar

from resumebench.hosts.remote.faults import saboteur
from resumebench.orchestrator.lab import Crew, Missed, Pause, SharedStore, Worker
from resumebench.orchestrator.lab.targets import Target


class Site:
    """Where a fault lands: a worker, its host, its way to the store, and the point where it stands.
    The worker opens at its first use, once faults have been prepared."""

    def __init__(self, crew: Crew, host: int, role: str = "", fresh: bool = False) -> None:
        self.crew, self.host = crew, host % crew.hosts
        self.options: dict[str, Any] = {}  # for this worker alone
        self.address: str | None = None  # through a relay or a pool
        self.pause: Pause | None = None
        self._role, self._fresh = role, fresh
        self._worker: Worker | None = None
        self._saboteur: Worker | None = None

    @property
    def worker(self) -> Worker:
        if not self._worker:
            how = {"arm": self.crew.arm.told(**self.options), "address": self.address}
            self._worker = self.crew.worker(self._role, self.host, fresh=self._fresh, **how)
        return self._worker

    @property
    def saboteur(self) -> Worker:
        """A process on the worker's host, which holds relays and locks. Its end undoes them."""
        self._saboteur = self._saboteur or self.new_saboteur(self.host)
        return self._saboteur

    def new_saboteur(self, host: int, fake_clock: bool = False) -> Worker:
        arm = replace(self.crew.arm, module=saboteur.__name__)
        arm = replace(arm, fake_clock=arm.fake_clock or fake_clock)
        store = SharedStore(self.crew.store.store)  # it makes no tables, so it is not their first
        worker = self.crew.worker("saboteur", host, arm=arm, store=store)
        worker.retire()
        return worker

    @property
    def is_open(self) -> bool:
        return self._worker is not None

    def opened(self) -> list[Worker]:
        return [worker for worker in (self._worker, self._saboteur) if worker]

    def close(self) -> None:
        for worker in self.opened():
            self.crew.dismiss(worker)

    def release(self, fail: bool | str = False) -> None:
        if pause := self.pause:
            self.pause = None
            pause.release(fail=fail)
            assert pause.call
            pause.call.waive_all()  # the other points, where a write order was forced


@dataclass(frozen=True)
class Aim:
    """One use of a fault: what it hits, when, and what the history is to say of it."""

    site: Site
    target: Target
    name: str = ""
    at_ns: int | None = None  # or else now
    detail: Mapping[str, Any] = field(default_factory=dict)

    def landed(
        self, proof: object = True, otherwise: str = "", on: str = "", at_ns: int | None = None
    ) -> None:
        """Record the fault. Without its proof the trial is void."""
        if not proof:
            raise Missed(otherwise)
        trial = self.site.crew.trial
        trial.fault(self.name, on or self.target.name, at_ns, self.at_ns, **self.detail)


@dataclass(frozen=True)
class Fault:
    needs: ClassVar[tuple[str, ...]] = ()  # abilities of the program and its store
    alone: ClassVar[bool] = False  # it would hit other trials too
    slow: ClassVar[bool] = False  # its trial mostly waits
    moves_store: ClassVar[bool] = False  # so it is prepared before the others

    def prepare(self, site: Site) -> None:
        """Called before any worker of the trial opens."""

    def strike(self, aim: Aim) -> AbstractContextManager[None]:
        """In force within the scope. By its end, the fault has called `aim.landed`."""
        raise NotImplementedError

    def inflict(self, aim: Aim) -> None:
        """Strike, and heal as soon as the fault allows."""
        with self.strike(aim):
            pass
