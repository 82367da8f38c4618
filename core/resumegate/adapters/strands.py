"""Strands Agents: `guard(agent, approvals, ["refund"])`."""

from __future__ import annotations

import asyncio
import copy
import json
from collections.abc import AsyncIterator, Collection
from typing import TYPE_CHECKING, Any

from resumegate.adapters import require
from resumegate.adapters.tools import WRAPPED, Call, GuardedTools, is_wrapped

with require("strands-agents", "1.70.0") as has:
    from strands import Agent
    from strands.interrupt import InterruptException
    from strands.middleware import ExecuteToolStage
    from strands.tools.decorator import DecoratedFunctionTool
    from strands.types._events import ToolInterruptEvent
    from strands.types.events import ToolResultEvent
    from strands.types.session import decode_bytes_values, encode_bytes_values

    has(Agent, "add_middleware")

if TYPE_CHECKING:
    from resumegate import Approvals


def guard(agent: Any, approvals: Approvals, tools: Collection[str], **options: Any) -> None:
    """Guards the agent's named tools, inside every hook and retry. See `GuardedTools` for the
    options."""
    guarded = _Tools(approvals, tools, **options)
    guarded.expect(agent.tool_names)

    async def middleware(context: Any, next_fn: Any) -> AsyncIterator[Any]:
        tool = context.tool
        if tool and tool.tool_name in guarded.names and not isinstance(tool.stream, _Guarded):
            stand_in = copy.copy(tool)
            vars(stand_in)["stream"] = _Guarded(guarded, tool, context.agent)
            context = context.replace(tool=stand_in)
        async for event in next_fn(context):
            yield event

    agent.add_middleware(ExecuteToolStage, middleware)


class _Asked(Exception):
    """The tool put a question, and runs again from its top when that is answered."""


class _Guarded:
    """Stands in for a tool's `stream`."""

    def __init__(self, guarded: GuardedTools, tool: Any, agent: Any) -> None:
        self._guarded, self._tool, self._agent = guarded, tool, agent

    async def __call__(self, tool_use: Any, state: Any, **more: Any) -> AsyncIterator[Any]:
        progress: asyncio.Queue[Any] = asyncio.Queue()
        last: list[Any] = []

        async def make() -> Any:
            async for event in self._tool.stream(tool_use, state, **more):
                last[:] = [event]
                if isinstance(event, (ToolResultEvent, ToolInterruptEvent)):
                    break
                progress.put_nowait(event)
            return self._result_of(last[0])

        # Some models use an id again, but never within one message.
        message = self._agent.messages[-1].get("tracking_id") if self._agent.messages else None
        use_id = tool_use["toolUseId"]
        call = Call(self._tool.tool_name, f"{message}:{use_id}", tool_use["input"])
        task = asyncio.ensure_future(self._guarded.acall(call, make))
        task.add_done_callback(progress.put_nowait)
        try:
            while (event := await progress.get()) is not task:
                yield event
        finally:
            task.cancel()
            await asyncio.wait([task])
        try:
            ending = ToolResultEvent({**task.result(), "toolUseId": use_id})
        except Exception as harmless:
            if not isinstance(harmless, _Asked) and harmless is not _error_in(last):
                raise
            ending = last[0]
        yield ending

    def _result_of(self, event: Any) -> Any:
        """Strands has made a result of the tool's error by now, so the error is raised again."""
        if isinstance(event, ToolInterruptEvent):
            raise _Asked
        if error := _error_in([event]):
            raise error
        result = event.tool_result if isinstance(event, ToolResultEvent) else event
        if result["status"] == "error" and not isinstance(self._tool, DecoratedFunctionTool):
            # Its MCP client reports a lost reply in this way, with no error to look at.
            raise RuntimeError(f"the tool {self._tool.tool_name!r} failed: {result['content']}")
        return result


def _error_in(events: list[Any]) -> Any:
    return next((e.exception for e in events if isinstance(e, ToolResultEvent)), None)


class _Tools(GuardedTools):
    def stored(self, result: Any) -> Any:
        return {WRAPPED: super().stored(encode_bytes_values(result))}

    def replayed(self, stored: Any, call: Call) -> Any:
        if is_wrapped(stored):
            return decode_bytes_values(stored[WRAPPED])
        text = stored if isinstance(stored, str) else json.dumps(stored)
        return {"status": "success", "content": [{"text": text}]}

    def is_signal(self, error: Exception) -> bool:
        invalid = type(error) is ValueError and str(error).startswith("Validation failed for input")
        return invalid or isinstance(error, (_Asked, InterruptException))
