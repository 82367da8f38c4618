"""What every gate is told, whichever store it uses."""

from __future__ import annotations

import os
import socket
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

from resumegate.engine.events import OnEvent
from resumegate.engine.operating.lookups import Lookup
from resumegate.engine.store.tables import AroundStore

Lookups = Mapping[str, Lookup | Callable[[str], Any]]

_SHORTEST_LEASE_S, _LONGEST_S = 0.01, 30 * 24 * 3600
_hostname = cache(socket.gethostname)


@dataclass
class Settings:
    name: str | None
    lease_s: float
    wait_s: float
    key_ttl_s: float
    hung_after_s: float
    not_binding: Collection[str]
    lookups: Lookups
    on_event: OnEvent | None
    around_store: AroundStore | None
    allow_bare: bool = False

    def __post_init__(self) -> None:
        least = {"lease_s": _SHORTEST_LEASE_S, "wait_s": 0, "key_ttl_s": 0, "hung_after_s": 0}
        for option, shortest_s in least.items():
            if not shortest_s <= getattr(self, option) <= _LONGEST_S:
                raise ValueError(f"{option} must be between {shortest_s} and {_LONGEST_S}")
        if isinstance(self.not_binding, str):
            raise TypeError(f"not_binding is a list of fields, such as [{self.not_binding!r}]")
        self.not_binding = frozenset(self.not_binding)
        self.lookup_of = {
            name: lookup if isinstance(lookup, Lookup) else Lookup(lookup)
            for name, lookup in self.lookups.items()
        }


def actor(named: object) -> str:
    """Who the answer log names."""
    return f"{_hostname()}:{os.getpid()}" if named is None else str(named)
