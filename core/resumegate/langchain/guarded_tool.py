"""A stand-in for a tool, which makes each call through `once`."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphBubbleUp
from pydantic import ValidationError

from resumegate.engine.calls.options import CallOptions
from resumegate.engine.errors import InDoubt, Refused
from resumegate.engine.failures import describe, without_passwords
from resumegate.engine.fingerprints import identity_key
from resumegate.langchain.messages import as_output, error_message
from resumegate.langchain.options import NamedTools
from resumegate.langgraph.effects import acall_once, call_once, current_attempt


class ToolInDoubt(InDoubt, GraphBubbleUp):
    """LangChain's retry and error layers let this kind through, and parallel tools run on."""


def guarded(tool: BaseTool, named: NamedTools, messages: Sequence[BaseMessage]) -> BaseTool:
    if isinstance(getattr(tool.invoke, "__self__", None), _Guard):
        return tool
    guard, stand_in = _Guard(tool, named, messages), copy.copy(tool)
    vars(stand_in).update(invoke=guard.invoke, ainvoke=guard.ainvoke)
    return stand_in


class _Guard:
    def __init__(self, tool: BaseTool, named: NamedTools, messages: Sequence[BaseMessage]) -> None:
        self._tool, self._named = tool, named
        self._proposal = next(m for m in reversed(messages) if isinstance(m, AIMessage))
        self._made = object()
        # `once` must see an error before the tool's own handlers make a result of it.
        self._raising = copy.copy(tool)
        vars(self._raising).update(handle_tool_error=False, handle_validation_error=False)

    def invoke(self, call: Any, config: Any = None) -> Any:
        def make(key: str) -> Any:
            self._made = self._raising.invoke(call, config)
            return self._made

        if isinstance(options := self._options(call), ToolMessage):
            return options
        try:
            result = call_once(self._tool.name, make, options)
        except Exception as error:
            return self._failed(error, call, options)
        return self._succeeded(result, call)

    async def ainvoke(self, call: Any, config: Any = None) -> Any:
        async def make(key: str) -> Any:
            self._made = await self._raising.ainvoke(call, config)
            return self._made

        if isinstance(options := self._options(call), ToolMessage):
            return options
        try:
            result = await acall_once(self._tool.name, make, options)
        except asyncio.CancelledError:
            self._halt_after(TimeoutError("the call was cut short"), options)  # As by `wait_for`.
            raise
        except Exception as error:
            return self._failed(error, call, options)
        return self._succeeded(result, call)

    def _options(self, call: Any) -> CallOptions | ToolMessage:
        """Bad arguments are refused here, before a call is on record."""
        tool = self._tool
        try:
            validated: Any = tool._parse_input(dict(call["args"]), call["id"])
        except ValidationError as error:
            if not tool.handle_validation_error:
                raise
            return _handled(tool.handle_validation_error, error, call)
        args = call["args"]
        if not isinstance(tool.args_schema, dict):
            args = {key: args[key] for key in tool.args if key in args}  # Not the injected ones.
        shown = {"name": tool.name, "id": call["id"], "args": args}
        return self._named.options(shown, validated, self._proposal)

    def _succeeded(self, result: Any, call: Any) -> Any:
        if (attempt := current_attempt()) and not isinstance(attempt.halt, Refused):
            attempt.halt = None
        is_fresh = result is self._made
        return result if is_fresh else as_output(result, call, self._tool.response_format)

    def _failed(self, error: Exception, call: Any, options: CallOptions) -> ToolMessage:
        if halt := self._halt_after(error, options):
            raise halt
        if isinstance(error, ToolException) and self._tool.handle_tool_error:
            return _handled(self._tool.handle_tool_error, error, call)
        # `no_effect` may name a class so wide that it takes in a question.
        if self._named.no_effect(error) and not isinstance(error, GraphBubbleUp):
            return error_message(without_passwords(f"{type(error).__name__}: {error}"), call)
        raise error

    def _halt_after(self, error: Exception, options: CallOptions) -> Exception | None:
        """A refusal or an open call stops the run, whatever a layer above makes of its error."""
        if (attempt := current_attempt()) is None:
            return None
        name, run = self._tool.name, attempt.run
        key = identity_key(run.thread_id, name, options.identity)
        halt = error
        if isinstance(error, InDoubt):
            halt = ToolInDoubt(str(error), error.status)
        elif not isinstance(error, Refused):
            if not (status := run.calls.doubt(key)):
                return None
            if (
                not options.idempotent
            ):  # Otherwise a retry under the same key may yet lift the halt.
                halt = ToolInDoubt(
                    f"thread {run.thread_id!r}: the tool {name!r} (key {key}) raised "
                    f"{describe(error)}, and may or may not have had its effect. Find out, then "
                    "call retry, resolve or cancel",
                    status,
                )
        attempt.halt = halt
        if isinstance(halt, Refused):
            attempt.refusal = halt
        return halt


def _handled(handling: Any, error: Exception, call: Any) -> ToolMessage:
    """`handling` is one of the tool's `handle_..._error` settings."""
    text = handling(error) if callable(handling) else str(error) if handling is True else handling
    return error_message(text, call)
