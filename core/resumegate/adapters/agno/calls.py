"""A call of one of Agno's tools."""

from __future__ import annotations

import base64
import copy
import functools
import inspect
import traceback
import uuid
from collections.abc import AsyncIterator, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from agno.media import Audio, File, Image, Video
from agno.tools import FunctionCall
from agno.tools.function import ToolResult
from pydantic import BaseModel, ValidationError

from resumegate.adapters import around
from resumegate.adapters.runs import Run, athrough, guards_of, through
from resumegate.adapters.tools import (
    WRAPPED,
    Call,
    GuardedTools,
    as_json,
    is_plain,
    is_wrapped,
    stored_id,
)
from resumegate.approvals.decisions import Decision
from resumegate.engine.errors import Unsupported

_MEDIA = {"images": Image, "videos": Video, "audios": Audio, "files": File}
# The modules that a call passes on its way to the tool's own code.
_ON_THE_WAY = (
    "agno.tools.decorator",
    "agno.tools.function",
    "contextlib",
    "pydantic.",
    "resumegate.",
)


class Tools(GuardedTools):
    framework = "agno"

    @staticmethod
    def read(answer: Any) -> Decision:
        """`to_dict()` of a requirement or of its tool execution, whose arguments may be edited."""
        if not isinstance(answer, Mapping):
            return None
        execution = answer.get("tool_execution") or answer
        said = answer.get("confirmation")
        if (said := execution.get("confirmed") if said is None else said) is not True:
            return False if said is False else None
        return True if (edit := execution.get("tool_args")) is None else dict(edit)

    def stored(self, result: Any) -> Any:
        if inspect.isawaitable(result):
            raise Unsupported("a guarded tool must do its work before it returns: make it async")
        if isinstance(result, _Yielded):
            return "".join(map(_text_of, result))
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
        """An error in the arguments comes before any of the tool's code."""
        frames = (frame for frame, _ in traceback.walk_tb(error.__traceback__))
        return isinstance(error, (ValidationError, TypeError)) and all(
            frame.f_globals.get("__name__", "").startswith(_ON_THE_WAY) for frame in frames
        )


@around(FunctionCall, "execute")
def _execute(execute: Any, call: Any) -> Any:
    with _calling(call):
        return execute(call)


@around(FunctionCall, "aexecute")
async def _aexecute(execute: Any, call: Any) -> Any:
    with _calling(call):
        return await execute(call)


@contextmanager
def _calling(function_call: Any) -> Iterator[None]:
    """This is outside the tool's hooks. They are given a copy of the tool, with the guard in it."""
    function = function_call.function
    if run := Run.current(Tools.framework):
        guards = guards_of(run.notes.get("agent")) or guards_of(function)
        with _guarding(run, function_call, guards):
            yield
    else:  # The application makes the call itself.
        run = Run(Tools.framework, guards_of(function._agent) or guards_of(function))
        with run.bounds(), _guarding(run, function_call, ()):
            yield


@contextmanager
def _guarding(run: Run, function_call: Any, guards: Any) -> Iterator[None]:
    function = function_call.function
    home = getattr(inspect.unwrap(function.entrypoint or print), "__module__", None) or ""
    delegates = home == "agno.team._task_tools" or (
        home.startswith("agno.team.") and "delegate_task" in function.name
    )
    call = None if delegates else _call_of(run, function_call, over_mcp=home == "agno.utils.mcp")
    with run.calling(call, guards) as is_guarded:
        if is_guarded and function.entrypoint:
            function_call.function = copy.copy(function)
            function_call.function.entrypoint = _guarded(function.entrypoint)
        try:
            yield
        finally:
            function_call.function = function


def _call_of(run: Run, function_call: Any, *, over_mcp: bool) -> Call:
    function, call_id = function_call.function, function_call.call_id
    about = function.name, call_id, as_json(function_call.arguments or {})
    call = Call(*about, over_mcp=over_mcp, parameters=function.parameters.get("properties", ()))
    if function.requires_confirmation or function.requires_user_input:
        return replace(call, needs_approval=bool(function.requires_confirmation))
    call = replace(call, proposal=uuid.uuid4().hex)
    # An agent with `retries` begins again after a model's error, and the model proposes again what
    # has been done. So a call is known by how many like it the conversation has before it.
    messages = getattr(function._run_context, "messages", None) or ()
    proposed = [each for message in messages for each in message.tool_calls or ()]
    places = [at for at, each in enumerate(proposed) if each.get("id") == call_id]
    if not places:
        return call
    earlier = [each.get("function") for each in proposed[: places[-1]]]
    count = earlier.count(proposed[places[-1]].get("function"))
    first: Call = run.notes.setdefault((stored_id(call.name, call.arguments), count), call)
    return first


class _Yielded(list[Any]):
    """All that a generator gave. It acts as it is read, so the call reads it to its end."""


def _guarded(entrypoint: Any) -> Any:
    @functools.wraps(entrypoint)
    def guarded(*args: Any, **kwargs: Any) -> Any:
        def make() -> Any:
            result = entrypoint(*args, **kwargs)
            return _Yielded(result) if isinstance(result, Iterator) else result

        result = through(make)
        return (item for item in result) if isinstance(result, _Yielded) else result

    @functools.wraps(entrypoint)
    async def aguarded(*args: Any, **kwargs: Any) -> Any:
        async def make() -> Any:
            result = entrypoint(*args, **kwargs)
            result = await result if inspect.isawaitable(result) else result
            if isinstance(result, AsyncIterator):
                return _Yielded([item async for item in result])
            return _Yielded(result) if isinstance(result, Iterator) else result

        result = await athrough(make)
        return (item for item in result) if isinstance(result, _Yielded) else result

    is_async = inspect.iscoroutinefunction(entrypoint) or inspect.isasyncgenfunction(entrypoint)
    return aguarded if is_async else guarded


def _text_of(item: Any) -> str:
    """What Agno shows the model of an item. Of another run's events, that is only their content."""
    event = getattr(item, "event", None)
    if event is None or event == "CustomEvent":
        return str(item)
    content = item.content if event in ("RunContent", "TeamRunContent", "WorkflowCompleted") else ""
    return content.model_dump_json() if isinstance(content, BaseModel) else str(content or "")


def _packed(medium: Any) -> dict[str, Any]:
    fields: dict[str, Any] = medium.model_dump(exclude_none=True)
    if isinstance(fields.get("content"), bytes):
        fields["base64"] = base64.b64encode(fields.pop("content")).decode()
    return fields


def _revived(kind: Any, fields: dict[str, Any]) -> Any:
    if "base64" in fields:
        fields["content"] = base64.b64decode(fields.pop("base64"))
    return kind(**fields)
