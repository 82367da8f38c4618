"""Google's ADK as a subject: a resumable app, whose session stores each event as it happens."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from typing import Any

from google.adk.agents import LlmAgent
from google.adk.apps import App, ResumabilityConfig
from google.adk.errors import StaleSessionError
from google.adk.models.base_llm import BaseLlm
from google.adk.models.llm_response import LlmResponse
from google.adk.runners import Runner
from google.adk.sessions.sqlite_session_service import SqliteSessionService
from google.adk.tools import FunctionTool
from google.genai.types import Content, FunctionCall, FunctionResponse, Part

from resumebench.scenarios.subjects.agents.base import Agent, operation
from resumebench.scenarios.subjects.agents.script import LAST_WORD, PROMPT, Result, Script
from resumebench.scenarios.subjects.gating import importing_gate
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State, Subject
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION

_APP, _USER = "orders", "customer"
_CONFIRMATION = "adk_request_confirmation"


class ScriptedLlm(BaseLlm):  # type: ignore[misc]
    model: str = "scripted"
    script: Script

    async def generate_content_async(
        self, request: Any, stream: bool = False
    ) -> AsyncIterator[Any]:
        tool = self.script.next_tool(_results(request.contents))
        part = (
            Part(function_call=FunctionCall(name=tool, args={})) if tool else Part(text=LAST_WORD)
        )
        yield LlmResponse(content=Content(role="model", parts=[part]))  # ADK gives the call its id


class Sessions(SqliteSessionService):  # type: ignore[misc]
    async def append_event(self, session: Any, event: Any) -> Any:
        with operation("append_event"):
            return await super().append_event(session, event)


class Adk(Agent):
    documented = {
        "repeats_step_in_flight": "the reference of ResumabilityConfig: a resumed tool call must "
        "be idempotent, because it runs at least once"
    }
    refusals = (StaleSessionError,)

    def __init__(self, setup: Setup, probe: Probe) -> None:
        super().__init__(setup, probe)
        plugins = []
        if self.gate:
            from resumegate.adapters.adk import OncePlugin

            plugins.append(self.guarding(OncePlugin))
        tools = [
            FunctionTool(tool, require_confirmation=name in BEHIND_QUESTION)
            for name, tool in self.tools.items()
        ]
        app = App(
            name=_APP,
            root_agent=LlmAgent(name="clerk", model=ScriptedLlm(script=self.script), tools=tools),
            plugins=plugins,
            resumability_config=ResumabilityConfig(is_resumable=True),
        )
        self._sessions = Sessions(setup.address)
        self._runner = Runner(app=app, session_service=self._sessions, auto_create_session=True)
        asyncio.run(self._events("first"))  # its lock for making the tables serves one loop only

    async def begin(self, run: str) -> State:
        return await self._drive(run, new_message=Content(role="user", parts=[Part(text=PROMPT)]))

    async def answer(self, run: str, question: str, approved: bool) -> State:
        events = await self._events(run)
        asking = [
            e.invocation_id for e in events for c in e.get_function_calls() if c.id == question
        ]
        if not asking:
            raise Refusal("no invocation of the session has asked this")
        if self.gate and question not in self._state(events).questions:
            # As in the recipe: ADK never continues an invocation that got a used answer again.
            raise Refusal("the session has this answer already")
        told = FunctionResponse(id=question, name=_CONFIRMATION, response={"confirmed": approved})
        message = Content(role="user", parts=[Part(function_response=told)])
        return await self._drive(run, invocation_id=asking[0], new_message=message)

    async def go_on(self, run: str) -> State:
        return await self._drive(run, invocation_id=(await self._events(run))[-1].invocation_id)

    async def read(self, run: str) -> State:
        return self._state(await self._events(run))

    def _state(self, events: Sequence[Any]) -> State:
        if not events:
            return State("unknown")
        answered = {told.id for event in events for told in event.get_function_responses()}
        calls = (call for event in events for call in event.get_function_calls())
        questions = [c.id for c in calls if c.name == _CONFIRMATION and c.id not in answered]
        contents = [event.content for event in events if event.content]
        said = [content.parts[0].text for content in contents if content.parts[0].text]
        finished = said[-1:] == [LAST_WORD]
        return self.script.state(_results(contents), questions, finished)

    async def _drive(self, run: str, **request: Any) -> State:
        async for _ in self._runner.run_async(user_id=_USER, session_id=run, **request):
            pass
        return await self.read(run)

    async def _events(self, run: str) -> Sequence[Any]:
        session = await self._sessions.get_session(app_name=_APP, user_id=_USER, session_id=run)
        return session.events if session else ()


def _results(contents: Sequence[Any]) -> list[Result]:
    told = (part.function_response for content in contents for part in content.parts)
    return [(each.name, each.response) for each in told if each]


preload = importing_gate(
    "adk",
    "google.adk.flows.llm_flows.auto_flow",
    "google.adk.auth.auth_preprocessor",
    "google.adk.apps.compaction",
    "google.adk.workflow._workflow",
    "google.adk.tools.google_search_tool",
)


def open(setup: Setup, probe: Probe) -> Subject:
    return Adk(setup, probe).as_subject()
