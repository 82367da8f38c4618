"""Microsoft Agent Framework: `Agent(..., middleware=[OnceMiddleware(approvals, ["refund"])])`."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from resumegate.adapters import require
from resumegate.adapters.tools import WRAPPED, Call, GuardedTools, is_wrapped

with require("agent-framework-core", "1.26.0") as has:
    from agent_framework import Content, FunctionMiddleware, FunctionTool, MiddlewareFailure
    from agent_framework._tools import (
        _FunctionArgumentsChangedAfterApproval,
        _FunctionArgumentValidationError,
    )
    from agent_framework.exceptions import UserInputRequiredException

    has(FunctionMiddleware, "process")
    has(FunctionTool, "invoke", "parse_result")

if TYPE_CHECKING:
    from resumegate import Approvals

_MARK = "resumegate"
_SIGNALS = (
    UserInputRequiredException,
    _FunctionArgumentsChangedAfterApproval,
    _FunctionArgumentValidationError,
)


class OnceMiddleware(FunctionMiddleware):  # type: ignore[misc]
    """Guards the named tools, inside every other middleware. See `GuardedTools` for the options."""

    def __init__(self, approvals: Approvals, tools: Collection[str], **options: Any) -> None:
        self._tools = _Tools(approvals, tools, **options)
        self._names_are_right = False

    async def process(self, context: Any, call_next: Any) -> None:
        self._check_names(context)
        tool = context.function
        if tool.name in self._tools.names:
            approval = context.metadata.get("approval_response")
            proposed = approval.function_call.parse_arguments() if approval else context.arguments
            call = Call.proposed(tool.name, context.metadata["call_id"], dict(proposed or {}))
            # A later middleware could hide a timeout, so the guard goes around the tool itself.
            context.metadata[_MARK] = self._tools, call
            if not isinstance(tool.invoke, _Guarded):
                vars(tool)["invoke"] = _Guarded(tool.invoke)
        await call_next()

    def _check_names(self, context: Any) -> None:
        """A middleware first sees the agent's tools when one of them is about to run."""
        if not self._names_are_right:
            offered = [context.function, *(context.tools or ())]
            try:
                self._tools.expect({tool.name for tool in offered if hasattr(tool, "name")})
            except ValueError as error:
                raise MiddlewareFailure(str(error)) from error
            self._names_are_right = True


class _Guarded:
    def __init__(self, invoke: Any) -> None:
        self._invoke = invoke

    async def __call__(self, *, context: Any = None, **more: Any) -> Any:
        if context is None or _MARK not in context.metadata:
            return await self._invoke(context=context, **more)  # An agent without the gate.
        guarded, call = context.metadata[_MARK]
        return await guarded.acall(call, lambda: self._invoke(context=context, **more))


class _Tools(GuardedTools):
    def stored(self, result: Any) -> Any:
        return {WRAPPED: super().stored([c.to_dict() for c in FunctionTool.parse_result(result)])}

    def replayed(self, stored: Any, call: Call) -> Any:
        if is_wrapped(stored):
            return [Content.from_dict(content) for content in stored[WRAPPED]]
        return FunctionTool.parse_result(stored)

    def is_signal(self, error: Exception) -> bool:
        return isinstance(error, _SIGNALS)
