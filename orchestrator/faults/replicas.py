"""A fault that only a service can meet: its client hangs up."""

from collections.abc import Iterator
from contextlib import contextmanager

from resumebench.orchestrator.faults.fault import Aim, Fault, Site
from resumebench.scenarios.subjects.interface import Unsupported


class HangUp(Fault):
    """Many servers cancel a request's handler when its connection closes."""

    def prepare(self, site: Site) -> None:
        site.saboteur.call("relay_clients").value()

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        if not aim.site.saboteur.call("hang_up").value():
            raise Unsupported("the client has no connection to the service during its effect")
        aim.landed()
        aim.site.saboteur.let_notice()
        yield
