"""What the runs of one search share: its workers, and the log of what was done to them."""

import contextlib
import threading
import time
from collections.abc import Iterator
from typing import Any

from resumebench.analysis.measures import Taken
from resumebench.orchestrator.kinds.chaos.seats import Seats
from resumebench.orchestrator.lab import Crew, Missed

_NEVER_NS = 2**62
_TURN_S = 0.01


class Stage:
    def __init__(self, crew: Crew, workers: int) -> None:
        self.crew, self.seats = crew, Seats(crew, workers)
        # How long to wait for a call that may be waiting for a worker that a fault holds up.
        self.patience_s = 2 * crew.cell.lease_s + 2 + crew.cell.node_ms / 1000
        self.stopping = threading.Event()  # no more steps, but the runs under way are finished
        self.aborted = threading.Event()  # no more requests either
        self._store = threading.Lock()
        self._store_healed_ns = -1
        self.methods: frozenset[str] = frozenset()  # what the subject offers
        self.left_out: dict[str, str] = {}  # the faults that do not fit, with the reason
        self.taken: list[dict[str, Any]] = []
        self.ending_leases: list[dict[str, Any]] = []  # those of `taken` that do
        crew.trial.measures |= {"taken": self.taken, "lease_s": crew.cell.lease_s}

    def learn_methods(self) -> frozenset[str]:
        """It opens a worker, so every fault must have been prepared."""
        self.methods = self.methods or self.seats.shared().open().methods
        return self.methods

    @contextlib.contextmanager
    def whole_store(self) -> Iterator[None]:
        """For a fault that hits every run."""
        if not self._store.acquire(timeout=_TURN_S):
            raise Missed("another fault had the whole store")
        try:
            yield
        finally:
            self._store_healed_ns = self.now_ns()
            self._store.release()

    def wait_for_the_store(self) -> None:
        """Trying again while it is away would only use up workers."""
        if self._store.acquire(timeout=self.patience_s):
            self._store.release()

    def store_was_hit_since(self, since_ns: int) -> bool:
        return self._store.locked() or self._store_healed_ns >= since_ns

    def now_ns(self) -> int:
        return time.monotonic_ns() - self.crew.trial.began_ns

    def log(self, **fields: Any) -> dict[str, Any]:
        """A `Taken` that begins now. Its step fills in how and when it ended."""
        taken = Taken(from_ns=self.now_ns(), until_ns=_NEVER_NS, **fields).as_json()
        self.taken.append(taken)
        if fields.get("ends_leases"):
            self.ending_leases.append(taken)
        return taken

    def close(self, taken: dict[str, Any], missed: str = "") -> None:
        taken |= {"until_ns": self.now_ns(), **({"missed": missed} if missed else {})}
        raised = self.crew.trial.measures.get("may_catch")
        if raised is not None and not missed and taken["name"].startswith(("raise", "receiver_")):
            raised[taken["run"]] = raised.get(taken["run"], 0) + 1
