"""Agno as a subject: an agent on one of its own databases, which stores a run when it stops."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import agno.agent
import psycopg
from agno.db.postgres import PostgresDb
from agno.db.sqlite import SqliteDb
from agno.models.base import Model
from agno.models.response import ModelResponse
from agno.run.base import RunStatus
from agno.tools import tool
from sqlalchemy import create_engine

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


@dataclass(kw_only=True)
class ScriptedModel(Model):  # type: ignore[misc]
    id: str = "scripted"
    script: Script

    def invoke(self, messages: Sequence[Any], **_: Any) -> Any:
        if name := self.script.next_tool(_results(messages)):
            function = {"name": name, "arguments": "{}"}
            call = {"id": new_call_id(), "type": "function", "function": function}
            return ModelResponse(role="assistant", tool_calls=[call])
        return ModelResponse(role="assistant", content=LAST_WORD)

    def ainvoke(self, *_: Any, **__: Any) -> Any:
        raise NotImplementedError("the agent is run synchronously, and does not stream")

    invoke_stream = ainvoke_stream = ainvoke
    _parse_provider_response = _parse_provider_response_delta = ainvoke


class Agno(Agent):
    def __init__(self, setup: Setup, probe: Probe) -> None:
        super().__init__(setup, probe)
        self._agent = agno.agent.Agent(
            name="clerk",
            model=ScriptedModel(script=self.script),
            db=_database(setup),
            tools=[
                tool(requires_confirmation=n in BEHIND_QUESTION)(f) for n, f in self.tools.items()
            ],
            telemetry=False,
        )
        if self.gate:
            from resumegate.adapters.agno import guard

            self.guarding(guard, self._agent)

    def begin(self, run: str) -> State:
        return self._reply(self._agent.run(PROMPT, session_id=run))

    def answer(self, run: str, question: str, approved: bool) -> State:
        with operation("load"):
            stored = copy.deepcopy(self._stored(run))  # Agno caches it, for readers to share
        for asked in stored.active_requirements if stored and stored.is_paused else ():
            if asked.id == question:
                (asked.confirm if approved else asked.reject)()
                return self._continue(stored, requirements=stored.requirements)
        raise Refusal("the stored run has no such requirement open")

    def go_on(self, run: str) -> State:
        return self._continue(self._stored(run))

    def read(self, run: str) -> State:
        return self._state(stored) if (stored := self._stored(run)) else State("unknown")

    def _stored(self, run: str) -> Any:
        session = self._agent.get_session(run)
        return session.runs[-1] if session and session.runs else None

    def _continue(self, stored: Any, **how: Any) -> State:
        ids = {"run_id": stored.run_id, "session_id": stored.session_id}
        return self._reply(self._agent.continue_run(**ids, **how))

    def _reply(self, output: Any) -> State:
        if output.status == RunStatus.error:
            raise RuntimeError(f"Agno ended the run with an error: {output.content}")
        state = self._state(output)
        if self.gate and self.read(output.session_id) != state:
            raise RuntimeError("Agno has not stored the run")  # it only logs that
        return state

    def _state(self, output: Any) -> State:
        questions = [asked.id for asked in output.active_requirements] if output.is_paused else []
        finished = output.status == RunStatus.completed
        return self.script.state(_results(output.messages or ()), questions, finished)


def _database(setup: Setup) -> Any:
    if setup.backend == "sqlite":
        database = SqliteDb(db_file=setup.address)
    else:
        with psycopg.connect(setup.address) as connection:
            [(schema,)] = connection.execute("SELECT current_schema()")
        engine = create_engine(
            "postgresql+psycopg://",
            creator=lambda: psycopg.connect(setup.address),
            pool_pre_ping=True,  # as in the engine that Agno makes from a URL
        )
        database = PostgresDb(db_engine=engine, db_schema=schema)
    for name in ("upsert_session", "upsert_run"):
        setattr(database, name, _between_points(name, getattr(database, name)))
    return database


def _between_points(name: str, write: Any) -> Any:
    def written(*args: Any, **kwargs: Any) -> Any:
        with operation(name):
            return write(*args, **kwargs)

    return written


def _results(messages: Sequence[Any]) -> list[Result]:
    return [(message.tool_name, message.content) for message in messages if message.role == "tool"]


preload = importing_gate("agno", "agno.team", "agno.agent._response", "sqlite3")


def open(setup: Setup, probe: Probe) -> Subject:
    return Agno(setup, probe).as_subject()
