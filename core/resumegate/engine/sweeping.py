"""What every sweep needs: to go on past an error, and to leave a failing run alone for a while."""

from __future__ import annotations

import logging
from collections.abc import Iterator
from contextlib import contextmanager

from resumegate.engine.errors import Refused
from resumegate.engine.failures import describe
from resumegate.engine.tables import ThreadRow

logger = logging.getLogger("resumegate")

_FREE_TRIES, _FIRST_WAIT_MS, _LONGEST_WAIT_MS = 3, 10_000, 3_600_000


@contextmanager
def noting(errors: list[str], thread_id: str) -> Iterator[None]:
    """One run's error must not keep the others waiting."""
    try:
        yield
    except Exception as error:
        errors.append(describe(error))
        if not isinstance(error, Refused):
            logger.warning("sweep: thread %r: %s", thread_id, errors[-1])


def is_resting(row: ThreadRow, failures: int) -> bool:
    """A run that fails every time would otherwise call its model on every sweep."""
    tries = failures - _FREE_TRIES
    wait_ms = 0 if tries < 0 else min(_FIRST_WAIT_MS << min(tries, 16), _LONGEST_WAIT_MS)
    return row.now_ms < row.thread.expires_ms + wait_ms
