"""Faults that only a service can meet: its client hangs up, or a deploy ends its replica."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from resumebench.orchestrator.faults.fault import Aim, Fault, Site
from resumebench.orchestrator.faults.targets import ServiceReplica

_NOTICE_S = 0.3  # for the service to act on it, while its effect has yet to return


class HangUp(Fault):
    """Many servers cancel a request's handler when its connection closes."""

    def prepare(self, site: Site) -> None:
        site.saboteur.call("relay_clients").value()

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        aim.landed(aim.site.saboteur.call("hang_up").value(), "the client had no connection")
        time.sleep(_NOTICE_S)
        yield


@dataclass(frozen=True)
class Terminate(Fault):
    """SIGTERM, and SIGKILL for a replica that has not ended in time."""

    grace_s: float

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        target = aim.target
        assert isinstance(target, ServiceReplica)
        aim.landed(target.terminate(), f"{target.name} had ended before the SIGTERM")
        time.sleep(_NOTICE_S)
        try:
            yield
        finally:
            target.replace_after(self.grace_s)
