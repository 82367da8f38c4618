import asyncio
import contextlib
import functools
import json

from pydantic_ai import (
    Agent,
    ApprovalRequired,
    CallDeferred,
    DeferredToolRequests,
    FunctionToolset,
    ModelRetry,
    RunContext,
    Tool,
    ToolApproved,
    ToolDenied,
    WrapperToolset,
)
from pydantic_ai.capabilities import AbstractCapability, HandleDeferredToolCalls, NativeTool
from pydantic_ai.conversation_store import InMemoryConversationStore
from pydantic_ai.exceptions import ToolFailed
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
from pydantic_ai.native_tools import MCPServerTool

from resumegate import InDoubt
from resumegate.adapters.pydantic_ai import OnceCapability

SAVES = [(InMemoryConversationStore, "save")]
RICH = ToolReturn({"id": 7}, content=["receipt", BinaryImage(b"\xff", media_type="image/png")])
HAS_TIMEOUTS = True
SOURCES = "later", "nested", "asks itself"
YESES, NOES = [ToolApproved(), {"kind": "tool-approved"}], [ToolDenied("too much")]
TELL_THE_MODEL = ModelRetry("try again"), ToolFailed("it failed")


def edited(arguments):
    return ToolApproved(override_args=arguments)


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


class Retrying(WrapperToolset):
    async def call_tool(self, *args):
        try:
            return await super().call_tool(*args)
        except ModelRetry:
            return await super().call_tool(*args)


class Rig:
    def __init__(self, case):
        self.case = case
        model, more = scripted(case.decide), []
        tools = FunctionToolset(
            [Tool(case.tool, requires_approval=case.asks, timeout=case.timeout_s)]
        )
        if case.source == "later":
            plain = Retrying(FunctionToolset([case.tool]))
            made = plain.approval_required() if case.asks else plain
            tools = lambda ctx: made  # noqa: E731
        elif case.source == "nested":
            clerk = Agent(model, toolsets=[tools], capabilities=[Forgiving()])

            async def delegate() -> str:
                return (await clerk.run("Refund.")).output

            model, tools = scripted(case.delegating("delegate", {})), FunctionToolset([delegate])
        elif case.source == "asks itself":

            def refund(ctx: RunContext, cents: int):
                if not ctx.tool_call_approved:
                    raise ApprovalRequired
                return case.pay(cents)

            tools = FunctionToolset([refund])
        elif case.source == "mcp":
            from pydantic_ai.mcp import MCPToolset

            tools = Retrying(MCPToolset(case.url))
            tools = tools.approval_required() if case.asks else tools
        elif case.source == "hosted":
            more = [NativeTool(MCPServerTool(id="bank", url="http://127.0.0.1:1/mcp"))]
        self.agent = Agent(
            model,
            output_type=[str, DeferredToolRequests],
            toolsets=[tools],
            capabilities=[case.guarding(OnceCapability), Forgiving(), *more],
        )

    async def open(self): ...
    async def close(self): ...

    async def start(self, **more):
        return await self.run(user_prompt="Refund.", **more)

    async def resume(self, yes, edit):
        said = ToolApproved(override_args=edit) if yes else False
        asked = self.parked.output
        results = asked.build_results(approvals={c.tool_call_id: said for c in asked.approvals})
        return await self.run(
            message_history=self.parked.all_messages(), deferred_tool_results=results
        )

    async def run(self, **request):
        if self.case.streams:
            async with self.agent.run_stream_events(**request) as events:
                result = [event async for event in events][-1].result
        else:
            result = await self.agent.run(**request)
        if isinstance(result.output, str):
            return []
        self.parked = result
        return [call.tool_call_id for call in (*result.output.approvals, *result.output.calls)]


async def test_a_stream_hands_over_no_question_that_the_gate_does_not_know(streams, Case):
    from case import approvals

    case = Case(streams)
    async with approvals.turn(case.run), (await case.open()).agent.run_stream("Refund.") as stream:
        [asked] = (await stream.get_output()).approvals
        assert list(case.pending()) == [asked.tool_call_id]


async def test_a_call_that_a_handler_approves_on_the_spot_needs_no_answer(streams, Case):
    case = Case(streams, TimeoutError("no reply"))
    policy = HandleDeferredToolCalls(lambda ctx, asked: asked.build_results(approve_all=True))
    [error] = await asyncio.gather(
        (await case.open()).start(capabilities=[policy]), return_exceptions=True
    )
    assert (type(error).__name__, case.paid) == ("InDoubt", [250]), repr(error)


async def test_a_call_that_hands_its_work_on_is_not_made_again(streams, Case):
    case = Case(streams, CallDeferred({"job": 7}), asks=False, identity={"refund": lambda _: 1})
    for _ in range(2):
        await case.start()
        assert list(case.rig.parked.output.metadata.values()) == [{"job": 7}]
    assert case.paid == [250] and case.questions[0] in case.pending()


async def test_code_that_drives_the_run_itself_gets_an_ordinary_error(streams, Case):
    case, caught = Case(streams, TimeoutError("no reply"), asks=False), []
    with contextlib.suppress(InDoubt):
        async with (await case.open()).agent.iter("Refund.") as run:
            try:
                async for _ in run:
                    pass
            except BaseException as error:
                caught.append(type(error))
                raise
    assert caught == [InDoubt]


async def test_of_two_capabilities_the_one_that_names_a_tool_has_its_options(streams, Case):
    from case import approvals

    case = Case(streams, TimeoutError("no reply"), asks=False)
    other = OnceCapability(approvals, idempotent=["refund"])
    rig = await case.open()
    rig.start = functools.partial(rig.start, capabilities=[other])
    await case.fails(TimeoutError)
    assert case.paid == [250]
