"""`OnceMiddleware`: tells the gate about an agent's tools, and joins its model calls."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Collection, Mapping
from typing import Annotated, Any

from langchain.agents.middleware.types import AgentMiddleware, PrivateStateAttr
from langchain_core.tools import BaseTool
from typing_extensions import NotRequired, TypedDict

from resumegate.engine.calls.options import NoEffect, predicate_of
from resumegate.langgraph.replay_safe import GUARDED, Guarded
from resumegate.langgraph.running.attempt import current_attempt
from resumegate.langgraph.tools.guarded_tool import guarded
from resumegate.langgraph.tools.messages import with_missing_results
from resumegate.langgraph.tools.options import Identity, ToolOptions
from resumegate.langgraph.tools.proposals import Proposal

Tools = Collection[str | BaseTool | Callable[..., Any]]


class OnceMiddleware(AgentMiddleware[Any, Any]):
    """Puts each call of every tool into `once`, in subagents too. Its place does not matter.

    All else in the agent then counts as replay-safe. A tool that asks a question runs again from
    its top, so it must ask before it acts.

    Args:
        tools: Tools that the agent must have. All are guarded, named here or not.
        read_only: The tools that have no effect of their own. They are not recorded.
        idempotent: The tools that send `resumegate.current_call().key` to a receiver which drops
            repeats.
        identity: By tool: a function of its validated arguments. Calls with equal values, other
            than None, are one effect on their thread.
        across_runs: The tools whose identity holds on all threads of the graph.
        no_effect: The classes of the errors that mean that nothing happened, or a function that
            says so of an error. The model is told of those, and any other stops the run in doubt.
        later: The tools that have an option here, and that only a subagent has or a middleware
            adds. Any other name that the agent lacks is taken for a mistake.
    """

    def __init__(
        self,
        tools: Tools = (),
        *,
        read_only: Tools = (),
        idempotent: Tools = (),
        identity: Mapping[str, Identity] | None = None,
        across_runs: Tools = (),
        no_effect: NoEffect = None,
        later: Tools = (),
    ) -> None:
        identity = dict(identity or {})
        named = _names_of(tools) | _names_of(idempotent) | identity.keys()
        if both := sorted(named & _names_of(read_only)):
            raise ValueError(
                f"{both[0]!r} is in read_only, and also among the tools with an effect"
            )
        if lacking := sorted(_names_of(across_runs) - identity.keys()):
            raise ValueError(f"{lacking[0]!r} is in across_runs, which needs an identity for it")
        self._options = ToolOptions(
            _names_of(read_only),
            _names_of(idempotent),
            identity,
            _names_of(across_runs),
            predicate_of(no_effect),
            named - _names_of(later),
        )
        mark = NotRequired[Annotated[bool, PrivateStateAttr, Guarded.by(self._options)]]
        self.state_schema = TypedDict("Guarded", {GUARDED: mark})  # type: ignore

    def wrap_tool_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        return handler(self._guarded(request))

    async def awrap_tool_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        return await handler(self._guarded(request))

    def wrap_model_call(self, request: Any, handler: Callable[[Any], Any]) -> Any:
        if attempt := current_attempt():
            run = attempt.run
            request = run.gate.store.block(with_missing_results(request, self._options, run))
        return handler(request)

    async def awrap_model_call(self, request: Any, handler: Callable[[Any], Awaitable[Any]]) -> Any:
        if attempt := current_attempt():
            request = await with_missing_results(request, self._options, attempt.run)
        return await handler(request)

    def _guarded(self, request: Any) -> Any:
        """In a gated run the `ToolNode` does the rest. In any other, `once` refuses the call."""
        if attempt := current_attempt():
            attempt.tools = self._options  # A hand-built graph has no other way to tell them.
        elif request.tool:
            proposal = Proposal(request.tool_call["id"])
            return request.override(tool=guarded(request, self._options, proposal, None))
        return request


def _names_of(tools: Any) -> frozenset[str]:
    if isinstance(tools, (str, bool, BaseTool)):
        raise TypeError("OnceMiddleware takes a list of tools, or of their names")
    return frozenset(
        tool if isinstance(tool, str) else getattr(tool, "name", None) or tool.__name__
        for tool in tools
    )
