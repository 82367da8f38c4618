"""A run of one of Agno's agents or teams: its questions, and the errors that Agno only logs."""

from __future__ import annotations

import asyncio
import inspect
from collections.abc import AsyncIterator, Awaitable, Iterator
from contextlib import suppress
from typing import Any

from agno.agent import Agent
from agno.run.base import RunStatus
from agno.team import Team
from agno.tools import Function, Toolkit

from resumegate.adapters import around, around_method, around_save
from resumegate.adapters.agno.calls import Tools
from resumegate.adapters.mcp import hosted_mcp_name
from resumegate.adapters.runs import Run, guards_of, mark, noting_failure
from resumegate.adapters.tools import Call, GuardedTools, parsed


def _listed(things: Any) -> list[Any]:
    """Tools and members may also come from a function, which is called for each run."""
    return list(things) if isinstance(things, (list, tuple)) else []


def _with_members(agent: Any) -> Iterator[Any]:
    yield agent
    for member in _listed(getattr(agent, "members", None)):
        yield from _with_members(member)


def functions_of(agent: Any) -> Iterator[Any]:
    for tool in _listed(agent.tools):
        if isinstance(tool, Toolkit):
            yield from (*tool.get_functions().values(), *tool.get_async_functions().values())
        elif isinstance(tool, Function):
            yield tool


def tool_names(agent: Any) -> list[str] | None:
    """None if some are not known before the run."""
    names = []
    for each in _with_members(agent):
        toolkits = [tool for tool in _listed(each.tools) if isinstance(tool, Toolkit)]
        if callable(each.tools) or callable(getattr(each, "members", None)):
            return None
        if not all(kit.get_functions() or kit.get_async_functions() for kit in toolkits):
            return None
        names += [function.name for function in functions_of(each)]
        names += [tool.__name__ for tool in _listed(each.tools) if hasattr(tool, "__name__")]
    return names


def _any_guard(agent: Any) -> GuardedTools | None:
    things = (thing for each in _with_members(agent) for thing in (each, *functions_of(each)))
    return next((guard for thing in things for guard in guards_of(thing)), None)


def _begin(agent: Any, args: tuple[Any, ...], options: dict[str, Any]) -> Run:
    resumed = options.get("run_response") or next(iter(args), None)
    session_id = options.get("session_id") or getattr(resumed, "session_id", agent.session_id)
    run = Run(Tools.framework, guards_of(agent), session_id)
    run.notes = {"agent": agent, "guard": next(iter(run.guards), None) or _any_guard(agent)}
    asked = options.get("requirements") or getattr(resumed, "requirements", None) or ()
    run.noted |= {each.id for each in asked if hasattr(each, "id") and not each.is_resolved()}
    for name in filter(None, map(hosted_mcp_name, _listed(agent.tools))):
        run.refuse(name, "the model's provider calls that MCP server itself")
    around_method(type(agent.model), "format_function_call_results", _before_the_model)
    for write in ("upsert_session", "upsert_run"):
        is_async = inspect.iscoroutinefunction(getattr(type(agent.db), write, None))
        around_save(agent.db, write, _awrite if is_async else _write)
    return run


def _run(start: Any, agent: Any, *args: Any, **options: Any) -> Any:
    run = _begin(agent, args, options)
    if run.notes["guard"] is None:
        return start(agent, *args, **options)
    with run.bounds():
        result = start(agent, *args, **options)
        goes_on = isinstance(result, (Awaitable, Iterator, AsyncIterator))
        if not goes_on:
            _block(run, _see(run, result))
    return _going_on(run, result, bool(options.get("background"))) if goes_on else result


def _going_on(run: Run, result: Any, is_in_the_background: bool) -> Any:
    async def whole() -> Any:
        await _see(run, output := await result)
        return output

    async def aevents() -> AsyncIterator[Any]:
        try:
            async for event in result:
                await _see(run, event)
                yield event
        finally:
            await result.aclose()

    def events() -> Iterator[Any]:
        try:
            for event in result:
                _block(run, _see(run, event))
                yield event
        finally:
            result.close()

    if isinstance(result, Iterator):
        return run.events(events())
    if isinstance(result, AsyncIterator):
        return run.stream(aevents(), ends_run=not is_in_the_background)
    return run.whole(whole, ends_run=not is_in_the_background)


def _before_the_model(format_results: Any, *args: Any, **options: Any) -> Any:
    """A team has made text of the error that stopped its member, which the model must not read."""
    if run := Run.current(Tools.framework):
        run.check()
    return format_results(*args, **options)


def _deep_copy(deep_copy: Any, agent: Any, **options: Any) -> Any:
    copied = deep_copy(agent, **options)
    if guards := guards_of(agent):
        mark(copied, *guards)
    return copied


for _kind in (Agent, Team):
    around(_kind, "deep_copy")(_deep_copy)
    for _method in ("run", "arun", "continue_run", "acontinue_run"):
        around(_kind, _method)(_run)


def _block(run: Run, work: Any) -> None:
    # A gate on an async pool cannot be used here. An async run gets to `_see` after its save.
    with suppress(asyncio.InvalidStateError):
        run.notes["guard"].block(work)


async def _see(run: Run, output: Any) -> None:
    """What the run gives its caller: its output, or one of its events."""
    await _park(run, output)
    status, event = getattr(output, "status", None), getattr(output, "event", "")
    has_failed = status == RunStatus.error or event in ("RunError", "TeamRunError")
    if has_failed or status or event.endswith(("RunCompleted", "RunPaused")):
        error = RuntimeError(f"Agno ended the run with an error: {output.content}")
        run.note_ending(output.session_id, error if has_failed else None)


async def _park(run: Run, output: Any) -> None:
    if getattr(output, "is_paused", False):
        for asked in output.active_requirements:
            about = asked.tool_execution
            call = Call(about.tool_name, about.tool_call_id, parsed(about.tool_args))
            shared = (f for f in functions_of(run.notes["agent"]) if f.name == call.name)
            guards = run.guards or guards_of(next(shared, None)) or [run.notes["guard"]]
            await run.park(asked.id, [call] if asked.needs_confirmation else [], call, guards)


async def _before_a_write(run: Run, written: list[Any]) -> None:
    run.check()
    await run.assure()
    for each in written:  # a run, or a session with its runs
        await _park(run, (getattr(each, "runs", None) or [each])[-1])


def _write(write: Any, db: Any, *args: Any, **options: Any) -> Any:
    if not (run := Run.current(Tools.framework)) or "guard" not in run.notes:
        return write(db, *args, **options)
    _block(run, _before_a_write(run, [*args, *options.values()]))
    with noting_failure(write.__name__):
        return write(db, *args, **options)


async def _awrite(write: Any, db: Any, *args: Any, **options: Any) -> Any:
    if not (run := Run.current(Tools.framework)) or "guard" not in run.notes:
        return await write(db, *args, **options)
    await _before_a_write(run, [*args, *options.values()])
    with noting_failure(write.__name__):
        return await write(db, *args, **options)
