"""`OnceMiddleware`: where the gate joins an agent's tool calls and model calls."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields
from typing import Annotated, Any

from langchain.agents.middleware.types import AgentMiddleware, PrivateStateAttr, ToolCallRequest
from langchain_core.tools import BaseTool
from typing_extensions import NotRequired, TypedDict

from resumegate.engine.calls.options import NoEffect, predicate_of
from resumegate.langchain.bypasses import refusing_bypasses
from resumegate.langchain.guarded_tool import guarded
from resumegate.langchain.messages import with_missing_results
from resumegate.langchain.options import Identity, NamedTools
from resumegate.langgraph.effects import current_attempt
from resumegate.langgraph.replay_safe import GUARDED


class OnceMiddleware(AgentMiddleware[Any, Any]):
    """Puts each call of the named tools into `once`. Its place in the list does not matter.

    Name every tool that has an effect: all else in the agent then counts as replay-safe. A named
    tool that asks a question runs again from its top, so it must ask before it acts.

    Args:
        idempotent: Those of them that send `resumegate.current_call().key` to a receiver which
            drops repeats.
        identity: By tool: a function of its validated arguments. Calls with equal values, other
            than None, are one effect on their thread.
        no_effect: The errors that mean that nothing happened. The model is told of those, and any
            other stops the run in doubt.
    """

    def __init__(
        self,
        tools: Collection[str | BaseTool],
        *,
        idempotent: Collection[str | BaseTool] = (),
        identity: Mapping[str, Identity] | None = None,
        no_effect: NoEffect = None,
    ) -> None:
        self._named = NamedTools(
            _names_of(tools), _names_of(idempotent), dict(identity or {}), predicate_of(no_effect)
        )
        # Channels that never hold a value, by which `gated` knows such an agent and its tools.
        marks = [GUARDED, *(f"{GUARDED}:{name}" for name in sorted(self._named.names))]
        unused = NotRequired[Annotated[bool, PrivateStateAttr]]
        self.state_schema = TypedDict("Guarded", dict.fromkeys(marks, unused))  # type: ignore

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        with self._watching():
            return handler(self._guarded(request))

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        with self._watching():
            return await handler(self._guarded(request))

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        if attempt := current_attempt():
            run = attempt.run
            request = run.gate.store.block(with_missing_results(request, self._named, run))
        return handler(request)

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        if attempt := current_attempt():
            request = await with_missing_results(request, self._named, attempt.run)
        return await handler(request)

    @contextmanager
    def _watching(self) -> Iterator[None]:
        if (attempt := current_attempt()) is None:
            yield
            return
        try:
            with refusing_bypasses(attempt, self._named.names):
                yield
        finally:
            # A model that reads a refusal as the tool's result would only ask again.
            attempt.halt = attempt.refusal or attempt.halt

    def _guarded(self, request: ToolCallRequest) -> ToolCallRequest:
        given = {field.name: getattr(request, field.name) for field in fields(ToolCallRequest)}
        return _GuardedRequest(**given, named=self._named)


@dataclass(kw_only=True)
class _GuardedRequest(ToolCallRequest):
    """The tool itself is wrapped, so that `once` is inside every other middleware's retries.

    `override` makes another of these, and so guards a tool that a later layer puts in.
    """

    named: NamedTools

    def __post_init__(self) -> None:
        if self.tool and self.tool.name in self.named.names:
            vars(self)["tool"] = guarded(self.tool, self.named, self.state["messages"])


def _names_of(tools: Any) -> frozenset[str]:
    if isinstance(tools, (str, bool, BaseTool)):
        raise TypeError("OnceMiddleware takes a list of tools, or of their names")
    return frozenset(
        tool if isinstance(tool, str) else getattr(tool, "name", None) or tool.__name__
        for tool in tools
    )
