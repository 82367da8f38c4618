"""Tells work that a service does late from work that it never does."""

import math
import time
from collections.abc import Callable

from resumebench.scenarios.service.description import Service

# With the usual `recover_s` of 5 s, this outlasts the 30 s after which many queues deliver again.
_TIMES_RECOVER_S, _LONGEST_S = 8, 60
_LOOK_S = 0.25


class Overdue:
    """One watch speaks for all the trials of a check, since it takes long. Work that has come late
    leaves the others' unjudged too, and work that has not is a finding whatever theirs does."""

    def __init__(self, service: Service) -> None:
        self._recover_s = service.recover_s
        self.limit_s = min(_TIMES_RECOVER_S * service.recover_s, _LONGEST_S)
        self._late_s = 0.0
        self._in_vain = False

    @property
    def why_unjudged(self) -> str:
        """Empty unless work has come late."""
        if not self._late_s:
            return ""
        return (
            f"the service went on with a run after {math.ceil(self._late_s)} s, and the check "
            f"allows it {self._recover_s:g} s. Raise `recover_s` above that."
        )

    def watch(self, struck_s: float, healed_s: float, has_moved: Callable[[], bool]) -> str:
        """For a run that looks lost or stranded after a fault. Gives `why_unjudged`."""
        while not (self._late_s or self._in_vain) and time.monotonic() < healed_s + self.limit_s:
            time.sleep(_LOOK_S)
            if has_moved():
                self._late_s = time.monotonic() - struck_s
        self._in_vain = not self._late_s
        return self.why_unjudged
