"""The gate for the tools of `langchain.agents.create_agent`."""

from __future__ import annotations

import copy
import json
from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from typing import Annotated, Any

from langchain.agents.middleware.types import AgentMiddleware, PrivateStateAttr
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.messages.tool import ToolOutputMixin
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphBubbleUp, GraphInterrupt
from pydantic import ValidationError
from typing_extensions import NotRequired, TypedDict

from resumegate.engine.calls import Terms
from resumegate.engine.errors import InDoubt, Refused
from resumegate.engine.failures import describe, is_lost_reply
from resumegate.langgraph.effects import (
    NoEffect,
    acall_once,
    call_once,
    current_attempt,
    error_classes,
    identity_key,
)
from resumegate.langgraph.replay_safe import GUARDED
from resumegate.langgraph.running.attempt import Attempt

__all__ = ["OnceMiddleware"]

_NO_RESULT = "This call has no result, because the conversation went on without it."
_UNKNOWN = "It is not known yet whether this call had its effect. Do not make it again."


class ToolInDoubt(InDoubt, GraphBubbleUp):
    """LangChain's retry and error layers let this kind through, and parallel tools run on."""


class OnceMiddleware(AgentMiddleware[Any, Any]):
    """Puts each call of the named tools into `once`. Its place in the list does not matter.

    Name every tool that has an effect: all else in the agent then counts as replay-safe.

    Args:
        idempotent: Those of them that send `resumegate.current_call().key` to a receiver which
            drops repeats.
        identity: By tool: a function of its arguments. Calls with equal values are one effect.
        no_effect: The errors that mean that nothing happened. The model is told of those, and any
            other stops the run in doubt.
    """

    def __init__(
        self,
        tools: Collection[str | BaseTool],
        *,
        idempotent: Collection[str | BaseTool] = (),
        identity: Mapping[str, Callable[[dict[str, Any]], Any]] | None = None,
        no_effect: NoEffect = None,
    ) -> None:
        self._names, self._idempotent = _names_of(tools), _names_of(idempotent)
        self._identity = dict(identity or {})
        self._no_effect = error_classes(no_effect)
        if not self._names:
            raise ValueError("OnceMiddleware needs the tools that have an effect")
        if strangers := sorted({*self._idempotent, *self._identity} - self._names):
            raise ValueError(f"{strangers[0]!r} has an option, but is not among the named tools")
        # Channels that never hold a value, by which `gated` knows such an agent and its tools.
        marks = [GUARDED, *(f"{GUARDED}:{name}" for name in self._names)]
        unused = NotRequired[Annotated[bool, PrivateStateAttr]]
        self.state_schema = TypedDict("Guarded", dict.fromkeys(marks, unused))  # type: ignore

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        with _halting_on_refusal():
            return handler(self._guarded(request))

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        with _halting_on_refusal():
            return await handler(self._guarded(request))

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        attempt = current_attempt()
        completing = attempt and self._completed(attempt, request)
        return handler(attempt.run.gate.store.block(completing) if completing else request)  # type: ignore[union-attr]

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        attempt = current_attempt()
        return await handler(await self._completed(attempt, request) if attempt else request)

    def _guarded(self, request: Any) -> Any:
        """The tool itself is wrapped, so that `once` is inside every other middleware's retries.

        So are the others, because a reviewer's edit may name another tool.
        """

        def guarded(tool: Any) -> Any:
            named = getattr(tool, "name", None) in self._names
            return _GuardedTool(self, tool, request.state).stand_in() if named else tool

        runtime = replace(request.runtime, tools=list(map(guarded, request.runtime.tools)))
        return replace(request, tool=guarded(request.tool), runtime=runtime)

    def terms(self, name: str, call_id: str, args: dict[str, Any], message_id: str | None) -> Terms:
        own = self._identity.get(name)
        return Terms(
            name in self._idempotent,
            ["own", own(args)] if own else [message_id, call_id],
            args,
            self._no_effect,
            lasting=own is not None,
            harmless=(GraphInterrupt,),  # It asks first, and runs again from its top.
            doubtful=(ValidationError,),  # LangChain would have the model mend its arguments.
        )

    async def _completed(self, attempt: Attempt, request: Any) -> Any:
        """New input leaves calls without results. Models refuse that, or make the calls again."""
        messages, answered, missing = [], set[str](), False
        for message in reversed(request.messages):
            if isinstance(message, ToolMessage):
                answered.add(message.tool_call_id)
            elif isinstance(message, AIMessage):
                for call in reversed(message.tool_calls):
                    if call["id"] not in answered:
                        messages.append(await self._outcome(attempt, call, message.id))
                        missing = True
                answered = set()
            messages.append(message)
        return request.override(messages=messages[::-1]) if missing else request

    async def _outcome(self, attempt: Attempt, call: Any, message_id: str | None) -> ToolMessage:
        tables, thread_id, name = attempt.run.gate.tables, attempt.run.thread_id, call["name"]
        if name in self._names:
            identity = self.terms(name, call["id"], call["args"], message_id).identity
            key = identity_key(thread_id, name, identity)
            for receipt in await tables.receipts(thread_id, "key = ?", key):
                if receipt.has_result:
                    result = _as_message(tables.unpack(receipt.type, receipt.value), call)
                    return result if isinstance(result, ToolMessage) else _as_message("Done.", call)
                if receipt.state == "open":
                    return _error_message(_UNKNOWN, call)
        return _error_message(_NO_RESULT, call)


class _GuardedTool:
    def __init__(self, middleware: OnceMiddleware, tool: BaseTool, state: Mapping[str, Any]):
        self._middleware, self._original, self._state = middleware, tool, state
        self._tool = tool
        if handling := tool.handle_tool_error:

            def handle(error: ToolException) -> Any:
                if is_lost_reply(error):
                    raise error
                if callable(handling):
                    return handling(error)
                return handling if isinstance(handling, str) else str(error)

            self._tool = tool.model_copy(update={"handle_tool_error": handle})

    def stand_in(self) -> BaseTool:
        tool = copy.copy(self._original)
        vars(tool).update(invoke=self.invoke, ainvoke=self.ainvoke)
        return tool

    def invoke(self, call: Any, config: Any = None) -> Any:
        if (terms := self._terms(call)) is None:
            return self._tool.invoke(call, config)
        try:
            with self._halting(terms):
                made = call_once(self._tool.name, lambda _: self._tool.invoke(call, config), terms)
        except Exception as error:
            return self._told(error, call, terms)
        return _as_message(made, call)

    async def ainvoke(self, call: Any, config: Any = None) -> Any:
        if (terms := self._terms(call)) is None:
            return await self._tool.ainvoke(call, config)
        name, ainvoke = self._tool.name, self._tool.ainvoke
        try:
            with self._halting(terms):
                made = await acall_once(name, lambda _: ainvoke(call, config), terms)
        except Exception as error:
            return self._told(error, call, terms)
        return _as_message(made, call)

    def _terms(self, call: Any) -> Terms | None:
        """None for arguments that the tool will refuse before it runs."""
        try:
            self._tool._parse_input(dict(call["args"]), call["id"])
        except ValidationError:
            return None
        shown = {key: value for key, value in call["args"].items() if key in self._tool.args}
        proposals = (m for m in reversed(self._state["messages"]) if isinstance(m, AIMessage))
        # Some models number their calls afresh in each message.
        return self._middleware.terms(self._tool.name, call["id"], shown, next(proposals).id)

    @contextmanager
    def _halting(self, terms: Terms) -> Iterator[None]:
        """A call that is left open stops the run, whatever a layer above makes of its error."""
        attempt = current_attempt()
        if attempt is None:
            yield
            return
        try:
            yield
        except Exception as error:
            key = identity_key(attempt.run.thread_id, self._tool.name, terms.identity)
            if isinstance(error, Refused) or not (status := attempt.run.calls.doubt(key)):
                raise
            if terms.idempotent:
                attempt.halt = error  # A retry under the same key may yet succeed.
                raise
            raise ToolInDoubt(
                f"thread {attempt.run.thread_id!r}: the tool {self._tool.name!r} (key {key}) "
                f"raised {describe(error)}, and may or may not have had its effect. Find out, then "
                "call retry, resolve or cancel",
                status,
            ) from error
        attempt.halt = None

    def _told(self, error: Exception, call: Any, terms: Terms) -> ToolMessage:
        attempt = current_attempt()
        if isinstance(error, terms.no_effect or ()) and not (attempt and attempt.halt):
            return _error_message(describe(error), call)
        if isinstance(error, InDoubt) and not isinstance(error, ToolInDoubt):
            error = ToolInDoubt(str(error), error.status)
        if attempt and isinstance(error, Refused):
            attempt.refusal = error
        raise error


@contextmanager
def _halting_on_refusal() -> Iterator[None]:
    """A model that reads a refusal as the tool's result would only ask again."""
    try:
        yield
    finally:
        if (attempt := current_attempt()) and attempt.refusal:
            attempt.halt = attempt.refusal


def _names_of(tools: Collection[str | BaseTool]) -> frozenset[str]:
    if isinstance(tools, (str, BaseTool)):
        raise TypeError("OnceMiddleware takes a list of tools, or of their names")
    return frozenset(
        tool if isinstance(tool, str) else getattr(tool, "name", None) or tool.__name__  # type: ignore[attr-defined]
        for tool in tools
    )


def _as_message(result: Any, call: Any) -> Any:
    """A stored result may be an earlier call's, and an operator or a lookup gives a plain one."""
    if isinstance(result, ToolMessage):
        same = result.tool_call_id == call["id"] and result.id is None
        return (
            result if same else result.model_copy(update={"tool_call_id": call["id"], "id": None})
        )
    parts = result if isinstance(result, list) and result else [result]
    if all(isinstance(part, ToolOutputMixin) for part in parts):
        return result
    text = (
        result if isinstance(result, str) else json.dumps(result, ensure_ascii=False, default=str)
    )
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"])


def _error_message(text: str, call: Any) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")
