"""Faults of a worker: it raises, dies, freezes or is slow, or its client gives the request up."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from typing import ClassVar

from resumebench.orchestrator.faults.fault import Aim, Fault, Site
from resumebench.orchestrator.lab import Missed
from resumebench.orchestrator.lab.targets import Container, Workers
from resumebench.scenarios.subjects.interface import Unsupported

_UNWINDING_S = 1  # a request that has not ended by then is waiting for the effect's thread


@dataclass(frozen=True)
class Raise(Fault):
    error: str = ""  # MODULE:CLASS, in a user's code
    needs = ("workers",)

    def prepare(self, site: Site) -> None:
        site.options |= {"raises": self.error} if self.error else {}

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        aim.landed(aim.site.pause, "the worker stood at no point where it could raise")
        aim.site.release(fail=True)
        yield


@dataclass(frozen=True)
class Interfere(Fault):
    style: str  # of scenarios/subjects/langgraph/request_styles.py
    needs = ("langgraph",)

    def prepare(self, site: Site) -> None:
        site.options["request_style"] = self.style

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        site = aim.site
        if not (request := site.pause and site.pause.call):
            raise Missed("no request was under way")
        aim.landed(site.worker.call("interfere").value(), f"the {self.style} did not land")
        on_a_loop = site.crew.arm.options.get("saver") == "async"
        if self.style == "cancel" or (self.style == "stream" and on_a_loop):
            request.unless_waiting(_UNWINDING_S)
        yield


@dataclass(frozen=True)
class Cancel(Interfere):
    style: str = "cancel"
    needs = ("cancels",)


class HangUp(Fault):
    """Many servers cancel a request's handler when its connection closes."""

    needs = ("replicas",)

    def prepare(self, site: Site) -> None:
        site.saboteur.call("relay_clients").value()

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        if not aim.site.saboteur.call("hang_up").value():
            raise Unsupported("the client has no connection to the service during its effect")
        aim.landed()
        aim.site.saboteur.let_notice()
        yield


class Stall(Fault):
    """Only the step's own thread waits, so the owner can still renew a lease."""

    slow = True

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        aim.landed(aim.site.pause, "the worker stood at no point where it could wait")
        yield


class Kill(Fault):
    needs: ClassVar[tuple[str, ...]] = ("kills",)

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        aim.site.pause = None  # a release could overtake the signal
        killed_at = aim.target.kill(aim.at_ns)
        yield
        replace(aim, name="SIGKILL").landed(at_ns=killed_at())


class KillContainer(Kill):
    needs, alone = ("remote", "workers"), True

    def prepare(self, site: Site) -> None:
        hosts = enumerate(site.crew.lab.fleet.connections)
        if not (containers := [n for n, connection in hosts if connection.host.kind == "docker"]):
            raise Unsupported("no host is a container: name a Docker host with --hosts")
        site.host = containers[site.crew.trial.rep % len(containers)]

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        target = Container(aim.site.crew.lab, aim.site.host)
        for worker in aim.site.crew.enlisted():
            worker.retired |= worker.host == target.name
        with super().strike(replace(aim, target=target)):
            yield


@dataclass(frozen=True)
class Freeze(Fault):
    # Ends it by the agent's clock, for a frozen worker may block whoever would heal it.
    for_ms: float | None = None
    needs, slow = ("takeovers",), True

    def prepare(self, site: Site) -> None:
        if "lock" in site.crew.arm.abilities:
            site.crew.use_own_store()  # the owner may be frozen with the file's write lock

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        site, target = aim.site, aim.target
        stopped_ns = target.freeze(aim.at_ns)()
        thawed_at = self.for_ms and target.thaw(stopped_ns + int(self.for_ms * 1e6))
        try:
            # A worker that stands at a point has told its id, so the kernel can be asked too.
            pid = site.pause.pid if site.pause and isinstance(target, Workers) else None
            stopped = not pid or site.saboteur.call("await_stop", pid=pid).value()
            aim.landed(stopped, f"SIGSTOP did not stop {target.name}", at_ns=stopped_ns)
            yield
        finally:
            thawed_at = thawed_at or target.thaw(None)
        with suppress(Missed):  # another fault has killed it meanwhile
            thawed_ns = thawed_at()
            if not self.for_ms:
                site.crew.trial.fault("SIGCONT", target.name, thawed_ns)
