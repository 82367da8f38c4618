import asyncio
import copy
import inspect
import json
from dataclasses import dataclass
from typing import Any

from agno.agent import Agent
from agno.media import Image
from agno.models.base import Model
from agno.models.response import ModelResponse
from agno.tools import tool
from agno.tools.function import ToolResult

from resumegate.adapters.agno import guard

RICH = ToolResult(content="refunded", images=[Image(id="receipt", content=b"\xff")])


@dataclass
class Scripted(Model):
    id: str = "scripted"
    decide: Any = None

    def invoke(self, messages, **_):
        told = [m.content for m in messages if m.role == "tool"]
        told += [repr(image.content) for m in messages for image in m.images or ()]
        calls = [
            {
                "id": id,
                "type": "function",
                "function": {"name": name, "arguments": json.dumps(args)},
            }
            for id, name, args in self.decide(told)
        ]
        return ModelResponse(role="assistant", tool_calls=calls, content=None if calls else "done")

    async def ainvoke(self, messages, **_):
        return self.invoke(messages)

    def invoke_stream(self, messages, **_):
        yield self.invoke(messages)

    async def ainvoke_stream(self, messages, **_):
        yield self.invoke(messages)

    _parse_provider_response = _parse_provider_response_delta = invoke


def scripted(decide):
    return Scripted(decide=decide)


def retrying(function_call, arguments):
    try:
        return function_call(**arguments)
    except Exception:
        return function_call(**arguments)


class Rig:
    def __init__(self, case):
        self.case, self.is_async = case, inspect.iscoroutinefunction(case.tool)
        is_decorated = case.asks or self.is_async
        self.agent = Agent(
            model=scripted(case.decide),
            tools=[tool(requires_confirmation=case.asks)(case.tool) if is_decorated else case.tool],
            tool_hooks=None if self.is_async else [retrying],
        )
        for _ in range(2):  # as when each request makes its agent around the same tool
            case.guarding(guard, self.agent)

    async def start(self):
        self.parked = await self.agent.arun("Refund.")

    async def approve(self):
        parked = copy.deepcopy(self.parked)
        for asked in parked.active_requirements:
            asked.confirm()
        if self.case.streams:
            events = [event async for event in self.agent.acontinue_run(parked, stream=True)]
            failed = any(event.event == "RunError" for event in events)
        else:
            failed = (await asyncio.to_thread(self.agent.continue_run, parked)).status == "ERROR"
        if failed:
            raise RuntimeError("the run ended with an error")
