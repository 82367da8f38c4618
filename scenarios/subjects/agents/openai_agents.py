"""The OpenAI Agents SDK as a subject. A session holds the history, and the caller the pause."""

from contextlib import closing
from pathlib import Path
from typing import Any

import agents
from agents import Runner, RunState, SQLiteSession, function_tool
from agents.testing import ModelStep, ScriptedModel, assistant_message, function_call

from resumebench.scenarios.subjects.agents.base import Agent, effects, operation
from resumebench.scenarios.subjects.agents.script import LAST_WORD, PROMPT, Result, new_call_id
from resumebench.scenarios.subjects.gating import importing_gate
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State, Subject
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION
from resumebench.scenarios.subjects.snapshots import Snapshots

_MOST_TURNS = 10  # the SDK's own default


class Session(SQLiteSession):  # type: ignore[misc]
    async def add_items(self, items: Any) -> None:
        with operation("add_items"):
            await super().add_items(items)


class OpenAiAgents(Agent):
    documented = {
        "restores_repeatedly": "the reference of RunState: independently restored snapshots must "
        "not be resumed concurrently against the same Session"
    }

    def __init__(self, setup: Setup, probe: Probe) -> None:
        super().__init__(setup, probe)
        self._folder = setup.address
        self._history = Path(setup.address, "sessions.sqlite")
        if setup.first:
            Session("first", self._history).close()
        tools = [
            function_tool(f, needs_approval=n in BEHIND_QUESTION) for n, f in self.tools.items()
        ]
        self._agent = agents.Agent(name="clerk", tools=tools)
        if self.gate:
            from resumegate.adapters.openai_agents import guard

            self.guarding(guard, self._agent)

    async def begin(self, run: str) -> State:
        return await self._drive(run, PROMPT)

    async def answer(self, run: str, question: str, approved: bool) -> State:
        saved = Snapshots(self._folder, effects()).load()
        if not saved or question not in saved["questions"]:
            raise Refusal("the stored RunState has no such interruption")
        state = await RunState.from_json(self._agent, saved["state"])
        [asked] = (item for item in state.get_interruptions() if item.call_id == question)
        (state.approve if approved else state.reject)(asked)
        return await self._drive(run, state)

    def read(self, run: str) -> State:
        saved = Snapshots(self._folder, effects()).peek()
        return self._state(saved) if saved else State("unknown")

    async def _drive(self, run: str, request: Any) -> State:
        model = ScriptedModel([ModelStep.respond(self._reply)] * _MOST_TURNS)
        with closing(Session(run, self._history)) as session:
            config = agents.RunConfig(model=model)
            result = await Runner.run(self._agent, request, session=session, run_config=config)
        saved = {
            "state": result.to_state().to_json() if result.interruptions else None,
            "questions": [item.call_id for item in result.interruptions],
            "results": _results(model.last_call.input),
        }
        Snapshots(self._folder, effects()).save(saved)
        return self._state(saved)

    def _state(self, saved: Any) -> State:
        return self.script.state(saved["results"], saved["questions"], finished=True)

    def _reply(self, request: Any) -> Any:
        if tool := self.script.next_tool(_results(request.input)):
            return [function_call(tool, {}, call_id=new_call_id())]
        return [assistant_message(LAST_WORD)]


def _results(items: Any) -> list[Result]:
    names = {item["call_id"]: item["name"] for item in items if item.get("type") == "function_call"}
    outputs = (item for item in items if item.get("type") == "function_call_output")
    return [(names[item["call_id"]], item["output"]) for item in outputs]


preload = importing_gate("openai_agents", "httpcore2")


def open(setup: Setup, probe: Probe) -> Subject:
    return OpenAiAgents(setup, probe).as_subject()
