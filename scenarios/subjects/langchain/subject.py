"""LangChain as a subject: `create_agent` with its approval middleware.

Its model follows the script of all the agents. The agent is a graph, so LangGraph's subject stores
it, answers it and puts it behind `gated`.
"""

from collections.abc import Callable, Sequence
from typing import Any

from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.config import get_config

from resumebench.scenarios.subjects.abilities import Abilities
from resumebench.scenarios.subjects.agents.script import (
    DONE,
    LAST_WORD,
    PROMPT,
    Result,
    Script,
    answer_of,
    new_call_id,
    step_of,
)
from resumebench.scenarios.subjects.interface import Probe, Setup, State
from resumebench.scenarios.subjects.langgraph.adapter import LangGraph
from resumebench.scenarios.subjects.langgraph.savers import PROPOSED_STEP
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION, Effects, importing, steps_of

_BETWEEN_CALLS = "the middleware parks before a tool, not inside one"
_ABILITIES = Abilities(
    workflows=("two_questions",),
    lacks={"preamble": _BETWEEN_CALLS, "two_in_one_step": _BETWEEN_CALLS},
)


class ScriptedModel(BaseChatModel):
    script: Script

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def bind_tools(self, *_: Any, **__: Any) -> Any:
        return self

    def _generate(self, messages: list[BaseMessage], *_: Any, **__: Any) -> ChatResult:
        reply = AIMessage(LAST_WORD)
        if tool := self.script.next_tool(_results(messages)):
            calls = [{"name": tool, "args": {}, "id": new_call_id()}]
            reply = AIMessage("", tool_calls=calls, response_metadata={PROPOSED_STEP: tool})
        return ChatResult(generations=[ChatGeneration(message=reply)])


def _results(messages: Sequence[BaseMessage]) -> list[Result]:
    return [(str(m.name), m.content) for m in messages if isinstance(m, ToolMessage)]


class LangChain(LangGraph):
    def __init__(self, setup: Setup, probe: Probe) -> None:
        workflows = [*_ABILITIES.workflows, "two_approvals"]
        self._script = Script(steps_of(setup, workflows, ["resumegate"], ["durability"]))
        super().__init__(setup, probe, self._agent)

    def abilities(self) -> Abilities:
        return _ABILITIES

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        decision = {"type": "approve" if answer else "reject"}
        return super().resume(run, question or self._only_ticket(run), {"decisions": [decision]})

    def _only_ticket(self, run: str) -> str | None:
        """The gate takes no dict without a ticket. Once a run has asked twice, it is unclear which
        question a bare answer means, so that answer stays bare."""
        if self._setup.gate == "none":
            return None
        config = self._config(run)
        known = [*self._call("status", config).questions, *self._call("answer_log", config)]
        tickets = {each.ticket for each in known}
        return tickets.pop() if len(tickets) == 1 else None

    def release(self, run: str, fired: Sequence[str]) -> State:
        config = self._config(run)
        for doubt in self._call("status", config).doubts:
            if step_of(doubt.once) in fired:
                return self._reply(self._call("resolve", config, DONE, key=doubt.key))
        return self._reply(self._call("retry", config))

    def _agent(self, setup: Setup, probe: Probe, saver: Any) -> Any:
        names = self._script.tools
        asking: dict[str, Any] = {name: True for name in names if name in BEHIND_QUESTION}
        middleware: list[Any] = [HumanInTheLoopMiddleware(asking)]
        if setup.gate == "resumegate":
            from resumegate.langchain import OnceMiddleware

            idempotent = names if setup.options.get("idempotent") else []
            middleware.append(OnceMiddleware(idempotent=idempotent))
        model, tools = ScriptedModel(script=self._script), list(map(self._tool, names))
        return create_agent(model, tools, middleware=middleware, checkpointer=saver)

    def _tool(self, name: str) -> Callable[[], str]:
        def tool() -> str:
            """Perform this step of the order."""
            effects = Effects(self._probe, get_config()["configurable"]["thread_id"])
            effects.perform(step_of(name), answer_of(name), key=self._key())
            return DONE

        tool.__name__ = name
        return tool

    def _key(self) -> str | None:
        if self._setup.gate == "none":
            return None
        from resumegate import current_call

        call = current_call()
        assert call, "a tool is about to run outside the gate"
        return call.key

    def _gate_options(self) -> dict[str, Any]:
        """OnceMiddleware tells the gate what may run again."""
        return {k: v for k, v in super()._gate_options().items() if k != "replay_safe"}

    def _input(self, run: str) -> Any:
        return {"messages": PROMPT}

    def _progress(self, values: Any) -> dict[str, Any]:
        state = self._script.state(_results(values.get("messages", ())), (), finished=True)
        return {"answers": state.answers, "done": state.done}


preload = importing("resumegate.langgraph.gating", "resumegate.langchain")


def open(setup: Setup, probe: Probe) -> LangChain:
    return LangChain(setup, probe)
