"""The OpenAI Agents SDK: `guard(agent, approvals, ["refund"])`."""

from __future__ import annotations

import functools
import json
from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from resumegate.adapters import require
from resumegate.adapters.tools import Call, GuardedTools, is_plain
from resumegate.engine.errors import Unsupported

with require("openai-agents", "0.28.0") as has:
    from agents import FunctionTool, ItemHelpers, ModelBehaviorError
    from agents.tool import _FailureHandlingFunctionToolInvoker as _Handling
    from pydantic_core import to_jsonable_python

    has(_Handling(None, None), "_invoke_tool_impl")
    has(FunctionTool, "timeout_behavior", "output_json_schema", "_is_agent_tool")
    has(ItemHelpers, "_convert_tool_output_as_structured")

if TYPE_CHECKING:
    from resumegate import Approvals


def guard(agent: Any, approvals: Approvals, tools: Collection[str], **options: Any) -> None:
    """Guards the agent's named function tools, for every agent that shares them. See
    `GuardedTools` for the options."""
    own = [tool for tool in agent.tools if isinstance(tool, FunctionTool)]
    named = GuardedTools(approvals, tools, **options)
    named.expect(tool.name for tool in own)
    for tool in own:
        if tool.name in named.names:
            _guard(tool, _Tool(tool, approvals, tools, **options))


def _guard(tool: Any, guarded: GuardedTools) -> None:
    if tool._is_agent_tool:
        raise Unsupported(f"{tool.name!r} is an agent: guard that agent's own tools")
    # The SDK's handler makes text of errors, so the guard goes inside it.
    is_handled = isinstance(tool.on_invoke_tool, _Handling)
    holder = tool.on_invoke_tool if is_handled else tool
    slot = "_invoke_tool_impl" if is_handled else "on_invoke_tool"
    invoke = getattr(holder, slot)
    invoke = getattr(invoke, "_unguarded", invoke)  # Agents are often made anew for each request.

    async def invoke_once(context: Any, text: str) -> Any:
        call = Call.proposed(tool.name, context.tool_call_id, _parsed(text))
        return await guarded.acall(call, lambda: invoke(context, text))

    if is_handled:
        functools.update_wrapper(invoke_once, invoke)  # The SDK keeps its argument check there.
    vars(invoke_once)["_unguarded"] = invoke
    setattr(holder, slot, invoke_once)
    tool.timeout_behavior = "raise_exception"  # A model that reads "timed out" asks again.


def _parsed(text: str) -> dict[str, Any]:
    try:
        arguments = json.loads(text or "{}")
    except ValueError:
        arguments = None
    return arguments if isinstance(arguments, dict) else {"input": text}


class _Tool(GuardedTools):
    def __init__(self, tool: Any, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self._has_schema = tool.output_json_schema is not None

    def stored(self, result: Any) -> Any:
        if is_plain(result):
            return result
        if self._has_schema or ItemHelpers._convert_tool_output_as_structured(result):
            return to_jsonable_python(result, by_alias=True, fallback=str)
        return str(result)  # This is what the SDK sends to the model.

    def is_signal(self, error: Exception) -> bool:
        return isinstance(error, ModelBehaviorError) and str(error).startswith("Invalid JSON input")
