"""What a request's own client can do to it: give it up, or meet an error of a certain class."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from resumebench.orchestrator.faults.fault import Aim, Fault, Site
from resumebench.orchestrator.faults.schedule import Recover, Schedule, SendInput, StopAt, Strike
from resumebench.orchestrator.faults.workers import Kill, Raise, Stall
from resumebench.orchestrator.lab import Missed

_UNWINDING_S = 1  # a request that has not ended by then is waiting for the effect's thread


@dataclass(frozen=True)
class RaiseAs(Raise):
    error: str  # MODULE:CLASS

    def prepare(self, site: Site) -> None:
        site.crew.options = {**site.crew.options, "raises": self.error}


@dataclass(frozen=True)
class Interfere(Fault):
    manner: str  # of scenarios/subjects/langgraph/manners.py
    unwinds: bool = False  # the request ends without waiting for its effect

    def prepare(self, site: Site) -> None:
        site.crew.options = {**site.crew.options, "manner": self.manner}

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        if not (request := aim.site.hold and aim.site.hold.call):
            raise Missed("no request was under way")
        aim.landed(request.worker.call("interfere").value(), f"the {self.manner} did not land")
        if self.unwinds:
            request.unless_waiting(_UNWINDING_S)
        yield


def client_schedules(is_async: bool) -> dict[str, Schedule]:
    """Each strikes when the effect has happened, and its call has not returned."""
    inside = StopAt("after")
    cancel = Strike(Interfere("cancel", unwinds=True))
    return {
        "input after a crash": (inside, Strike(Kill()), Recover(resubmit=True)),
        "input while running": (inside, Strike(Stall()), SendInput(), Recover()),
        "input after a cancel": (inside, cancel, Recover(resubmit=True)),
        "cancel": (inside, cancel, Recover()),
        "dropped stream": (inside, Strike(Interfere("stream", is_async)), Recover()),
        "drain": (inside, Strike(Interfere("drain")), Recover()),
    }
