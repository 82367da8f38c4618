import json

from pydantic_ai import Agent, DeferredToolRequests, ModelRetry, Tool
from pydantic_ai.capabilities import AbstractCapability
from pydantic_ai.messages import (
    BinaryImage,
    ModelResponse,
    RetryPromptPart,
    TextPart,
    ToolCallPart,
    ToolReturn,
    ToolReturnPart,
)
from pydantic_ai.models.function import DeltaToolCall, FunctionModel

from resumegate.adapters.pydantic_ai import OnceCapability

RICH = ToolReturn({"id": 7}, content=["receipt", BinaryImage(b"\xff", media_type="image/png")])
HAS_TIMEOUTS = True


def scripted(decide):
    def calls(messages):
        parts = [part for message in messages[2:] for part in message.parts]
        return decide([text_of(part) for part in parts if not isinstance(part, ToolCallPart)])

    def text_of(part):
        if isinstance(part, ToolReturnPart):
            return part.model_response_str()
        return "invalid" if isinstance(part, RetryPromptPart) else repr(part.content)

    def reply(messages, info):
        parts = [ToolCallPart(name, args, id) for id, name, args in calls(messages)]
        return ModelResponse(parts or [TextPart("done")])

    async def stream(messages, info):
        made = enumerate(calls(messages))
        yield {
            n: DeltaToolCall(name, json.dumps(args), tool_call_id=id)
            for n, (id, name, args) in made
        } or "done"

    return FunctionModel(reply, stream_function=stream)


class Forgiving(AbstractCapability):
    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        try:
            return await handler(args)
        except ModelRetry:
            return await handler(args)

    async def on_tool_execute_error(self, ctx, *, error, **_):
        raise ModelRetry(str(error))


class Rig:
    def __init__(self, case):
        self.case = case
        self.agent = Agent(
            scripted(case.decide),
            output_type=[str, DeferredToolRequests],
            tools=[Tool(case.tool, requires_approval=case.asks, timeout=case.timeout_s)],
            capabilities=[case.guarding(OnceCapability), Forgiving()],
        )

    async def start(self):
        self.parked = (await self.agent.run("Refund.")).conversation

    async def approve(self):
        results = self.parked.deferred_tool_requests.build_results(approve_all=True)
        request = {"message_history": self.parked.messages, "deferred_tool_results": results}
        if not self.case.streams:
            return await self.agent.run(**request)
        async with self.agent.run_stream_events(**request) as events:
            return [event async for event in events]
