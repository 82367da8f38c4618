"""Microsoft Agent Framework: `Agent(..., middleware=[OnceMiddleware(approvals)])`."""

from __future__ import annotations

from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from resumegate.adapters import around, around_method, require
from resumegate.adapters.mcp import hosted_mcp_name
from resumegate.adapters.runs import Run, athrough, guards_of, mark, noting_failure
from resumegate.adapters.tools import REJECTED, WRAPPED, Call, GuardedTools, is_wrapped, parsed
from resumegate.approvals.decisions import Decision
from resumegate.approvals.holds import live_holds
from resumegate.engine.errors import Unsupported, upgrade_step

with require("agent-framework-core", "1.26.0") as has:
    from agent_framework import (
        Agent,
        BaseChatClient,
        Content,
        FunctionMiddleware,
        FunctionTool,
        ResponseStream,
        _tools,
    )
    from agent_framework._workflows._runner_context import InProcRunnerContext

    has(_tools, "_auto_invoke_function")
    has(FunctionTool, "invoke", "parse_result")
    has(InProcRunnerContext, "create_checkpoint")
    has(Agent, "run")
    has(BaseChatClient, "_inner_get_response")

if TYPE_CHECKING:
    from resumegate import Approvals

# By name, since older releases check the arguments earlier, and lack these.
_SIGNALS = {
    "UserInputRequiredException",
    "_FunctionArgumentsChangedAfterApproval",
    "_FunctionArgumentValidationError",
}
_YES, _ASKS = "function_approval_response", "function_approval_request"

_invoked: ContextVar[Any] = ContextVar("resumegate_agent_framework_tool", default=None)


class OnceMiddleware(FunctionMiddleware):  # type: ignore[misc]
    """Guards the agent's tools, beneath every middleware. See `GuardedTools` for the options."""

    def __init__(self, approvals: Approvals, tools: Collection[str] = (), **options: Any) -> None:
        self.guard = _Tools(approvals, tools, **options)
        self.names_are_right = False

    async def process(self, context: Any, call_next: Any) -> None:
        """It only marks the agent. Here a later middleware could hide an error from the guard."""
        await call_next()


class _Tools(GuardedTools):
    framework = "agent-framework"

    @staticmethod
    def read(answer: Any) -> Decision:
        """`to_dict()` of an approval response. The arguments in it may have been edited."""
        if not isinstance(answer, Mapping) or answer.get("type") != _YES:
            return None
        if (approved := answer.get("approved")) is not True:
            return False if approved is False else None
        call = answer.get("function_call")
        return parsed(call.get("arguments")) if isinstance(call, Mapping) else True

    def stored(self, result: Any) -> Any:
        if isinstance(contents := FunctionTool.parse_result(result), str):
            return contents
        return {WRAPPED: super().stored([content.to_dict() for content in contents])}

    def replayed(self, stored: Any, call: Call) -> Any:
        if is_wrapped(stored):
            return [Content.from_dict(content) for content in stored[WRAPPED]]
        return FunctionTool.parse_result(stored)

    def is_signal(self, error: Exception) -> bool:
        return type(error).__name__ in _SIGNALS


def _ours(*lists: Any) -> list[OnceMiddleware]:
    found = [m for each in lists for m in (each if isinstance(each, Iterable) else [each])]
    found += [member for each in found for member in getattr(each, "_middleware", ())]
    return [each for each in found if isinstance(each, OnceMiddleware)]


def _ours_on(agent: Any, *more: Any) -> list[OnceMiddleware]:
    return _ours(agent.middleware, *more, getattr(agent.client, "function_middleware", None))


def _functions_in(*lists: Any) -> list[Any]:
    found = (tool for each in lists for tool in (each if isinstance(each, Iterable) else [each]))
    return [tool for tool in found if isinstance(tool, FunctionTool)]


@around(Agent, "__init__")
def _init(init: Any, agent: Any, *args: Any, **more: Any) -> None:
    """An endpoint may run an approved tool itself, without the agent and its middleware."""
    init(agent, *args, **more)
    if guards := [each.guard for each in _ours_on(agent)]:
        for tool in _functions_in(agent.default_options.get("tools")):
            mark(tool, *guards)


@around(Agent, "run")
def _run(run_it: Any, agent: Any, messages: Any = None, **options: Any) -> Any:
    ours = _ours_on(agent, options.get("middleware"))
    session_id = getattr(options.get("session"), "session_id", None)
    run = Run(_Tools.framework, [each.guard for each in ours], session_id)
    tools = _functions_in(agent.default_options.get("tools"), options.get("tools"))
    if run.guards:
        _refuse_standing_rules(messages)
    elif not any(map(guards_of, tools)):  # Otherwise its calls would be taken for an endpoint's.
        return run_it(agent, messages, **options)
    run.notes["unchecked"] = [each for each in ours if not each.names_are_right]
    around_method(type(agent.client), "_inner_get_response", _call_model)

    async def whole() -> Any:
        response = await run_it(agent, messages, **options)
        await _park(run, response)
        run.note_ending(agent.name, None)
        return response

    async def updates() -> AsyncIterator[Any]:
        run.notes["stream"] = stream = run_it(agent, messages, **options)
        try:
            async for update in stream:
                await _park(run, update)
                yield update
        except Exception as error:  # An endpoint makes an event of it.
            run.note_ending(agent.name, error if run.guards else None)
            raise
        finally:
            if hasattr(stream, "close"):
                await stream.close()
        await _park(run, await stream.get_final_response())
        run.note_ending(agent.name, None)

    if not options.get("stream"):
        return run.whole(whole)
    return ResponseStream(
        run.stream(updates()), finalizer=lambda _: run.notes["stream"].get_final_response()
    )


def _refuse_standing_rules(messages: Any) -> None:
    for message in messages if isinstance(messages, (list, tuple)) else [messages]:
        for content in getattr(message, "contents", [message]):
            if getattr(content, "type", None) == _YES and (
                "tool_approval" in (content.additional_properties or {})
            ):
                raise Unsupported(
                    "this answer would approve later calls too, and a yes permits one call: use "
                    f"to_function_approval_response{upgrade_step('Permits')}"
                )


async def _park(run: Run, response: Any) -> None:
    await run.assure()
    for request in getattr(response, "user_input_requests", ()):
        about = request.function_call if request.type == _ASKS else request
        call = _call_of(about) if about.type == "function_call" else None
        if request.type == _ASKS and call:
            await run.park(request.id, [call])
        elif request.id:
            await run.park(request.id, [], call or {"type": request.type})


def _call_of(content: Any, **more: Any) -> Call:
    return Call(content.name, content.call_id, parsed(content.arguments), **more)


def _call_model(get_response: Any, client: Any, **request: Any) -> Any:
    """Sees the tools that the model is offered, and the calls that it proposes."""
    if (run := Run.current(_Tools.framework)) is None:
        return get_response(client, **request)
    tools = (request.get("options") or {}).get("tools") or ()
    for tool in _functions_in(tools) if run.guards else ():
        mark(tool, *run.guards)
    for name in filter(None, map(hosted_mcp_name, tools)):
        run.refuse(name, "the model's provider calls that MCP server itself")
    for once in () if any(map(_runs_an_agent, tools)) else run.notes.pop("unchecked", ()):
        once.guard.expect(tool.name for tool in tools if hasattr(tool, "name"))
        once.names_are_right = True

    def note(said: Any) -> Any:
        run.proposed(each.call_id for each in said.contents if each.type == "function_call")
        return said

    async def whole() -> Any:
        response = await coming
        if isinstance(response, ResponseStream):
            return response.with_transform_hook(note)
        for message in response.messages:
            note(message)
        return response

    coming = get_response(client, **request)
    return coming.with_transform_hook(note) if isinstance(coming, ResponseStream) else whole()


def _runs_an_agent(tool: Any) -> bool:
    code = getattr(tool, "func", None)
    home = getattr(code, "__module__", None), getattr(code, "__qualname__", "")
    return home[0] == "agent_framework._agents" and ".as_tool." in home[1]


@around(_tools, "_auto_invoke_function")
async def _auto_invoke(invoke: Any, function_call_content: Any, *args: Any, **more: Any) -> Any:
    """This is outside every middleware, and outside the handler that makes text of an error."""
    content, run = function_call_content, Run.current(_Tools.framework)
    about = content.function_call if content.type == _YES else content
    tool = more["tool_map"].get(getattr(about, "name", None))
    if run is None:  # An endpoint runs the tool itself.
        ours = _ours(getattr(more.get("middleware_pipeline"), "_middleware", ()))
        guards = [each.guard for each in ours] or guards_of(tool)
        run = Run(_Tools.framework, guards) if guards else None
    if run is None or tool is None:
        return await invoke(content, *args, **more)
    # Where one call of a turn needs an approval, the others wait with it, and are approved unasked.
    was_parked = content.type == _YES and about.call_id not in run.proposals
    call = _call_of(
        about,
        needs_approval=was_parked and tool.approval_mode == "always_require",
        over_mcp="_mcp_remote_name" in (tool.additional_properties or {}),
        parameters=tool.parameters().get("properties", ()),
    )
    around_method(type(tool), "invoke", _invoke)
    reset = _invoked.set(tool)
    try:
        with run.bounds():
            if _runs_an_agent(tool) and not await run.is_permitted(call):
                return Content.from_function_result(call_id=about.call_id, result=REJECTED)
            with run.calling(None if _runs_an_agent(tool) else call):
                return await invoke(content, *args, **more)
    finally:
        _invoked.reset(reset)


async def _invoke(invoke: Any, tool: Any, **more: Any) -> Any:
    """A middleware may run other tools on the way, and those are not the call."""
    if _invoked.get() is not tool:
        return await invoke(tool, **more)
    return await athrough(lambda: invoke(tool, **more))


@around(InProcRunnerContext, "create_checkpoint")
async def _create_checkpoint(create: Any, *args: Any, **more: Any) -> Any:
    """A workflow only logs a checkpoint that it could not store, and goes on."""
    with noting_failure("checkpoint"):
        for hold in live_holds():
            await hold.before_a_save()
        return await create(*args, **more)
