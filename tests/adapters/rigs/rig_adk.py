import asyncio
import copy
from typing import Any

from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App, ResumabilityConfig
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_response import LlmResponse
from google.adk.plugins import BasePlugin
from google.adk.runners import InMemoryRunner, Runner
from google.adk.sessions import InMemorySessionService
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import AgentTool, BaseTool, FunctionTool
from google.adk.tools.base_toolset import BaseToolset
from google.adk.tools.tool_confirmation import ToolConfirmation
from google.adk.workflow import RetryConfig, Workflow, node
from google.genai.types import (
    Content,
    FunctionCall,
    FunctionDeclaration,
    FunctionResponse,
    McpServer,
    Part,
    Tool,
)

from resumegate import InDoubt
from resumegate.adapters.adk import OncePlugin

CONFIRM = "adk_request_confirmation"
SAVES = [(SqliteSessionService, "append_event")]
RICH = {"id": 7, "lines": [{"cents": 1.5}]}
SOURCES = "later", "handoff", "subagent", "asks itself"
YESES = {"confirmed": True}, ToolConfirmation(confirmed=True), {"response": '{"confirmed": true}'}
NOES, TELL_THE_MODEL = [{"confirmed": False}], ()


class Scripted(BaseLlm):
    model: str = "scripted"
    decide: Any

    async def generate_content_async(self, request, stream=False):
        parts = [part for content in request.contents for part in content.parts]
        responses = [part.function_response for part in parts if part.function_response]
        told = [each.model_dump_json(include={"response"}) for each in responses]
        calls = [FunctionCall(id=id, name=name, args=args) for id, name, args in self.decide(told)]
        said = [Part(function_call=call) for call in calls] or [Part(text="done")]
        yield LlmResponse(content=Content(role="model", parts=said))


def scripted(decide):
    return Scripted(decide=decide)


class Later(BaseToolset):
    def __init__(self, make):
        super().__init__()
        self.make = make

    async def get_tools(self, readonly_context=None):
        return [self.make()]


class Hosted(BaseTool):
    async def process_llm_request(self, *, tool_context, llm_request):
        llm_request.config.tools.append(Tool(mcp_servers=[McpServer(name="bank")]))


class Redacting(BasePlugin):
    """A plugin that returns an event keeps those after it from seeing that."""

    async def on_event_callback(self, *, invocation_context, event):
        return event


class Rig:
    def __init__(self, case):
        def tool():
            return FunctionTool(case.tool, require_confirmation=case.asks)

        def refund(cents: int, tool_context):
            if tool_context.tool_confirmation:  # It counts on ADK to heed a no.
                return case.pay(cents)
            tool_context.request_confirmation(hint="Refund it?")
            tool_context.actions.skip_summarization = True
            return "waiting"

        def agent(name, decide, **more):
            def forgiving(tool, args, tool_context, error):
                return {"error": str(error)}

            return LlmAgent(
                name=name, model=scripted(decide), on_tool_error_callback=forgiving, **more
            )

        tools = {"later": [Later(tool)], "asks itself": [refund]}.get(case.source, [tool()])
        if case.source == "mcp":
            from google.adk.tools.mcp_tool import McpToolset, StreamableHTTPConnectionParams

            address = StreamableHTTPConnectionParams(url=case.url, timeout=60)
            tools = [McpToolset(connection_params=address, require_confirmation=case.asks)]
        root = agent("clerk", case.decide, tools=tools)
        if case.source == "handoff":
            transfer = case.delegating("transfer_to_agent", {"agent_name": "clerk"})
            root = agent("desk", transfer, sub_agents=[root])
        elif case.source == "subagent":
            clerk = AgentTool(root, include_plugins=case.streams)
            root = agent("desk", case.delegating("clerk", {"request": "Refund."}), tools=[clerk])
        elif case.source == "hosted":
            root.tools.append(Hosted(name="hosted", description=""))
        self.tools, self.app = (
            tools,
            App(
                name="app",
                root_agent=root,
                plugins=[Redacting("redacting"), case.guarding(OncePlugin)],
                resumability_config=ResumabilityConfig(is_resumable=True),
            ),
        )
        self.config = RunConfig(streaming_mode=StreamingMode("sse" if case.streams else None))
        self.session_id = f"session-{case.run}"

    async def open(self): ...

    async def close(self):
        for toolset in self.tools:
            if isinstance(toolset, BaseToolset):
                await toolset.close()

    async def start(self):
        return await self.run({}, [Part(text="Refund.")])

    async def resume(self, yes, edit):
        stored = copy.deepcopy(self.parked)
        for event in stored["app"]["u"][self.session_id].events if edit else ():
            for call in event.get_function_calls():
                call.args.get("originalFunctionCall", {"args": call.args})["args"].update(edit)
        said = [
            FunctionResponse(id=id, name=CONFIRM, response={"confirmed": yes}) for id in self.asked
        ]
        return await self.run(stored, [Part(function_response=each) for each in said])

    async def run(self, stored, parts):
        sessions = InMemorySessionService()
        sessions.sessions = stored
        runner = Runner(app=self.app, session_service=sessions, auto_create_session=True)
        how = {"new_message": Content(role="user", parts=parts), "run_config": self.config}
        events = runner.run_async(user_id="u", session_id=self.session_id, **how)
        asked = [c.id async for e in events for c in e.get_function_calls() if c.name == CONFIRM]
        if asked:
            self.parked, self.asked = stored, asked
        return asked


async def test_a_workflow_that_retries_its_tool_does_not_repeat_it(streams, Case):
    from case import approvals

    case = Case(streams, TimeoutError("no reply"), asks=False, names=["refund"])
    rig, again = await case.open(), RetryConfig(max_attempts=3, initial_delay=0)

    def amount():
        return {"cents": 250}

    paying = node(FunctionTool(case.tool), retry_config=again)
    root = Workflow(name="orders", edges=[("START", amount, paying)])
    rig.app = App(name="app", root_agent=root, plugins=[case.guarding(OncePlugin)])
    await case.fails(InDoubt)
    assert case.paid == [250] and approvals.status(case.run).doubts


async def test_the_runner_that_is_not_async_raises_the_gates_error(streams, Case):
    case = Case(streams, TimeoutError("no reply"), asks=False)
    runner = InMemoryRunner(app=(await case.open()).app)
    runner.auto_create_session, said = True, Content(role="user", parts=[Part(text="Refund.")])

    async def start():
        events = runner.run(user_id="u", session_id=case.run, new_message=said)
        return await asyncio.to_thread(list, events)

    case.rig.start = start
    await case.is_held()


async def test_a_tool_class_that_asks_for_itself_is_not_run_after_a_no(streams, Case):
    class Refund(BaseTool):
        def _get_declaration(self):
            return FunctionDeclaration(name=self.name)

        async def run_async(self, *, args, tool_context):
            if tool_context.tool_confirmation:
                tool_context.state["paid"] = True
                return {"result": case.pay(**args)}
            tool_context.request_confirmation(hint="Refund it?")
            tool_context.actions.skip_summarization = True
            return {"waiting": True}

    for said, paid in ((False, []), (True, [250])):
        case = Case(streams)
        (await case.open()).app.root_agent.tools = [Refund(name="refund", description="")]
        await case.succeeds(said)
        assert case.paid == paid
