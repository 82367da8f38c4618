"""LlamaIndex Workflows as a subject. Its core has no store, so the subject keeps the context."""

import asyncio
import json
from collections.abc import Sequence
from typing import Any

from workflows import Context, Workflow, step
from workflows.events import (
    Event,
    HumanResponseEvent,
    InputRequiredEvent,
    StartEvent,
    StepState,
    StepStateChanged,
    StopEvent,
)

from resumebench.scenarios.subjects.abilities import Abilities
from resumebench.scenarios.subjects.gating import Gate, importing_gate, open_gate
from resumebench.scenarios.subjects.guarded import effects_for, name_the_call
from resumebench.scenarios.subjects.interface import Probe, Refusal, Setup, State, Subject
from resumebench.scenarios.subjects.llamaindex import serialising
from resumebench.scenarios.subjects.plans import BEHIND_QUESTION, Effects, steps_of
from resumebench.scenarios.subjects.snapshots import Snapshots
from resumebench.scenarios.subjects.typed_state import Books, state_of

_ABILITIES = Abilities(
    workflows=("preamble", "two_questions", "invalid_write", "order"),
    documented={"reruns_above_question": "the docstring of Context.wait_for_event"},
    lacks={
        "parallel_questions": "whose snapshot wins would be up to the subject's own store",
        "question_ids": "the subject waits for any HumanResponseEvent",
    },
)


class Turn(Event):  # type: ignore[misc]
    step: str


def _workflow_class(setup: Setup, steps: Sequence[str]) -> Any:
    books = Books(setup)
    context: Any = Context[books.model]

    class Order(Workflow):  # type: ignore[misc]
        effects: Effects

        @step  # type: ignore[untyped-decorator]
        async def take_turn(self, ctx: context, ev: StartEvent | Turn) -> Turn | StopEvent:
            name, answer = ev.step if isinstance(ev, Turn) else steps[0], None
            if name in BEHIND_QUESTION:
                if setup.options["workflow"] == "preamble":
                    await asyncio.to_thread(self.effects.perform, "ask")
                name_the_call(self.effects, name)
                asking = InputRequiredEvent(prefix=name)
                reply = await ctx.wait_for_event(HumanResponseEvent, asking, name, timeout=None)
                answer = reply.get("response")
            # On a thread, so that the last step's snapshot is saved meanwhile.
            seen = await ctx.store.get_state()
            await asyncio.to_thread(books.perform, self.effects, seen, name, answer)
            async with ctx.store.edit_state() as state:
                books.enter(state, name, answer)
            return StopEvent() if name == steps[-1] else Turn(step=steps[steps.index(name) + 1])

    return Order


class LlamaIndex:
    def __init__(self, setup: Setup, probe: Probe, gate: Gate | None) -> None:
        steps = steps_of(setup, [*_ABILITIES.workflows, "two_approvals"], ["resumegate"])
        self._workflow = _workflow_class(setup, steps)
        self._gated, self._effects = gate is not None, effects_for(probe, gate, "llamaindex")
        self._folder = setup.address
        self._probe = probe

    def abilities(self) -> Abilities:
        return _ABILITIES

    def start(self, run: str) -> State:
        return asyncio.run(self._drive(self._effects(run), None))

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        snapshot = self._snapshots(run).load()
        if not self._gated:
            return self.fork(run, snapshot, answer, "")
        from resumegate.adapters.llamaindex import open_questions

        if not snapshot or question not in open_questions(snapshot):
            raise Refusal("the stored context does not wait on that question")
        reply = HumanResponseEvent(response=answer)
        return asyncio.run(self._drive(self._effects(run), snapshot, reply))

    def recover(self, run: str) -> State:
        snapshot = self._snapshots(run).load()
        if (state := _state(snapshot)).status != "running":
            return state
        return asyncio.run(self._drive(self._effects(run), snapshot))

    def inspect(self, run: str) -> State:
        return _state(self._snapshots(run).peek())

    def bookmark(self, run: str) -> Any:
        return self._snapshots(run).peek()

    def fork(self, run: str, bookmark: Any, answer: Any, branch: str) -> State:
        if not _state(bookmark).questions:  # a finished context would start from the top
            raise Refusal("the stored context waits for no answer")
        effects = Effects(self._probe, run, branch)
        return asyncio.run(self._drive(effects, bookmark, HumanResponseEvent(response=answer)))

    def stored_notes(self, run: str) -> list[Any]:
        return [_values(self._snapshots(run).peek())["notes"]]

    def serialise(self, spoiled: bool) -> str:
        return serialising.serialise(spoiled)

    def _snapshots(self, run: str) -> Snapshots:
        return Snapshots(self._folder, Effects(self._probe, run))

    async def _drive(self, effects: Effects, snapshot: Any, reply: Any = None) -> State:
        store = Snapshots(self._folder, effects)
        workflow = self._workflow(timeout=None)
        workflow.effects = effects
        handler = workflow.run(ctx=snapshot and Context.from_dict(workflow, snapshot))
        if reply is not None:
            handler.ctx.send_event(reply)
        async for event in handler.stream_events(expose_internal=True):
            if isinstance(event, InputRequiredEvent):
                snapshot = handler.ctx.to_dict()
                await handler.cancel_run()
                break
            if _finished_a_turn(event):
                await asyncio.to_thread(store.save, handler.ctx.to_dict())
        else:
            await handler
            snapshot = handler.ctx.to_dict()
        store.save(snapshot)
        return _state(snapshot)


def _finished_a_turn(event: Any) -> bool:
    ended = isinstance(event, StepStateChanged) and event.step_state == StepState.NOT_RUNNING
    return ended and Turn.__name__ in (event.output_event_name or "")


def _values(snapshot: Any) -> dict[str, Any]:
    stored = snapshot["state"]["state_data"]
    values: dict[str, Any] = (json.loads(stored) if isinstance(stored, str) else stored)["value"]
    return values


def _state(snapshot: Any) -> State:
    if snapshot is None:
        return State("unknown")
    questions = [
        waiter["waiter_id"]
        for worker in snapshot["workers"].values()
        for waiter in worker["collected_waiters"]
        if not waiter["resolved_event"]
    ]
    return state_of(_values(snapshot), questions, not snapshot["is_running"])


preload = importing_gate("llamaindex")


def open(setup: Setup, probe: Probe) -> Subject:
    subject = LlamaIndex(setup, probe, gate := open_gate(setup, probe))
    return gate.around(subject) if gate else subject
