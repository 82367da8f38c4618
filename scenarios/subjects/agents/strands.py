"""Strands Agents as a subject: an agent for each request, restored from its latest snapshot."""

from collections.abc import AsyncIterator, Sequence
from typing import Any

import strands
from strands.models import Model
from strands.session import SnapshotSessionManager
from strands.storage import LocalFileStorage
from strands.vended_interventions.hitl import HumanInTheLoop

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


class ScriptedModel(Model):  # type: ignore[misc]
    def __init__(self, script: Script) -> None:
        self._script = script

    async def stream(self, messages: Sequence[Any], *_: Any, **__: Any) -> AsyncIterator[Any]:
        yield {"messageStart": {"role": "assistant"}}
        if tool := self._script.next_tool(_results(messages)):
            use = {"name": tool, "toolUseId": new_call_id()}
            yield {"contentBlockStart": {"start": {"toolUse": use}}}
        delta = {"toolUse": {"input": "{}"}} if tool else {"text": LAST_WORD}
        yield {"contentBlockDelta": {"delta": delta}}
        yield {"contentBlockStop": {}}
        yield {"messageStop": {"stopReason": "tool_use" if tool else "end_turn"}}

    def get_config(self, **_: Any) -> dict[str, Any]:
        return {}

    def structured_output(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("the agent answers in text")

    update_config = get_config


class Storage(LocalFileStorage):  # type: ignore[misc]
    async def write(self, *args: Any, **kwargs: Any) -> None:
        with operation("write"):
            await super().write(*args, **kwargs)


class Strands(Agent):
    def __init__(self, setup: Setup, probe: Probe) -> None:
        super().__init__(setup, probe)
        self._storage = Storage(setup.address)
        self._tools = list(map(strands.tool, self.tools.values()))

    def begin(self, run: str) -> State:
        return self._drive(self._restored(run), PROMPT)

    def answer(self, run: str, question: str, approved: bool) -> State:
        agent = self._restored(run)
        try:
            told = {"interruptId": question, "response": approved}
            return self._drive(agent, [{"interruptResponse": told}])
        except (KeyError, ValueError) as error:
            if "no interrupt found" in str(error) or "not in interrupt state" in str(error):
                raise Refusal(error) from error
            raise

    def go_on(self, run: str) -> State:
        agent = self._restored(run)
        # A run that raised after its answer is still in its interrupt, and has to be told again.
        given = agent._interrupt_state.context.get("responses")
        return self._drive(agent, given)

    def read(self, run: str) -> State:
        return self._state(self._restored(run))

    def _restored(self, run: str) -> Any:
        unasked = [name for name in self.tools if name not in BEHIND_QUESTION]
        agent = strands.Agent(
            ScriptedModel(self.script),
            tools=self._tools,
            interventions=[HumanInTheLoop(allowed_tools=unasked)],
            session_manager=SnapshotSessionManager(
                run, storage=self._storage, save_latest_on="message"
            ),
            callback_handler=None,
        )
        if self.gate:
            from resumegate.adapters.strands import guard

            self.guarding(guard, agent)
        return agent

    def _drive(self, agent: Any, request: Any) -> State:
        agent(request)
        return self._state(agent)

    def _state(self, agent: Any) -> State:
        if not agent.messages:
            return State("unknown")
        asked = agent._interrupt_state.interrupts.values()
        questions = [question.id for question in asked if question.response is None]
        finished = agent.messages[-1]["content"][0].get("text") == LAST_WORD
        return self.script.state(_results(agent.messages), questions, finished)


def _results(messages: Sequence[Any]) -> list[Result]:
    blocks = [block for message in messages for block in message["content"]]
    names = {b["toolUse"]["toolUseId"]: b["toolUse"]["name"] for b in blocks if "toolUse" in b}
    results = (block["toolResult"] for block in blocks if "toolResult" in block)
    return [(names[result["toolUseId"]], result["content"]) for result in results]


preload = importing_gate("strands", "strands.agent._agent_delegation", "strands._context_manager")


def open(setup: Setup, probe: Probe) -> Subject:
    return Strands(setup, probe).as_subject()
