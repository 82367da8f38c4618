"""Google's ADK: `App(..., plugins=[OncePlugin(approvals, ["refund"])])`."""

from __future__ import annotations

from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING, Any

from resumegate.adapters import require
from resumegate.adapters.tools import WRAPPED, Call, GuardedTools, is_plain, is_wrapped

with require("google-adk", "2.17.1") as has:
    from google.adk.agents.readonly_context import ReadonlyContext
    from google.adk.events import EventActions
    from google.adk.plugins import BasePlugin
    from google.adk.tools import BaseTool
    from google.adk.tools.tool_confirmation import ToolConfirmation  # noqa: F401
    from pydantic_core import to_jsonable_python

    has(BasePlugin, "before_run_callback", "before_tool_callback")
    has(BaseTool, "run_async")

if TYPE_CHECKING:
    from resumegate import Approvals


class OncePlugin(BasePlugin):  # type: ignore[misc]
    """Guards the named tools of all the app's agents. See `GuardedTools` for the options.

    `workflow` is the app's root, if that is a `Workflow`. ADK shows a plugin only agents.
    """

    def __init__(
        self, approvals: Approvals, tools: Collection[str], workflow: Any = None, **options: Any
    ) -> None:
        self._workflow = workflow
        self._tools = _Tools(approvals, tools, **options)
        self._names_are_right = False
        super().__init__(name=f"resumegate:{','.join(sorted(self._tools.names))}")

    async def before_run_callback(self, *, invocation_context: Any) -> None:
        if not self._names_are_right:
            context, agent = ReadonlyContext(invocation_context), invocation_context.agent
            if (root := self._workflow or getattr(agent, "root_agent", agent)) is None:
                raise ValueError("to check the tools' names, OncePlugin needs workflow=<the root>")
            self._tools.expect(await _tool_names(root, context, set()))
            self._names_are_right = True

    async def before_tool_callback(self, *, tool: Any, tool_args: Any, tool_context: Any) -> None:
        """This fires at parking and at a rejection too, and other callbacks follow it. So it only
        marks the call, and the guard goes around the tool itself."""
        if tool.name in self._tools.names:
            call = Call.proposed(tool.name, tool_context.function_call_id, tool_args)
            tool_context._resumegate = self._tools, call
            if not isinstance(tool.run_async, _Guarded):
                vars(tool)["run_async"] = _Guarded(tool.run_async)


class _Asked(Exception):
    """The tool asked for a confirmation or a login, and will be called again under the same id."""

    def __init__(self, result: Any) -> None:
        self.result = result


class _Guarded:
    def __init__(self, run: Any) -> None:
        self._run = run

    async def __call__(self, *, args: dict[str, Any], tool_context: Any) -> Any:
        if (mark := getattr(tool_context, "_resumegate", None)) is None:
            return await self._run(args=args, tool_context=tool_context)  # An app without the gate.
        (guarded, call), actions = mark, tool_context.actions

        async def make() -> Any:
            result = await self._run(args=args, tool_context=tool_context)
            if actions.requested_tool_confirmations or actions.requested_auth_configs:
                raise _Asked(result)
            return result, actions

        try:
            result, taken = await guarded.acall(call, make)
        except _Asked as asked:
            return asked.result
        if taken is not actions:
            _take_again(taken, tool_context)
        return result


def _take_again(taken: Any, tool_context: Any) -> None:
    for name in taken.model_fields_set - {"state_delta"}:
        setattr(tool_context.actions, name, getattr(taken, name))
    tool_context.state.update(taken.state_delta)


class _Tools(GuardedTools):
    """A result comes with the tool's actions: what it wrote to the state, a transfer, and so on."""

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
        return isinstance(error, _Asked)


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
