"""Faults of the receiver, each at one request of one effect. The receiver of a bundled workflow is
the ledger, and its call raises what an HTTP client would."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from resumebench.orchestrator.faults.fault import Aim, Fault
from resumebench.scenarios.receiver.server import Mishap


@dataclass(frozen=True)
class Mishandle(Fault):
    """The request that the receiver has paused meets with this mishap."""

    mishap: Mishap
    needs = ("receiver",)

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        aim.landed(aim.site.pause, "the receiver had no request", on="receiver")
        aim.site.release(fail=self.mishap.value)
        yield


class SlowReceiver(Fault):
    """The receiver keeps silent about the request that it has paused, until the client gives up."""

    needs, slow = ("receiver",), True

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        pause, aim.site.pause = aim.site.pause, None
        aim.landed(pause, "the receiver had no request", on="receiver")
        try:
            yield
        finally:
            aim.site.pause = pause
            aim.site.release(fail=Mishap.LATE.value)
