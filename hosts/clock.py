"""A host's clock against the orchestrator's, with a bound on the error."""

from collections import deque
from dataclasses import dataclass

_DRIFT = 200e-6  # two quartz clocks stay well inside this rate of each other
_SAMPLES = 32


@dataclass(frozen=True)
class Ping:
    sent_ns: int
    remote_ns: int
    received_ns: int


class Clock:
    """The host read its clock between a ping's sending and its return, which brackets the offset
    whatever the link's asymmetry. The estimate is the middle of what all recent pings allow."""

    def __init__(self) -> None:
        self.same_kernel = False
        self.offset_ns = 0
        self.error_ns = 0
        self.round_trip_ns = 0
        self._pings: deque[Ping] = deque(maxlen=_SAMPLES)

    def observe(self, ping: Ping) -> None:
        self._pings.append(ping)
        low, high = self._bracket(ping.received_ns)
        if low > high:  # the host's clock stepped, so the older pings say nothing any more
            self._pings = deque([ping], maxlen=_SAMPLES)
            low, high = self._bracket(ping.received_ns)
        trips = sorted(p.received_ns - p.sent_ns for p in self._pings)
        self.round_trip_ns = trips[len(trips) // 2]
        if self.same_kernel and low <= 0 <= high:
            self.offset_ns, self.error_ns = 0, 0
        else:
            self.offset_ns, self.error_ns = (low + high) // 2, (high - low) // 2 + 1

    def to_host(self, ours_ns: int) -> int:
        return ours_ns + self.offset_ns

    def from_host(self, theirs_ns: int) -> int:
        return theirs_ns - self.offset_ns

    def _bracket(self, now_ns: int) -> tuple[int, int]:
        # A second more than the age covers the time until the next ping.
        aged = [(p, int((now_ns - p.sent_ns + 1e9) * _DRIFT)) for p in self._pings]
        return (
            max(p.remote_ns - p.received_ns - drift for p, drift in aged),
            min(p.remote_ns - p.sent_ns + drift for p, drift in aged),
        )
