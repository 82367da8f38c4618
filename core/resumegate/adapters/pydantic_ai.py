"""Pydantic AI: `Agent(..., capabilities=[OnceCapability(approvals)])`."""

from __future__ import annotations

import copy
from collections.abc import Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from resumegate.adapters import around, around_method, require
from resumegate.adapters.runs import Run, athrough
from resumegate.adapters.tools import (
    WRAPPED,
    Call,
    GuardedTools,
    is_plain,
    is_wrapped,
    parsed,
    stored_id,
)
from resumegate.approvals.decisions import Decision

with require("pydantic-ai-slim", "2.82.0") as has:
    from pydantic_ai import Agent, DeferredToolRequests, ToolApproved, ToolDenied
    from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
    from pydantic_ai.exceptions import ApprovalRequired, CallDeferred
    from pydantic_ai.messages import (
        ToolCallPart,
        ToolReturn,
        tool_return_content_ta,
        tool_return_ta,
    )
    from pydantic_ai.native_tools import MCPServerTool
    from pydantic_ai.tool_manager import ToolManager
    from pydantic_ai.toolsets import CombinedToolset, FunctionToolset, WrapperToolset
    from pydantic_ai.toolsets._dynamic import DynamicToolset

    has(AbstractCapability, "for_run", "get_ordering", "before_run", "after_run")
    has(AbstractCapability, "before_model_request", "after_model_request")
    has(AbstractCapability, "handle_deferred_tool_calls")
    has(ToolManager, "execute_tool_call")
    has(Agent, "iter")

if TYPE_CHECKING:
    from resumegate import Approvals

_OWN = "pydantic_ai.toolsets.", "pydantic_ai.capabilities."


class _Tools(GuardedTools):
    framework = "pydantic-ai"

    @staticmethod
    def read(answer: Any) -> Decision:
        fields = vars(answer) if isinstance(answer, (ToolApproved, ToolDenied)) else answer
        kind = fields.get("kind") if isinstance(fields, Mapping) else None
        if kind != "tool-approved":
            return False if kind == "tool-denied" else None
        return True if (edit := fields.get("override_args")) is None else dict(edit)

    def stored(self, result: Any) -> Any:
        if is_plain(result):
            return result
        if isinstance(result, CallDeferred):
            return {WRAPPED: super().stored({"deferred": result.metadata})}
        whole = result if isinstance(result, ToolReturn) else ToolReturn(result)
        as_sent = {"mode": "json", "by_alias": True, "fallback": str}
        return {WRAPPED: tool_return_ta.dump_python(whole, **as_sent)}

    def replayed(self, stored: Any, call: Call) -> Any:
        if not is_wrapped(stored):
            return stored
        whole, revive = stored[WRAPPED], tool_return_content_ta.validate_python
        if "deferred" in whole:
            return CallDeferred(whole["deferred"])
        more = {name: whole[name] for name in ("metadata", "tools") if name in whole}
        return ToolReturn(revive(whole["return_value"]), content=revive(whole["content"]), **more)

    def is_signal(self, error: Exception) -> bool:
        return isinstance(error, ApprovalRequired)


class _Capability(AbstractCapability):  # type: ignore[misc]
    """Each run has a copy. As it is, it puts a subagent under the guard of the run around it."""

    guard: GuardedTools | None = None
    run: Run | None = None
    """Of several of these on one agent, only the first has one."""

    def get_ordering(self) -> Any:
        return CapabilityOrdering(position="innermost")

    async def for_run(self, ctx: Any) -> Any:
        return copy.copy(self)

    async def before_run(self, ctx: Any) -> None:
        all_ours = _ours(ctx.root_capability)
        if self is all_ours[0]:
            guards = [each.guard for each in all_ours if each.guard]
            self.run = Run(_Tools.framework, guards, ctx.conversation_id)
            self.run.notes["unchecked"] = guards

    async def before_model_request(self, ctx: Any, request_context: Any) -> Any:
        if self.run:
            for guard in self.run.notes.pop("unchecked", ()):
                guard.expect(_names_in(ctx.tool_manager))
            for tool in request_context.model_request_parameters.native_tools:
                if isinstance(tool, MCPServerTool):
                    self.run.refuse(tool.id, "the model's provider calls that MCP server itself")
        return request_context

    async def after_model_request(self, ctx: Any, *, request_context: Any, response: Any) -> Any:
        if self.run:
            self.run.proposed(call.tool_call_id for call in response.tool_calls)
        return response

    async def handle_deferred_tool_calls(self, ctx: Any, *, requests: Any) -> None:
        """A stream hands its questions to the caller before the run has ended."""
        await self._park(requests)

    async def after_run(self, ctx: Any, *, result: Any) -> Any:
        await self._park(result.output if isinstance(result.output, DeferredToolRequests) else None)
        return result

    async def _park(self, requests: Any) -> None:
        if run := self.run:
            with run.bounds():
                await run.assure()
                for part in requests.approvals if requests else ():
                    await run.park(part.tool_call_id, [_call_of(part)])
                for part in requests.calls if requests else ():
                    await run.park(part.tool_call_id, [], _call_of(part))


class OnceCapability(_Capability):
    """Guards the agent's tools, beneath every hook and retry. `GuardedTools` has the options."""

    def __init__(self, approvals: Approvals, tools: Collection[str] = (), **options: Any) -> None:
        self.guard = _Tools(approvals, tools, **options)


def _ours(root: Any) -> list[_Capability]:
    found: list[Any] = []
    if root is not None:
        root.apply(found.append)
    return [each for each in found if isinstance(each, _Capability)]


def _call_of(part: Any, **more: Any) -> Call:
    return Call(part.tool_name, part.tool_call_id, parsed(part.args), **more)


@around(Agent, "iter")
def _iter(iterate: Any, agent: Any, *args: Any, **more: Any) -> Any:
    if Run.current(_Tools.framework):
        more["capabilities"] = [*(more.get("capabilities") or ()), _Capability()]
    return iterate(agent, *args, **more)


@around(ToolManager, "execute_tool_call")
async def _execute(execute: Any, manager: Any, validated: Any, **more: Any) -> Any:
    """This is outside the capabilities' hooks, which therefore never see the gate's errors."""
    ours = _ours(manager.root_capability)
    run = next((each.run for each in ours if each.run), None)
    if run is None and (guards := [each.guard for each in ours if each.guard]):
        run = Run(_Tools.framework, guards)  # The tool is called outside a run of the agent.
    if run is None or validated.tool is None:
        return await execute(manager, validated, **more)
    for toolset in _with_tools_of_their_own(manager.toolset):
        around_method(type(toolset), "call_tool", _call_tool)
    part, ctx = validated.call, validated.ctx
    is_approved = ctx.tool_call_approved or validated.tool.tool_def.kind == "unapproved"
    call = _call_of(
        part,
        # A handler that approves a call on the spot has parked nothing.
        needs_approval=is_approved and part.tool_call_id not in run.proposals,
        stored_as=stored_id(part.tool_call_id, _as_proposed(part, ctx.messages)),
        over_mcp=type(_source_of(validated.tool)).__module__ == "pydantic_ai.mcp",
    )
    with run.bounds(), run.calling(call):
        return await execute(manager, validated, **more)


async def _call_tool(call_tool: Any, toolset: Any, *args: Any, **more: Any) -> Any:
    async def make() -> Any:
        try:
            return await call_tool(toolset, *args, **more)
        except CallDeferred as deferred:  # The tool has handed its work on, which is its effect.
            return deferred

    if isinstance(result := await athrough(make), CallDeferred):
        raise result
    return result


def _as_proposed(call: Any, messages: Any) -> dict[str, Any]:
    """Its arguments before any edit."""
    parts = (part for message in reversed(messages) for part in message.parts)
    calls = (part for part in parts if isinstance(part, ToolCallPart))
    return parsed(next((c for c in calls if c.tool_call_id == call.tool_call_id), call).args)


def _source_of(tool: Any) -> Any:
    return _source_of(tool.source_tool) if hasattr(tool, "source_tool") else tool.toolset


def _with_tools_of_their_own(toolset: Any) -> Iterator[Any]:
    """The guard goes around these. A wrapper that only passes calls on stays outside it."""
    kind = type(toolset)
    if isinstance(toolset, WrapperToolset):
        adds_tools = kind.get_tools is not WrapperToolset.get_tools
        runs_elsewhere = kind.__module__.startswith("pydantic_ai.durable_exec")
        if (adds_tools or runs_elsewhere) and not kind.call_tool.__module__.startswith(_OWN):
            yield toolset
        parts = [toolset.wrapped]
    elif isinstance(toolset, CombinedToolset):
        parts = list(toolset.toolsets)
    elif isinstance(toolset, DynamicToolset):
        parts = [toolset._toolset] if toolset._toolset else []
    else:
        parts = []
        yield toolset
    for part in parts:
        yield from _with_tools_of_their_own(part)


def _names_in(manager: Any) -> list[str]:
    """With the tools that their own `prepare` hides at this step, unless a prefix renamed them."""
    offered = list(manager.tools)
    return offered + [
        name
        for toolset in _with_tools_of_their_own(manager.toolset)
        if isinstance(toolset, FunctionToolset)
        for name in toolset.tools
        if not any(other.endswith(f"_{name}") for other in offered)
    ]
