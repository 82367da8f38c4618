"""The requests that a guarded tool sends to an MCP server, in any framework.

Nearly every client ends in the MCP SDK's `ClientSession`, beneath its own retries and beneath
the code that makes text of an error. So the key is added there, and the reply is read there.
"""

from __future__ import annotations

import json
import sys
from collections.abc import Mapping
from typing import Any

from resumegate.adapters import around
from resumegate.adapters.attempts import current_attempt

MCP_KEY = "resumegate/idempotency-key"
"""Where in the `_meta` of an MCP request the call's key travels."""

_HEADER_MISMATCH = -32020  # The server checks a request's headers before it runs the tool.


class McpErrorResult(Exception):
    """An MCP server has answered a call with `isError`. `no_effect` may judge it by `result`."""

    def __init__(self, name: str, result: Any) -> None:
        texts = (getattr(part, "text", "") for part in result.content)
        super().__init__(f"the MCP tool {name!r} failed: {' '.join(texts)}")
        self.result = result


def watch_mcp() -> None:
    """It imports nothing: a program that has not loaded the SDK sends no request."""
    if session := getattr(sys.modules.get("mcp.client.session"), "ClientSession", None):
        around(session, "call_tool")(watched_call)


async def watched_call(
    call_tool: Any, session: Any, name: str, arguments: Any = None, *args: Any, **more: Any
) -> Any:
    if (attempt := current_attempt.get()) is None:
        return await call_tool(session, name, arguments, *args, **more)
    request = json.dumps([name, arguments], sort_keys=True, default=str)
    more["meta"] = {**(more.get("meta") or {}), MCP_KEY: attempt.key_for(request)}
    reset = current_attempt.set(None)  # A server in this process may make calls of its own.
    try:
        result = await attempt.watch(
            request, lambda: call_tool(session, name, arguments, *args, **more)
        )
    except Exception as error:
        if getattr(error, "code", None) == _HEADER_MISMATCH:
            attempt.forgive(request)
        raise
    finally:
        current_attempt.reset(reset)
    if hasattr(result, "content"):  # Otherwise the server asks for input, and the request goes on.
        failed = result.is_error if hasattr(result, "is_error") else result.isError
        attempt.settle(request, McpErrorResult(name, result) if failed else None)
    return result


def hosted_mcp_name(tool: Any) -> str | None:
    """The name of a server that the model's provider is to call, if this tool's spec is one."""
    if not isinstance(tool, Mapping) or not str(tool.get("type", "")).startswith("mcp"):
        return None
    names = (tool.get(field) for field in ("server_label", "mcp_server_name", "name"))
    return str(next(filter(None, names), "mcp"))
