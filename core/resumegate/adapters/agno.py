"""Agno: `guard(agent, approvals, ["refund"])`."""

from __future__ import annotations

import base64
import functools
import inspect
import traceback
from collections.abc import Collection, Iterator
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from resumegate.adapters import require
from resumegate.adapters.tools import WRAPPED, Call, GuardedTools, is_plain, is_wrapped
from resumegate.approvals.halts import Halt
from resumegate.engine.errors import Unsupported

with require("agno", "3.1.10") as has:
    from agno.exceptions import RetryAgentRun
    from agno.media import Audio, File, Image, Video
    from agno.run.requirement import RunRequirement  # noqa: F401
    from agno.tools import Function, FunctionCall, Toolkit
    from agno.tools.function import ToolResult
    from pydantic import ValidationError

    has(FunctionCall, "_handle_pre_hook", "_handle_pre_hook_async")
    has(Toolkit, "get_functions", "get_async_functions")

if TYPE_CHECKING:
    from resumegate import Approvals

_MEDIA = {"images": Image, "videos": Video, "audios": Audio, "files": File}

# Only the pre-hook is told the call's id, and it cannot go around the call.
_call: ContextVar[Call | None] = ContextVar("resumegate_agno_call", default=None)


def guard(agent: Any, approvals: Approvals, tools: Collection[str], **options: Any) -> None:
    """Guards the named tools of an agent or a team, for all that share them, inside every hook
    and retry. See `GuardedTools` for the options."""
    guarded = _Tools(approvals, tools, **options)
    if not isinstance(agent.tools, list):
        raise Unsupported("the agent's tools must be a list, not a function that makes them")
    for place, tool in enumerate(agent.tools):
        if not isinstance(tool, (Function, Toolkit)) and _name_of(tool) in guarded.names:
            if hasattr(tool, "_agno_approval_type"):
                raise Unsupported(f"{_name_of(tool)!r} needs @tool as well as @approval")
            agent.tools[place] = Function(name=tool.__name__, entrypoint=tool)
    functions = list(_functions(agent.tools))
    guarded.expect(function.name for function in functions)
    for function in functions:
        if function.name in guarded.names:
            _guard(function, guarded)


def _name_of(tool: Any) -> str | None:
    return getattr(tool, "__name__", None)


def _functions(tools: list[Any]) -> Iterator[Any]:
    for tool in tools:
        if isinstance(tool, Toolkit):
            yield from (*tool.get_functions().values(), *tool.get_async_functions().values())
        elif isinstance(tool, Function):
            yield tool


def _guard(function: Any, guarded: _Tools) -> None:
    # Agents are often made anew for each request, around the same tools.
    run, hook = (getattr(f, "_unguarded", f) for f in (function.entrypoint, function.pre_hook))
    inner = inspect.unwrap(run)
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        raise Unsupported(f"{function.name!r} is a generator, which acts after it has returned")
    if hasattr(inner, "__code__"):
        guarded.bodies[inner.__name__] = inner.__code__
    function.entrypoint, function.pre_hook = _once(function.name, run, guarded), _noting(hook)
    vars(function.entrypoint)["_unguarded"], vars(function.pre_hook)["_unguarded"] = run, hook


def _noting(hook: Any) -> Any:
    """A pre-hook that notes the call, and then runs the tool's own."""

    def note(agent: Any, team: Any, run_context: Any, fc: Any) -> Any:
        _call.set(Call.proposed(fc.function.name, fc.call_id, fc.arguments or {}))
        if hook is None:
            return None
        offered = {"agent": agent, "team": team, "run_context": run_context, "fc": fc}
        return hook(**{k: v for k, v in offered.items() if k in inspect.signature(hook).parameters})

    async def anote(agent: Any, team: Any, run_context: Any, fc: Any) -> Any:
        return await note(agent, team, run_context, fc)

    return anote if inspect.iscoroutinefunction(hook) else note


def _once(name: str, run: Any, guarded: GuardedTools) -> Any:
    def noted() -> Call:
        if (call := _call.get()) is None or call.name != name:
            raise Halt(Unsupported(f"{name!r} was called without the pre_hook that guards it"))
        return call

    @functools.wraps(run)
    def once(*args: Any, **kwargs: Any) -> Any:
        return guarded.call(noted(), lambda: run(*args, **kwargs))

    @functools.wraps(run)
    async def aonce(*args: Any, **kwargs: Any) -> Any:
        return await guarded.acall(noted(), lambda: run(*args, **kwargs))

    return aonce if inspect.iscoroutinefunction(run) else once


class _Tools(GuardedTools):
    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, **options)
        self.bodies: dict[str, Any] = {}  # the code of each guarded function, by its name

    def stored(self, result: Any) -> Any:
        if isinstance(result, Iterator) or inspect.isawaitable(result):
            raise Unsupported("a guarded tool must do its work before it returns")
        if isinstance(result, ToolResult):
            media = {name: list(map(_packed, getattr(result, name) or ())) for name in _MEDIA}
            return {WRAPPED: super().stored({**result.model_dump(exclude={*_MEDIA}), **media})}
        return result if is_plain(result) else str(result)  # Agno sends text to the model.

    def replayed(self, stored: Any, call: Call) -> Any:
        if not is_wrapped(stored):
            return stored
        fields = stored[WRAPPED]
        for name, kind in _MEDIA.items():
            fields[name] = [_revived(kind, medium) for medium in fields[name]] or None
        return ToolResult(**fields)

    def is_signal(self, error: Exception) -> bool:
        if isinstance(error, ValidationError):
            # An error in the arguments is named after the function, and comes before its body.
            body = self.bodies.get(error.title.rpartition(".")[2])
            frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
            return body is not None and all(frame.f_code is not body for frame in frames)
        return isinstance(error, RetryAgentRun)


def _packed(medium: Any) -> dict[str, Any]:
    fields: dict[str, Any] = medium.model_dump(exclude_none=True)
    if isinstance(fields.get("content"), bytes):
        fields["base64"] = base64.b64encode(fields.pop("content")).decode()
    return fields


def _revived(kind: Any, fields: dict[str, Any]) -> Any:
    if "base64" in fields:
        fields["content"] = base64.b64decode(fields.pop("base64"))
    return kind(**fields)
