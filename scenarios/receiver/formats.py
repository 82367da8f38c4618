"""A model's reply as OpenAI's Chat Completions and Responses and Anthropic's Messages send it.

Each takes the request's fields, a serial for its ids, the text, and the calls by id.
"""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from resumebench.scenarios.receiver.messages import Reply, Request

_Json = Mapping[str, Any]
Format = Callable[[_Json, str, str, Mapping[str, _Json]], Reply]


def format_for(request: Request) -> Format | None:
    if request.method != "POST":
        return None
    if request.path.endswith("/chat/completions"):
        return completion
    if request.path.endswith("/responses"):
        return response
    # Many APIs that are no model have a /messages too.
    if request.path.endswith("/messages") and "anthropic-version" in request.headers:
        return anthropic_message
    return None


def completion(asked: _Json, serial: str, text: str, calls: Mapping[str, _Json]) -> Reply:
    message: dict[str, Any] = {"role": "assistant", "content": text if text or not calls else None}
    if calls:
        message["tool_calls"] = [
            {"index": n, "id": name, "type": "function", "function": call}
            for n, (name, call) in enumerate(calls.items())
        ]
    head = {"id": f"chatcmpl-{serial}", "created": 0, "model": asked.get("model", "")}
    ending = {"index": 0, "finish_reason": "tool_calls" if calls else "stop"}
    if not asked.get("stream"):
        usage = dict.fromkeys(("prompt_tokens", "completion_tokens", "total_tokens"), 0)
        choices = [{**ending, "message": message}]
        return Reply.of({**head, "object": "chat.completion", "choices": choices, "usage": usage})
    parts: list[_Json] = [{"index": 0, "delta": message}, {**ending, "delta": {}}]
    chunks = [{**head, "object": "chat.completion.chunk", "choices": [part]} for part in parts]
    return _stream([*(f"data: {json.dumps(chunk)}" for chunk in chunks), "data: [DONE]"])


def response(asked: _Json, serial: str, text: str, calls: Mapping[str, _Json]) -> Reply:
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": [part]}
    items: list[_Json] = [message] if text or not calls else []
    items += [{"type": "function_call", "id": f"fc_{n}", "call_id": n, **calls[n]} for n in calls]
    whole = {
        "id": f"resp_{serial}",
        "object": "response",
        "created_at": 0,
        "model": asked.get("model", ""),
        "status": "completed",
        "output": [{**item, "status": "completed"} for item in items],
        "parallel_tool_calls": True,
        "tool_choice": "auto",
        "tools": [],
    }
    if not asked.get("stream"):
        return Reply.of(whole)
    events: list[tuple[str, _Json]] = [("created", {"response": {**whole, "output": []}})]
    for index, item in enumerate(items):
        at = {"output_index": index, "item_id": item["id"], "content_index": 0}
        empty: _Json = {"content": []} if item is message else {"arguments": ""}
        events.append(("output_item.added", {**at, "item": {**item, **empty}}))
        if item is message:
            events.append(("content_part.added", {**at, "part": {**part, "text": ""}}))
            events.append(("output_text.delta", {**at, "delta": text, "logprobs": []}))
        else:
            events.append(("function_call_arguments.delta", {**at, "delta": item["arguments"]}))
        events.append(("output_item.done", {**at, "item": item}))
    events.append(("completed", {"response": whole}))
    return _stream(
        f"event: response.{name}\n"
        f"data: {json.dumps({'type': f'response.{name}', 'sequence_number': n, **event})}"
        for n, (name, event) in enumerate(events)
    )


def anthropic_message(asked: _Json, serial: str, text: str, calls: Mapping[str, _Json]) -> Reply:
    blocks: list[_Json] = [{"type": "text", "text": text}] if text or not calls else []
    blocks += [
        {"type": "tool_use", "id": n, "name": call["name"], "input": json.loads(call["arguments"])}
        for n, call in calls.items()
    ]
    ending = {"stop_reason": "tool_use" if calls else "end_turn", "stop_sequence": None}
    usage = {"input_tokens": 0, "output_tokens": 0}
    head = {"id": f"msg_{serial}", "type": "message", "role": "assistant", "usage": usage}
    head["model"] = asked.get("model", "")
    if not asked.get("stream"):
        return Reply.of({**head, **ending, "content": blocks})
    begun = {**head, **dict.fromkeys(ending), "content": []}
    events: list[tuple[str, _Json]] = [("message_start", {"message": begun})]
    for index, block in enumerate(blocks):
        if block["type"] == "text":
            empty, delta = {**block, "text": ""}, {"type": "text_delta", "text": text}
        else:
            empty = {**block, "input": {}}
            delta = {"type": "input_json_delta", "partial_json": json.dumps(block["input"])}
        events.append(("content_block_start", {"index": index, "content_block": empty}))
        events.append(("content_block_delta", {"index": index, "delta": delta}))
        events.append(("content_block_stop", {"index": index}))
    events += [("message_delta", {"delta": ending, "usage": usage}), ("message_stop", {})]
    return _stream(
        f"event: {name}\ndata: {json.dumps({'type': name, **event})}" for name, event in events
    )


def _stream(events: Iterable[str]) -> Reply:
    return Reply("".join(f"{event}\n\n" for event in events).encode(), 200, "text/event-stream")
