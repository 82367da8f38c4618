"""A chat model that replies from a script, on OpenAI's Chat Completions and Responses endpoints."""

import hashlib
import itertools
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from resumebench.scenarios.receiver.messages import Reply, Request

_Json = Mapping[str, Any]


@dataclass
class ScriptedModel:
    # For each turn, the replies that it gives in rotation: `content`, `tool_calls` and `when`.
    script: Sequence[Sequence[_Json]]
    asked_before: Callable[[str], int]  # how often this run has sent the same conversation
    unvaried: set[int] = field(default_factory=set)  # turns asked again, that have one reply
    was_asked: bool = False

    def serves(self, request: Request) -> bool:
        endings = ("/chat/completions", "/responses")
        return request.method == "POST" and request.path.endswith(endings)

    def reply(self, request: Request) -> Reply:
        asked, self.was_asked = request.fields(), True
        messages = asked.get("messages") or asked.get("input") or []
        if not isinstance(messages, list):
            messages = [{"role": "user", "content": messages}]
        position = sum(spoke for spoke, _ in itertools.groupby(map(_is_the_models, messages)))
        said = [asked.get("instructions"), messages]
        if (turn := self._turn(position, "\n".join(texts_in(said)))) is None:
            return Reply.error(f"--model has no reply for turn {position + 1}. Add one.", 400)
        again = self.asked_before(hashlib.sha256(json.dumps(said).encode()).hexdigest())
        if again and len(self.script[turn]) == 1:
            self.unvaried.add(turn)
        line = self.script[turn][again % len(self.script[turn])]
        # As from a real model, the ids are new when it is asked again.
        serial = f"{turn}_{position}_{again}"
        calls = {
            f"call_{serial}_{n}": {"name": call["name"], "arguments": json.dumps(call["args"])}
            for n, call in enumerate(line["tool_calls"])
        }
        text = line["content"] if isinstance(line["content"], str) else json.dumps(line["content"])
        form = _response if request.path.endswith("/responses") else _completion
        return form(asked, serial, text, calls)

    def _turn(self, position: int, conversation: str) -> int | None:
        """The first turn whose `when` occurs, or else the others in order. The last of those
        serves any further position, unless it calls a tool, which would never end."""
        cues = [replies[0]["when"] for replies in self.script]
        if cued := [turn for turn, cue in enumerate(cues) if cue and cue in conversation]:
            return cued[0]
        ordered = [turn for turn, cue in enumerate(cues) if not cue]
        if position < len(ordered):
            return ordered[position]
        return ordered[-1] if ordered and not self.script[ordered[-1]][0]["tool_calls"] else None


def _is_the_models(message: Any) -> bool:
    return isinstance(message, dict) and (
        message.get("role") == "assistant" or message.get("type") in ("function_call", "reasoning")
    )


def texts_in(value: Any) -> Iterable[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts_in(part)


def _completion(asked: _Json, serial: str, text: str, calls: Mapping[str, _Json]) -> Reply:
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


def _response(asked: _Json, serial: str, text: str, calls: Mapping[str, _Json]) -> Reply:
    part = {"type": "output_text", "text": text, "annotations": []}
    message = {"type": "message", "id": f"msg_{serial}", "role": "assistant", "content": [part]}
    items: list[_Json] = [message] if text or not calls else []
    items += [{"type": "function_call", "id": f"fc_{n}", "call_id": n, **calls[n]} for n in calls]
    response = {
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
        return Reply.of(response)
    events: list[tuple[str, _Json]] = [("created", {"response": {**response, "output": []}})]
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
    events.append(("completed", {"response": response}))
    return _stream(
        f"event: response.{name}\n"
        f"data: {json.dumps({'type': f'response.{name}', 'sequence_number': n, **event})}"
        for n, (name, event) in enumerate(events)
    )


def _stream(events: Iterable[str]) -> Reply:
    return Reply("".join(f"{event}\n\n" for event in events).encode(), 200, "text/event-stream")
