"""What every gate is told, whichever store it uses."""

from __future__ import annotations

import logging
import os
import socket
from collections.abc import Callable, Mapping
from functools import cache
from typing import Any

from resumegate.engine.lookups import Lookup
from resumegate.engine.status import Event

logger = logging.getLogger("resumegate")

Lookups = Mapping[str, Lookup | Callable[[str], Any]]
OnEvent = Callable[[Event], object]

_SHORTEST_LEASE_S, _LONGEST_S = 0.01, 30 * 24 * 3600
_hostname = cache(socket.gethostname)


def check_times(lease_s: float, wait_s: float) -> None:
    if not _SHORTEST_LEASE_S <= lease_s <= _LONGEST_S:
        raise ValueError(f"lease_s must be between {_SHORTEST_LEASE_S} and {_LONGEST_S}")
    if not 0 <= wait_s <= _LONGEST_S:
        raise ValueError(f"wait_s must be between 0 and {_LONGEST_S}")


def as_lookups(given: Lookups | None) -> dict[str, Lookup]:
    return {
        name: lookup if isinstance(lookup, Lookup) else Lookup(lookup)
        for name, lookup in (given or {}).items()
    }


def actor(named: object) -> str:
    """Who the answer log names."""
    return f"{_hostname()}:{os.getpid()}" if named is None else str(named)


def tell(on_event: OnEvent | None, event: Event) -> None:
    if on_event:
        try:
            on_event(event)
        except Exception:
            logger.exception("on_event raised")
