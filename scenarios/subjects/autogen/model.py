"""A scripted model for AutoGen. Its reply depends on the conversation alone, so a restored team
goes on as a real model that follows its instructions would."""

import json
from collections.abc import Sequence
from typing import Any

from autogen_core import FunctionCall
from autogen_core.models import (
    ChatCompletionClient,
    CreateResult,
    FunctionExecutionResultMessage,
    RequestUsage,
    UserMessage,
)

from resumebench.scenarios.subjects.plans import BEHIND_QUESTION

LAST_WORD = "ALL DONE"
ANSWER = "Answer: "
_FREE = RequestUsage(prompt_tokens=0, completion_tokens=0)


class ScriptedModel(ChatCompletionClient):  # type: ignore[misc]
    """Calls each step's tool in turn, and hands over to the user before one that needs approval."""

    def __init__(self, steps: Sequence[str]) -> None:
        self._steps = steps

    async def create(self, messages: Sequence[Any], **_: Any) -> Any:
        done = {
            result.name
            for message in messages
            if isinstance(message, FunctionExecutionResultMessage)
            for result in message.content
            if not result.is_error
        }
        step = next((step for step in self._steps if step not in done), None)
        if step is None:
            return CreateResult(finish_reason="stop", content=LAST_WORD, usage=_FREE, cached=False)
        last, arguments = messages[-1], {}
        if isinstance(last, UserMessage) and last.content.startswith(ANSWER):
            arguments = {"answer": json.loads(last.content.removeprefix(ANSWER))}
        elif step in BEHIND_QUESTION:
            step = "transfer_to_user"
        call = FunctionCall(f"call-{len(messages)}", json.dumps(arguments), step)
        return CreateResult(
            finish_reason="function_calls", content=[call], usage=_FREE, cached=False
        )

    def create_stream(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("the agent is not set to stream")

    async def close(self) -> None:
        """It holds nothing."""

    def actual_usage(self) -> Any:
        return _FREE

    def count_tokens(self, *_: Any, **__: Any) -> int:
        return 0

    @property
    def model_info(self) -> dict[str, Any]:
        lacks = dict.fromkeys(("vision", "json_output", "structured_output"), False)
        return {"function_calling": True, "family": "unknown", **lacks}

    total_usage = actual_usage
    remaining_tokens = count_tokens
    capabilities = model_info
