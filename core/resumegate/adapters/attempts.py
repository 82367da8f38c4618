"""What happens beneath the guard during one call, where a layer may still hide an error."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from resumegate.engine.errors import upgrade_step
from resumegate.engine.failures import describe
from resumegate.engine.fingerprints import key_of
from resumegate.engine.refusals import refusal
from resumegate.engine.status import Doubt, Status

TOOL = ""
"""Stands for the tool itself among the requests of an attempt."""

current_attempt: ContextVar[Attempt | None] = ContextVar("resumegate_attempt", default=None)


class Attempt:
    """The guard goes as near to a tool as it can, but an MCP client or a user's wrapper may lie
    beneath it. Their requests are watched, so that a failed one is neither hidden nor sent again.

    `is_bare` says that the tool does nothing but its request, as one of an MCP server does.
    """

    def __init__(
        self, had_no_effect: Callable[[Exception], bool], *, idempotent: bool, is_bare: bool
    ) -> None:
        self._had_no_effect, self._idempotent, self._is_bare = had_no_effect, idempotent, is_bare
        self._failures: dict[str, Exception] = {}
        self._keys: dict[str, str] = {}
        self._key, self._requests, self._has_succeeded = "", 0, False
        self.results: list[Any] = []
        """What the tool has returned, if it has."""
        self.harmless: Exception | None = None
        """The error that it has ended with, if that means that nothing happened."""

    @property
    def has_begun(self) -> bool:
        return bool(self._key)

    @contextmanager
    def under_way(self, key: str) -> Iterator[None]:
        """Around the tool. It raises the error that decides the call, even if that was hidden."""
        self._key, reset = key, current_attempt.set(self)
        try:
            yield
        except Exception as error:
            self._raise_a_grave_failure(error)
            if self._came_to_nothing() or self._had_no_effect(error):
                self.harmless = error
            raise
        finally:
            current_attempt.reset(reset)
        self._raise_a_grave_failure(None)
        if self._came_to_nothing():
            self.harmless = next(iter(self._failures.values()))
            raise self.harmless

    def _raise_a_grave_failure(self, raised: Exception | None) -> None:
        for failure in list(self._failures.values()):
            if failure is not raised and not self._had_no_effect(failure):
                raise failure

    def _came_to_nothing(self) -> bool:
        failure = self._failures.get(TOOL)
        if failure is None and self._is_bare and not self._has_succeeded:
            failure = next(iter(self._failures.values()), None)
        return failure is not None and self._had_no_effect(failure)

    async def watch(self, request: str, send: Callable[[], Awaitable[Any]]) -> Any:
        """A request that may have had its effect goes again only if the tool is idempotent."""
        before = self._failures.get(request)
        if before and not (self._idempotent or self._had_no_effect(before)):
            raise before
        self._failures[request] = TimeoutError("the call was cut short before its reply")
        try:
            result = await send()
        except Exception as error:
            self._failures[request] = error
            if request == TOOL and len(self._failures) > 1:
                del self._failures[TOOL]  # The failed request beneath it is the better witness.
            raise
        self._failures.pop(request, None)
        return result

    def key_for(self, request: str) -> str:
        """The first request carries the call's own key, and any further one a key made from it."""
        if request not in self._keys:
            self._keys[request] = key_of(self._key, self._requests) if self._requests else self._key
            self._requests += 1
        return self._keys[request]

    def settle(self, request: str, failure: Exception | None) -> None:
        """The request has its last reply, which may report a failure."""
        if failure:
            self._failures[request] = failure
        else:
            self._has_succeeded = True
            self._keys.pop(request, None)

    def forgive(self, request: str) -> None:
        """The protocol says that the request was turned away unread."""
        self._failures.pop(request, None)


def left_in_doubt(
    error: Exception, run_id: str, key: str, name: str, details: Any, advice: str = ""
) -> Exception:
    """What the caller gets for an error that may have followed the call's effect."""
    doubt = Doubt("", key, name, details, describe(error))
    in_doubt = refusal("in_doubt", "call", run_id, Status("in_doubt", doubts=(doubt,)))
    in_doubt.args = (
        f"{in_doubt}. An error that proves that nothing happened belongs in "
        f"no_effect{upgrade_step('Errors')}{advice}",
    )
    in_doubt.__cause__ = error
    return in_doubt
