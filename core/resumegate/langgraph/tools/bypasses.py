"""Refuses a tool that is run by hand, beside its `ToolNode`, where nothing would record it.

A middleware may do that, and so may a tool that is called read-only.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.tracers.context import register_configure_hook

from resumegate.engine.calls.current import current_call
from resumegate.engine.errors import Unsupported, upgrade_step
from resumegate.langgraph.running.attempt import current_attempt


class _Watch(BaseCallbackHandler):
    raise_error = run_inline = True
    ignore_llm = ignore_chat_model = ignore_chain = ignore_retriever = True

    def on_tool_start(self, serialized: dict[str, Any], *args: Any, **kwargs: Any) -> None:
        name, attempt = serialized.get("name", ""), current_attempt()
        if attempt and attempt.tools and attempt.tools.guards(name) and current_call() is None:
            attempt.halt = attempt.refusal = Unsupported(
                f"the tool {name!r} was invoked by a middleware or by a read_only tool, where "
                "nothing would record it, and so was not run. If it has no effect, name it in "
                "read_only too. Otherwise have the middleware pass it on, as "
                "handler(request.override(tool=...)), or take the other tool out of read_only"
                + upgrade_step("LangChain tools")
            )
            raise attempt.halt


_WATCH = _Watch()
_watching: ContextVar[_Watch | None] = ContextVar("resumegate_watch", default=None)
register_configure_hook(_watching, inheritable=True)


@contextmanager
def refusing_bypasses() -> Iterator[None]:
    reset = _watching.set(_WATCH)
    try:
        yield
    finally:
        _watching.reset(reset)
