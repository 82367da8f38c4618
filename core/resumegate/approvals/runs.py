"""Admission for `Approvals`: read a run, ask the core, and store its decision."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from resumegate import _core
from resumegate.approvals.reading import Progress, Reading
from resumegate.approvals.stores import open_store
from resumegate.approvals.values import JsonSerializer
from resumegate.engine import options, tables
from resumegate.engine.database import Statement
from resumegate.engine.errors import Refused
from resumegate.engine.heartbeat import Heartbeat
from resumegate.engine.lease import Lease
from resumegate.engine.options import OnEvent
from resumegate.engine.patience import Patience
from resumegate.engine.refusals import refusal
from resumegate.engine.status import Event
from resumegate.engine.tables import AroundStore, Tables, Thread


@dataclass
class Request:
    kind: str
    """The core's request, and its `detail`."""
    detail: Any
    view: Any
    progress: Progress
    """What to store if it is granted, with `also` and `columns`."""
    also: Callable[[int], Sequence[Statement]]
    """Given the new token."""
    columns: dict[str, Any] = field(default_factory=dict)


class Runs:
    def __init__(
        self,
        store: Any,
        lease_s: float,
        wait_s: float,
        on_event: OnEvent | None,
        around_store: AroundStore | None,
    ) -> None:
        options.check_times(lease_s, wait_s)
        self.store = store
        self.database = open_store(store)
        self.tables = Tables(self.database, JsonSerializer(), around_store)
        self.lease_ms = round(lease_s * 1000)
        self.wait_s = wait_s
        self._on_event = on_event
        self._heartbeat = Heartbeat(lease_s)

    def tell(self, event: Event) -> None:
        options.tell(self._on_event, event)

    async def read(self, run_id: str, question_id: str | None = None) -> Reading:
        """The row comes first, so that if it is still unchanged later, so is all the rest."""
        read_at, row = time.monotonic(), await self.tables.thread(run_id)
        progress = Progress.loads(row.progress)
        reading = Reading(self.tables, run_id, row, read_at, progress, {}, [])
        questions = [*progress.unfinished, *filter(None, [question_id])]
        if row.logged and questions:
            reading.log = await self.tables.log(run_id, row.thread.token + 1, "none", questions)
        if row.called and not reading.leased:
            where = (
                f"state IN ('open', 'unseen') OR place IN ({tables.marks(progress.unfinished)}) "
                f"OR key IN ({tables.marks(progress.held)})"
            )
            reading.receipts = await self.tables.receipts(
                run_id, where, *progress.unfinished, *progress.held
            )
        return reading

    async def still_holds(self, reading: Reading) -> bool:
        if reading.leased:
            return True  # What is decided under a lease rests on the row and on logged answers.
        current = await self.tables.thread(reading.run_id)
        return _core.unchanged(reading.row.thread, current.thread)

    async def steady_reading(self, run_id: str) -> Reading:
        patience = Patience(self.database, self.wait_s)
        while not await self.still_holds(reading := await self.read(run_id)):
            await self.before_next_try(patience, reading)
        return reading

    async def before_next_try(self, patience: Patience, reading: Reading) -> None:
        if not await patience.allows_another(waiting=reading.leased):
            raise refusal("busy", "read", reading.run_id, reading.status())

    def decide(self, request: Request) -> tuple[str, Thread | None]:
        decision, _, grant = _core.admit(
            request.view, request.kind, request.detail, self.lease_ms, False
        )
        return decision, Thread(*grant[0]) if grant else None

    async def admit(
        self,
        run_id: str,
        question_id: str | None,
        request_for: Callable[[Reading], Request],
        refusal_for: Callable[[str, Reading], Refused],
    ) -> tuple[Reading, Request, Thread]:
        """Store the request's grant, or raise its refusal."""
        patience = Patience(self.database, self.wait_s)
        while True:
            reading = await self.read(run_id, question_id)
            decision, thread = self.decide(request := request_for(reading))
            if thread:
                columns = request.progress.columns() | request.columns
                guard = tables.swap(run_id, reading.row.thread, thread, **columns)
                if await self.tables.commit("admit", guard, request.also(thread.token)):
                    self.tell(Event("admitted", run_id, request.kind))
                    return reading, request, thread
            elif decision != "wait" and await self.still_holds(reading):
                raise refusal_for(decision, reading)
            await self.before_next_try(patience, reading)

    def lease(self, reading: Reading, granted: Thread) -> Lease:
        terms = reading.run_id, granted.token, self.lease_ms, reading.read_at
        return Lease(self.tables, self._heartbeat, *terms)
