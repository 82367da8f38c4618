"""Agno: `guard(agent, approvals)`."""

from __future__ import annotations

from collections.abc import Collection
from typing import TYPE_CHECKING, Any

from resumegate.adapters import require
from resumegate.adapters.runs import mark

with require("agno", "3.1.10") as has:
    from agno.agent import Agent
    from agno.team import Team
    from agno.tools import FunctionCall, Toolkit

    has(FunctionCall, "execute", "aexecute")
    has(Toolkit, "get_functions", "get_async_functions")
    has(Agent, "run", "arun", "continue_run", "acontinue_run", "deep_copy")
    has(Team, "run", "arun", "continue_run", "acontinue_run", "deep_copy")

    from resumegate.adapters.agno.calls import Tools
    from resumegate.adapters.agno.running import functions_of, tool_names

if TYPE_CHECKING:
    from resumegate import Approvals


def guard(agent: Any, approvals: Approvals, tools: Collection[str] = (), **options: Any) -> None:
    """Guards the tools of an agent, or of a team and its members, beneath every hook and retry.
    Its own stay guarded for any agent that shares them. See `GuardedTools` for the options."""
    guarded = Tools(approvals, tools, **options)
    if (names := tool_names(agent)) is not None:
        guarded.expect(names)
    for thing in (agent, *functions_of(agent)):
        mark(thing, guarded)
