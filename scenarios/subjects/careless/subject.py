"""What a worker opens for the subject `careless`."""

import importlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from resumebench.scenarios.subjects.careless.agent import Agent, Call
from resumebench.scenarios.subjects.careless.mistakes import MISTAKES
from resumebench.scenarios.subjects.careless.store import Store
from resumebench.scenarios.subjects.interface import Probe, Setup, State, Subject
from resumebench.scenarios.subjects.plans import importing, steps_of

_GATED = "resumebench.scenarios.subjects.careless.gated"


class Stock:
    def __init__(self, steps: Sequence[str], setup: Setup, probe: Probe) -> None:
        self._store = Store(setup, setup.address)
        self._agent = Agent(steps, self._store, probe, _make)

    def start(self, run: str) -> State:
        return self._agent.go_on(run)

    def resume(self, run: str, question: str | None, answer: Any, mistake: str = "") -> State:
        step = question or self._agent.next_step(self._store.facts(run))
        return self._agent.answer(run, step, answer, mistake)

    def recover(self, run: str, mistake: str = "") -> State:
        facts = self._store.facts(run)
        step = self._agent.next_step(facts)
        if f"answer {step}" in facts:
            return self._agent.answer(run, step, facts[f"answer {step}"], mistake)
        return self._agent.go_on(run, mistake)

    def inspect(self, run: str) -> State:
        if not (facts := self._store.facts(run)):
            return State("unknown")
        state, step = self._agent.state(facts), self._agent.next_step(facts)
        is_answered = f"answer {step}" in facts
        return replace(state, status="running", questions=()) if is_answered else state

    def mistakes(self) -> list[str]:
        """Those that `resume` can be told to make."""
        return list(MISTAKES)


def _make(run: str, call: Call, make: Callable[[str], None]) -> None:
    make(f"{run}/{call.id}")


preload = importing(_GATED, "resumegate.approvals.stores.postgres", "pydantic_core")


def open(setup: Setup, probe: Probe) -> Subject:
    steps = steps_of(setup, ["two_approvals"], ["resumegate"])
    kind = importlib.import_module(_GATED).Gated if setup.gate == "resumegate" else Stock
    subject: Subject = kind(steps, setup, probe)
    return subject
