"""Makes a call under the hold of its block, or outside any block under a lease of its own."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any, TypeVar, cast

from resumegate import _core
from resumegate.approvals.gate import Gate
from resumegate.approvals.holds import Hold, Wanted, enclosing, enclosing_hold
from resumegate.approvals.reading import POSITION, Reading
from resumegate.engine.backoff import Backoff
from resumegate.engine.calls.current import refuse_async
from resumegate.engine.calls.making import Call, Calls
from resumegate.engine.errors import Refused, Unsupported
from resumegate.engine.lease import Lease
from resumegate.engine.refusals import refusal
from resumegate.engine.store.database import Statement
from resumegate.engine.store.records import Thread

T = TypeVar("T")
_Begun = tuple[Calls, Call, AbstractContextManager[None] | None]
"""The last is the scope to make the call in, or None if it has its result."""


def once(gate: Gate, run_id: str | None, wanted: Wanted, function: Callable[[str], T]) -> T:
    refuse_async(wanted.name, function)
    calls, call, scope = gate.store.block(_begin(gate, run_id, wanted))
    if scope is None:
        return cast(T, call.result)
    with scope:
        return calls.make(call, function)


async def aonce(
    gate: Gate, run_id: str | None, wanted: Wanted, function: Callable[[str], Awaitable[T] | T]
) -> T:
    calls, call, scope = await _begin(gate, run_id, wanted)
    if scope is None:
        return cast(T, call.result)
    with scope:
        return await calls.amake(call, function)


async def _begin(gate: Gate, run_id: str | None, wanted: Wanted) -> _Begun:
    if hold := enclosing_hold(gate, run_id) or gate.holds.get(run_id or ""):
        call, is_new = await hold.begin(wanted)
        return hold.calls, call, nullcontext() if is_new else None
    if run_id is None:
        raise Unsupported(
            f"once({wanted.name!r}) was called outside `with approvals.answer(...)` and "
            "`approvals.turn(...)`, after its block has ended, or in a thread that lacks the "
            "block's context. So the gate cannot tell its run: call it within the block, or name "
            "the run"
        )
    backoff = Backoff(gate.store, gate.settings.wait_s)
    while True:
        reading = await gate.read(run_id)
        # Only its own receipts can hold such a call up, so the core is shown the lease alone.
        thread = reading.row.thread._replace(cancelled_at=None)
        view: Any = reading.row.now_ms, thread, POSITION, [], [], 0, False, False, False
        if grant := _core.admit(view, "start", None, gate.lease_ms, False)[2]:
            try:
                return await _LoneCall(gate, reading, Thread(*grant[0])).begin(wanted)
            except _Overtaken:
                pass
        if not await backoff.allows_another(waiting=reading.leased):
            raise refusal("busy", "call", run_id, reading.status())


class _Overtaken(Exception):
    """Somebody has written to the run since it was read."""


class _LoneCall:
    """The fence of one call. Its intent takes the run's lease, and its result frees it."""

    def __init__(self, gate: Gate, reading: Reading, granted: Thread) -> None:
        self._gate, self._reading, self._granted = gate, reading, granted
        self._lease: Lease | None = None

    async def begin(self, wanted: Wanted) -> _Begun:
        hold = Hold(self._gate, self._reading, self, self._granted.token)
        try:
            call, is_new = await hold.begin(wanted)
        except Refused:
            if self._lease:
                await self._release("release", ())
            elif not await self._gate.still_holds(self._reading):
                raise _Overtaken from None  # What looked like a doubt may be a rival's call.
            raise
        except BaseException:
            self._stop_renewing()
            raise
        if self._lease and not is_new:
            await self._release("release", ())
        return hold.calls, call, self._under_way() if is_new else None

    async def commit(self, name: str, also: Sequence[Statement], *, called: bool) -> None:
        if self._lease:
            return await self._release(name, also)
        gate, reading = self._gate, self._reading
        columns = {"called": called, "owner": gate.settings.name, **reading.progress.columns()}
        guard = gate.tables.sql.swap(
            reading.thread_id, reading.row.thread, self._granted, **columns
        )
        if not await gate.tables.commit(name, guard, also):
            raise _Overtaken
        self._lease = gate.lease(reading, self._granted.token)
        return None

    async def assure(self) -> None:
        assert self._lease
        await self._lease.assure()

    async def _release(self, name: str, also: Sequence[Statement]) -> None:
        assert self._lease
        try:
            await self._lease.commit(name, also, settled=not self._reading.progress.unfinished)
        finally:
            self._stop_renewing()

    def _stop_renewing(self) -> None:
        if self._lease:
            self._lease.stop_renewing()

    @contextmanager
    def _under_way(self) -> Iterator[None]:
        """Calls that are made within this one share its lease."""
        assert self._lease
        inner = Hold(self._gate, self._reading, self._lease, self._lease.token)
        reset = enclosing.set((inner, *enclosing.get()))
        try:
            yield
        finally:
            enclosing.reset(reset)
            inner.has_ended = True
            self._stop_renewing()
