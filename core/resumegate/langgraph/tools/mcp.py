"""Sends a call's key with the request of a LangChain tool that stands for an MCP server's.

Those tools have no way to pass `_meta`, so the session's `call_tool` is wrapped. It changes only
the requests of such a tool: one of the user's own may make several, and they are not one effect.
"""

from __future__ import annotations

import functools
import importlib
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_MAKERS = "langchain_mcp_adapters.tools", "langchain.mcp.tools"

_key: ContextVar[str | None] = ContextVar("resumegate_mcp_key", default=None)


@contextmanager
def sending_key(tool: Any, key: str) -> Iterator[None]:
    is_mcp = getattr(getattr(tool, "coroutine", None), "__module__", None) in _MAKERS
    if is_mcp:
        _wrap_sessions()
    reset = _key.set(key if is_mcp else None)
    try:
        yield
    finally:
        _key.reset(reset)


@functools.cache
def _wrap_sessions() -> None:
    from resumegate.adapters.tools import MCP_KEY

    session = importlib.import_module("mcp").ClientSession
    stock = session.call_tool

    @functools.wraps(stock)
    async def call_tool(*args: Any, **kwargs: Any) -> Any:
        if key := _key.get():
            kwargs["meta"] = {**(kwargs.get("meta") or {}), MCP_KEY: key}
        return await stock(*args, **kwargs)

    session.call_tool = call_tool
