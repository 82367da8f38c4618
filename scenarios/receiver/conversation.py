"""What a request to a model says has happened so far, whichever format it has."""

import itertools
import json
import re
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

_Json = Mapping[str, Any]

_ERROR = re.compile(r"error|exception|fail|time[d ]*out|traceback|try again", re.IGNORECASE)
_NO_ERROR = re.compile(
    r"""\w*(?:error|exception|fail)\w*\W?\s*[:=]\s*(?:(?:null|none|false|0)\b|\[]|{}|""|'')""",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Result:
    """What a tool gave back."""

    call_id: str
    is_error: bool


class Conversation:
    def __init__(self, asked: _Json) -> None:
        messages = asked.get("messages") or asked.get("input") or []
        if not isinstance(messages, list):
            messages = [{"role": "user", "content": messages}]
        self.messages: list[_Json] = [one for one in messages if isinstance(one, dict)]
        self.instructions = asked.get("instructions") or asked.get("system")
        # With this, the messages are only those that follow that reply.
        self.follows = str(asked.get("previous_response_id") or "")

    def turns(self) -> list[dict[str, _Json]]:
        """For each time that the model has spoken, the calls that it made, by id."""
        return [
            dict(call for message in messages for call in _calls_in(message))
            for spoke, messages in itertools.groupby(self.messages, _is_the_models)
            if spoke
        ]

    def new_results(self) -> list[Result]:
        """Those that the model has not yet spoken about."""
        new = itertools.takewhile(lambda one: not _is_the_models(one), reversed(self.messages))
        return [result for message in reversed(list(new)) for result in _results_in(message)]


def texts_in(value: Any) -> Iterable[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for part in value.values() if isinstance(value, dict) else value:
            yield from texts_in(part)


def reads_as_error(content: Any) -> bool:
    return any(_ERROR.search(_NO_ERROR.sub("", text)) for text in texts_in(content))


def _is_the_models(message: _Json) -> bool:
    spoken = ("function_call", "reasoning", "item_reference")
    return message.get("role") == "assistant" or message.get("type") in spoken


def _parts(message: _Json) -> list[Any]:
    lists = (message.get(name) for name in ("tool_calls", "content"))
    return [message, *(part for parts in lists if isinstance(parts, list) for part in parts)]


def _calls_in(message: _Json) -> Iterator[tuple[str, _Json]]:
    for part in _parts(message):
        match part:
            case {"id": str(id_), "function": {"name": name, "arguments": str(arguments)}} | {
                "call_id": str(id_),
                "name": name,
                "arguments": str(arguments),
            }:
                yield id_, {"name": name, "arguments": arguments}
            case {"type": "tool_use", "id": str(id_), "name": name, "input": given}:
                yield id_, {"name": name, "arguments": json.dumps(given)}


def _results_in(message: _Json) -> Iterator[Result]:
    for part in _parts(message):
        match part:
            case (
                {"role": "tool", "tool_call_id": id_}
                | {"type": "function_call_output", "call_id": id_}
                | {"type": "tool_result", "tool_use_id": id_}
            ):
                content = part.get("content") or part.get("output")
                yield Result(str(id_), bool(part.get("is_error")) or reads_as_error(content))
