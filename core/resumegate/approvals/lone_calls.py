"""A call outside any block. Its intent takes the run's lease, and its result frees it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from resumegate.approvals.holds import Hold, enclosing
from resumegate.approvals.reading import Reading
from resumegate.approvals.runs import Request, Runs
from resumegate.engine import tables
from resumegate.engine.calls import Call
from resumegate.engine.database import Statement
from resumegate.engine.errors import InDoubt
from resumegate.engine.lease import Lease
from resumegate.engine.patience import Patience
from resumegate.engine.tables import Thread
from resumegate.engine.terms import Terms


class _Overtaken(Exception):
    """Somebody has written to the run since it was read."""


class LoneCall:
    """The `Fence` of one call."""

    def __init__(self, runs: Runs, reading: Reading, granted: Thread) -> None:
        self._runs, self._reading = runs, reading
        # It opens no new stretch of work, so that an unfinished answer can still be sent again.
        self._granted = granted._replace(since=reading.row.thread.since)
        self._lease: Lease | None = None
        self.hold = Hold(runs, reading, self, reading.progress)

    @classmethod
    async def begin(
        cls, runs: Runs, run_id: str, call_id: str, name: str, terms: Terms
    ) -> tuple[LoneCall, Call, bool]:
        patience = Patience(runs.database, runs.wait_s)
        while True:
            reading = await runs.read(run_id)
            request = Request(
                "start", None, reading.view_of_lease(), reading.progress, lambda _: ()
            )
            if granted := runs.decide(request)[1]:
                lone = cls(runs, reading, granted)
                try:
                    return lone, *await lone._begin(call_id, name, terms)
                except _Overtaken:
                    pass
            await runs.before_next_try(patience, reading)

    async def _begin(self, call_id: str, name: str, terms: Terms) -> tuple[Call, bool]:
        try:
            call, is_new = await self.hold.begin(call_id, name, terms)
        except InDoubt as error:
            # This also proves that what looked like a doubt was not a rival's call under way.
            await self._write("release", (), **self.hold.progress_after(error).columns())
            raise
        except BaseException:
            self.stop_renewing()
            raise
        if self._lease and not is_new:
            await self._write("release", (), **self._reading.progress.columns())
        return call, is_new

    async def commit(self, name: str, also: Sequence[Statement], *, called: bool) -> None:
        if self._lease:
            await self._write(name, also, **self._reading.progress.columns())
        else:
            await self._take(name, also)

    async def _take(self, name: str, also: Sequence[Statement]) -> Lease:
        reading = self._reading
        columns = {"called": True, "watch": True}
        guard = tables.swap(reading.run_id, reading.row.thread, self._granted, **columns)
        if not await self._runs.tables.commit(name, guard, also):
            raise _Overtaken
        self._lease = self._runs.lease(reading, self._granted)
        return self._lease

    async def _write(self, name: str, also: Sequence[Statement], **columns: object) -> None:
        """The last write, which frees the lease."""
        lease = self._lease or await self._take(name, ())
        try:
            await lease.commit(name, also, settled=not self._reading.progress.unfinished, **columns)
        finally:
            lease.stop_renewing()

    async def assure(self) -> None:
        assert self._lease
        await self._lease.assure()

    def stop_renewing(self) -> None:
        if self._lease:
            self._lease.stop_renewing()

    @contextmanager
    def under_way(self) -> Iterator[None]:
        """Calls that are made within this one share its lease."""
        assert self._lease
        inner = Hold(self._runs, self._reading, self._lease, self._reading.progress)
        reset = enclosing.set((inner, *enclosing.get()))
        try:
            yield
        finally:
            enclosing.reset(reset)
            inner.ended_well = True
            self.stop_renewing()
