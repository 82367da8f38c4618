"""A full disk under the store, and under nothing else."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace

from resumebench.hosts.backends import Unavailable
from resumebench.hosts.backends.files import FileStore
from resumebench.hosts.backends.postgres_disk import new_store_on_small_disk, use_up_pages
from resumebench.hosts.backends.small_disk import SmallDisk
from resumebench.hosts.remote.faults import small_disk
from resumebench.orchestrator.faults.fault import Aim, Fault, Site
from resumebench.orchestrator.faults.stores import own_postgres
from resumebench.orchestrator.lab import Crew, Missed, SharedStore
from resumebench.scenarios.subjects.interface import Unsupported

_NOT_FULL = "the disk still had room"


@dataclass(frozen=True)
class _FileOnSmallDisk(FileStore):
    disk: SmallDisk


class FillDisk(Fault):
    """Its `prepare` moves the trial to another store, and so must come before any other."""

    needs, alone, moves_store = ("disk",), True, True

    def prepare(self, site: Site) -> None:
        crew = site.crew
        if small_disk.holds(crew.store.store.address(crew.lab.fleet.connections[0])):
            return
        try:
            if crew.arm.backend == "postgres":
                crew.use_own_store(SharedStore(new_store_on_small_disk(own_postgres(site)[0])))
            else:
                crew.use_own_store(SharedStore(_new_file(crew)))
        except Unavailable as lack:
            raise Unsupported(str(lack)) from None
        crew.retire_all()  # any that are open are on the other store

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        store = aim.site.crew.store.store
        with _sqlite(aim, store) if isinstance(store, _FileOnSmallDisk) else _postgres(aim):
            yield
        aim.site.crew.trial.fault("space freed", aim.site.crew.arm.backend)


def _new_file(crew: Crew) -> _FileOnSmallDisk:
    disk = SmallDisk(crew.lab.fleet.connections[0])
    crew.scope.callback(disk.close)
    return _FileOnSmallDisk(f"{disk.path}/store.sqlite", disk)


@contextmanager
def _sqlite(aim: Aim, store: _FileOnSmallDisk) -> Iterator[None]:
    if not aim.site.saboteur.call("empty_sqlite_log").value():
        raise Unsupported("the subject keeps no SQLite database at the store's address")
    with store.disk.filled() as full:
        aim.landed(full, _NOT_FULL, on="sqlite")
        yield


@contextmanager
def _postgres(aim: Aim) -> Iterator[None]:
    backend, server = own_postgres(aim.site)
    with server.steering:
        if server.is_down:
            raise Missed("Postgres was down, so it wrote nothing")
        use_up_pages(backend)
    assert server.cluster.disk
    before = server.writes_refused
    with server.cluster.disk.filled() as full:
        if not full:
            raise Missed(_NOT_FULL)
        filled_ns = time.monotonic_ns()
        yield
    refused = server.writes_refused - before
    aim = replace(aim, detail={**aim.detail, "writes_refused": refused})
    aim.landed(refused, "no write needed a new page", "postgres", filled_ns)
