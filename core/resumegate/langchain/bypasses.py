"""Refuses a call of a named tool that would go round `once`.

A tool may run another agent, as Deep Agents' `task` does, which has the same tools and none of the
middleware. There a retry would repeat the effect, and no identity would hold.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from resumegate.engine.calls.current import current_call
from resumegate.engine.errors import Unsupported
from resumegate.langgraph.running.attempt import Attempt


class _Watch(BaseCallbackHandler):
    raise_error = run_inline = True
    ignore_llm = ignore_chat_model = ignore_chain = ignore_retriever = True

    def __init__(self, attempt: Attempt, names: frozenset[str]) -> None:
        self._attempt, self._names = attempt, names

    def on_tool_start(self, serialized: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        name = serialized.get("name")
        if name in self._names and current_call() is None:
            self._attempt.halt = Unsupported(
                f"the tool {name!r} was called from within another tool, where OnceMiddleware "
                "cannot record it, and so was not run. If a subagent called it, give that agent "
                "the middleware too. Otherwise name the other tool as well"
            )
            raise self._attempt.halt


_watch: ContextVar[_Watch | None] = ContextVar("resumegate_watch", default=None)
register_configure_hook(_watch, inheritable=True)


@contextmanager
def refusing_bypasses(attempt: Attempt, names: frozenset[str]) -> Iterator[None]:
    reset = _watch.set(_Watch(attempt, names))
    try:
        yield
    finally:
        _watch.reset(reset)
