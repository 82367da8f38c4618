"""One gated graph's settings and store, and how it reads a thread."""

from __future__ import annotations

import time
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass
from typing import Any

from resumegate import _core
from resumegate.engine import options, tables
from resumegate.engine.heartbeat import Heartbeat
from resumegate.engine.lookups import Lookup
from resumegate.engine.patience import MOST_CONFLICTS
from resumegate.engine.refusals import refusal
from resumegate.engine.status import Event
from resumegate.engine.tables import AroundStore, Tables, ThreadRow
from resumegate.langgraph.internals import Graph
from resumegate.langgraph.replay_safe import ReplaySafe
from resumegate.langgraph.stored.frontier import Frontier
from resumegate.langgraph.stored.reading import Reading
from resumegate.langgraph.stores import store_for
from resumegate.langgraph.validation import Validator

AroundWrite = Callable[
    [str, str, Sequence[Any]], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]
]


@dataclass(frozen=True)
class Settings:
    name: str | None
    lease_s: float
    wait_s: float
    replay_safe: ReplaySafe
    allow_bare: bool
    validator: Validator | None
    lookups: Mapping[str, Lookup]
    on_event: Callable[[Event], object] | None
    around_store: AroundStore | None
    around_write: AroundWrite | None


class Gate:
    def __init__(self, graph: Graph, settings: Settings) -> None:
        self.graph = graph
        self.settings = settings
        self.store = store_for(graph.checkpointer)
        self.tables = Tables(self.store, self.store.saver.serde, settings.around_store)
        self.lease_ms = round(settings.lease_s * 1000)
        self.heartbeat = Heartbeat(settings.lease_s)
        self._turn = self.store.new_lock()
        self.surveyed_at: float | None = None

    def owns(self, row: ThreadRow) -> bool:
        """A thread that no named graph has run is anybody's."""
        return row.graph in (None, self.settings.name)

    def tell(self, event: Event) -> None:
        options.tell(self.settings.on_event, event)

    async def read(
        self,
        thread_id: str,
        tickets: Sequence[str] = (),
        *,
        despite_lease: bool = False,
        likely_parked: bool = False,
    ) -> Reading:
        """The row comes first, so that if it is still unchanged later, so is all the rest."""
        read_at = time.monotonic()
        config = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
        together = likely_parked and self.tables.can_be_read_by_others()
        both = await self.store.read_with_row(config) if together else None
        row, head = both or (await self.tables.thread(thread_id), None)
        clock_at = time.monotonic()
        leased = _core.is_leased(row.thread, row.now_ms)
        looks = despite_lease or not leased
        head = (head or await self.store.read(config)) if looks else None
        if head and row.thread.phase == "ungated" and await self.store.was_answered(thread_id):
            row = row._replace(thread=row.thread._replace(answered=True))
        log = {}
        if row.logged:
            head_id = head.checkpoint["id"] if head else ""
            log = await self.tables.log(thread_id, row.thread.since, head_id, tickets)
        frontier = Frontier(self, thread_id, row, log)
        step = frontier.progress.step
        if row.logged and frontier.progress.nested and step and any(t.earlier for t in step.tasks):
            # A subgraph with its own checkpointer outlives an edit, and so must its answers.
            log.update(await self.tables.log(thread_id, 0, "", tickets))
        if looks and not head and frontier.progress.step:
            await self.tables.commit("prune", *tables.forget(thread_id, row.thread))
            return await self.read(thread_id, tickets, despite_lease=despite_lease)
        if looks:
            await frontier.survey(head)
        return Reading(row, read_at, clock_at, leased, log, frontier)

    async def read_in_turn(self, thread_id: str, tickets: Sequence[str], **how: bool) -> Reading:
        """New requests queue here, so that on a shared connection the runs under way go first.

        Otherwise every request of a burst would wait for all the others, at each statement.
        """

        async def in_turn() -> Reading:
            async with self._turn:
                return await self.read(thread_id, tickets, **how)

        if self.store.has_pool():
            return await self.read(thread_id, tickets, **how)
        return await self.store.on_loop(in_turn())

    async def still_holds(self, thread_id: str, reading: Reading) -> bool:
        if reading.leased:
            return True  # What is decided under a lease rests on the row and on logged answers.
        return _core.unchanged(reading.row.thread, (await self.tables.thread(thread_id)).thread)

    async def steady_reading(self, thread_id: str) -> Reading:
        for _ in range(MOST_CONFLICTS):
            reading = await self.read(thread_id)
            if await self.still_holds(thread_id, reading):
                return reading
        raise refusal("busy", "status", thread_id, reading.status())
