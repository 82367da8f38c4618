"""The messages and the state that an AG-UI front end builds from events, and sends back."""

import contextlib
import copy
from collections.abc import Mapping
from typing import Any

from resumebench.scenarios.service.clients.json_patch import patched

_Json = dict[str, Any]


class Transcript:
    """It follows the reducer of AG-UI's own client. An event that does not fit changes nothing."""

    def __init__(self, sent: Mapping[str, Any]) -> None:
        self._messages: list[_Json] = copy.deepcopy(sent["messages"])
        self._state = sent["state"]
        self._chunked = ""  # a chunk without an id goes on with the one before it

    def to_send(self) -> _Json:
        """An activity is only for the screen."""
        messages = [message for message in self._messages if message.get("role") != "activity"]
        return {"messages": messages, "state": self._state}

    def arguments_of(self, call_id: Any) -> Any:
        return next((c["function"].get("arguments") for _, c in self._calls(call_id)), None)

    def take(self, event: _Json) -> None:
        with contextlib.suppress(KeyError, TypeError, ValueError, AttributeError):
            self._take(str(event.get("type")), event)

    def _take(self, kind: str, event: _Json) -> None:
        match kind:
            case "STATE_SNAPSHOT":
                self._state = event["snapshot"]
            case "STATE_DELTA":
                self._state = patched(self._state, event["delta"])
            case "MESSAGES_SNAPSHOT":
                self._take_snapshot([{**message} for message in event["messages"]])
            case "RUN_STARTED":
                echoed = event["input"]["messages"]
                self._messages += [one for one in echoed if not self._message(one["id"])]
            case "TOOL_CALL_RESULT":
                self._add_result(event)
            case "REASONING_ENCRYPTED_VALUE":
                calls = (call for _, call in self._calls(event["entityId"]))
                owner = next(calls, None) if event["subtype"] == "tool-call" else None
                if owner := owner or self._message(event["entityId"]):
                    owner["encryptedValue"] = event["encryptedValue"]
            case _ if kind.startswith("TOOL_CALL_"):
                call = self._call_for(self._id_in(event, "toolCallId"), event)
                call["function"]["arguments"] += event.get("delta") or ""
                _merge_metadata(call, event)
            case _ if kind.startswith(("TEXT_MESSAGE_", "REASONING_MESSAGE_")):
                role = (event.get("role") or "assistant") if "TEXT" in kind else "reasoning"
                message = self._message_for(self._id_in(event, "messageId"), role)
                message["content"] = (message.get("content") or "") + (event.get("delta") or "")
                _merge_metadata(message, event)

    def _id_in(self, event: _Json, name: str) -> str:
        self._chunked = event.get(name) or self._chunked
        return self._chunked

    def _message(self, id_: str) -> _Json | None:
        return next((message for message in self._messages if message.get("id") == id_), None)

    def _message_for(self, id_: str, role: str) -> _Json:
        if not (message := self._message(id_)):
            self._messages.append(message := {"id": id_, "role": role})
        return message

    def _calls(self, id_: Any) -> list[tuple[int, _Json]]:
        """Each with the place of its message."""
        return [
            (place, call)
            for place, message in enumerate(self._messages)
            if isinstance(calls := message.get("toolCalls"), list)
            for call in calls
            if isinstance(call, dict) and isinstance(call.get("function"), dict)
            if call.get("id") == id_
        ]

    def _call_for(self, id_: str, event: _Json) -> _Json:
        """A resumed run may announce a call again."""
        if known := self._calls(id_):
            return known[0][1]
        function = {"name": event["toolCallName"], "arguments": ""}
        parent = self._message_for(event.get("parentMessageId") or id_, "assistant")
        if parent["role"] != "assistant":
            parent = self._message_for(id_, "assistant")
        call = {"id": id_, "type": "function", "function": function}
        parent["toolCalls"] = [*(parent.get("toolCalls") or ()), call]
        return call

    def _add_result(self, event: _Json) -> None:
        """Models want it right behind its call, even if the agent has spoken since."""
        result = {"id": event["messageId"], "role": "tool", "toolCallId": event["toolCallId"]}
        result["content"] = event["content"]
        _merge_metadata(result, event)
        place = next((n + 1 for n, _ in self._calls(event["toolCallId"])), len(self._messages))
        while place < len(self._messages) and self._messages[place].get("role") == "tool":
            place += 1
        self._messages.insert(place, result)

    def _take_snapshot(self, snapshot: list[_Json]) -> None:
        """Many agents leave reasoning out of a snapshot, and the front end then keeps its own."""
        by_id = {message["id"]: message for message in snapshot}
        keeps_reasoning = all(message.get("role") != "reasoning" for message in snapshot)
        kept = [
            by_id.get(old.get("id"), old)
            for old in self._messages
            if old.get("id") in by_id or (keeps_reasoning and old.get("role") == "reasoning")
        ]
        known = {message.get("id") for message in kept}
        self._messages = kept + [message for message in snapshot if message["id"] not in known]


def _merge_metadata(target: _Json, event: _Json) -> None:
    if event.get("metadata"):
        target["metadata"] = {**(target.get("metadata") or {}), **event["metadata"]}
