"""What the user says about a `once` call, and so what its errors mean."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from resumegate.engine.failures import is_lost_reply

Errors = tuple[type[BaseException], ...]
NoEffect = type[BaseException] | Sequence[type[BaseException]] | None


@dataclass(frozen=True)
class Terms:
    idempotent: bool = False
    identity: Any = None
    details: Any = None
    no_effect: Errors | None = None
    lasting: bool = True
    """Whether a call with an identity outlives pruning."""
    harmless: Errors = ()
    doubtful: Errors = ()
    """An adapter's own errors that mean "no effect", and those that leave a doubt."""

    def failure(self, error: BaseException, unrelated: BaseException | None) -> str:
        """The core's `Failure`."""
        if not isinstance(error, Exception):
            return "unknown"
        if isinstance(error, (*(self.no_effect or ()), *self.harmless)):
            return "no_effect"
        lost = isinstance(error, self.doubtful) or is_lost_reply(error, unrelated)
        return "unknown" if lost or self.no_effect is not None else "other"


def error_classes(given: NoEffect) -> Errors | None:
    if given is None:
        return None
    classes = (given,) if isinstance(given, type) else tuple(given)
    if not all(isinstance(each, type) and issubclass(each, BaseException) for each in classes):
        raise TypeError("no_effect takes exception classes, as in no_effect=(CardDeclined,)")
    return classes
