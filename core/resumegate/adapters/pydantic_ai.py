"""Pydantic AI: `Agent(..., capabilities=[OnceCapability(approvals, ["refund"])])`."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from resumegate.adapters import require
from resumegate.adapters.tools import WRAPPED, Call, GuardedTools, is_plain, is_wrapped

with require("pydantic-ai-slim", "2.82.0") as has:
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ApprovalRequired, CallDeferred, ModelRetry, ToolFailed
    from pydantic_ai.messages import (
        ToolCallPart,
        ToolReturn,
        tool_return_content_ta,
        tool_return_ta,
    )
    from pydantic_ai.toolsets import FunctionToolset, WrapperToolset

    has(AbstractCapability, "get_wrapper_toolset", "get_ordering")
    has(WrapperToolset, "get_tools", "call_tool")

if TYPE_CHECKING:
    from resumegate import Approvals


class OnceCapability(AbstractCapability):  # type: ignore[misc]
    """Guards the named tools, inside every hook and retry. See `GuardedTools` for the options."""

    def __init__(self, approvals: Approvals, tools: Collection[str], **options: Any) -> None:
        self._tools = _Tools(approvals, tools, **options)

    def get_ordering(self) -> Any:
        return CapabilityOrdering(position="innermost")

    def get_wrapper_toolset(self, toolset: Any) -> Any:
        # `wrap_tool_execute` would see a timeout only after `on_tool_execute_error` had hidden it.
        return _Guarding(toolset, self._tools)


class _Tools(GuardedTools):
    def stored(self, result: Any) -> Any:
        if is_plain(result):
            return result
        whole = result if isinstance(result, ToolReturn) else ToolReturn(result)
        as_sent = {"mode": "json", "by_alias": True, "fallback": str}
        return {WRAPPED: tool_return_ta.dump_python(whole, **as_sent)}

    def replayed(self, stored: Any, call: Call) -> Any:
        if not is_wrapped(stored):
            return stored
        whole, revive = stored[WRAPPED], tool_return_content_ta.validate_python
        more = {name: whole[name] for name in ("metadata", "tools")}
        return ToolReturn(revive(whole["return_value"]), content=revive(whole["content"]), **more)

    def is_signal(self, error: Exception) -> bool:
        return isinstance(error, (ApprovalRequired, CallDeferred, ModelRetry, ToolFailed))


@dataclass
class _Guarding(WrapperToolset):  # type: ignore[misc]
    wrapped: Any
    guarded: GuardedTools

    async def get_tools(self, ctx: Any) -> Any:
        offered = await super().get_tools(ctx)
        if not self.guarded.names <= offered.keys():
            self.guarded.expect({*offered, *self._withheld(offered)})
        return offered

    async def call_tool(self, name: str, tool_args: dict[str, Any], ctx: Any, tool: Any) -> Any:
        def make() -> Any:
            return self.wrapped.call_tool(name, tool_args, ctx, tool)

        if name not in self.guarded.names:
            return await make()
        proposals = (
            part.args_as_dict()
            for message in reversed(ctx.messages)
            for part in message.parts
            if isinstance(part, ToolCallPart) and part.tool_call_id == ctx.tool_call_id
        )
        call = Call.proposed(name, ctx.tool_call_id, next(proposals, tool_args))
        return await self.guarded.acall(call, make)

    def _withheld(self, offered: Collection[str]) -> list[str]:
        """The tools that their own `prepare` hides at this step, unless a prefix renamed them."""
        leaves: list[Any] = []
        self.wrapped.apply(leaves.append)
        return [
            name
            for leaf in leaves
            if isinstance(leaf, FunctionToolset)
            for name, tool in leaf.tools.items()
            if tool.prepare and not any(other.endswith(f"_{name}") for other in offered)
        ]
