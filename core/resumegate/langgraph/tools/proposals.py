"""A tool call among the messages: which message proposed it, and so which call it is."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from langchain_core.messages import AIMessage, ToolMessage

from resumegate.engine.fingerprints import key_of


@dataclass(frozen=True)
class Proposal:
    """Some models number their calls afresh in each message, and some give all the same id."""

    call_id: str | None
    message: AIMessage | None = None
    told: ToolMessage | None = None
    """The result that the call has already. A review leaves one for a call that it turns down."""

    @classmethod
    def among(cls, messages: Sequence[Any], call_id: str | None) -> Proposal:
        told = None
        for message in reversed(messages):
            if isinstance(message, ToolMessage) and message.tool_call_id == call_id:
                told = message
            elif isinstance(message, AIMessage) and call_id in _ids(message):
                return cls(call_id, message, told)
        return cls(call_id)

    @property
    def message_id(self) -> str | None:
        return self.message.id if self.message else None

    @property
    def shares_id(self) -> bool:
        return self.message is not None and _ids(self.message).count(self.call_id) > 1

    @property
    def link(self) -> str | None:
        """How a permit names this call, if the ids tell it from every other of its thread."""
        if self.message_id is None or self.shares_id:
            return None
        return key_of(self.message_id, self.call_id)

    def place(self, call_id: str | None, args: Any, task_ns: str = "") -> list[Any]:
        """Stored calls are found by this, so the formula can never change."""
        return [self.message_id or task_ns, call_id, *([args] if self.shares_id else [])]


def _ids(message: AIMessage) -> list[str | None]:
    return [call["id"] for call in message.tool_calls]


def messages_in(state: Any, key: str) -> Sequence[Any]:
    """A `ToolNode`'s state is a dict, an object, or the list of messages itself."""
    if isinstance(state, list):
        return state
    return (state.get(key) if isinstance(state, Mapping) else getattr(state, key, None)) or ()
