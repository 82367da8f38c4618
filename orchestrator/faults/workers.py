"""Faults of a worker: it raises, dies, freezes or is slow."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace

from resumebench.hosts.backends import BACKENDS
from resumebench.orchestrator.faults.fault import Aim, Fault, Site
from resumebench.orchestrator.faults.targets import Container, Workers
from resumebench.orchestrator.lab import Missed
from resumebench.scenarios.subjects.interface import Unsupported


class Raise(Fault):
    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        aim.landed(aim.site.hold, "the worker stood at no point where it could raise")
        aim.site.release(fail=True)
        yield


class Stall(Fault):
    """Only the step's own thread waits, so the owner can still renew a lease."""

    slow = True

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        aim.landed(aim.site.hold, "the worker stood at no point where it could wait")
        yield


class Kill(Fault):
    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        aim.site.hold = None  # a release could overtake the signal
        killed_at = aim.target.kill(aim.at_ns)
        yield
        replace(aim, name="SIGKILL").landed(at_ns=killed_at())


class KillContainer(Kill):
    needs, alone = "remote", True

    def prepare(self, site: Site) -> None:
        hosts = enumerate(site.crew.lab.fleet.connections)
        if not (containers := [n for n, connection in hosts if connection.host.kind == "docker"]):
            raise Unsupported("no host is a container: name a Docker host with --hosts")
        site.host = containers[site.crew.trial.rep % len(containers)]

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        target = Container(aim.site.crew.lab, aim.site.host)
        aim.site.crew.retire_on(target.name)
        with super().strike(replace(aim, target=target)):
            yield


@dataclass(frozen=True)
class Freeze(Fault):
    # Ends it by the agent's clock, for a frozen worker may block whoever would heal it.
    for_ms: float | None = None
    slow = True

    def prepare(self, site: Site) -> None:
        if "lock" in BACKENDS[site.crew.cell.backend][1]:
            site.crew.use_own_store()  # the owner may be frozen with the file's write lock

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        site, target = aim.site, aim.target
        stopped_ns = target.pause(aim.at_ns)()
        thawed_at = self.for_ms and target.unpause(stopped_ns + int(self.for_ms * 1e6))
        try:
            # A worker that stands at a point has told its id, so the kernel can be asked too.
            pid = site.hold.pid if site.hold and isinstance(target, Workers) else None
            stopped = not pid or site.saboteur.call("await_stop", pid=pid).value()
            aim.landed(stopped, f"SIGSTOP did not stop {target.name}", at_ns=stopped_ns)
            yield
        finally:
            thawed_at = thawed_at or target.unpause(None)
        with suppress(Missed):  # another fault has killed it meanwhile
            thawed_ns = thawed_at()
            if not self.for_ms:
                site.crew.trial.fault("SIGCONT", target.name, thawed_ns)
