"""Faults of the receiver, each at one request of one effect. The receiver of a bundled workflow is
the ledger, and its call raises what an HTTP client would."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

from resumebench.analysis.points import Point
from resumebench.orchestrator.faults.fault import Aim, Fault
from resumebench.scenarios.receiver.server import Mishap


@dataclass(frozen=True)
class Mishandle(Fault):
    """The request that the receiver has paused meets with this mishap."""

    mishap: Mishap
    needs = ("receiver",)

    @contextmanager
    def strike(self, aim: Aim) -> Iterator[None]:
        pause, trial = aim.site.pause, aim.site.crew.trial
        aim.landed(pause, "the receiver had no request", on="receiver")
        assert pause and pause.call
        paused = pause.call.id, Point.parse(pause.point).name
        requests = [one for one in trial.emissions if (one.call, one.step) == paused]
        with ExitStack() as scope:
            if self.mishap == Mishap.ERROR and requests:
                scope.enter_context(trial.stored_replies.error_stored_for(requests[-1]))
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
