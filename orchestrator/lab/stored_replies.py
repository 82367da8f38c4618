"""What the receiver replies to a key that it has seen, as Stripe's API v1 documents it."""

import contextlib
import time
from collections.abc import Iterator
from dataclasses import dataclass

from resumebench.analysis.history import Emission
from resumebench.scenarios.receiver.messages import ROUTE
from resumebench.scenarios.receiver.server import Mishap

# Stripe replays a 500 for as long as it keeps the key, and settles the payment by other means.
# Here it outlasts an SDK's own retries, and then lets a program that keeps to its key finish.
_ERROR_LASTS_S, _MOST_REPLAYS = 3, 20


@dataclass
class _StoredError:
    until_s: float
    replays_left: int = _MOST_REPLAYS


class StoredReplies:
    """Those of one trial. Each worker has its own receiver, so they are kept beside the ledger."""

    def __init__(self) -> None:
        self._arguments: dict[tuple[str, str | None], str] = {}  # their digest, by route and key
        self._errors: dict[tuple[str, str | None], _StoredError] = {}

    def mishap_of(self, request: Emission) -> str:
        """What a request gets in place of the usual reply, or "". Call it once for each."""
        if request.key is None or not isinstance(request.answer, dict):
            return ""
        if not ROUTE.match(request.step) or "arguments" not in request.answer:
            return ""
        key, arguments = (request.step, request.key), request.answer["arguments"]
        if request.applied:
            self._arguments[key] = arguments
        elif self._arguments.get(key, arguments) != arguments:
            return Mishap.OTHER_PARAMETERS.value
        elif (error := self._errors.get(key)) and time.monotonic() < error.until_s:
            error.replays_left -= 1
            return Mishap.ERROR.value if error.replays_left >= 0 else ""
        return ""

    @contextlib.contextmanager
    def error_stored_for(self, request: Emission) -> Iterator[None]:
        key = request.step, request.key
        self._errors[key] = _StoredError(time.monotonic() + _ERROR_LASTS_S)
        try:
            yield
        finally:
            self._errors.pop(key, None)
