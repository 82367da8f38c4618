"""A call of a tool, which the SDK's program sends as an MCP request to a server in this process."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from typing import Any

from claude_agent_sdk import SdkMcpTool
from mcp.types import CallToolResult

from resumegate.adapters.attempts import TOOL, current_attempt
from resumegate.adapters.mcp import McpErrorResult
from resumegate.adapters.runs import athrough
from resumegate.adapters.tools import REJECTED, WRAPPED, Call, GuardedTools, is_wrapped
from resumegate.approvals.decisions import Decision

_BAD_ARGUMENTS = "Input validation error:"
_WORDS = {"allow": True, "deny": False}

_entered: ContextVar[list[Any] | None] = ContextVar("resumegate_entered", default=None)
"""During a guarded call: its tool, once that has been entered."""


class _TurnedDown(Exception):
    """The SDK has found fault with the arguments, and has not entered the tool."""


async def result_of(call: Call, send: Callable[[], Awaitable[Any]]) -> dict[str, Any]:
    """Puts the call through the gate. Returns the "result" or the "error" of its JSON-RPC reply."""
    replies: list[Any] = []

    async def make() -> Any:
        reset = _entered.set(entered := list[Any]())
        try:
            replies.append(reply := await send())
        finally:
            _entered.reset(reset)
        if "result" not in reply:
            raise RuntimeError(f"the tool {call.name!r} failed: {reply['error']['message']}")
        if reply["result"].get("isError"):
            failure = McpErrorResult(call.name, CallToolResult.model_validate(reply["result"]))
            raise _TurnedDown if not entered and _is_about_arguments(reply) else failure
        return reply["result"]

    try:
        return {"result": await athrough(make)}
    except Exception as error:  # It had no effect, so it goes on as the SDK has put it.
        return replies[0] if replies else {"result": _text(str(error), is_error=True)}


def _is_about_arguments(reply: Any) -> bool:
    parts = reply["result"]["content"]
    return any(part.get("text", "").startswith(_BAD_ARGUMENTS) for part in parts[:1])


def _watched_handler(tool: Any) -> Any:
    """The SDK makes text of a tool's error, so the error is noted beneath that."""
    handler, entered, attempt = vars(tool)["handler"], _entered.get(), current_attempt.get()
    if entered is None or entered or attempt is None:
        return handler
    entered.append(tool)
    return lambda arguments: attempt.watch(TOOL, lambda: handler(arguments))


# A server keeps its tools out of reach, but looks up the handler for each call.
SdkMcpTool.handler = property(_watched_handler, lambda tool, new: vars(tool).update(handler=new))


def _text(text: str, *, is_error: bool) -> dict[str, Any]:
    return {"content": [{"type": "text", "text": text}], "isError": is_error}


class Tools(GuardedTools):
    framework = "claude-agent-sdk"

    @staticmethod
    def read(answer: Any) -> Decision:
        return _WORDS.get(answer) if isinstance(answer, str) else None

    def stored(self, result: Any) -> Any:
        return {WRAPPED: json.dumps(result)}

    def replayed(self, stored: Any, call: Call) -> Any:
        if is_wrapped(stored):
            return json.loads(stored[WRAPPED])
        if isinstance(stored, Mapping) and isinstance(stored.get("content"), list):
            return {"content": stored["content"], "isError": bool(stored.get("is_error"))}
        text = stored if isinstance(stored, str) else json.dumps(stored)
        return _text(text, is_error=stored == REJECTED)

    def is_signal(self, error: Exception) -> bool:
        return isinstance(error, _TurnedDown)
