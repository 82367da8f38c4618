"""Tool messages made from the gate's records."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.tools.base import _format_output
from langgraph.types import Command

from resumegate.engine.fingerprints import identity_key
from resumegate.langchain.options import NamedTools
from resumegate.langgraph.running.run import Run

_NO_RESULT = "This call has no result, because the conversation went on without it."
_UNKNOWN = "It is not known yet whether this call had its effect. Do not make it again."


def error_message(text: Any, call: Any) -> ToolMessage:
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def as_output(result: Any, call: Any, response_format: str = "content") -> Any:
    """An operator or a lookup gives what the tool's function would have returned."""
    artifact = None
    is_pair = isinstance(result, (list, tuple)) and len(result) == 2
    if is_pair and response_format == "content_and_artifact":
        result, artifact = result
    output = _format_output(result, artifact, call["id"], call["name"], "success")
    return _addressed(output, call["id"])


def _addressed(output: Any, call_id: str) -> Any:
    """A stored result may be an earlier call's. With its old id it would replace that message."""
    if isinstance(output, list):
        return [_addressed(part, call_id) for part in output]
    if isinstance(output, ToolMessage):
        return output.model_copy(update={"tool_call_id": call_id, "id": None})
    if isinstance(output, Command) and isinstance(output.update, dict):
        messages = output.update.get("messages")
        if isinstance(messages, list):
            # A hand-off carries the history too. The call's own result comes last.
            own = [at for at, message in enumerate(messages) if isinstance(message, ToolMessage)]
            messages = [
                _addressed(message, call_id) if [at] == own[-1:] else message
                for at, message in enumerate(messages)
            ]
            return replace(output, update={**output.update, "messages": messages})
    return output


async def with_missing_results(request: Any, named: NamedTools, run: Run) -> Any:
    """New input leaves calls without results. Models refuse that, or make the calls again."""
    messages, answered = [], set[str]()
    for message in reversed(request.messages):
        if isinstance(message, ToolMessage):
            answered.add(message.tool_call_id)
        elif isinstance(message, AIMessage):
            for call in reversed(message.tool_calls):
                if call["id"] not in answered:
                    messages.append(await _outcome(call, message, named, run))
            answered = set()
        messages.append(message)
    if len(messages) == len(request.messages):
        return request
    return request.override(messages=messages[::-1])


async def _outcome(call: Any, proposal: AIMessage, named: NamedTools, run: Run) -> ToolMessage:
    if call["name"] not in named.names:
        return error_message(_NO_RESULT, call)
    try:
        identity = named.options(call, call["args"], proposal).identity
    except Exception:  # The user's `identity` may well fail on arguments that never passed.
        return error_message(_NO_RESULT, call)
    tables, key = run.gate.tables, identity_key(run.thread_id, call["name"], identity)
    for receipt in await tables.receipts(run.thread_id, "key = ?", key):
        if receipt.has_result:
            output = as_output(run.gate.values.unpack(receipt.type, receipt.value), call)
            if isinstance(output, ToolMessage):
                return output
            return ToolMessage("Done.", name=call["name"], tool_call_id=call["id"])
        if receipt.may_have_happened:
            return error_message(_UNKNOWN, call)
    return error_message(_NO_RESULT, call)
