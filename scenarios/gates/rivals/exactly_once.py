"""exactly-once. Its default, which quarantines a call that has no result, is its safest setting."""

import json
from collections.abc import Callable

from exactly_once import QuarantinedError, State, Store, once

from resumebench.scenarios.gates.rivals.base import (
    SETTLED,
    Result,
    Rival,
    key_of,
    ledger_of,
    names_among,
)
from resumebench.scenarios.subjects.interface import Setup


class ExactlyOnce(Rival):
    refusals = (QuarantinedError,)

    def __init__(self, setup: Setup) -> None:
        opener = Store.sqlite if setup.backend == "sqlite" else Store.postgres
        self._store = opener(ledger_of(setup))
        self._guarded = once(self._store, key=lambda key, make: key)(lambda key, make: make())

    def once(self, key: str, make: Callable[[], Result]) -> Result:
        return dict(self._guarded(key, make))

    def doubts(self, run: str) -> list[str]:
        return names_among([call.key for call in self._store.list(State.IN_FLIGHT)], run)

    def settle(self, run: str, name: str, fired: bool) -> None:
        if fired:
            self._store.commit(key_of(run, name), json.dumps(SETTLED).encode())
        else:
            self._store.release(key_of(run, name))


open = ExactlyOnce
