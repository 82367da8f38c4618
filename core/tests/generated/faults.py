"""A case's faults strike one after the other, each at a later chance of its own kind."""

import os
import signal

AT_THE_RECEIVER = {
    "kill before effect": 2,
    "kill after effect": 4,
    "lost reply": 5,
    "lost request": 1,
    "declined": 1,
}
DURING_A_CALL = {"kill at store": 6, "kill in node": 2, "drain": 2}
IN_A_CALL = {"dropped stream": 3, "recursion limit": 1, "racing answers": 1.5}
BETWEEN_CALLS = {
    "duplicate answer": 1.5,
    "late answer": 1.5,
    "new input": 4,
    "edit": 3,
    "prune": 1,
    "prune by another graph": 1,
    "deploy: edges": 2,
    "deploy: rename": 2,
    "deploy: replay_safe": 1.5,
}
WEIGHTS = AT_THE_RECEIVER | DURING_A_CALL | IN_A_CALL | BETWEEN_CALLS


class Faults:
    def __init__(self, planned, ledger):
        self._waiting = list(planned[len(ledger.of("fault")) :])
        self._ledger = ledger
        self._passed = 0
        self.control = None
        """The `RunControl` of the call under way. Outside a call nobody is killed."""

    @property
    def next(self):
        return self._waiting[0].kind if self._waiting else None

    def strikes(self, *kinds):
        """Offer a chance to faults of these kinds. Returns the kind that takes it."""
        with self._ledger.lock:
            if self.next not in kinds:
                return None
            if self._passed < self._waiting[0].after:
                self._passed += 1
                return None
            kind, self._passed = self._waiting.pop(0).kind, 0
            self._ledger.add("fault", kind=kind)
            return kind

    def at_store(self):
        self._maybe_die("kill at store")

    def in_node(self):
        self._maybe_die("kill in node")
        if (control := self.control) and self.strikes("drain"):
            control.request_drain()

    def _maybe_die(self, kind):
        with self._ledger.lock:
            if self.control and self.strikes(kind):
                die()


def die():
    os.kill(os.getpid(), signal.SIGKILL)
    signal.pause()
