"""What the agents share: their tools, the five calls and the gate. Each fills in `Agent`."""

import asyncio
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from typing import Any, ClassVar

from resumebench.scenarios.subjects.abilities import Abilities
from resumebench.scenarios.subjects.agents.script import DONE, Script, answer_of, step_of
from resumebench.scenarios.subjects.gating import open_gate
from resumebench.scenarios.subjects.interface import (
    Probe,
    Refusal,
    Setup,
    State,
    Subject,
    Unsupported,
)
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION, Effects, steps_of

_WORKFLOWS = ("two_questions",)
_BETWEEN_CALLS = "the agent parks before a tool, not inside one"
_LACKS = {"preamble": _BETWEEN_CALLS, "two_in_one_step": _BETWEEN_CALLS}

_effects: ContextVar[Effects] = ContextVar("agent_effects")


def operation(name: str) -> AbstractContextManager[None]:
    """Pass a point on each side of a store operation of the request that is under way."""
    return _effects.get().operation(name)


def effects() -> Effects:
    return _effects.get()


class Agent(ABC):
    """One framework's agent. Each of `begin`, `answer`, `go_on` and `read` may be async."""

    documented: ClassVar[Mapping[str, str]] = {}  # of abilities.BEHAVIOURS: where it says so
    refusals: ClassVar[tuple[type[Exception], ...]] = ()  # by which it turns a request away

    def __init__(self, setup: Setup, probe: Probe) -> None:
        self.script = Script(steps_of(setup, [*_WORKFLOWS, "two_approvals"], ["resumegate"]))
        self.gate = open_gate(setup, probe)
        self.tools = {name: self._tool(name) for name in self.script.tools}
        self.probe = probe

    @abstractmethod
    def begin(self, run: str) -> Any:
        """Send the prompt, and store what the framework leaves to its caller. Returns the State."""

    @abstractmethod
    def answer(self, run: str, question: str, approved: bool) -> Any:
        """Likewise, for an answer."""

    @abstractmethod
    def read(self, run: str) -> Any:
        """The stored State."""

    def go_on(self, run: str) -> Any:
        """Continue a run that is stored halfway, if the framework ever stores one so."""
        return self.read(run)

    def guarding(self, adapter: Callable[..., Any], *agent: Any) -> Any:
        """Apply one of the gate's adapters to all the tools."""
        assert self.gate
        return adapter(
            *agent,
            self.gate.approvals,
            list(self.tools),
            idempotent=list(self.tools) if self.gate.idempotent else [],
            # A call that waits for no approval is not stored first, and gets a new id on each try.
            identity={
                name: lambda _: "order" for name in self.tools if name not in BEHIND_QUESTION
            },
        )

    def as_subject(self) -> Subject:
        subject = _Calls(self)
        return self.gate.around(subject, step_of, lambda _: DONE) if self.gate else subject

    def _tool(self, name: str) -> Callable[[], str]:
        def tool() -> str:
            """Perform this step of the order."""
            if self.gate:
                self.gate.perform(effects(), step_of(name), answer_of(name))
            else:
                effects().perform(step_of(name), answer_of(name))
            return DONE

        tool.__name__ = tool.__qualname__ = name
        return tool


class _Calls:
    def __init__(self, agent: Agent) -> None:
        self._agent = agent

    def abilities(self) -> Abilities:
        return Abilities(_WORKFLOWS, self._agent.documented, _LACKS)

    def start(self, run: str) -> State:
        return self._call(self._agent.begin, run)

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        return self._call(self._agent.answer, run, question or self._only_question(run), answer)

    def recover(self, run: str) -> State:
        state = self.inspect(run)
        return self._call(self._agent.go_on, run) if state.status == "running" else state

    def inspect(self, run: str) -> State:
        return self._call(self._agent.read, run)

    def _only_question(self, run: str) -> str:
        """These frameworks take no answer without its question's id. Were the subject to choose
        among several, a misrouted answer would be its own doing."""
        if sum(step in BEHIND_QUESTION for step in self._agent.script.steps) > 1:
            raise Unsupported("with several questions, an answer has to name its own")
        if not (questions := self.inspect(run).questions):
            raise Refusal("the stored run waits for no answer")
        return questions[0]

    def _call(self, method: Callable[..., Any], run: str, *args: Any) -> State:
        with self._serving(run):
            reply = method(run, *args)
            state: State = asyncio.run(reply) if inspect.iscoroutine(reply) else reply
            return state

    @contextmanager
    def _serving(self, run: str) -> Iterator[None]:
        token = _effects.set(Effects(self._agent.probe, run))
        try:
            yield
        except self._agent.refusals as refusal:
            raise Refusal(refusal) from refusal
        finally:
            _effects.reset(token)
