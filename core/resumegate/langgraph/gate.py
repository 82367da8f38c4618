"""The engine's gate for one graph: how it reads a thread from the saver's database."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import replace
from typing import Any

from resumegate.engine import gate as engine
from resumegate.engine.operating.verdicts import Verdict
from resumegate.engine.request import Request as BaseRequest
from resumegate.engine.settings import Settings
from resumegate.engine.store.database import Statement
from resumegate.engine.store.schema import BESIDE_SAVER
from resumegate.engine.store.statements import Statements
from resumegate.engine.store.tables import Tables
from resumegate.langgraph import listings, verdicts
from resumegate.langgraph.admission import Admission
from resumegate.langgraph.internals import Graph
from resumegate.langgraph.replay_safe import ReplaySafe
from resumegate.langgraph.request import Request
from resumegate.langgraph.stored.frontier import Frontier
from resumegate.langgraph.stored.reading import Reading
from resumegate.langgraph.stores import store_for
from resumegate.langgraph.stores.base import Store
from resumegate.langgraph.validation import Validator

AroundWrite = Callable[
    [str, str, Sequence[Any]], AbstractContextManager[Any] | AbstractAsyncContextManager[Any]
]


class Gate(engine.Gate[Reading, Admission]):
    request_class = Request
    fences_saves = True
    store: Store

    def __init__(
        self,
        graph: Graph,
        settings: Settings,
        replay_safe: ReplaySafe,
        validator: Validator | None,
        around_write: AroundWrite | None,
    ) -> None:
        store = store_for(graph.checkpointer)
        # A thread that no named graph has run is anybody's.
        ours = Statement("(owner IS NULL OR owner = ?)", (settings.name,))
        sql = Statements(BESIDE_SAVER)
        tables = Tables(store, sql, ours, settings.key_ttl_s, settings.around_store)
        super().__init__(settings, tables, store.saver.serde)
        self.graph, self.replay_safe = graph, replay_safe
        self.validator, self.around_write = validator, around_write
        self.surveyed_at: float | None = None
        self._turn = store.new_lock()

    def owns(self, owner: str | None) -> bool:
        return owner in (None, self.settings.name)

    async def read(
        self,
        thread_id: str,
        tickets: Sequence[str] = (),
        *,
        despite_lease: bool = False,
        likely_parked: bool = False,
    ) -> Reading:
        read_at = time.monotonic()
        config = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
        together = likely_parked and self.tables.can_be_read_by_others()
        both = await self.store.read_with_row(config) if together else None
        row, head = both or (await self.tables.thread(thread_id), None)
        reading = Reading(self, thread_id, row, read_at)
        looks = despite_lease or not reading.leased
        head = (head or await self.store.read(config)) if looks else None
        if head and row.thread.phase == "ungated" and await self.store.was_answered(thread_id):
            reading.row = row = row._replace(thread=row.thread._replace(answered=True))
        if row.logged:
            heads = [head.checkpoint["id"]] if head else []
            reading.log = await self.tables.log(thread_id, row.thread.since, heads, tickets)
        reading.frontier = frontier = Frontier(self, thread_id, row, reading.log)
        step = frontier.progress.step
        if row.logged and frontier.progress.nested and step and any(t.earlier for t in step.tasks):
            # A subgraph with its own checkpointer outlives an edit, and so must its answers.
            reading.log.update(await self.tables.log(thread_id, 0, (), ()))
        if looks and not head and step:
            await self.tables.commit(
                "prune", *self.tables.sql.after_deletion(thread_id, row.thread)
            )
            return await self.read(thread_id, tickets, despite_lease=despite_lease)
        if looks:
            await reading.survey(head)
        return reading

    async def read_for(self, request: Request, *, waited: bool) -> Reading:
        """New requests queue here, so that on a shared connection the runs under way go first.

        Otherwise every request of a burst would wait for all the others, at each statement.
        """
        reading = self.read(
            request.thread_id,
            [ticket for ticket in (*request.answers, request.fork) if ticket],
            despite_lease=request.kind == "cancel",
            likely_parked=bool(request.answers) and not waited,
        )

        async def in_turn() -> Reading:
            async with self._turn:
                return await reading

        return await (reading if self.store.has_pool() else self.store.on_loop(in_turn()))

    def detail_of(self, request: Request, reading: Reading) -> tuple[str, Any]:
        if not self.owns(reading.row.owner) and reading.tasks and reading.state != "cancelled":
            raise self.refusal("other_code", "", request, reading)
        heads = reading.frontier.heads.values()
        superseded = bool(request.pinned) and not any(
            head and head.checkpoint["id"] == request.pinned for head in heads
        )
        if request.kind == "bare":
            return "bare", (0, superseded, request.is_bare_mapping())
        if request.kind == "fork":
            return "fork", reading.number(request.fork)
        if request.kind != "continue":
            return super().detail_of(request, reading)
        adds_work = (request.update or request.goto) and reading.state in ("unknown", "finished")
        return ("start", None) if adds_work and not superseded else ("continue", superseded)

    def judge(self, request: BaseRequest, reading: Reading) -> Verdict:
        return (verdicts.retry if request.kind == "retry" else verdicts.resolve)(request, reading)

    def enter(
        self,
        request: Request,
        reading: Reading,
        grant: engine.Grant | None,
        verdict: Verdict | None,
    ) -> Admission:
        return Admission(request, reading, grant, verdict)

    async def suspects(self) -> list[str]:
        await listings.survey(self)
        return []

    async def waiting(self, after: tuple[int, str, str], limit: int) -> list[engine.Waiting]:
        return await listings.waiting(self, after, limit)

    async def overdue(self) -> list[str]:
        where = "asked_ms IS NOT NULL AND due_ms <= {now} ORDER BY asked_ms"
        return [row[0] for row in await self.tables.threads(where)]

    def progress_to_keep(self, reading: Reading) -> str | None:
        progress = reading.frontier.progress
        questions = [replace(asked, value=None) for asked in progress.questions]
        kept = replace(progress, questions=questions, error=None, configured={})
        return kept.dumps() if progress.step else None
