"""The Claude Agent SDK: `guard(options, approvals)`."""

from __future__ import annotations

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING, Any

from resumegate.adapters import require
from resumegate.adapters.runs import guards_of, mark
from resumegate.engine.errors import Unsupported

with require("claude-agent-sdk", "0.2.205") as has:
    from claude_agent_sdk import HookMatcher

    from resumegate.adapters.claude_agent_sdk.calls import Tools
    from resumegate.adapters.claude_agent_sdk.sessions import Marker

    has(HookMatcher, "on_failure")

with require("mcp", "2.4.1") as has:
    # Its streams carry a call's context to the tool.
    from mcp.shared import memory

    from resumegate.adapters.claude_agent_sdk.relay import relay

    has(memory, "create_context_streams")

if TYPE_CHECKING:
    from resumegate import Approvals


def guard(options: Any, approvals: Approvals, tools: Collection[str] = (), **more: Any) -> None:
    """Guards the tools of every session that has these `ClaudeAgentOptions`, or a copy of them.

    A tool's name is without its `mcp__SERVER__`, unless two servers have it. See `GuardedTools`
    for the options.
    """
    guarded = Tools(approvals, tools, **more)
    if not isinstance(options.mcp_servers, Mapping):
        raise Unsupported("resumegate cannot guard MCP servers from a file: give them as a dict")
    options.mcp_servers = {
        name: relay(name, config, options)
        if config.get("type") != "sdk" and guarded.guards(name)
        else config
        for name, config in options.mcp_servers.items()
    }
    # A copy of the options often has other hooks or other servers, so both carry the guard.
    for config in options.mcp_servers.values():
        if config.get("type") == "sdk":
            mark(config["instance"], guarded)
    hooks = options.hooks or {}
    matchers = hooks.get("PreToolUse", ())
    others = [each for each in matchers if not any(map(guards_of, each.hooks))]
    earlier = (one for each in matchers for hook in each.hooks for one in guards_of(hook))
    mark(marker := Marker(), *earlier)
    mark(marker, guarded)
    options.hooks = {**hooks, "PreToolUse": [*others, HookMatcher(hooks=[marker])]}
