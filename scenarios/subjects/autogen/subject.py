"""AutoGen AgentChat as a subject: a swarm of one agent, whose tools are the steps.

It parks by a handoff to the user. A team may be saved only while it is stopped, so it is stopped
after each turn. It has no store, so the subject keeps what `save_state` returns.
"""

import asyncio
import json
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any

from autogen_agentchat.agents import AssistantAgent
from autogen_agentchat.conditions import HandoffTermination
from autogen_agentchat.messages import HandoffMessage
from autogen_agentchat.state import BaseState
from autogen_agentchat.teams import Swarm
from autogen_core.tools import FunctionTool

from resumebench.scenarios.subjects.abilities import Abilities
from resumebench.scenarios.subjects.autogen.model import ANSWER, LAST_WORD, ScriptedModel
from resumebench.scenarios.subjects.gating import Gate, importing_gate, open_gate
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State, Subject
from resumebench.scenarios.subjects.plans import (
    BEHIND_QUESTION,
    SPOILED_NOTES,
    Effects,
    steps_of,
)
from resumebench.scenarios.subjects.snapshots import Snapshots

_CLERK = "clerk"
_MOST_TURNS = 20
_BETWEEN_TURNS = "a team parks between turns, never inside a tool"
_ABILITIES = Abilities(
    workflows=("two_questions", "invalid_write"),
    lacks={
        "preamble": _BETWEEN_TURNS,
        "two_in_one_step": _BETWEEN_TURNS,
        "parallel_questions": "a handoff stops the whole team",
        "question_ids": "an answer is the conversation's next message",
    },
)


class ClerkState(BaseState):  # type: ignore[misc]
    assistant: Mapping[str, Any]
    notes: list[str]


class Clerk(AssistantAgent):  # type: ignore[misc]
    """Adds to its state in the way that AutoGen's own agents declare theirs."""

    def __init__(
        self, steps: Sequence[str], effects: Effects, gate: Gate | None, after_a_no: bool
    ) -> None:
        self._notes: Sequence[Any] = []
        perform = partial(gate.perform, effects) if gate else effects.perform
        tools = [self._tool(step, perform) for step in steps]
        super().__init__(_CLERK, ScriptedModel(steps), tools=tools, handoffs=["user"])
        if gate:
            from resumegate.adapters.autogen import guard

            unasked = [step for step in steps if step not in BEHIND_QUESTION]
            guard(
                self,
                gate.approvals,
                # After a no, a step stands for what the agent does about that, such as a mail.
                no_approval=steps if after_a_no else unasked,
                # Otherwise a step that is proposed again after a crash would wait for an operator.
                identity=dict.fromkeys(unasked, lambda arguments: "the order"),
                idempotent=steps if gate.idempotent else [],
            )

    async def save_state(self) -> Any:
        return ClerkState(assistant=await super().save_state(), notes=self._notes).model_dump()

    async def load_state(self, state: Mapping[str, Any]) -> None:
        loaded = ClerkState.model_validate(state)
        self._notes = loaded.notes
        await super().load_state(loaded.assistant)

    def _tool(self, step: str, emit: Callable[[str, Any], None]) -> Any:
        async def perform(answer: Any = None) -> str:
            emit(step, answer)
            if step == "spoil":
                self._notes = list(SPOILED_NOTES)
            return json.dumps(answer)

        return FunctionTool(perform, f"Perform {step}.", step)


class AutoGen:
    def __init__(self, setup: Setup, probe: Probe, gate: Gate | None) -> None:
        self._steps = steps_of(setup, [*_ABILITIES.workflows, "two_approvals"], ["resumegate"])
        self._gate = gate
        self._folder = setup.address
        self._probe = probe

    def abilities(self) -> Abilities:
        return _ABILITIES

    def start(self, run: str) -> State:
        return asyncio.run(self._drive(Effects(self._probe, run), None, "Handle the order."))

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        saved = self._snapshots(run).load()
        if self._gate and question not in self._state(saved).questions:
            raise Refusal("the stored team does not wait on that question")
        return self.fork(run, saved, answer, "")

    def recover(self, run: str) -> State:
        saved = self._snapshots(run).load()
        if (state := self._state(saved)).status != "running":
            return state
        return asyncio.run(self._drive(Effects(self._probe, run), saved, None))

    def inspect(self, run: str) -> State:
        return self._state(self._snapshots(run).peek())

    def bookmark(self, run: str) -> Any:
        return self._snapshots(run).peek()

    def fork(self, run: str, bookmark: Any, answer: Any, branch: str) -> State:
        if not self._state(bookmark).questions:
            raise Refusal("the stored team has not handed over to the user")
        reply = HandoffMessage(source="user", target=_CLERK, content=ANSWER + json.dumps(answer))
        return asyncio.run(self._drive(Effects(self._probe, run, branch), bookmark, reply))

    def stored_notes(self, run: str) -> list[Any]:
        return [self._snapshots(run).peek()["agent_states"][_CLERK]["agent_state"]["notes"]]

    def tamper(self, run: str) -> None:
        """Damages a part that only AutoGen reads, so that whatever raises is the framework."""
        saved = self._snapshots(run).peek()
        saved["agent_states"][_CLERK]["agent_state"]["assistant"]["llm_context"]["messages"] = [7]
        self._snapshots(run).save(saved)

    def resume_restored_twice(self, run: str, answer: Any) -> State:
        saved, effects = self._snapshots(run).load(), Effects(self._probe, run)
        reply = HandoffMessage(source="user", target=_CLERK, content=ANSWER + json.dumps(answer))
        return asyncio.run(self._drive(effects, saved, reply, loads=2))

    def _snapshots(self, run: str) -> Snapshots:
        return Snapshots(self._folder, Effects(self._probe, run))

    async def _drive(self, effects: Effects, saved: Any, task: Any, loads: int = 1) -> State:
        said = task.content.removeprefix(ANSWER) if isinstance(task, HandoffMessage) else "true"
        clerk = Clerk(self._steps, effects, self._gate, after_a_no=not json.loads(said))
        team = Swarm([clerk], termination_condition=HandoffTermination("user"), max_turns=1)
        for _ in range(loads if saved else 0):
            await team.load_state(saved)
        for turn in range(_MOST_TURNS):
            await team.run(task=None if turn else task)
            Snapshots(self._folder, effects).save(saved := await team.save_state())
            if (state := self._state(saved)).status != "running":
                return state
        raise RuntimeError(f"the team neither parked nor finished in {_MOST_TURNS} turns")

    def _state(self, saved: Any) -> State:
        if saved is None:
            return State("unknown")
        thread = saved["agent_states"]["SwarmGroupChatManager"]["message_thread"]
        given = {
            call["id"]: json.loads(call["arguments"]).get("answer")
            for message in thread
            if message["type"] == "ToolCallRequestEvent"
            for call in message["content"]
        }
        results = {
            result["name"]: given[result["call_id"]]
            for message in thread
            if message["type"] == "ToolCallExecutionEvent"
            for result in message["content"]
            if result["name"] in self._steps and not result["is_error"]
        }
        answers = {step: answer for step, answer in results.items() if step in BEHIND_QUESTION}
        if thread[-1].get("target") == "user":
            waiting = [step for step in self._steps if step not in results]
            if self._gate:
                from resumegate.adapters.autogen import open_questions

                waiting = open_questions(saved)
            return State("parked", waiting[:1], answers, list(results))
        finished = thread[-1]["content"] == LAST_WORD
        return State("finished" if finished else "running", (), answers, list(results))


preload = importing_gate("autogen")


def open(setup: Setup, probe: Probe) -> Subject:
    subject = AutoGen(setup, probe, gate := open_gate(setup, probe))
    return gate.around(subject) if gate else subject
