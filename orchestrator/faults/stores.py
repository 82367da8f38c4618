"""Faults of the database, and of the way to it."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any, ClassVar, cast

from resumebench.hosts.backends import Crashable, Relayable
from resumebench.hosts.backends.pgbouncer import Bouncer, find_pgbouncer, open_bouncer
from resumebench.hosts.backends.postgres import Postgres
from resumebench.hosts.backends.postgres_server import ThrowawayServer
from resumebench.orchestrator.faults.fault import Aim, Fault, Site
from resumebench.orchestrator.lab import Crew, Missed
from resumebench.scenarios.subjects.interface import Unsupported

_NOT_OURS = "a server given by --dsn is never stopped, restarted or changed"


def own_postgres(site: Site) -> tuple[Postgres, ThrowawayServer]:
    backend = cast(Postgres, site.crew.lab.backend("postgres"))
    if not backend.server:
        raise Unsupported(_NOT_OURS)
    return backend, backend.server


def lose_connections(crew: Crew) -> None:
    """No worker whose connection is about to break may serve another trial."""
    crew.retire_all()
    crew.lab.dismiss_idle()


class LinkFault(Fault):
    """The owner's connections go through one relay on its own host, which such faults share."""

    needs: ClassVar[tuple[str, ...]] = ("relay",)

    def prepare(self, site: Site) -> None:
        if site.address is None and "workers" in site.crew.arm.abilities:  # replicas have relays
            store, relay = cast(Relayable, site.crew.store.store), site.saboteur
            host, port = store.server(relay.process.connection)
            port = relay.call("relay", host=host, port=port).value()
            site.address = store.address_via(relay.process.connection, port)


class DropConnections(LinkFault):
    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        aim.landed(_ask(aim, "drop_connections"), "the owner had no connection to drop")
        yield


class LoseReply(LinkFault):
    """The next commit lands, and its connection closes in place of the reply."""

    def prepare(self, site: Site) -> None:
        store = cast(Relayable, site.crew.store.store)
        if "workers" in site.crew.arm.abilities and store.is_encrypted():
            raise Unsupported("a commit cannot be seen through TLS: add sslmode=disable to --dsn")
        super().prepare(site)

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        _ask(aim, "swallow_next_commit_reply")
        yield
        lost_ns, clock = _ask(aim, "swallowed_at"), aim.site.saboteur.process.connection.clock
        aim.landed(lost_ns, "the owner committed nothing", at_ns=clock.from_host(lost_ns or 0))


class Partition(LinkFault):
    """The owner runs on without its database, whose packets wait until the link is healed."""

    needs, slow = ("relay", "workers"), True

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        _ask(aim, "cut")
        cut_ns, host = time.monotonic_ns(), aim.site.saboteur.host
        yield
        aim.landed(_ask(aim, "await_stall"), "nothing tried to cross the cut", host, cut_ns)
        _ask(aim, "heal")
        aim.site.crew.trial.fault("healed", host)


@dataclass(frozen=True)
class Delay(LinkFault):
    round_trip_ms: float = 20
    needs, slow = ("relay", "workers"), True

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        _ask(aim, "slow_down", round_trip_ms=self.round_trip_ms)
        began_ns, host = time.monotonic_ns(), aim.site.saboteur.host
        yield
        _ask(aim, "slow_down", round_trip_ms=0)
        delayed = _ask(aim, "count_delayed")
        aim = replace(aim, detail={**aim.detail, "delayed": delayed})
        aim.landed(delayed, "nothing crossed the link", host, began_ns)


class CrashStore(Fault):
    needs, alone = ("crash",), True

    def prepare(self, site: Site) -> None:
        if not cast(Crashable, site.crew.store.store).is_ours():
            raise Unsupported(_NOT_OURS)

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        crew = aim.site.crew
        lose_connections(crew)
        with cast(Crashable, crew.store.store).crashed():
            aim.landed(on=crew.arm.backend)
            yield


class LockStore(Fault):
    needs, slow = ("lock",), True

    def prepare(self, site: Site) -> None:
        site.crew.use_own_store()

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        if (locking := aim.site.saboteur.call("lock_sqlite")).wait().status == "failed":
            raise Missed(f"SQLite could not be locked: {locking.wait().error}")
        if not locking.value():
            raise Unsupported("the subject keeps no SQLite database at the store's address")
        aim.landed(on="sqlite")
        yield
        _ask(aim, "unlock_sqlite")


class Pool(Fault):
    """Owners go through PgBouncer in transaction mode, and so share a server connection."""

    needs = ("pool",)

    def prepare(self, site: Site) -> None:
        site.address = _bouncer(site.crew).address(site.crew.lab.fleet.connections[site.host])

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        began_ns = time.monotonic_ns()
        yield
        received = _bouncer(aim.site.crew).bytes_received()
        aim.landed(received, "nothing went through PgBouncer", "postgres", began_ns)


def _bouncer(crew: Crew) -> Bouncer:
    def start() -> Bouncer:
        if (program := find_pgbouncer()) is None:
            raise Unsupported("needs pgbouncer (on Debian: apt install pgbouncer)")
        if not crew.store.has_tables:
            crew.worker("installer")
        schema = cast(Any, crew.store.store)
        return crew.scope.enter_context(open_bouncer(program, crew.lab.fleet, schema))

    return crew.lab.once(("PgBouncer", crew), start)


def _ask(aim: Aim, method: str, **args: Any) -> Any:
    return aim.site.saboteur.call(method, **args).value()
