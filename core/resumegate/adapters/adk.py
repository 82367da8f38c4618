"""Google's ADK: `App(..., plugins=[OncePlugin(approvals)])`."""

from __future__ import annotations

import inspect
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from resumegate.adapters import around, around_method, owner_of, require
from resumegate.adapters.runs import Run, athrough
from resumegate.adapters.tools import (
    REJECTED,
    WRAPPED,
    Call,
    GuardedTools,
    as_json,
    is_plain,
    is_wrapped,
    parsed,
)
from resumegate.approvals.decisions import Decision
from resumegate.engine.errors import Unsupported, upgrade_step

with require("google-adk", "2.17.1") as has:
    from google.adk.agents.readonly_context import ReadonlyContext
    from google.adk.events import EventActions
    from google.adk.plugins import BasePlugin
    from google.adk.runners import Runner
    from google.adk.tools import AgentTool, BaseTool, FunctionTool
    from google.adk.tools.tool_confirmation import ToolConfirmation
    from pydantic_core import to_jsonable_python

    has(BasePlugin, "before_run_callback", "before_agent_callback", "before_model_callback")
    has(BasePlugin, "before_tool_callback", "on_event_callback")
    has(Runner, "run_async")
    has(BaseTool, "run_async")
    has(FunctionTool, "_invoke_callable")

if TYPE_CHECKING:
    from resumegate import Approvals

_CONFIRM = "adk_request_confirmation"
_REMOTE = "ManagedAgent", "RemoteA2aAgent"
_MCP_TOOL = "google.adk.tools.mcp_tool.mcp_tool"
# ADK's own tools that only steer the run, by the last part of their module's name.
_STEERING = {
    "_finish_task_tool",
    "exit_loop_tool",
    "set_model_response_tool",
    "transfer_to_agent_tool",
}


class OncePlugin(BasePlugin):  # type: ignore[misc]
    """Guards the tools of all the app's agents. See `GuardedTools` for the options."""

    def __init__(
        self,
        approvals: Approvals,
        tools: Collection[str] = (),
        workflow: Any = None,  # The runner shows its root, so this is not read.
        **options: Any,
    ) -> None:
        self.guard = _Tools(approvals, tools, **options)
        self.names_are_right = False
        super().__init__(name=f"resumegate:{','.join(sorted(self.guard.mentioned))}")

    async def before_run_callback(self, *, invocation_context: Any) -> None:
        if not Run.current(_Tools.framework):
            raise Unsupported(
                "OncePlugin guards Runner.run_async and Runner.run, not a live run"
                + upgrade_step("Live runs")
            )


class _Hooks(BasePlugin):  # type: ignore[misc]
    """It goes ahead of all other plugins, since one that returns a value hides it from the rest."""

    async def before_run_callback(self, *, invocation_context: Any) -> None:
        run = Run.current(_Tools.framework)
        for plugin, root in run.notes.pop("unchecked", ()) if run else ():
            if plugin.guard.mentioned:
                context = ReadonlyContext(invocation_context)
                plugin.guard.expect(await _tool_names(root, context, set()))
            plugin.names_are_right = True

    async def before_agent_callback(self, *, agent: Any, callback_context: Any) -> None:
        is_remote = any(kind.__name__ in _REMOTE for kind in type(agent).__mro__)
        if is_remote and (run := Run.current(_Tools.framework)):
            run.refuse(agent.name, "that agent runs its tools on another server")

    async def before_model_callback(self, *, callback_context: Any, llm_request: Any) -> None:
        if run := Run.current(_Tools.framework):
            run.check()
            for tool in llm_request.config.tools or ():
                for server in getattr(tool, "mcp_servers", None) or ():
                    run.refuse(server.name, "the model's provider calls that MCP server itself")

    async def before_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any) -> None:
        """This fires at parking and at a rejection too, and other callbacks follow it. So it only
        notes the call as the model gave it."""
        if run := Run.current(_Tools.framework):
            _hook(type(tool))
            is_confirmed = tool_context.tool_confirmation is not None
            call = Call(
                tool.name,
                tool_context.function_call_id,
                as_json(tool_args),
                is_confirmed,
                over_mcp=owner_of(type(tool), "run_async").__module__ == _MCP_TOOL,
                parameters=_parameters(tool),
            )
            tool_context._resumegate = _Running(run, call, tool, tool_context)

    async def on_event_callback(self, *, invocation_context: Any, event: Any) -> None:
        """It comes before the event is stored."""
        if not (run := Run.current(_Tools.framework)) or event.partial:
            return
        run.check()
        calls = event.get_function_calls()
        run.proposed(call.id for call in calls)
        for call in (each for each in calls if each.id in (event.long_running_tool_ids or ())):
            if call.name == _CONFIRM:
                about = call.args["originalFunctionCall"]
                await run.park(
                    call.id, [Call(about["name"], about["id"], parsed(about.get("args")))]
                )
            else:  # The arguments of a request for a login hold a client's secret.
                arguments = {} if call.name == "adk_request_credential" else parsed(call.args)
                await run.park(call.id, [], Call(call.name, call.id, arguments))


def _parameters(tool: Any) -> Collection[str]:
    return inspect.signature(tool.func).parameters if isinstance(tool, FunctionTool) else ()


_HOOKS = _Hooks(name="resumegate-hooks")


@around(Runner, "run_async")
def _run_async(run_it: Any, runner: Any, **request: Any) -> AsyncIterator[Any]:
    plugins, parent = runner.plugin_manager.plugins, Run.current(_Tools.framework)
    # An agent that is used as a tool is given the plugins of its caller.
    ours = [each for each in plugins if isinstance(each, OncePlugin)]
    own = [each for each in ours if not (parent and each.guard in parent.guards)]
    run = Run(_Tools.framework, [each.guard for each in own], request.get("session_id"))
    if not run.guards:
        return run_it(runner, **request)  # type: ignore[no-any-return]
    run.notes["unchecked"] = [(each, runner.agent) for each in own if not each.names_are_right]
    if _HOOKS not in plugins:
        runner.plugin_manager.plugins = [_HOOKS, *plugins]
    return run.stream(run_it(runner, **request))


class _NotMade(Exception):
    """The tool has asked for a confirmation or a login, or ADK has turned its arguments down."""

    def __init__(self, result: Any) -> None:
        self.result = result


@dataclass
class _Running:
    run: Run
    call: Call
    tool: Any
    context: Any
    has_begun: bool = False
    was_entered: bool = False

    def has_asked(self) -> bool:
        actions = self.context.actions
        return bool(actions.requested_tool_confirmations or actions.requested_auth_configs)

    async def enter(self, work: Callable[[], Awaitable[Any]]) -> Any:
        self.was_entered, actions = True, self.context.actions

        async def make() -> Any:
            result = await work()
            if self.has_asked():
                raise _NotMade(result)
            return result, actions

        try:
            result, taken = await athrough(make)
        except _NotMade as not_made:
            return not_made.result
        if taken is not actions:
            for name in taken.model_fields_set - {"state_delta"}:
                setattr(actions, name, getattr(taken, name))
            self.context.state.update(taken.state_delta)
        return result


_running: ContextVar[_Running | None] = ContextVar("resumegate_adk_tool", default=None)


def _hook(kind: type) -> None:
    around_method(kind, "run_async", _run_tool)
    for method in ("_invoke_callable", "_run_generator_as_node", "_run_async_impl"):
        around_method(kind, method, _enter_tool)


async def _run_tool(run_it: Any, tool: Any, *, args: Any, tool_context: Any) -> Any:
    def work() -> Any:
        return run_it(tool, args=args, tool_context=tool_context)

    running = getattr(tool_context, "_resumegate", None)
    if running is None or running.tool is not tool or running.has_begun:
        return await work()
    run, call, owner = running.run, running.call, owner_of(type(tool), "run_async")
    home = getattr(getattr(tool, "func", type(tool)), "__module__", "") or ""
    steers = home.startswith("google.adk.") and home.rpartition(".")[2] in _STEERING
    runs_an_agent = isinstance(tool, AgentTool) and owner.__module__.startswith("google.adk.")
    running.has_begun, reset = True, _running.set(running)
    try:
        if runs_an_agent and not await run.is_permitted(call):
            return {"error": REJECTED}
        with run.calling(None if steers or runs_an_agent else call) as is_guarded:
            if not (is_guarded and (owner is FunctionTool or call.over_mcp)):
                return await (running.enter(work) if is_guarded else work())
            # These two check the arguments and ask for a confirmation before they reach the tool.
            result = await work()
            if call.needs_approval and not running.was_entered:
                await running.enter(lambda: _turned_down(result))
            return result
    finally:
        running.has_begun = False
        _running.reset(reset)


async def _turned_down(result: Any) -> Any:
    """It uses up the yes, so that the answer does not wait for a call that can never be made."""
    raise _NotMade(result)


async def _enter_tool(enter: Any, tool: Any, *args: Any, **more: Any) -> Any:
    running = _running.get()
    # `_invoke_callable` also runs the function that says whether to ask.
    is_other = bool(args) and args[0] is not getattr(tool, "func", None)
    if running is None or running.tool is not tool or is_other:
        return await enter(tool, *args, **more)
    return await running.enter(lambda: enter(tool, *args, **more))


class _Tools(GuardedTools):
    """A result comes with the tool's actions: what it wrote to the state, a transfer, and so on."""

    framework = "adk"

    @staticmethod
    def read(answer: Any) -> Decision:
        if isinstance(answer, Mapping) and answer.keys() == {"response"}:  # as ADK's web page sends
            with suppress(TypeError, ValueError):
                answer = parsed(answer["response"])
        fields = dict(answer) if isinstance(answer, (Mapping, ToolConfirmation)) else {}
        return confirmed if isinstance(confirmed := fields.get("confirmed"), bool) else None

    def stored(self, result: Any) -> Any:
        value, actions = result
        taken = actions.model_dump(mode="json", exclude_defaults=True)
        if is_plain(value) and not taken:
            return value
        if value is not None and not isinstance(value, dict):
            value = {"result": value}  # As ADK does, which could not tell once it is JSON.
        value = to_jsonable_python(value, by_alias=False, bytes_mode="base64", fallback=str)
        return {WRAPPED: value, "actions": taken}

    def replayed(self, stored: Any, call: Call) -> Any:
        if is_wrapped(stored):
            return stored[WRAPPED], EventActions.model_validate(stored["actions"])
        return stored, EventActions()

    def is_signal(self, error: Exception) -> bool:
        return isinstance(error, _NotMade)


async def _tool_names(node: Any, context: Any, seen: set[int]) -> set[str]:
    seen.add(id(node))
    tools = await node.canonical_tools(context) if hasattr(node, "canonical_tools") else []
    names = {tool.name for tool in tools} | ({node.name} if isinstance(node, BaseTool) else set())
    for part in [*tools, *_parts(node)]:
        if id(part) not in seen:
            names |= await _tool_names(part, context, seen)
    return names


def _parts(node: Any) -> Iterator[Any]:
    """Sub-agents, a workflow's nodes, and what a tool or a node wraps."""
    yield from getattr(node, "sub_agents", ())
    yield from getattr(getattr(node, "graph", None), "nodes", ())
    yield from filter(None, (getattr(node, name, None) for name in ("agent", "node", "tool")))
