"""What a fault is. It acts, proves that it landed, and heals. It never drives a client."""

from collections.abc import Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar

from resumebench.hosts.backends import Ability
from resumebench.hosts.backends.pgbouncer import Bouncer
from resumebench.orchestrator.faults.targets import Target
from resumebench.orchestrator.lab import Crew, Missed, Worker
from resumebench.orchestrator.lab.calls import Hold
from resumebench.orchestrator.lab.lab import SharedStore

_SABOTEUR = "resumebench.hosts.remote.faults.saboteur"


class Site:
    """Where a trial's faults land: the owner's host, its way to the store, and where it stands."""

    def __init__(self, crew: Crew) -> None:
        self.crew = crew
        self.host = crew.trial.rep % len(crew.lab.fleet.connections)
        self.address: str | None = None  # through a relay or a pool
        self.pool: Bouncer | None = None
        self.hold: Hold | None = None
        self.held_back: list[Hold] = []  # the other points, where a write order is forced

    @cached_property
    def saboteur(self) -> Worker:
        """A process on the owner's host, which holds relays and locks. Its end undoes them."""
        return self.new_saboteur(self.host)

    def new_saboteur(self, host: int, **changes: Any) -> Worker:
        store = SharedStore(self.crew.store.store)  # it makes no tables, so it is not their first
        saboteur = self.crew.worker("saboteur", host, module=_SABOTEUR, store=store, **changes)
        saboteur.retire()
        return saboteur

    def release(self, fail: bool | str = False) -> None:
        if hold := self.hold:
            self.hold = None
            hold.release(fail=fail)
            while self.held_back:
                self.held_back.pop().waive()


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
    needs: ClassVar[Ability | None] = None  # of the backend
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
