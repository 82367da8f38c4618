"""LlamaIndex's other way to ask: one step returns the question, and a second takes the answer."""

import asyncio
from typing import Any

from workflows import Context, Workflow, step
from workflows.events import HumanResponseEvent, InputRequiredEvent, StartEvent, StopEvent

from resumebench.scenarios.subjects.abilities import Abilities
from resumebench.scenarios.subjects.interface import APPROVED_STEP, Probe, Refusal, Setup, State
from resumebench.scenarios.subjects.llamaindex import serialising
from resumebench.scenarios.subjects.plans import Effects, steps_of
from resumebench.scenarios.subjects.snapshots import Snapshots

_ABILITIES = Abilities(lacks={"question_ids": "the second step takes any HumanResponseEvent"})


class _Order(Workflow):  # type: ignore[misc]
    effects: Effects
    before: list[str]

    @step  # type: ignore[untyped-decorator]
    async def ask(self, ctx: Context, ev: StartEvent) -> InputRequiredEvent:
        for name in self.before:
            self.effects.perform(name)
        await ctx.store.set("done", self.before)
        return InputRequiredEvent(prefix=APPROVED_STEP)

    @step  # type: ignore[untyped-decorator]
    async def pay(self, ctx: Context, ev: HumanResponseEvent) -> StopEvent:
        self.effects.perform(APPROVED_STEP, answer := ev.get("response"))
        await ctx.store.set("done", [*await ctx.store.get("done"), APPROVED_STEP])
        await ctx.store.set("answers", {APPROVED_STEP: answer})
        return StopEvent()


class TwoSteps:
    """Stores the context when the run parks and when it ends."""

    def __init__(self, setup: Setup, probe: Probe) -> None:
        self._before = [name for name in steps_of(setup, ()) if name != APPROVED_STEP]
        self._folder = setup.address
        self._probe = probe

    def abilities(self) -> Abilities:
        return _ABILITIES

    def start(self, run: str) -> State:
        return asyncio.run(self._drive(Effects(self._probe, run), None, None))

    def resume(self, run: str, question: str | None, answer: Any) -> State:
        return self.fork(run, self.bookmark(run), answer, "")

    def recover(self, run: str) -> State:
        return self.inspect(run)

    def inspect(self, run: str) -> State:
        return _state(self.bookmark(run))

    def bookmark(self, run: str) -> Any:
        return Snapshots(self._folder, Effects(self._probe, run)).peek()

    def fork(self, run: str, bookmark: Any, answer: Any, branch: str) -> State:
        if not _state(bookmark).questions:  # a finished context would start from the top
            raise Refusal("the stored context waits for no answer")
        reply = HumanResponseEvent(response=answer)
        return asyncio.run(self._drive(Effects(self._probe, run, branch), bookmark, reply))

    def serialise(self, spoiled: bool) -> str:
        return serialising.serialise(spoiled)

    async def _drive(self, effects: Effects, saved: Any, reply: Any) -> State:
        workflow = _Order(timeout=None)
        workflow.effects, workflow.before = effects, self._before
        handler = workflow.run(ctx=saved and Context.from_dict(workflow, saved["context"]))
        if reply is not None:
            handler.ctx.send_event(reply)
        async for event in handler.stream_events():
            if isinstance(event, InputRequiredEvent):
                saved = await _snapshot(handler.ctx)
                await handler.cancel_run()
                break
        else:
            await handler
            saved = await _snapshot(handler.ctx)
        Snapshots(self._folder, effects).save(saved)
        return _state(saved)


async def _snapshot(ctx: Any) -> dict[str, Any]:
    done, answers = await ctx.store.get("done"), await ctx.store.get("answers", {})
    return {"context": ctx.to_dict(), "done": done, "answers": answers}


def _state(saved: Any) -> State:
    if saved is None:
        return State("unknown")
    if saved["context"]["is_running"]:
        return State("parked", [APPROVED_STEP], done=saved["done"])
    return State("finished", (), saved["answers"], saved["done"])


def open(setup: Setup, probe: Probe) -> TwoSteps:
    return TwoSteps(setup, probe)
