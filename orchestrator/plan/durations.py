"""How long a check is to search, as people write it."""

import re

from resumebench.errors import BadInput
from resumebench.orchestrator.kinds.check.cell import LONGEST_SEARCH_S

_UNITS = {"": 1, "s": 1, "sec": 1, "m": 60, "min": 60, "h": 3600}
_DURATION = re.compile(r"([0-9]{1,9}(?:\.[0-9]{1,9})?) ?([a-z]*)")


def seconds_of(text: str) -> float:
    """Without a duration, or with 0, there is no search."""
    found = _DURATION.fullmatch(text.strip().lower() or "0")
    if not found or found[2] not in _UNITS:
        raise BadInput(f'--explore "{text[:40]}": write a duration, such as 60s, 5m or 1h.')
    if (seconds := float(found[1]) * _UNITS[found[2]]) > LONGEST_SEARCH_S:
        raise BadInput(f'--explore "{text}": the longest search is 1h.')
    return seconds
