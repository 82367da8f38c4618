"""Every node, task and error handler begins here, and only if the stored record covers it."""

from __future__ import annotations

import math
from collections.abc import AsyncIterator, Iterator
from contextlib import aclosing, contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any

from langchain_core.runnables import RunnableConfig
from langgraph.errors import GraphInterrupt

from resumegate.engine.calls.current import current_call
from resumegate.engine.errors import InvalidAnswer, Refused, Unsupported
from resumegate.langgraph.internals import (
    ATTEMPT,
    CONFIG_KEY_SCRATCHPAD,
    RETURN,
    is_invalid_answer,
    patch_configurable,
)
from resumegate.langgraph.running.attempt import MISREADINGS, Attempt
from resumegate.langgraph.stored.progress import Planned
from resumegate.langgraph.tools.reviews import Review

if TYPE_CHECKING:
    from resumegate.langgraph.running.graph_run import GraphRun


def is_handler(task: Any) -> bool:
    return "node_error_handler" in task.path[2:]


class TaskEntry:
    """Stands in for a task's runnable. It is none itself, so it shows in no trace or event."""

    def __init__(self, graph_run: GraphRun, task: Any, caller: str | None = None) -> None:
        # Not the task itself, which holds this: a cycle would keep the step's state in memory.
        self._id, self._name, self._path = task.id, task.name, task.path
        self._proc, self._writers, self._writes = task.proc, task.writers, task.writes
        self._scratchpad = task.config["configurable"][CONFIG_KEY_SCRATCHPAD]
        self._graph_run = graph_run
        self._caller = caller
        """For a `@task`, the task that calls it."""
        self._safe = graph_run.is_safe(task.name)
        self._planned: Planned | None = None
        self._replaces: str | None = None
        if caller is None:
            self._replaces = graph_run.task_at(task.path) if is_handler(task) else None
            self._planned = graph_run.planned(task)

    def invoke(self, input: Any, config: RunnableConfig) -> Any:
        block = self._graph_run.run.gate.store.block
        with self._turn():
            if self._caller and block(self._joins_earlier()):
                return self._result()
            with self._watching(block(self._enter(config)), config) as inner:
                if self._is_supplied():
                    return self._write_supplied(inner)
                return self._proc.invoke(input, inner)

    async def ainvoke(self, input: Any, config: RunnableConfig) -> Any:
        with self._turn():
            if self._caller and await self._joins_earlier():
                return self._result()
            with self._watching(await self._enter(config), config) as inner:
                if self._is_supplied():
                    return await self._awrite_supplied(inner)
                return await self._proc.ainvoke(input, inner)

    async def astream(self, input: Any, config: RunnableConfig) -> AsyncIterator[Any]:
        with self._turn():
            if self._caller and await self._joins_earlier():
                yield self._result()
                return
            with self._watching(await self._enter(config), config) as inner:
                if self._is_supplied():
                    yield await self._awrite_supplied(inner)
                    return
                async with aclosing(self._proc.astream(input, inner)) as chunks:
                    async for chunk in chunks:
                        yield chunk

    @contextmanager
    def _turn(self) -> Iterator[None]:
        try:
            yield
            if self._caller:
                self._graph_run.returned[self._id] = list(self._writes)
        finally:
            self._graph_run.run.turns.leave(self._id, self)

    async def _joins_earlier(self) -> bool:
        """Whether the same `@task`, begun by an earlier attempt of its caller, has returned."""
        # LangGraph's step waits as long for that task.
        await self._graph_run.run.turns.take(self._id, self, math.inf)
        self._writes.extend(self._graph_run.returned.get(self._id, ()))
        return bool(self._writes)

    def _result(self) -> Any:
        return dict(self._writes).get(RETURN)

    async def _enter(self, config: RunnableConfig) -> Attempt:
        graph_run, planned = self._graph_run, self._planned
        run, journal = graph_run.run, graph_run.run.journal
        await graph_run.stored()
        if self._id in journal.done:
            raise Unsupported(
                f"LangGraph is about to run {self._name!r} again, though it has ended. The gate "
                "did not admit that: go back to the code and the LangGraph that started this run"
            )
        nests = bool(planned and planned.nests and graph_run.holder is None)
        if not (run.admission.may_run or nests or self._is_supplied()):
            raise GraphInterrupt  # Without a question, this stops the task and stores nothing.
        parent = journal.attempts[self._caller] if self._caller else graph_run.parent
        if planned and graph_run.keeps_checkpoints:
            await graph_run.let_in(planned, self._safe, self._replaces)
        holder = graph_run.holder
        # The middleware cannot vouch for a graph that lacks it, unless that runs inside `once`.
        if holder and holder.distrust and not (graph_run.is_guarded() or current_call()):
            await holder.distrust()
        run.check_lease()
        attempt = Attempt(
            run,
            parent,
            self._id,
            config["configurable"]["checkpoint_ns"],
            self._name,
            planned.seat if planned else f"{self._name}[{self._path[2]}]",
            graph_run.loop.step - graph_run.offset,
            self._safe,
            graph_run.is_stable,
            planned.earlier if planned else [],
            is_called=self._caller is not None,
            tools=graph_run.tools,
        )
        if graph_run.call_number and not self._caller:
            attempt.seat = f"{graph_run.call_number}|{attempt.seat}"
        attempt.holder = (parent and parent.holder) or (None if nests else attempt)
        if planned and attempt.holder is attempt and graph_run.is_vouched_for(self._name):
            attempt.distrust = partial(graph_run.let_in, planned, False, self._replaces)
        journal.began(attempt)
        return attempt

    @contextmanager
    def _watching(self, attempt: Attempt, config: RunnableConfig) -> Iterator[RunnableConfig]:
        own = attempt.take_over(self._scratchpad, config["configurable"][CONFIG_KEY_SCRATCHPAD])
        try:
            try:
                yield patch_configurable(config, {ATTEMPT: attempt, CONFIG_KEY_SCRATCHPAD: own})
            except Exception:
                if attempt.halt is None:
                    raise
            if attempt.halt:
                self._writes.clear()
                if attempt.parent and isinstance(attempt.halt, Refused):
                    attempt.parent.halt = attempt.halt  # It may be another agent's tool.
                raise attempt.halt
        except GraphInterrupt as stop:
            attempt.outcome = "raised"
            for interrupt in stop.args[0]:
                if attempt.is_asking(interrupt):
                    attempt.note_question(interrupt)
                    self._note_reviewed_calls(attempt, interrupt.value)
            attempt.outcome = "parked"
            raise
        except BaseException as error:
            attempt.outcome = "raised" if isinstance(error, Exception) else "cancelled"
            attempt.may_have_acted = not isinstance(error, MISREADINGS)
            invalid = isinstance(error, InvalidAnswer) or is_invalid_answer(error)
            if invalid and attempt.run.reject(attempt, error):
                attempt.outcome = "rejected"
            raise
        attempt.outcome = "returned"

    def _note_reviewed_calls(self, attempt: Attempt, shown: Any) -> None:
        if review := Review.of(shown):
            channels = self._graph_run.loop.channels.values()
            state = (channel.get() for channel in channels if channel.is_available())
            attempt.run.journal.asked[attempt.ns].links = review.links(state)

    def _is_supplied(self) -> bool:
        supplied = self._graph_run.run.admission.supplied
        return supplied is not None and supplied.task_id in (self._id, self._replaces)

    def _write_supplied(self, config: RunnableConfig) -> Any:
        output = self._graph_run.run.admission.request.value
        for writer in self._writers:
            writer.invoke(output, config)
        return output

    async def _awrite_supplied(self, config: RunnableConfig) -> Any:
        output = self._graph_run.run.admission.request.value
        for writer in self._writers:
            await writer.ainvoke(output, config)
        return output
