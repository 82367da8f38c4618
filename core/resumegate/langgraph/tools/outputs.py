"""All that a tool's call hands to its graph, so that a replay can hand over the same."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.tools.base import _format_output
from langgraph.errors import ParentCommand
from langgraph.types import Command

from resumegate.langgraph.internals import CONFIG_KEY_SEND, patch_configurable

_WHOLE = "resumegate:output"


@dataclass
class Output:
    value: Any = None
    is_raised: bool = False
    """The value is the `Command` by which a subagent has handed over to a graph above it."""
    writes: list[Any] = field(default_factory=list)
    """What it wrote straight to the state, as the file tools of Deep Agents do."""
    config: Any = None

    @classmethod
    def watching(cls, config: Any) -> Output:
        """An empty one. A tool that is given its `config` has its writes noted."""
        output = cls(config=config)
        if send := (config or {}).get("configurable", {}).get(CONFIG_KEY_SEND):
            writes = output.writes

            def noting(more: Any) -> None:
                writes.extend(more)
                send(more)

            output.config = patch_configurable(config, {CONFIG_KEY_SEND: noting})
        return output

    def stored(self) -> Any:
        is_more = self.is_raised or self.writes
        return {_WHOLE: [self.value, self.is_raised, self.writes]} if is_more else self.value

    @classmethod
    def of(cls, stored: Any) -> Output:
        is_whole = isinstance(stored, dict) and _WHOLE in stored
        return cls(*stored[_WHOLE]) if is_whole else cls(stored)

    def give(self) -> Any:
        if self.is_raised:
            raise ParentCommand(self.value)
        return self.value

    def replay(self, call: Any, tool: Any, config: Any) -> Any:
        if self.writes:
            config["configurable"][CONFIG_KEY_SEND]([tuple(write) for write in self.writes])
        return self.give() if self.is_raised else self.addressed_to(call, tool.response_format)

    def addressed_to(self, call: Any, response_format: str = "content") -> Any:
        """An operator or a lookup gives what the tool's function would have returned."""
        result, artifact = self.value, None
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
