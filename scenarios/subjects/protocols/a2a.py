"""An A2A agent as a subject: one executor, on the task store that its SDK has for replicas."""

import asyncio
import uuid
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import psycopg
from a2a.helpers import new_task_from_user_message, new_text_part
from a2a.server.agent_execution import AgentExecutor, SimpleRequestContextBuilder
from a2a.server.cluster import DatabaseTaskEventStream, VersionedDatabaseTaskStore
from a2a.server.context import ServerCallContext
from a2a.server.id_generator import IDGenerator
from a2a.server.request_handlers import DefaultRequestHandler
from a2a.server.tasks import TaskUpdater
from a2a.types import AgentCard, Message, Role, SendMessageRequest, TaskState
from a2a.utils.errors import A2AError, InternalError
from sqlalchemy.ext.asyncio import create_async_engine
from sqlalchemy.pool import NullPool

from resumebench.scenarios.subjects.abilities import Abilities
from resumebench.scenarios.subjects.gating import (
    as_held,
    importing_gate,
    open_gate,
    serving,
    settle,
)
from resumebench.scenarios.subjects.guarded import effects_for, name_the_call
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State, Subject
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION, Effects, steps_of

_WORKFLOWS = ("two_questions",)
_NO_IDS = {"question_ids": "a message names its task, and the protocol gives questions no ids"}
_QUESTION = "resumegate/question"
_ANSWERS = {"yes": True, "no": False}
_MOST_LOOKS = 200  # A save that has failed never comes.
_GO_ON = "Please go on."
_WAITING, _WORKING = TaskState.TASK_STATE_INPUT_REQUIRED, TaskState.TASK_STATE_WORKING
_CARD = AgentCard(
    name="orders",
    description="Fills orders.",
    version="1",
    capabilities={"streaming": False},
    default_input_modes=["text/plain"],
    default_output_modes=["text/plain"],
    skills=[{"id": "order", "name": "order", "description": "Fills an order.", "tags": ["order"]}],
    supported_interfaces=[
        {"url": "http://127.0.0.1/", "protocol_binding": "JSONRPC", "protocol_version": "1.0"}
    ],
)


class Orders(AgentExecutor):  # type: ignore[misc]
    """It keeps its progress in the task's metadata. It takes an answer only while the task waits
    for one, and any other message makes it go on from there."""

    def __init__(self, steps: Sequence[str], effects: Callable[[str], Effects], store: Any) -> None:
        self._steps, self._effects, self._store = steps, effects, store

    async def execute(self, context: Any, queue: Any) -> None:
        task, said = context.current_task, _ANSWERS.get(context.get_user_input())
        updater = TaskUpdater(queue, context.task_id, context.context_id)
        effects, known = self._effects(context.task_id), dict(task.metadata.items()) if task else {}
        if task is None:
            await queue.enqueue_event(new_task_from_user_message(context.message))
        elif said is not None:
            if task.status.state != _WAITING:
                return
            known |= (answer := {f"answer {known['asks']}": said})
            await updater.update_status(_WORKING, metadata=answer)
        for step in (step for step in self._steps if f"done {step}" not in known):
            if step in BEHIND_QUESTION and f"answer {step}" not in known:
                await self._stored(context, self._steps[self._steps.index(step) - 1])
                name_the_call(effects, step)
                question = updater.new_agent_message([new_text_part(f"Go on with {step}?")])
                await updater.update_status(_WAITING, question, metadata={"asks": step})
                return
            await asyncio.to_thread(effects.perform, step, known.get(f"answer {step}"))
            await updater.update_status(_WORKING, metadata={f"done {step}": True})
        await updater.complete()

    async def _stored(self, context: Any, step: str) -> None:
        """A pause at the gate's question stops the event loop, and with it the SDK's saves. So
        those go first, or no experiment could tell what was stored by then."""
        for _ in range(_MOST_LOOKS):
            stored = await self._store.get(context.task_id, context.call_context)
            await asyncio.sleep(0.01)
            if stored and f"done {step}" in stored.task.metadata:
                return

    async def cancel(self, context: Any, queue: Any) -> None:
        await TaskUpdater(queue, context.task_id, context.context_id).cancel()


class _Store(VersionedDatabaseTaskStore):  # type: ignore[misc]
    probe: Probe

    async def save(self, task: Any, **more: Any) -> Any:
        with Effects(self.probe, task.id).operation("save"):
            return await super().save(task, **more)


class _Named(IDGenerator):  # type: ignore[misc]
    def __init__(self, run: str) -> None:
        self._run = run

    def generate(self, context: Any) -> str:
        return self._run


class A2a:
    def __init__(self, setup: Setup, probe: Probe) -> None:
        self._steps = steps_of(setup, [*_WORKFLOWS, "two_approvals"], ["resumegate"])
        self._gate = open_gate(setup, probe)
        engine = _engine(setup)
        self._store = _Store(engine, create_table=setup.first)
        self._executor = Orders(self._steps, effects_for(probe, self._gate, "a2a"), self._store)
        if self._gate:
            from resumegate.adapters.a2a import effect, guard

            effect(self._gate.approvals)  # The steps' own effects are made as each one runs.
            guard(self._executor, self._gate.approvals)
        self._stream = DatabaseTaskEventStream(engine, create_table=False)
        self._store.probe = probe
        asyncio.run(self._store.initialize())
        self._task("")  # The first connection takes a lock that two event loops cannot share.

    def abilities(self) -> Abilities:
        return Abilities(_WORKFLOWS, lacks={} if self._gate else _NO_IDS)

    def start(self, run: str) -> State:
        return (
            self._send(run, _GO_ON) if self.inspect(run).status == "unknown" else self.recover(run)
        )

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        return self._send(run, "yes" if answer else "no", question if self._gate else None)

    def recover(self, run: str) -> State:
        for entry in self._gate.approvals.unfinished(run)[:1] if self._gate else ():
            from resumegate.adapters.a2a import resend

            self._serve(run, lambda handler, e=entry: resend(handler, run, e.ticket, e.answer))  # type: ignore[misc]
            return self.inspect(run)
        is_halfway = self._state(self._task(run)).status in ("unknown", "running")
        state = self.inspect(run)
        return self._send(run, _GO_ON) if is_halfway and state.status == "running" else state

    def inspect(self, run: str) -> State:
        at_gate = self._gate.approvals.status(run).state if self._gate else ""
        return as_held(self._state(self._task(run)), at_gate)

    def release(self, run: str, fired: Sequence[str]) -> State:
        if self._gate:
            with serving(run):
                settle(self._gate.approvals, run, fired.__contains__, lambda _: None)
        return self.recover(run)

    def _task(self, run: str) -> Any:
        stored = asyncio.run(self._store.get(run, ServerCallContext()))
        return stored and stored.task

    def _send(self, run: str, text: str, question: str | None = None) -> State:
        message = Message(
            message_id=uuid.uuid4().hex,
            role=Role.ROLE_USER,
            task_id=run if text != _GO_ON or self._task(run) else "",
            parts=[new_text_part(text)],
            metadata={_QUESTION: question} if question else {},
        )
        request = SendMessageRequest(message=message)
        task = self._serve(
            run, lambda handler: handler.on_message_send(request, ServerCallContext())
        )
        if self._gate is None and all(m.message_id != message.message_id for m in task.history):
            raise Refusal("the task has not taken the message")
        return self._state(task)

    def _serve(self, run: str, request: Callable[[Any], Awaitable[Any]]) -> Any:
        """A handler lives on one event loop, so each request has its own."""

        async def serve() -> Any:
            handler = DefaultRequestHandler(
                self._executor,
                self._store,
                _CARD,
                request_context_builder=SimpleRequestContextBuilder(task_id_generator=_Named(run)),
                event_stream=self._stream,
            )
            try:
                return await request(handler)
            finally:
                await handler.aclose()

        try:
            with serving(run):
                return asyncio.run(serve())
        except A2AError as error:
            if isinstance(error, InternalError) and error.data != {"reason": "busy"}:
                raise
            raise Refusal(error) from error

    def _state(self, task: Any) -> State:
        if task is None:
            return State("unknown")
        known = dict(task.metadata.items())
        done = [step for step in self._steps if f"done {step}" in known]
        answers = {step: known[f"answer {step}"] for step in done if step in BEHIND_QUESTION}
        if task.status.state == _WAITING:
            question = known.get(_QUESTION, known["asks"])
            return State("parked", [question], answers, done)
        has_ended = task.status.state == TaskState.TASK_STATE_COMPLETED
        detail = {"state": TaskState.Name(task.status.state)}
        return State("finished" if has_ended else "running", (), answers, done, detail)


def _engine(setup: Setup) -> Any:
    """Without a pool, since its connections would outlive their event loops."""
    if setup.backend == "postgres":
        connect = partial(psycopg.AsyncConnection.connect, setup.address)
        return create_async_engine(
            "postgresql+psycopg://", async_creator=connect, poolclass=NullPool
        )
    waiting = {"timeout": setup.options.get("store_timeout_s", 5)}
    url = f"sqlite+aiosqlite:///{setup.address}"
    return create_async_engine(url, connect_args=waiting, poolclass=NullPool)


preload = importing_gate("a2a", "aiosqlite", "sqlalchemy.dialects.sqlite.aiosqlite")


def open(setup: Setup, probe: Probe) -> Subject:
    return A2a(setup, probe)
