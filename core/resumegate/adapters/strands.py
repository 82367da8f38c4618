"""Strands Agents: `guard(agent, approvals)`."""

from __future__ import annotations

import asyncio
import copy
import json
from collections.abc import AsyncIterator, Collection, Iterator, Mapping
from typing import TYPE_CHECKING, Any

from resumegate.adapters import around, require
from resumegate.adapters.mcp import hosted_mcp_name
from resumegate.adapters.runs import Run, athrough, guards_of, mark
from resumegate.adapters.tools import (
    REJECTED,
    WRAPPED,
    Call,
    GuardedTools,
    as_json,
    is_wrapped,
    parsed,
)
from resumegate.approvals.decisions import Decision

with require("strands-agents", "1.70.0") as has:
    from strands import Agent
    from strands.hooks import (
        AfterInvocationEvent,
        BeforeModelCallEvent,
        BeforeToolCallEvent,
        MessageAddedEvent,
    )
    from strands.interrupt import InterruptException
    from strands.middleware import ExecuteToolStage
    from strands.tools.decorator import DecoratedFunctionTool
    from strands.tools.mcp import MCPAgentTool
    from strands.types._events import ToolInterruptEvent
    from strands.types.events import ToolResultEvent
    from strands.types.session import decode_bytes_values, encode_bytes_values

    has(Agent, "add_middleware", "add_hook", "stream_async")

if TYPE_CHECKING:
    from resumegate import Approvals

_FIRST, _LAST = -1_000_000, 1_000_000
_WORDS = {"y": True, "yes": True, "n": False, "no": False}
# By module: the tools that only run other agents, and those that only shape the reply.
_RUN_AGENTS = (
    "strands.agent._agent_as_tool",
    *(f"strands.vended_tools.{name}." for name in ("graph", "subagent", "swarm")),
)
_STEERING = "strands.tools.structured_output.", "strands.vended_tools.handoff_to_user."


def guard(agent: Any, approvals: Approvals, tools: Collection[str] = (), **options: Any) -> None:
    """Guards the tools of the agent and of its subagents, beneath every hook and retry. See
    `GuardedTools` for the options."""
    guarded = _Tools(approvals, tools, **options)
    guarded.expect(_tool_names(agent, set()))
    mark(agent, guarded)
    _install(agent)


def _tool_names(agent: Any, seen: set[int]) -> Iterator[str]:
    seen.add(id(agent))
    yield from agent.tool_names
    for tool in agent.tool_registry.registry.values():
        if isinstance(other := getattr(tool, "_agent", None), Agent) and id(other) not in seen:
            yield from _tool_names(other, seen)


def _install(agent: Any) -> None:
    if not vars(agent).get("_resumegate_hooked"):
        agent._resumegate_hooked = True
        agent.add_middleware(ExecuteToolStage, _execute)
        agent.add_hook(_before_model, BeforeModelCallEvent, order=_FIRST)
        agent.add_hook(_before_tool, BeforeToolCallEvent, order=_LAST)
        # A session manager stores the run on these two.
        agent.add_hook(_message_added, MessageAddedEvent, order=_FIRST)
        agent.add_hook(_after_invocation, AfterInvocationEvent, order=_FIRST)


@around(Agent, "stream_async")
def _stream_async(stream: Any, agent: Any, *args: Any, **more: Any) -> AsyncIterator[Any]:
    _install(agent)  # An agent without a guard may still pass on the question of one that has one.
    run, prompt = _begin(agent), more.get("prompt") or next(iter(args), None)
    blocks = prompt if isinstance(prompt, list) else []
    said = (each.get("interruptResponse", {}) for each in blocks)
    waiting = {q.id for q in agent._interrupt_state.interrupts.values() if q.response is None}
    run.notes["left open"] = waiting and waiting - {each.get("interruptId") for each in said}
    return run.stream(stream(agent, *args, **more))


def _begin(agent: Any) -> Run:
    run = Run(_Tools.framework, guards_of(agent), getattr(agent, "session_id", None))
    run.notes = {"agent": agent, "uses": {}, "of subagents": {}}
    return run


def _run_of(agent: Any) -> Run | None:
    run = Run.current(_Tools.framework)
    return run if run and run.notes["agent"] is agent else None


def _before_model(event: Any) -> None:
    if (run := _run_of(event.agent)) and run.guards:
        config = event.agent.model.get_config()
        params = (config.get("params") if isinstance(config, Mapping) else None) or {}
        for name in filter(None, map(hosted_mcp_name, params.get("tools") or ())):
            run.refuse(name, "the model's provider calls that MCP server itself")


def _before_tool(event: Any) -> None:
    """A person is shown the call as the other hooks have left it."""
    if run := _run_of(event.agent):
        run.notes["uses"][event.tool_use["toolUseId"]] = as_json(event.tool_use)


async def _message_added(event: Any) -> None:
    if run := _run_of(event.agent):
        await run.assure()


async def _after_invocation(event: Any) -> None:
    if not (run := _run_of(event.agent)):
        return
    await run.assure()
    state, of_subagents = event.agent._interrupt_state, run.notes["of subagents"]
    for question in state.interrupts.values() if state.activated else ():
        if question.response is not None or question.id in run.notes.get("left open", ()):
            continue
        # A subagent's question is passed on with a prefix.
        passed_on = [about for id, about in of_subagents.items() if question.id.endswith(id)]
        calls, guards = passed_on[0] if passed_on else (_calls_behind(question.id, run), run.guards)
        if run.parent:
            run.parent.notes["of subagents"][question.id] = calls, guards
        else:
            shown = None if calls else {"name": question.name, "reason": question.reason}
            await run.park(question.id, calls, shown, guards)


def _is_about(question_id: str, use_id: str) -> bool:
    kind, _, rest = question_id.removeprefix("v1:").partition(":")
    is_of_a_call = kind in ("before_tool_call", "tool_call", "middleware_execute_tool")
    return kind == "before_tools" or (is_of_a_call and rest.rpartition(":")[0] == use_id)


def _calls_behind(question_id: str, run: Run) -> list[Call]:
    pending = run.notes["agent"]._interrupt_state.pending_tool_execution
    blocks = pending.assistant_message["content"] if pending else ()
    uses = (block["toolUse"] for block in blocks if "toolUse" in block)
    return [
        Call(use["name"], use["toolUseId"], parsed(use["input"]))
        for use in (run.notes["uses"].get(each["toolUseId"], each) for each in uses)
        if _is_about(question_id, use["toolUseId"])
    ]


async def _execute(context: Any, next_fn: Any) -> AsyncIterator[Any]:
    if (tool := context.tool) and not isinstance(tool.stream, _Guarded):
        stand_in = copy.copy(tool)
        vars(stand_in)["stream"] = _Guarded(tool, context.agent)
        run = _run_of(context.agent)
        # An agent without a guard is stopped only by a subagent that has one.
        if guards_of(context.agent) or (run and (run.guards or _is_in(tool, _RUN_AGENTS))):
            context = context.replace(tool=stand_in)
    async for event in next_fn(context):
        yield event


def _is_in(tool: Any, modules: tuple[str, ...]) -> bool:
    code = getattr(tool, "_tool_func", None) if isinstance(tool, DecoratedFunctionTool) else None
    return (getattr(code or type(tool), "__module__", None) or "").startswith(modules)


class _Asked(Exception):
    """The tool put a question, and runs again from its top when that is answered."""


class _Guarded:
    """Stands in for a tool's `stream`."""

    def __init__(self, tool: Any, agent: Any) -> None:
        self._tool, self._agent = tool, agent
        self._last: Any = None

    async def __call__(self, tool_use: Any, state: Any, **more: Any) -> AsyncIterator[Any]:
        progress: asyncio.Queue[Any] = asyncio.Queue()

        async def drain() -> Any:
            async for event in self._tool.stream(tool_use, state, **more):
                self._last = event
                if isinstance(event, (ToolResultEvent, ToolInterruptEvent)):
                    break
                progress.put_nowait(event)
            return self._last

        task = asyncio.ensure_future(self._ending(tool_use, drain))
        task.add_done_callback(progress.put_nowait)
        try:
            while (event := await progress.get()) is not task:
                yield event
        finally:
            task.cancel()
            await asyncio.wait([task])
        ending = task.result()
        is_event = isinstance(ending, (ToolResultEvent, ToolInterruptEvent))
        yield (
            ending if is_event else ToolResultEvent({**ending, "toolUseId": tool_use["toolUseId"]})
        )

    async def _ending(self, tool_use: Any, drain: Any) -> Any:
        if run := _run_of(self._agent):
            return await self._within(run, tool_use, drain)
        run = _begin(self._agent)  # The application calls the tool itself, or in the background.
        return await run.whole(lambda: self._within(run, tool_use, drain))

    async def _within(self, run: Run, tool_use: Any, drain: Any) -> Any:
        tool, messages, use_id = self._tool, self._agent.messages, tool_use["toolUseId"]
        answered = self._agent._interrupt_state.interrupts
        call = Call(
            tool.tool_name,
            use_id,
            parsed(tool_use["input"]),
            any(_is_about(question_id, use_id) for question_id in answered),
            # Some models use an id again, but never within one message.
            stored_as=f"{messages[-1].get('tracking_id') if messages else None}:{use_id}",
            over_mcp=isinstance(tool, MCPAgentTool),
            parameters=tool.tool_spec.get("inputSchema", {}).get("json", {}).get("properties", ()),
        )
        runs_agents = _is_in(tool, _RUN_AGENTS)
        if runs_agents and not await run.is_permitted(call):
            return {"status": "error", "content": [{"text": REJECTED}]}

        async def make() -> Any:
            return self._result_of(await drain())

        with run.calling(None if runs_agents or _is_in(tool, _STEERING) else call) as is_guarded:
            try:
                return await (athrough(make) if is_guarded else drain())
            except Exception:
                if not isinstance(self._last, (ToolResultEvent, ToolInterruptEvent)):
                    raise
                return self._last  # It had no effect, so it goes on as Strands has put it.

    def _result_of(self, event: Any) -> Any:
        """Strands has made a result of the tool's error by now, so the error is raised again."""
        if isinstance(event, ToolInterruptEvent):
            raise _Asked
        if error := getattr(event, "exception", None):
            raise error
        result = event.tool_result if isinstance(event, ToolResultEvent) else event
        if result["status"] == "error" and not isinstance(self._tool, DecoratedFunctionTool):
            raise RuntimeError(f"the tool {self._tool.tool_name!r} failed: {result['content']}")
        return result


class _Tools(GuardedTools):
    framework = "strands"

    @staticmethod
    def read(answer: Any) -> Decision:
        if isinstance(answer, Mapping):
            answer = parsed(answer.get("interruptResponse")).get("response")
        if isinstance(answer, str):
            return _WORDS.get(answer.lower().strip())
        return answer if isinstance(answer, bool) else None

    def stored(self, result: Any) -> Any:
        return {WRAPPED: super().stored(encode_bytes_values(result))}

    def replayed(self, stored: Any, call: Call) -> Any:
        if is_wrapped(stored):
            return decode_bytes_values(stored[WRAPPED])
        text = stored if isinstance(stored, str) else json.dumps(stored)
        return {"status": "error" if stored == REJECTED else "success", "content": [{"text": text}]}

    def is_signal(self, error: Exception) -> bool:
        invalid = type(error) is ValueError and str(error).startswith("Validation failed for input")
        return invalid or isinstance(error, (_Asked, InterruptException))
