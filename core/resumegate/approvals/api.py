"""`Approvals`: the calls that an application and its operators make."""

from __future__ import annotations

import os
from collections.abc import AsyncIterator, Awaitable, Callable, Collection, Iterator
from typing import Any, TypeVar

from resumegate.approvals import asking, calling, sweeps
from resumegate.approvals.blocks import Block
from resumegate.approvals.decisions import Permitted
from resumegate.approvals.gate import Gate, Request, is_for_several
from resumegate.approvals.holds import Wanted
from resumegate.approvals.sweeps import Resume
from resumegate.approvals.values import Id, as_id
from resumegate.engine.admission import admit
from resumegate.engine.calls.options import CallOptions, NoEffect, predicate_of
from resumegate.engine.events import OnEvent
from resumegate.engine.operating import audit, listings, retention
from resumegate.engine.questions import expiry_ms, schema_of
from resumegate.engine.settings import Lookups, Settings, actor
from resumegate.engine.status import LogEntry, Pending, Status
from resumegate.engine.store.tables import AroundStore

T = TypeVar("T")


class Approvals:
    """The gate for any framework. One serves a whole process: its threads, and its event loops.

    Args:
        store: A SQLite file's path, a Postgres URL, or a psycopg pool, sync or async.
        name: The application's. Those with different names share no run and no key.
        lease_s: How long a dead or frozen worker keeps its run. A live one renews.
        wait_s: How long an answer or a call waits while another worker has the run.
        key_ttl_s: How long after its first use the receiver is trusted to know an idempotency key.
        hung_after_s: A call that is open for longer is in `stalled()`, even if its worker lives.
        not_binding: Fields of a call's details that may change, such as a reason in words.
        lookups: By the name of a call: how `sweep` asks its receiver about a key.
        on_event: Is told of each question, admission, refusal, call and end of a block.
        around_store: Given a name, returns a context manager to enter around each transaction.
    """

    def __init__(
        self,
        store: str | os.PathLike[str] | Any,
        *,
        name: str | None = None,
        lease_s: float = 30,
        wait_s: float = 30,
        key_ttl_s: float = 3600,
        hung_after_s: float = 600,
        not_binding: Collection[str] = (),
        lookups: Lookups | None = None,
        on_event: OnEvent | None = None,
        around_store: AroundStore | None = None,
    ) -> None:
        name = None if name is None else as_id("name", name)
        times = lease_s, wait_s, key_ttl_s, hung_after_s
        settings = Settings(name, *times, not_binding, lookups or {}, on_event, around_store)
        self._gate = Gate(store, settings)
        self._block = self._gate.store.block

    def ask(
        self,
        run_id: Id,
        question_id: Id,
        shown: Any,
        *,
        permits: Permitted = (),
        answer_type: Any = bool,
        expires_s: float | None = None,
    ) -> None:
        """Make a question known, before anybody is shown it. Asking the same again does nothing.

        Args:
            shown: What the person sees. `pending` and the log have it.
            permits: The call that a yes permits, as `(name, details)`, or a list of such calls. A
                name alone permits any details that agree with the fields of `shown`.
            answer_type: Any answer of another type is refused, and the question stays open.
            expires_s: After this it takes no answer, and a sweep closes it.
        """
        more = {"permits": permits, "answer_type": answer_type, "expires_s": expires_s}
        self._block(self.aask(run_id, question_id, shown, **more))

    async def aask(
        self,
        run_id: Id,
        question_id: Id,
        shown: Any,
        *,
        permits: Permitted = (),
        answer_type: Any = bool,
        expires_s: float | None = None,
    ) -> None:
        ids = as_id("run_id", run_id), as_id("question_id", question_id)
        takes, expiry = schema_of(answer_type), expiry_ms(expires_s)
        await asking.ask(self._gate, *ids, shown, permits, takes, expiry)

    def answer(
        self,
        run_id: Id,
        question_id: Id,
        answer: Any,
        *,
        by: Any = None,
        permits: Permitted | bool | None = None,
    ) -> Block:
        """Load, resume and save the run within this block, which only one caller enters.

        Args:
            answer: Or a dict of answers by question, this one among them, to give them together.
            permits: For an answer that is neither `True` nor `False`: whether it is a yes. For an
                edit: the call that it permits in place of the question's.
        """
        run, ticket = as_id("run_id", run_id), as_id("question_id", question_id)
        others = answer if is_for_several(ticket, answer) else {}
        answers = {as_id("question_id", each): others[each] for each in others if each != ticket}
        kind = "resend" if sweeps.is_resending(self._gate, run, ticket) else "answer"
        request = Request(kind, run, actor(by), {ticket: answer, **answers}, permits=permits)
        return Block(self._gate, request)

    def turn(self, run_id: Id) -> Block:
        """The block for a new message. It permits no call that needs an approval."""
        return Block(self._gate, Request("start", as_id("run_id", run_id), "", queues=True))

    def once(
        self,
        run_id: Id | None,
        call_id: Id,
        call: Callable[[str], T],
        *,
        name: str = "call",
        details: Any = None,
        needs_approval: bool | None = None,
        idempotent: bool = False,
        identity: Any = None,
        across_runs: bool = False,
        no_effect: NoEffect = None,
    ) -> T:
        """Run `call(key)` if a yes permits it, unless this run already has, and return its result.

        A `run_id` of None means the run of the enclosing block. By default a call needs a yes
        within the block of an answer, and wherever a question of its run has named it. The rest
        is as for `once`.
        """
        options = CallOptions(idempotent, identity, details, predicate_of(no_effect), across_runs)
        wanted = Wanted(as_id("call_id", call_id), as_id("name", name), options, needs_approval)
        return calling.once(self._gate, _run(run_id), wanted, call)

    async def aonce(
        self,
        run_id: Id | None,
        call_id: Id,
        call: Callable[[str], Awaitable[T] | T],
        *,
        name: str = "call",
        details: Any = None,
        needs_approval: bool | None = None,
        idempotent: bool = False,
        identity: Any = None,
        across_runs: bool = False,
        no_effect: NoEffect = None,
    ) -> T:
        options = CallOptions(idempotent, identity, details, predicate_of(no_effect), across_runs)
        wanted = Wanted(as_id("call_id", call_id), as_id("name", name), options, needs_approval)
        return await calling.aonce(self._gate, _run(run_id), wanted, call)

    def setup(self) -> None:
        """Make or upgrade the tables now. Otherwise the first call does."""
        self._block(self.asetup())

    async def asetup(self) -> None:
        await self._gate.tables.set_up()

    def close(self) -> None:
        """Close the connections that this opened. A pool that it was given stays open."""
        self._gate.store.close()

    def status(self, run_id: Id) -> Status:
        """The run's state, questions and doubts. `next` has the answers that are unfinished."""
        return self._block(self.astatus(run_id))

    async def astatus(self, run_id: Id) -> Status:
        return await listings.status(self._gate, as_id("run_id", run_id))

    def pending(self, limit: int = 100, *, after: Pending | str | None = None) -> list[Pending]:
        """The open questions of all runs, oldest first. For the next page, pass the last."""
        return self._block(self.apending(limit, after=after))

    async def apending(
        self, limit: int = 100, *, after: Pending | str | None = None
    ) -> list[Pending]:
        return await listings.pending(self._gate, limit, after)

    def stalled(self) -> dict[str, Status]:
        """The runs with an unfinished answer or a call in doubt, by id."""
        return self._block(self.astalled())

    async def astalled(self) -> dict[str, Status]:
        return await listings.stalled(self._gate)

    def log(self, run_id: Id) -> list[LogEntry]:
        """Who was accepted and who was refused, and what operators did, oldest first."""
        return self._block(self.alog(run_id))

    async def alog(self, run_id: Id) -> list[LogEntry]:
        return await audit.log(self._gate, as_id("run_id", run_id))

    def audit(self, run_id: Id | None = None) -> Iterator[LogEntry]:
        """The log of one run or of all, with the calls that followed no answer too."""
        return audit.blocking_audit(self._gate, _run(run_id))

    def aaudit(self, run_id: Id | None = None) -> AsyncIterator[LogEntry]:
        return audit.audit(self._gate, _run(run_id))

    def unfinished(self, run_id: Id) -> list[LogEntry]:
        """The accepted answers that have not been carried out. A `ticket` is a question's id."""
        return self._block(self.aunfinished(run_id))

    async def aunfinished(self, run_id: Id) -> list[LogEntry]:
        tickets = (await self._gate.read(as_id("run_id", run_id))).progress.unfinished
        log = await self.alog(run_id) if tickets else []
        return [e for e in log if e.verdict in ("accepted", "expired") and e.ticket in tickets]

    def resolve(self, run_id: Id, key: str, result: Any, *, by: Any = None) -> None:
        """Say that the call in doubt did happen, and what it would have returned."""
        self._block(self.aresolve(run_id, key, result, by=by))

    async def aresolve(self, run_id: Id, key: str, result: Any, *, by: Any = None) -> None:
        await self._operate("resolve", run_id, by, key=key, value=result)

    def retry(self, run_id: Id, key: str, *, by: Any = None) -> None:
        """Say that the call in doubt had no effect, so that it may be made again."""
        self._block(self.aretry(run_id, key, by=by))

    async def aretry(self, run_id: Id, key: str, *, by: Any = None) -> None:
        await self._operate("retry", run_id, by, key=key)

    def withdraw(self, run_id: Id, question_id: Id, *, by: Any = None) -> None:
        """Reopen a question whose answer is unfinished, if no call has begun in its block."""
        self._block(self.awithdraw(run_id, question_id, by=by))

    async def awithdraw(self, run_id: Id, question_id: Id, *, by: Any = None) -> None:
        await self._operate("withdraw", run_id, by, key=as_id("question_id", question_id))

    def cancel(self, run_id: Id, *, by: Any = None) -> None:
        """Close the run's questions, and give up its answers. Its worker begins no further call."""
        self._block(self.acancel(run_id, by=by))

    async def acancel(self, run_id: Id, *, by: Any = None) -> None:
        await self._operate("cancel", run_id, by)

    async def _operate(self, kind: str, run_id: Id, by: Any, **about: Any) -> None:
        await admit(self._gate, Request(kind, as_id("run_id", run_id), actor(by), **about))

    def sweep(self, resume: Resume | None = None) -> dict[str, Status]:
        """Look up doubts, close overdue questions, and send unfinished answers again.

        `resume(run_id, question_id, answer)` is the application's own handler, with its block. It
        gets `False` for a question that has expired. Returns the runs that need a person.
        """
        return self._block(self.asweep(resume))

    async def asweep(self, resume: Resume | None = None) -> dict[str, Status]:
        """As `sweep`. A `resume` that is not async runs in a thread."""
        return await sweeps.sweep(self._gate, resume)

    def prune(self, older_than_s: float, *, batch: int = 500) -> int:
        """Drop the values of answers and calls of runs long at rest. Returns how many runs."""
        return self._block(self.aprune(older_than_s, batch=batch))

    async def aprune(self, older_than_s: float, *, batch: int = 500) -> int:
        return await retention.prune(self._gate, older_than_s, batch)

    def forget(self, run_id: Id) -> None:
        """Erase all that the gate has of a run but its ids, by which duplicates stay refused."""
        self._block(self.aforget(run_id))

    async def aforget(self, run_id: Id) -> None:
        await retention.forget(self._gate, as_id("run_id", run_id), actor(None))
        await self._gate.store.scrub()


def _run(run_id: Id | None) -> str | None:
    return None if run_id is None else as_id("run_id", run_id)
