import asyncio
import contextlib
import functools
import json
from types import SimpleNamespace

from agents import (
    Agent,
    ApplyPatchTool,
    Computer,
    ComputerTool,
    CustomTool,
    FunctionTool,
    HostedMCPTool,
    LocalShellTool,
    ModelBehaviorError,
    Runner,
    RunState,
    ShellCommandOutput,
    ShellResult,
    ShellTool,
    SQLiteSession,
    ToolOutputImage,
    function_tool,
)
from agents.mcp import MCPServerStreamableHttp
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call
from openai.types.responses import ResponseOutputItem
from pydantic import TypeAdapter

from resumegate import InDoubt, NotPermitted
from resumegate.adapters.openai_agents import guard

SAVES = [(RunState, "to_string")]
RICH = [ToolOutputImage(image_url="data:image/png;base64,/w==")]
HAS_TIMEOUTS = True
SOURCES = "later", "handoff", "subagent", "asking subagent", "nested"
YESES = NOES = ()
TELL_THE_MODEL = (ModelBehaviorError("try again"),)


def scripted(decide):
    def reply(request):
        told = [str(i["output"]) for i in request.input if i.get("type") == "function_call_output"]
        told = [text for text in told if not text.startswith('{"assistant"')]  # of a handoff
        calls = [function_call(name, args, call_id=id) for id, name, args in decide(told)]
        return calls or [assistant_message("done")]

    return ScriptedModel([ModelStep.respond(reply)] * 20)


class Rig:
    """The SDK shows a tool's errors and timeouts to the model unless told otherwise."""

    def __init__(self, case):
        self.case, self.server = case, None
        tool = function_tool(case.tool, needs_approval=case.asks, timeout=case.timeout_s)
        clerk = Agent(name="clerk", model=scripted(case.decide), tools=[tool])

        def desk(name, arguments, **more):
            return Agent(name="desk", model=scripted(case.delegating(name, arguments)), **more)

        @function_tool
        async def delegate() -> str:
            return (await Runner.run(clerk, "Refund.")).final_output

        agent = clerk
        if case.source == "handoff":
            agent = desk("transfer_to_clerk", {}, handoffs=[clerk])
        elif case.source.endswith("subagent"):
            as_tool = clerk.as_tool("clerk", "Refunds.", failure_error_function=None)
            agent = desk(
                "clerk",
                {"input": "Refund."},
                tools=[as_tool if case.asks else clerk.as_tool("clerk", "Refunds.")],
            )
        elif case.source == "nested":
            agent = desk("delegate", {}, tools=[delegate])
        elif case.source == "mcp":
            self.server = MCPServerStreamableHttp(
                {"url": case.url, "timeout": 60},
                client_session_timeout_seconds=60,
                require_approval="always" if case.asks else "never",
                max_retry_attempts=2,
                retry_backoff_seconds_base=0,
            )
            agent = clerk.clone(tools=[], mcp_servers=[self.server])
        elif case.source == "hosted":
            hosted = {"type": "mcp", "server_label": "bank", "server_url": "http://127.0.0.1:1"}
            clerk.tools.append(HostedMCPTool(hosted))
        elif case.source == "later":
            agent = clerk.clone(tools=[])
        for _ in range(2):  # as when each request makes its agent around the same tool
            case.guarding(guard, agent)
        self.agent = agent.clone(tools=[tool]) if case.source == "later" else agent

    async def open(self):
        if self.server:
            await self.server.connect()

    async def close(self):
        if self.server:
            await self.server.cleanup()

    async def start(self, **more):
        return await self.run("Refund.", **more)

    async def resume(self, yes, edit, **more):
        text = json.dumps(self.parked)
        if edit:
            text = text.replace(
                *(
                    json.dumps(json.dumps(each, separators=(",", ":")))
                    for each in ({"cents": 250}, edit)
                )
            )
            assert text != json.dumps(self.parked)
        state = await RunState.from_string(self.agent, text)
        for asked in state.get_interruptions():
            (state.approve if yes else state.reject)(asked, **more)
        return await self.run(state)

    async def run(self, given, **more):
        if self.case.streams:
            result = Runner.run_streamed(self.agent, given, **more)
            async for _ in result.stream_events():
                pass
        else:
            result = await Runner.run(self.agent, given, **more)
        if result.interruptions:
            self.parked = result.to_state().to_json()
        return [asked.call_id for asked in result.interruptions]


async def test_a_yes_for_all_later_calls_pays_only_its_own(streams, Case):
    case = Case(streams, turns=[[{"cents": 250}], [{"cents": 9000}]])
    await case.start()
    case.rig.resume = functools.partial(case.rig.resume, always_approve=True)
    await case.fails(NotPermitted)
    assert case.paid == [250]


async def test_a_wrapper_of_the_users_hides_no_error(streams, Case):
    case = Case(streams, TimeoutError("no reply"))
    [tool] = (await case.open()).agent.tools

    async def twice(context, text):
        return [await tool.on_invoke_tool(context, text) for _ in range(2)]

    wrapper = FunctionTool("refund", "", tool.params_json_schema, twice, needs_approval=True)
    case.rig.agent.tools = [wrapper]
    await case.is_held()
    assert case.paid == [250]


async def test_a_result_that_the_session_has_lost_is_not_paid_again_in_a_later_turn(streams, Case):
    from case import approvals

    class Session(SQLiteSession):
        async def add_items(self, items):
            if any(item.get("type") == "function_call_output" for item in items):
                raise OSError("the store is away")
            await super().add_items(items)

    case = Case(streams)
    rig = await case.open()
    rig.run = functools.partial(rig.run, session=Session(case.run))
    await case.start()
    with contextlib.suppress(OSError):
        async with approvals.answer(case.run, case.questions[0], True):
            with contextlib.suppress(OSError):
                await rig.resume(True, None)
    assert approvals.stalled()[case.run].state == "interrupted"
    async with approvals.answer(case.run, case.questions[0], True):
        pass  # The application has stored the run as ended.
    case.questions = []
    await case.fails(InDoubt)
    assert case.paid == [250]


async def test_the_runner_that_is_not_async_raises_the_gates_error(streams, Case):
    case = Case(streams, TimeoutError("no reply"), asks=False)
    rig = await case.open()
    rig.start = lambda: asyncio.to_thread(Runner.run_sync, rig.agent, "Refund.")
    await case.is_held()


async def test_a_subagent_that_needs_a_yes_runs_only_after_one(streams, Case):
    for said, paid in ((False, []), (True, [250])):
        case = Case(streams, source="subagent", asks=False)
        (await case.open()).agent.tools[0].needs_approval = case.asks = True
        await case.succeeds(said, given=True)
        assert case.paid == paid


async def test_questions_of_one_turn_can_be_answered_one_by_one(streams, Case):
    from case import approvals

    case = Case(streams, turns=[[{"cents": 250}, {"cents": 900}]])
    rig = await case.open()
    for question in await rig.start():
        async with approvals.answer(case.run, question, True):
            state = await RunState.from_json(rig.agent, rig.parked)
            state.approve(next(i for i in state.get_interruptions() if i.call_id == question))
            await rig.run(state)
        assert question not in [each.ticket for each in approvals.pending(10_000)]
    assert case.paid == [250, 900] and case.run not in approvals.stalled()


def native(kind, case):
    """A tool that is no function, and the model's call of it."""

    def pay(*_, **__):
        return case.pay(250)

    asking = {"needs_approval": case.asks}
    if kind == "custom_tool_call":
        return CustomTool("refund", "", pay, **asking), {"name": "refund", "input": "250"}
    if kind == "shell_call":
        tool = ShellTool(lambda _: ShellResult([ShellCommandOutput(pay(), "late")]), **asking)
        return tool, {"action": {"commands": ["refund"]}}
    if kind == "apply_patch_call":
        tool = ApplyPatchTool(SimpleNamespace(delete_file=pay), **asking)
        return tool, {"operation": {"type": "delete_file", "path": "debt"}}
    if kind == "local_shell_call":
        return LocalShellTool(pay), {"action": {"type": "exec", "command": ["refund"], "env": {}}}
    screen = dict.fromkeys(Computer.__abstractmethods__, pay) | {"screenshot": lambda _: "/w=="}
    click = {"type": "click", "button": "left", "x": 1, "y": 1}
    tool = ComputerTool(type("Screen", (Computer,), screen)())
    return tool, {"action": click, "pending_safety_checks": []}


async def with_a_native_tool(kind, case):
    tool, fields = native(kind, case)

    def reply(request):
        told = [item for item in request.input if item.get("type") == f"{kind}_output"]
        if not (calls := case.decide([str(item) for item in told])):
            return [assistant_message("done")]
        ids = {"id": "item", "call_id": calls[0][0], "status": "completed"}
        return [TypeAdapter(ResponseOutputItem).validate_python({"type": kind, **ids, **fields})]

    agent = Agent(name="clerk", model=ScriptedModel([ModelStep.respond(reply)] * 20), tools=[tool])
    case.guarding(guard, agent)
    case.streams = False  # The SDK's scripted model cannot stream these.
    (await case.open()).agent = agent
    return case


async def test_a_tool_that_is_no_function_is_stopped_by_a_lost_reply(streams, Case):
    for kind in ("custom_tool", "shell", "apply_patch", "local_shell", "computer"):
        case = await with_a_native_tool(f"{kind}_call", Case(streams, TimeoutError(), asks=False))
        error = await case.fails(InDoubt)
        assert ([error.doubts[0].key], case.told) == (case.keys, []), kind


async def test_its_yes_makes_one_call_and_its_no_makes_none(streams, Case):
    for kind in ("custom_tool_call", "shell_call", "apply_patch_call"):
        case = await with_a_native_tool(kind, Case(streams, model_errors=1))
        assert "the model is down" in str(await case.send()), kind
        await case.succeeds()
        assert case.paid == [250] and case.told[0] == case.told[1], case.told
        assert "refunded" in case.told[0][0], case.told
        case = await with_a_native_tool(kind, Case(streams))
        await case.succeeds(False, given=True)
        assert case.paid == [], kind


async def test_its_handler_may_approve_it_on_the_spot(streams, Case):
    case = await with_a_native_tool("shell_call", Case(streams))
    case.rig.agent.tools[0].on_approval = lambda *_: {"approve": True}
    await case.start()
    assert (case.paid, case.pending()) == ([250], {}) and case.keys[0]
