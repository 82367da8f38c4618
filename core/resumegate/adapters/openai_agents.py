"""The OpenAI Agents SDK: `guard(agent, approvals)`."""

from __future__ import annotations

import copy
import functools
import inspect
import uuid
from collections.abc import AsyncIterator, Collection, Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import TYPE_CHECKING, Any

from resumegate.adapters import around, around_save, require
from resumegate.adapters.runs import Run, athrough, guards_of, mark, noting_failure
from resumegate.adapters.tools import (
    REJECTED,
    WRAPPED,
    Call,
    GuardedTools,
    is_plain,
    is_wrapped,
    parsed,
)
from resumegate.engine.errors import Unsupported

with require("openai-agents", "0.28.0") as has:
    from agents import (
        Agent,
        ApplyPatchResult,
        FunctionTool,
        ItemHelpers,
        ModelBehaviorError,
        RunState,
        ShellResult,
        UserError,
    )
    from agents.run import AgentRunner
    from agents.run_internal import tool_actions, tool_execution
    from agents.tool import _FailureHandlingFunctionToolInvoker as _Handling
    from agents.tool import _FunctionToolInvocationResult as _Result
    from pydantic import TypeAdapter
    from pydantic_core import to_jsonable_python

    has(_Handling(None, None), "_invoke_tool_impl")
    has(tool_execution, "_invoke_function_tool_with_metadata")
    has(AgentRunner, "run", "run_streamed")
    has(Agent, "get_all_tools", "clone")
    has(FunctionTool, "timeout_behavior", "output_json_schema", "_is_agent_tool")
    has(ItemHelpers, "_convert_tool_output_as_structured")
    has(tool_actions, "ApplyPatchAction", "CustomToolAction", "LocalShellAction", "ShellAction")
    has(tool_actions, "coerce_apply_patch_operations", "normalize_apply_patch_result")
    has(tool_actions.ComputerAction, "execute", "_execute_action_and_capture")

if TYPE_CHECKING:
    from resumegate import Approvals

# These run at the provider, and change nothing outside the response.
_WITHOUT_EFFECT = {
    "CodeInterpreterTool",
    "FileSearchTool",
    "ImageGenerationTool",
    "ProgrammaticToolCallingTool",
    "ToolSearchTool",
    "WebSearchTool",
}
# The SDK runs these apart from function tools. By class: the field of a call that has the tool,
# and the tool's field that has its code.
_NATIVE = {
    "ApplyPatchAction": ("apply_patch_tool", "editor"),
    "ComputerAction": ("computer_tool", None),
    "CustomToolAction": ("custom_tool", "on_invoke_tool"),
    "LocalShellAction": ("local_shell_tool", "executor"),
    "ShellAction": ("shell_tool", "executor"),
}
_HOSTED = "the model's provider runs that tool itself"
_NATIVE_RESULTS = {kind.__name__: kind for kind in (ApplyPatchResult, ShellResult)}


def guard(agent: Any, approvals: Approvals, tools: Collection[str] = (), **options: Any) -> None:
    """Guards the tools of the agent, and of those that it hands off to or uses as tools. Its own
    stay guarded for any agent that shares them. See `GuardedTools` for the options."""
    if not isinstance(agent, Agent):
        raise Unsupported(f"guard takes an Agent, not a {type(agent).__name__}")
    guarded = _Tools(approvals, tools, **options)
    agents = [each for each, _ in _reachable(agent, (), set())]
    if not any(each.mcp_servers for each in agents):
        guarded.expect(_name_of(tool) for each in agents for tool in each.tools)
    for tool in filter(_cannot_be_guarded, agent.tools):
        guarded.refuse(_name_of(tool), _HOSTED)
    for thing in (agent, *filter(_runs_here, agent.tools)):
        mark(thing, guarded)


class _Tools(GuardedTools):
    framework = "openai-agents"

    def stored(self, result: Any) -> Any:
        output, has_schema = result
        if is_plain(output):
            return output
        for name, kind in _NATIVE_RESULTS.items():
            if isinstance(output, kind):
                return {WRAPPED: to_jsonable_python(output, fallback=str), "kind": name}
        if has_schema or ItemHelpers._convert_tool_output_as_structured(output):
            return to_jsonable_python(output, by_alias=True, fallback=str)
        return str(output)  # This is what the SDK sends to the model.

    def replayed(self, stored: Any, call: Call) -> Any:
        if is_wrapped(stored):
            stored = TypeAdapter(_NATIVE_RESULTS[stored["kind"]]).validate_python(stored[WRAPPED])
        return stored, False

    def is_signal(self, error: Exception) -> bool:
        if isinstance(error, UserError):  # The SDK's own check, before an MCP request is sent.
            return str(error).startswith("Failed to call tool") and "missing required" in str(error)
        return isinstance(error, ModelBehaviorError) and str(error).startswith("Invalid JSON input")


def _name_of(tool: Any) -> str:
    return str(getattr(tool, "tool_config", {}).get("server_label") or tool.name)


def _runs_here(tool: Any) -> bool:
    code = ("on_invoke_tool", "executor", "editor", "computer")
    return any(getattr(tool, field, None) is not None for field in code)


def _cannot_be_guarded(tool: Any) -> bool:
    return not _runs_here(tool) and type(tool).__name__ not in _WITHOUT_EFFECT


def _arguments_of(item: Any) -> dict[str, Any]:
    """Of the model's item, which a stored state gives back as a dict."""
    fields = item if isinstance(item, Mapping) else item.model_dump(mode="json")
    if "arguments" in fields:
        return parsed(fields["arguments"])
    asked = ("input", "action", "actions", "operation", "operations")
    return dict(_without_nulls({name: fields.get(name) for name in asked}))


def _without_nulls(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def _reachable(
    agent: Any, guards: Sequence[GuardedTools], seen: set[int]
) -> Iterator[tuple[Any, Sequence[GuardedTools]]]:
    """Each agent with its guards: its own, or else those of the agent that leads to it."""
    if not isinstance(agent, Agent) or id(agent) in seen:
        return
    seen.add(id(agent))
    yield agent, (guards := guards_of(agent) or guards)
    handed_to = (
        ref() if (ref := getattr(each, "_agent_ref", None)) else each for each in agent.handoffs
    )
    for other in (*handed_to, *(getattr(tool, "_agent_instance", None) for tool in agent.tools)):
        yield from _reachable(other, guards, seen)


def _begin(agent: Any, given: Any, options: dict[str, Any]) -> Run:
    session_id = getattr(options.get("session"), "session_id", None)
    group_id = getattr(options.get("run_config"), "group_id", None)
    run_id = session_id or options.get("conversation_id") or group_id
    run = Run(_Tools.framework, guards_of(agent), run_id)
    agents = list(_reachable(agent, run.guards, set()))
    if (session := options.get("session")) is not None:
        around_save(session, "add_items", _add_items)
    run.notes = {"guards": {id(each): guards for each, guards in agents}}
    run.notes |= {"agents": [each for each, _ in agents], "asked": set(), "resumed": set()}
    if isinstance(given, RunState):
        waiting, approved = given.get_interruptions(), given._context.is_tool_approved
        run.notes["asked"] = {item.call_id for item in waiting}
        run.noted |= {i.call_id for i in waiting if approved(i.name, i.call_id) is None}
        said = (item for response in given._model_responses[-1:] for item in response.output)
        run.notes["resumed"] = {getattr(item, "call_id", None) for item in said}
    return run


def _guards_in(run: Run, agent: Any) -> Sequence[GuardedTools]:
    return guards_of(agent) or run.notes["guards"].get(id(agent)) or run.guards


async def _end(run: Run, result: Any) -> None:
    await run.assure()
    for item in result.interruptions:
        shared = (tool for tool in item.agent.tools if tool.name == item.name)
        guards = _guards_in(run, item.agent) or guards_of(next(shared, None))
        call = Call(item.name, item.call_id, _arguments_of(item.raw_item))
        await run.park(item.call_id, [call], guards=guards)


@around(AgentRunner, "run")
async def _run(run_it: Any, runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
    run = _begin(starting_agent, input, options)

    async def work() -> Any:
        await _end(run, result := await run_it(runner, starting_agent, input, **options))
        return result

    return await run.whole(work)


@around(AgentRunner, "run_streamed")
def _run_streamed(run_it: Any, runner: Any, starting_agent: Any, input: Any, **options: Any) -> Any:
    run = _begin(starting_agent, input, options)
    with run.bounds():
        result = run_it(runner, starting_agent, input, **options)

    async def events() -> AsyncIterator[Any]:
        stream = type(result).stream_events(result)
        try:
            async for event in stream:
                yield event
        finally:
            await stream.aclose()
        await _end(run, result)

    # The run goes on in a task of its own, even after its consumer has left.
    result.stream_events = lambda: run.stream(events(), ends_run=False)
    return result


async def _add_items(add_items: Any, session: Any, items: Any, *args: Any, **more: Any) -> Any:
    """A history without a call's result makes the model propose it again. So a block whose code
    gets past a failed write stays unfinished, until that result has been written."""
    if not (run := Run.current(_Tools.framework)):
        return await add_items(session, items, *args, **more)
    with run.bounds():
        await run.assure()
    results = [item["call_id"] for item in items if item.get("type") == "function_call_output"]
    with noting_failure(*(f"the result of {call_id}" for call_id in results)):
        return await add_items(session, items, *args, **more)


@around(Agent, "clone")
def _clone(clone: Any, agent: Any, **changes: Any) -> Any:
    cloned = clone(agent, **changes)
    if guards := guards_of(agent):
        mark(cloned, *guards)
    return cloned


@around(Agent, "get_all_tools")
async def _get_all_tools(get: Any, agent: Any, *args: Any, **more: Any) -> Any:
    """It comes before each call of the model."""
    tools = await get(agent, *args, **more)
    if run := Run.current(_Tools.framework):
        run.guards = _guards_in(run, agent)  # For an agent that a handoff chooses as it runs.
        with run.bounds():
            run.check()
        for tool in filter(_cannot_be_guarded, tools):
            run.refuse(_name_of(tool), _HOSTED)
        agents = run.notes["agents"]
        if [each for each in agents if each.mcp_servers] == [agent]:
            for guarded in guards_of(agent):
                guarded.expect(map(_name_of, [*tools, *(t for a in agents for t in a.tools)]))
    return tools


def _call_of(run: Run, tool: Any, call_id: Any, arguments: Any, context: Any) -> Call:
    is_new = call_id not in run.notes["resumed"]
    was_asked = not is_new and call_id in run.notes["asked"]
    is_approved = context.is_tool_approved(tool.name, call_id) is True
    # A handler that approves a call on the spot has parked nothing.
    has_handler = getattr(tool, "on_approval", None) is not None
    always_asks = getattr(tool, "needs_approval", False) is True and not has_handler
    return Call(
        tool.name,
        call_id,
        arguments,
        was_asked or is_approved or always_asks,
        proposal=uuid.uuid4().hex if is_new else None,
        over_mcp=getattr(getattr(tool, "_tool_origin", None), "type", None) == "mcp",
        parameters=getattr(tool, "params_json_schema", {}).get("properties", ()),
    )


@around(tool_execution, "_invoke_function_tool_with_metadata")
async def _invoke(invoke: Any, *, function_tool: Any, context: Any, arguments: str) -> Any:
    tool, call_id = function_tool, context.tool_call_id
    run = Run.current(_Tools.framework) or _begin(context.agent, None, {})
    guards = _guards_in(run, context.agent) or guards_of(tool)
    call = _call_of(run, tool, call_id, parsed(arguments), context)
    with run.bounds():
        if tool._is_agent_tool and not await run.is_permitted(call, guards):
            return _Result(REJECTED)
        with run.calling(None if tool._is_agent_tool else call, guards) as is_guarded:
            tool = _stand_in(tool) if is_guarded else tool
            return await invoke(function_tool=tool, context=context, arguments=arguments)


def _stand_in(tool: Any) -> Any:
    stand_in = copy.copy(tool)
    stand_in.timeout_behavior = "raise_exception"
    if not isinstance(tool.on_invoke_tool, _Handling):
        stand_in.on_invoke_tool = _guarded(tool.on_invoke_tool, tool)
    return stand_in


@around(_Handling, "__call__")
async def _handle(handle: Any, handling: Any, ctx: Any, input: str) -> Any:
    """The SDK's handler makes text of errors, so the guard goes inside it."""
    inside = copy.copy(handling)
    inside._invoke_tool_impl = _guarded(handling._invoke_tool_impl, handling._function_tool)
    return await handle(inside, ctx, input)


def _guarded(invoke: Any, tool: Any = None) -> Any:
    @functools.wraps(invoke)
    async def guarded(*args: Any) -> Any:
        async def make() -> Any:
            output = await result if inspect.isawaitable(result := invoke(*args)) else result
            return output, getattr(tool, "output_json_schema", None) is not None

        return (await athrough(make))[0]

    return guarded


async def _execute_native(tool_field: str, code: str | None, execute: Any, **request: Any) -> Any:
    """The SDK asks and makes text of errors in here, so the guard goes into a copy of the tool."""
    agent, step = request["agent"], request.get("call") or request["action"]
    tool, item = getattr(step, tool_field), step.tool_call
    run = Run.current(_Tools.framework) or _begin(agent, None, {})
    call_id = item.get("call_id") if isinstance(item, Mapping) else item.call_id
    call = _call_of(run, tool, call_id, _arguments_of(item), request["context_wrapper"])
    guards = _guards_in(run, agent) or guards_of(tool)
    with run.bounds(), run.calling(call, guards) as is_guarded:
        if is_guarded and code:
            request["call"], stand_in = copy.copy(step), copy.copy(tool)
            guarded = _editor(tool, item) if code == "editor" else _guarded(getattr(tool, code))
            setattr(stand_in, code, guarded)
            setattr(request["call"], tool_field, stand_in)
        return await execute(**request)


def _editor(tool: Any, item: Any) -> Any:
    """A patch is one call, so its first operation applies them all."""

    async def apply(first: Any) -> Any:
        operations = tool_actions.coerce_apply_patch_operations(
            item, context_wrapper=first.ctx_wrapper
        )
        results = []
        for operation in operations:
            result = getattr(tool.editor, operation.type)(operation)
            result = await result if inspect.isawaitable(result) else result
            results.append(tool_actions.normalize_apply_patch_result(result) or ApplyPatchResult())
        status = "failed" if any(each.status == "failed" for each in results) else "completed"
        return ApplyPatchResult(status, "\n".join(each.output for each in results if each.output))

    steps = iter([_guarded(apply)])

    def edit(operation: Any) -> Any:
        return step(operation) if (step := next(steps, None)) else None

    return SimpleNamespace(create_file=edit, update_file=edit, delete_file=edit)


for _action, _fields in _NATIVE.items():
    around(getattr(tool_actions, _action), "execute")(functools.partial(_execute_native, *_fields))


@around(tool_actions.ComputerAction, "_execute_action_and_capture")
async def _use_computer(use: Any, *args: Any) -> Any:
    return await _guarded(use)(*args)
