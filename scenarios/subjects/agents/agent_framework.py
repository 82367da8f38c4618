"""Microsoft Agent Framework as a subject: a workflow of one agent, restored from a checkpoint."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import agent_framework
from agent_framework import (
    BaseChatClient,
    ChatResponse,
    Content,
    FileCheckpointStorage,
    FunctionInvocationLayer,
    Message,
    WorkflowBuilder,
    tool,
)

from resumebench.scenarios.subjects.agents.base import Agent, operation
from resumebench.scenarios.subjects.agents.script import (
    LAST_WORD,
    PROMPT,
    Result,
    Script,
    new_call_id,
)
from resumebench.scenarios.subjects.gating import importing_gate
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State, Subject
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION

_WORKFLOW, _CLERK = "order", "clerk"


class ScriptedClient(FunctionInvocationLayer, BaseChatClient):  # type: ignore[misc]
    def __init__(self, script: Script) -> None:
        super().__init__()
        self._script = script

    async def _inner_get_response(self, *, messages: Sequence[Any], **_: Any) -> Any:
        name = self._script.next_tool(_results(messages))
        said = Content.from_function_call(new_call_id(), name, arguments={}) if name else LAST_WORD
        return ChatResponse(messages=[Message("assistant", [said])])


class Checkpoints(FileCheckpointStorage):  # type: ignore[misc]
    async def save(self, checkpoint: Any) -> Any:
        with operation("save"):
            return await super().save(checkpoint)


class AgentFramework(Agent):
    def __init__(self, setup: Setup, probe: Probe) -> None:
        super().__init__(setup, probe)
        self._folder = setup.address
        middleware = []
        if self.gate:
            from resumegate.adapters.agent_framework import OnceMiddleware

            middleware.append(self.guarding(OnceMiddleware))
        tools = [
            tool(f, approval_mode="always_require" if name in BEHIND_QUESTION else "never_require")
            for name, f in self.tools.items()
        ]
        self._agent = agent_framework.Agent(
            ScriptedClient(self.script), name=_CLERK, tools=tools, middleware=middleware
        )

    async def begin(self, run: str) -> State:
        return await self._drive(run, message=PROMPT)

    async def answer(self, run: str, question: str, approved: bool) -> State:
        with operation("load"):
            latest = await self._latest(run)
        if not latest or question not in latest.pending_request_info_events:
            raise Refusal("the latest checkpoint has no such request")
        asked = latest.pending_request_info_events[question].data
        responses = {question: asked.to_function_approval_response(approved)}
        return await self._drive(run, checkpoint_id=latest.checkpoint_id, responses=responses)

    async def go_on(self, run: str) -> State:
        return await self._drive(run, checkpoint_id=(await self._latest(run)).checkpoint_id)

    async def read(self, run: str) -> State:
        if not (latest := await self._latest(run)):
            return State("unknown")
        clerk = latest.state.get("_executor_state", {}).get(_CLERK)
        session = agent_framework.AgentSession.from_dict(clerk["agent_session"]) if clerk else None
        messages = session.state.get("in_memory", {}).get("messages", []) if session else []
        finished = bool(messages) and messages[-1].text == LAST_WORD
        questions = list(latest.pending_request_info_events)
        return self.script.state(_results(messages), questions, finished)

    async def _drive(self, run: str, **request: Any) -> State:
        builder = WorkflowBuilder(
            name=_WORKFLOW, start_executor=self._agent, checkpoint_storage=self._checkpoints(run)
        )
        await builder.build().run(**request)
        return await self.read(run)

    async def _latest(self, run: str) -> Any:
        return await self._checkpoints(run).get_latest(workflow_name=_WORKFLOW)

    def _checkpoints(self, run: str) -> Any:
        return Checkpoints(Path(self._folder, run))


def _results(messages: Sequence[Any]) -> list[Result]:
    contents = [content for message in messages for content in message.contents]
    names = {c.call_id: c.name for c in contents if c.type == "function_call"}
    return [(names[c.call_id], c.result) for c in contents if c.type == "function_result"]


preload = importing_gate("agent_framework", "agent_framework._workflows._checkpoint_encoding")


def open(setup: Setup, probe: Probe) -> Subject:
    return AgentFramework(setup, probe).as_subject()
