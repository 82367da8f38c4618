"""A failover of the run's own Postgres to a streaming replica."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from resumebench.hosts.backends.postgres_replica import lagging_replica
from resumebench.orchestrator.faults.fault import Aim, Fault, Site
from resumebench.orchestrator.faults.stores import lose_connections, own_postgres
from resumebench.orchestrator.lab import Missed


@dataclass(frozen=True)
class Failover(Fault):
    """The replica is cut off from the primary. At the end the primary dies, and the replica takes
    over. Commits in between are acknowledged and lost, or, if `synchronous`, never acknowledged."""

    synchronous: bool = True
    needs, alone = ("replica",), True

    def prepare(self, site: Site) -> None:
        own_postgres(site)

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        backend, server = own_postgres(aim.site)
        if not server.failing_over.acquire(blocking=False):
            raise Missed("another failover was under way")
        try:
            if server.is_down:
                raise Missed("Postgres was down, so no replica could be made of it")
            with lagging_replica(backend, self.synchronous) as replica:
                cut_ns = time.monotonic_ns()
                try:
                    yield
                finally:
                    # Also in a trial that failed: only this ends the commits that are waiting.
                    lose_connections(aim.site.crew)
                    left_behind = replica.take_over()
        finally:
            server.failing_over.release()
        replace(aim, detail={**aim.detail, **left_behind}).landed(on="postgres", at_ns=cut_ns)
        aim.site.crew.trial.fault("promoted", "postgres")
