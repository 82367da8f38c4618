"""The request that the user's code is running for. A worker may have several under way."""

import contextlib
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any

from resumebench.scenarios.subjects.interface import Unsupported

THANKS = "Thank you."  # a later message, which asks for nothing
# Whether the operator knows a call to have been made, given its step, item and node.
Known = Callable[[str, str, str], bool]


@dataclass
class Request:
    run: str
    known: Known | None = None
    texts: Sequence[str] = ()  # those of its run's input
    put: list[dict[str, Any]] = field(default_factory=list)  # its calls of `interrupt()`
    shown: list[Any] = field(default_factory=list)  # the values of those that stopped it
    has_returned: bool = False
    _counts: Counter[Hashable] = field(default_factory=Counter)
    _attempts: list[object] = field(default_factory=list)  # kept, so that no id is used twice

    def count(self, call: Hashable, attempt: object) -> int:
        """How often this attempt at a task has now made that call."""
        self._attempts.append(attempt)
        self._counts[call, id(attempt)] += 1
        return self._counts[call, id(attempt)]


_current: ContextVar[Request] = ContextVar("request")
_latest: Request | None = None


@contextlib.contextmanager
def serving(request: Request) -> Iterator[Request]:
    global _latest
    token, _latest = _current.set(request), request
    try:
        yield request
    finally:
        _current.reset(token)
        request.known, request.has_returned = None, True


def require_one_under_way() -> None:
    if _latest and _latest.has_returned:
        raise Unsupported("the effect comes after its request has returned")


def current() -> Request | None:
    """A thread of the user's own works for the latest request, even after its end. None while the
    user's modules are being imported."""
    return _current.get(_latest)
