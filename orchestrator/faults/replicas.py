"""A fault that only a service can meet: its client hangs up."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from resumebench.orchestrator.faults.fault import Aim, Fault, Site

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
