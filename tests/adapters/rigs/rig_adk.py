import copy
from typing import Any

from google.adk.agents import LlmAgent, RunConfig
from google.adk.agents.run_config import StreamingMode
from google.adk.apps import App, ResumabilityConfig
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import Runner
from google.adk.sessions import InMemorySessionService
from google.adk.tools import FunctionTool
from google.genai.types import Content, FunctionCall, FunctionResponse, Part

from resumegate.adapters.adk import OncePlugin

RICH = {"id": 7, "lines": [{"cents": 1.5}]}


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


class Rig:
    def __init__(self, case):
        agent = LlmAgent(
            name="clerk",
            model=scripted(case.decide),
            tools=[FunctionTool(case.tool, require_confirmation=case.asks)],
            on_tool_error_callback=lambda tool, args, tool_context, error: {"error": str(error)},
        )
        self.app = App(
            name="app",
            root_agent=agent,
            plugins=[case.guarding(OncePlugin)],
            resumability_config=ResumabilityConfig(is_resumable=True),
        )
        self.config = RunConfig(streaming_mode=StreamingMode("sse" if case.streams else None))
        self.parked = InMemorySessionService()

    async def start(self):
        events = await self.run(self.parked, [Part(text="Refund.")])
        calls = [call for event in events for call in event.get_function_calls()]
        self.asked = [call for call in calls if call.name == "adk_request_confirmation"]

    async def approve(self):
        yes = [
            FunctionResponse(id=c.id, name=c.name, response={"confirmed": True}) for c in self.asked
        ]
        sessions = InMemorySessionService()
        sessions.sessions = copy.deepcopy(self.parked.sessions)
        await self.run(sessions, [Part(function_response=each) for each in yes])

    async def run(self, sessions, parts):
        runner = Runner(app=self.app, session_service=sessions, auto_create_session=True)
        message = Content(role="user", parts=parts)
        how = {"new_message": message, "run_config": self.config}
        return [event async for event in runner.run_async(user_id="u", session_id="s", **how)]
