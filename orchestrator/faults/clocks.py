"""Jumps of the time of day, for one host's workers or for Postgres. Healing is a jump back.

Only processes of the run are deceived. The machine's clock is never set.
"""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from resumebench.hosts.backends.postgres import Postgres
from resumebench.hosts.fake_clock import FakeClock
from resumebench.orchestrator.faults.fault import Aim, Fault, Site
from resumebench.orchestrator.faults.stores import lose_connections, own_postgres
from resumebench.orchestrator.lab import Missed
from resumebench.scenarios.subjects.interface import Unsupported

_TRIAL_JUMP_S = 3600
# A jump back lengthens a lease by as much. A client waits that out, unless it is longer than this.
_LONGEST_OVERRUN_S = 30

# Asks a process that is on the clock how far its time of day is ahead of a clock that cannot jump.
Witness = Callable[[], float]


@contextmanager
def _jumped(clock: FakeClock, witness: Witness, by_s: float) -> Iterator[bool]:
    """Gives whether the witness saw the jump."""
    before_s = witness()
    with clock.shifted(by_s):
        yield abs(witness() - before_s - by_s) < abs(by_s) / 2


def _require(clock: FakeClock, witness: Witness, where: str) -> None:
    with _jumped(clock, witness, _TRIAL_JUMP_S) as seen:
        if not seen:
            raise Unsupported(f"needs libfaketime {where} (on Debian: apt install faketime)")


@dataclass(frozen=True)
class _Jump(Fault):
    by_s: float = 3600  # backwards, if negative
    alone = True

    @contextmanager
    def _in_force(self, aim: Aim, clock: FakeClock, witness: Witness, on: str) -> Iterator[None]:
        crew = aim.site.crew
        if abs(self.by_s) <= _LONGEST_OVERRUN_S:
            crew.overrun_s = max(crew.overrun_s, abs(self.by_s))
        with _jumped(clock, witness, self.by_s) as seen:
            aim = replace(aim, detail={**aim.detail, "by_s": self.by_s})
            aim.landed(seen, f"the clock of {on} did not jump", on)
            yield
        crew.trial.fault("clock set right", on)


@dataclass(frozen=True)
class JumpHostClock(_Jump):
    """Of every worker on the owner's host. SQLite has no other clock."""

    needs = ("workers",)

    def prepare(self, site: Site) -> None:
        crew = site.crew
        if not crew.arm.fake_clock:
            crew.lab.once("libfaketime on every host", lambda: _require_everywhere(site))
            crew.arm = replace(crew.arm, fake_clock=True)
            crew.retire_all()  # any that are open are on the true clock

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        name = aim.site.crew.lab.fleet.connections[aim.site.host].host.name
        with _host_clock(aim.site, aim.site.host) as found, self._in_force(aim, *found, name):
            yield


def _require_everywhere(site: Site) -> None:
    for host, connection in enumerate(site.crew.lab.fleet.connections):
        with _host_clock(site, host) as (clock, witness):
            _require(clock, witness, f'on host "{connection.host.name}"')


@contextmanager
def _host_clock(site: Site, host: int) -> Iterator[tuple[FakeClock, Witness]]:
    lab = site.crew.lab
    connection = lab.fleet.connections[host]
    clock = lab.once(("clock", connection), lambda: FakeClock(connection, connection.home))
    witness = site.new_saboteur(host, fake_clock=True)
    try:
        yield clock, lambda: float(witness.call("clock_lead_s").value())
    finally:
        lab.dismiss(witness)


@dataclass(frozen=True)
class JumpStoreClock(_Jump):
    needs = ("clock",)

    def prepare(self, site: Site) -> None:
        backend, server = own_postgres(site)

        def start_under_faketime() -> None:
            lose_connections(site.crew)
            server.fake_its_clock()
            assert server.clock
            _require(server.clock, lambda: _lead_s(backend), "where Postgres runs")

        site.crew.lab.once("the store's clock", start_under_faketime)

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        backend, server = own_postgres(aim.site)
        if server.is_down:
            raise Missed("Postgres was down, so it could not be asked the time")
        assert server.clock
        with self._in_force(aim, server.clock, lambda: _lead_s(backend), "postgres"):
            yield


def _lead_s(backend: Postgres) -> float:
    with backend.session() as session:
        [(now_s,)] = session.execute("SELECT date_part('epoch', clock_timestamp())").fetchall()
        return float(now_s) - time.monotonic()
