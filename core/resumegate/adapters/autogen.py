"""AutoGen AgentChat: `guard(agent, approvals, ["refund"])`."""

from __future__ import annotations

import contextvars
import copy
import functools
import inspect
from collections.abc import AsyncIterator, Collection, Mapping
from contextlib import aclosing
from typing import TYPE_CHECKING, Any

from resumegate.adapters import require
from resumegate.adapters.tools import Call, GuardedTools, is_plain
from resumegate.approvals.halts import Halt
from resumegate.approvals.holds import enclosing
from resumegate.engine.errors import Unsupported

with require("autogen-agentchat", "0.7.5") as has:
    from autogen_agentchat.agents import AssistantAgent
    from autogen_agentchat.messages import ToolCallExecutionEvent
    from autogen_core.tools import BaseTool, FunctionTool, StaticWorkbench, StreamTool

    has(AssistantAgent, "on_messages_stream", "_execute_tool_call")
    has(BaseTool, "run", "run_json")

if TYPE_CHECKING:
    from resumegate import Approvals


def guard(agent: Any, approvals: Approvals, tools: Collection[str], **options: Any) -> None:
    """Guards an AssistantAgent's named tools. See `GuardedTools` for the options.

    The model makes its call after the answer, and gives it a new id on each try. So one answer
    allows one call of each tool, or one for each value of its `identity`.
    """
    guarded, halts = GuardedTools(approvals, tools, **options), list[Halt]()
    benches = [bench for bench in agent._workbench if isinstance(bench, StaticWorkbench)]
    guarded.expect(tool.name for bench in benches for tool in bench._tools)
    # Workbenches and tools may be shared with other agents, so these are copies.
    agent._workbench = [copy.copy(b) if b in benches else b for b in agent._workbench]
    for bench in agent._workbench:
        if isinstance(bench, StaticWorkbench):
            bench._tools = [
                _guarded(tool, guarded, halts) if tool.name in guarded.names else tool
                for tool in bench._tools
            ]
    stream = agent.on_messages_stream

    async def halting(*args: Any, **kwargs: Any) -> AsyncIterator[Any]:
        """AutoGen makes a result of any Exception, and hangs on anything graver. So the turn is
        stopped here, before the model or the team has seen that result."""
        halts.clear()
        async with aclosing(stream(*args, **kwargs)) as events:
            async for event in events:
                if halts and isinstance(event, ToolCallExecutionEvent):
                    raise halts[0].error
                yield event

    agent.on_messages_stream = halting


def _guarded(tool: Any, guarded: GuardedTools, halts: list[Halt]) -> Any:
    if isinstance(tool, StreamTool):
        raise Unsupported(f"{tool.name!r} streams its result. Guard the tools that it calls")

    async def run(args: Any, cancellation_token: Any) -> Any:
        question = next((hold.question_id for hold in enclosing.get()), None)
        call = Call(tool.name, f"after {question}", args.model_dump(mode="json"))

        async def make() -> Any:
            result = await _in_this_context(tool).run(args, cancellation_token)
            return result if is_plain(result) else tool.return_value_as_string(result)

        try:
            return await guarded.acall(call, make)
        except Halt as halt:
            halts.append(halt)
            raise halt.error from None

    stand_in = copy.copy(tool)
    stand_in.run = run
    return stand_in


def _in_this_context(tool: Any) -> Any:
    """AutoGen runs a plain function on a thread, where `current_call` would find nothing."""
    if not isinstance(tool, FunctionTool) or inspect.iscoroutinefunction(tool._func):
        return tool
    here = copy.copy(tool)
    here._func = functools.partial(contextvars.copy_context().run, tool._func)
    return here


def open_questions(state: Mapping[str, Any]) -> list[str]:
    """The id of the handoff to the user that a team's `save_state()` ends on, if it does."""
    threads = (part.get("message_thread") for part in state["agent_states"].values())
    return [thread[-1]["id"] for thread in threads if thread and thread[-1].get("target") == "user"]
