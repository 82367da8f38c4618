"""Puts every `ToolNode` of a gated run under the gate, beneath all middleware.

That covers subagents, hand-built graphs, and tools that a middleware puts in. Outside gated runs a
`ToolNode` works as before.
"""

from __future__ import annotations

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from langgraph.prebuilt.tool_node import ToolNode

from resumegate.engine.errors import Unsupported
from resumegate.langgraph.internals import ATTEMPT
from resumegate.langgraph.running.attempt import Attempt
from resumegate.langgraph.tools.bypasses import refusing_bypasses
from resumegate.langgraph.tools.guarded_tool import guarded
from resumegate.langgraph.tools.proposals import Proposal, messages_in
from resumegate.langgraph.tools.reviews import offers_for

_WRAPPED = "_run_one", "_arun_one", "_execute_tool_sync", "_execute_tool_async"


@functools.cache
def take_over_tool_nodes() -> None:
    if missing := [name for name in _WRAPPED if not hasattr(ToolNode, name)]:
        raise Unsupported(
            f"this LangGraph's ToolNode has no {missing[0]}, which resumegate relies on: upgrade "
            "resumegate, or go back to the langgraph-prebuilt that worked"
        )
    stock = {name: getattr(ToolNode, name) for name in _WRAPPED}

    def run_one(node: Any, call: Any, input_type: Any, runtime: Any) -> Any:
        with _above_middleware(_attempt_in(runtime.config)):
            return stock["_run_one"](node, call, input_type, runtime)

    async def arun_one(node: Any, call: Any, input_type: Any, runtime: Any) -> Any:
        with _above_middleware(_attempt_in(runtime.config)):
            return await stock["_arun_one"](node, call, input_type, runtime)

    def execute(node: Any, request: Any, input_type: Any, config: Any) -> Any:
        if attempt := _attempt_in(config):
            request = attempt.run.gate.store.block(_guarding(attempt, node, request))
        return stock["_execute_tool_sync"](node, request, input_type, config)

    async def aexecute(node: Any, request: Any, input_type: Any, config: Any) -> Any:
        if attempt := _attempt_in(config):
            request = await _guarding(attempt, node, request)
        return await stock["_execute_tool_async"](node, request, input_type, config)

    for name, wrapper in zip(_WRAPPED, (run_one, arun_one, execute, aexecute), strict=True):
        setattr(ToolNode, name, functools.wraps(stock[name])(wrapper))


def _attempt_in(config: Any) -> Attempt | None:
    attempt: Attempt | None = config.get("configurable", {}).get(ATTEMPT)
    return attempt


@contextmanager
def _above_middleware(attempt: Attempt | None) -> Iterator[None]:
    if attempt is None:
        yield
        return
    try:
        with refusing_bypasses():
            yield
    finally:
        # A model that reads a refusal as the tool's result would only ask again.
        if attempt.tools:
            attempt.halt = attempt.refusal or attempt.halt


async def _guarding(attempt: Attempt, node: Any, request: Any) -> Any:
    if request.tool is None:
        return request
    call, messages = request.tool_call, messages_in(request.state, node._messages_key)
    # A middleware may have changed the call, and the runtime still has the model's id for it.
    proposal = Proposal.among(messages, getattr(request.runtime, "tool_call_id", call["id"]))
    offers = await offers_for(attempt.run, proposal, request.tool.name, call["args"])
    if attempt.tools is None and offers is None:
        return request
    return request.override(tool=guarded(request, attempt.tools, proposal, offers))
