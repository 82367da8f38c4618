"""What the model is told of a call that has no result of its own."""

from __future__ import annotations

from typing import Any

from langchain_core.messages import AIMessage, ToolMessage

from resumegate.engine.fingerprints import identity_key
from resumegate.engine.values import Pruned
from resumegate.langgraph.running.run import Run
from resumegate.langgraph.tools.options import ToolOptions
from resumegate.langgraph.tools.outputs import Output
from resumegate.langgraph.tools.proposals import Proposal

REJECTED = "This call was rejected, and was not made."
_NO_RESULT = "This call has no result, because the conversation went on without it."
_UNKNOWN = "It is not known yet whether this call had its effect. Do not make it again."


def _message(text: Any, call: Any, status: str) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status=status)


def error_message(text: Any, call: Any) -> ToolMessage:
    return _message(text, call, "error")


async def with_missing_results(request: Any, tools: ToolOptions, run: Run) -> Any:
    """New input leaves calls without results. Models refuse that, or make the calls again."""
    messages, answered = [], set[str]()
    for message in reversed(request.messages):
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif isinstance(message, AIMessage):
            for call in reversed(message.tool_calls):
                if call["id"] not in answered:
                    messages.append(await _outcome(call, message, tools, run))
            answered = set()
        messages.append(message)
    if len(messages) == len(request.messages):
        return request
    return request.override(messages=messages[::-1])


async def _outcome(call: Any, message: AIMessage, tools: ToolOptions, run: Run) -> ToolMessage:
    name, args = call["name"], call["args"]
    if not tools.guards(name):
        return error_message(_NO_RESULT, call)
    try:
        place = Proposal(call["id"], message).place(call["id"], args)
        key = identity_key(run.thread_id, name, tools.of_call(name, args, args, place).identity)
    except Exception:  # The user's `identity` may well fail on arguments that never passed.
        return error_message(_NO_RESULT, call)
    for receipt in await run.gate.tables.receipts(run.thread_id, "key = ?", key):
        if receipt.has_result:
            stored = run.gate.values.unpack(receipt.type, receipt.value)
            output = None if isinstance(stored, Pruned) else Output.of(stored).addressed_to(call)
            return output if isinstance(output, ToolMessage) else _message("Done.", call, "success")
        if receipt.may_have_happened:
            return error_message(_UNKNOWN, call)
    return error_message(_NO_RESULT, call)
