"""Faults of the receiver, each at one request of one effect. The receiver of a bundled workflow is
the ledger, and its call raises what an HTTP client would."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from resumebench.orchestrator.faults.fault import Aim, Fault
from resumebench.orchestrator.faults.schedule import Recover, Schedule, StopAt, Strike
from resumebench.scenarios.receiver.server import Mishap

RECEIVER_FAULTS = {
    "receiver_refuses": Mishap.REFUSED,
    "receiver_loses_reply": Mishap.LOST,
    "receiver_late": Mishap.LATE,
    "receiver_500": Mishap.ERROR,
}


@dataclass(frozen=True)
class Mishandle(Fault):
    """The request that the receiver is holding meets with this mishap."""

    mishap: Mishap

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        aim.landed(aim.site.hold, "the receiver held no request", on="receiver")
        aim.site.release(fail=self.mishap.value)
        yield


class SlowReceiver(Fault):
    """The receiver keeps silent about the request that it holds. In the end the client gives up."""

    slow = True

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        hold, aim.site.hold = aim.site.hold, None
        aim.landed(hold, "the receiver held no request", on="receiver")
        try:
            yield
        finally:
            aim.site.hold = hold
            aim.site.release(fail=Mishap.LATE.value)


def receiver_schedule(name: str, effect: str) -> Schedule:
    """`effect` is a route, or "ROUTE #2" for its second request."""
    mishap = RECEIVER_FAULTS[name]
    stop = StopAt("before" if mishap == Mishap.REFUSED else "after", effect=effect)
    return stop, Strike(Mishandle(mishap)), Recover()
