"""`Approvals`: the calls that an application and its operators make."""

from __future__ import annotations

import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar, cast

from resumegate.approvals import operations, sweeps
from resumegate.approvals.answers import Answering
from resumegate.approvals.holds import Hold, enclosing
from resumegate.approvals.lone_calls import LoneCall
from resumegate.approvals.runs import Runs
from resumegate.approvals.sweeps import Resume
from resumegate.approvals.values import Id, as_id, as_json
from resumegate.engine.calls import Call, Calls, refuse_async
from resumegate.engine.errors import Unsupported
from resumegate.engine.options import Lookups, OnEvent, actor, as_lookups
from resumegate.engine.status import LogEntry, Status
from resumegate.engine.tables import AroundStore
from resumegate.engine.terms import NoEffect, Terms, error_classes

T = TypeVar("T")


class Approvals:
    """The gate for any framework. One serves a whole process: its threads, and its event loops.

    Args:
        store: A SQLite file's path, a Postgres URL, or a psycopg pool, sync or async.
        lease_s: How long a dead or frozen worker keeps its run. A live one renews.
        wait_s: How long an answer or a call waits while another worker has the run.
        lookups: By the name of a call: how `sweep` asks its receiver about a key.
        on_event: Is told of each admission, refusal, call and end of a block.
        around_store: Given a name, returns a context manager to enter around each transaction.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | Any,
        *,
        lease_s: float = 30,
        wait_s: float = 30,
        lookups: Lookups | None = None,
        on_event: OnEvent | None = None,
        around_store: AroundStore | None = None,
    ) -> None:
        self._runs = Runs(store, lease_s, wait_s, on_event, around_store)
        self._block = self._runs.database.block
        self._lookups = as_lookups(lookups)
        self._holds: dict[str, Hold] = {}
        """For a tool that its framework runs in a thread without the block's context."""

    def answer(self, run_id: Id, question_id: Id, answer: Any, *, by: Any = None) -> Answering:
        """Load, resume and save the run within this block, which only one caller enters.

        If the block raises or its worker dies, the same answer sent again runs it again.
        """
        ids = as_id("run_id", run_id), as_id("question_id", question_id)
        return Answering(self._runs, self._holds, *ids, as_json(answer, strict=True), actor(by))

    def once(
        self,
        run_id: Id | None,
        call_id: Id,
        call: Callable[[str], T],
        *,
        name: str = "call",
        idempotent: bool = False,
        identity: Any = None,
        details: Any = None,
        no_effect: NoEffect = None,
    ) -> T:
        """Run `call(key)` unless this run already has. A stored result comes back as JSON has it.

        A `run_id` of None means the run of the enclosing block. The rest is as for `once`.
        """
        refuse_async(name, call)
        terms = Terms(idempotent, identity, details, error_classes(no_effect))
        calls, begun, scope = self._block(self._begin(run_id, call_id, name, terms))
        if scope is None:
            return cast(T, self._result_of(begun))
        with scope:
            return calls.make(begun, call)

    async def aonce(
        self,
        run_id: Id | None,
        call_id: Id,
        call: Callable[[str], Awaitable[T] | T],
        *,
        name: str = "call",
        idempotent: bool = False,
        identity: Any = None,
        details: Any = None,
        no_effect: NoEffect = None,
    ) -> T:
        terms = Terms(idempotent, identity, details, error_classes(no_effect))
        calls, begun, scope = await self._begin(run_id, call_id, name, terms)
        if scope is None:
            return cast(T, self._result_of(begun))
        with scope:
            return await calls.amake(begun, call)

    async def _begin(
        self, run_id: Id | None, call_id: Id, name: str, terms: Terms
    ) -> tuple[Calls, Call, AbstractContextManager[None] | None]:
        """The last is the scope to make the call in, or None if it has its result."""
        run = None if run_id is None else as_id("run_id", run_id)
        named = as_id("call_id", call_id), as_id("name", name)
        ours = (hold for hold in enclosing.get() if hold.runs.store == self._runs.store)
        hold = next((each for each in ours if run in (None, each.run_id)), None)
        if hold:
            run = hold.run_id
        elif run is None:
            raise Unsupported(
                f"once({name!r}) was called outside `with approvals.answer(...)`, or in a thread "
                "that lacks the block's context, so the gate cannot tell its run. Resume the run "
                "within the block, or name the run"
            )
        if hold is None or hold.ended_well:
            hold = self._holds.get(run)
        if hold:
            call, is_new = await hold.begin(*named, terms)
            return hold.calls, call, nullcontext() if is_new else None
        lone, call, is_new = await LoneCall.begin(self._runs, run, *named, terms)
        return lone.hold.calls, call, lone.under_way() if is_new else None

    def _result_of(self, call: Call) -> Any:
        assert call.before
        return self._runs.tables.unpack(call.before.type, call.before.value)

    def setup(self) -> None:
        """Make or upgrade the tables now. Otherwise the first call does."""
        self._block(self.asetup())

    async def asetup(self) -> None:
        await self._runs.tables.set_up()

    def close(self) -> None:
        """Close the connections that this opened. A pool that it was given stays open."""
        self._runs.database.close()

    def status(self, run_id: Id) -> Status:
        """The run's state and doubts. `next` has the questions whose blocks are unfinished."""
        return self._block(self.astatus(run_id))

    async def astatus(self, run_id: Id) -> Status:
        return await operations.status(self._runs, as_id("run_id", run_id))

    def stalled(self) -> dict[str, Status]:
        """The runs with an unfinished answer or a call in doubt, by id."""
        return self._block(self.astalled())

    async def astalled(self) -> dict[str, Status]:
        return await operations.stalled(self._runs)

    def log(self, run_id: Id) -> list[LogEntry]:
        """Who was accepted and who was refused, and what operators did, oldest first."""
        return self._block(self.alog(run_id))

    async def alog(self, run_id: Id) -> list[LogEntry]:
        return await self._runs.tables.whole_log(as_id("run_id", run_id))

    def unfinished(self, run_id: Id) -> list[LogEntry]:
        """The accepted answers whose blocks have not ended well. A `ticket` is a question's id."""
        return self._block(self.aunfinished(run_id))

    async def aunfinished(self, run_id: Id) -> list[LogEntry]:
        return await operations.unfinished(self._runs, as_id("run_id", run_id))

    def resolve(self, run_id: Id, key: str, result: Any, *, by: Any = None) -> None:
        """Say that the call in doubt did happen, and what it would have returned."""
        self._block(self.aresolve(run_id, key, result, by=by))

    async def aresolve(self, run_id: Id, key: str, result: Any, *, by: Any = None) -> None:
        run = as_id("run_id", run_id)
        await operations.settle(self._runs, "resolve", run, key, result, actor(by))

    def retry(self, run_id: Id, key: str, *, by: Any = None) -> None:
        """Say that the call in doubt had no effect, so that it may be made again."""
        self._block(self.aretry(run_id, key, by=by))

    async def aretry(self, run_id: Id, key: str, *, by: Any = None) -> None:
        await operations.settle(self._runs, "retry", as_id("run_id", run_id), key, None, actor(by))

    def withdraw(self, run_id: Id, question_id: Id, *, by: Any = None) -> None:
        """Reopen a question whose block could not use its answer, if no call has begun in it."""
        self._block(self.awithdraw(run_id, question_id, by=by))

    async def awithdraw(self, run_id: Id, question_id: Id, *, by: Any = None) -> None:
        ids = as_id("run_id", run_id), as_id("question_id", question_id)
        await operations.withdraw(self._runs, *ids, actor(by))

    def cancel(self, run_id: Id, *, by: Any = None) -> None:
        """Give up the run's unfinished answers. A worker that has one begins no further call."""
        self._block(self.acancel(run_id, by=by))

    async def acancel(self, run_id: Id, *, by: Any = None) -> None:
        await operations.cancel(self._runs, as_id("run_id", run_id), actor(by))

    def sweep(self, resume: Resume | None = None) -> dict[str, Status]:
        """Look up doubts, and send unfinished answers again. Returns the runs that need a person.

        `resume(run_id, question_id, answer)` is the application's own handler, with its block.
        """
        return self._block(self.asweep(resume))

    async def asweep(self, resume: Resume | None = None) -> dict[str, Status]:
        """As `sweep`. A `resume` that is not async runs in a thread."""
        return await sweeps.sweep(self._runs, self._lookups, resume)

    def prune(self, older_than_s: float, *, batch: int = 500) -> int:
        """Drop the answers' and results' values of runs long at rest. Returns how many runs."""
        return self._block(self.aprune(older_than_s, batch=batch))

    async def aprune(self, older_than_s: float, *, batch: int = 500) -> int:
        return await operations.prune(self._runs, older_than_s, batch)
