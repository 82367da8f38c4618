"""One admitted run: what may be stored, in which order, and how the lease ends."""

from __future__ import annotations

import asyncio
import logging
import weakref
from collections.abc import Callable, Sequence
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from functools import cached_property
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata, CheckpointTuple

from resumegate.engine.calls.making import Calls
from resumegate.engine.errors import LeaseLost, Unsupported
from resumegate.engine.failures import describe
from resumegate.engine.lease import Lease
from resumegate.engine.store.database import Statement
from resumegate.engine.values import as_text
from resumegate.langgraph.admission import Admission
from resumegate.langgraph.gate import Gate
from resumegate.langgraph.internals import (
    ERROR,
    ERROR_SOURCE_NODE,
    INTERRUPT,
    NO_WRITES,
    NULL_TASK_ID,
    RESUME,
    Graph,
)
from resumegate.langgraph.running.attempt import MISREADINGS, Attempt
from resumegate.langgraph.running.edits import edited_step
from resumegate.langgraph.running.id_order import IdOrder
from resumegate.langgraph.running.journal import Change, Journal
from resumegate.langgraph.running.turns import Turns
from resumegate.langgraph.stored.progress import Step, index_columns
from resumegate.langgraph.stores.base import Store

logger = logging.getLogger("resumegate")

Writes = Sequence[tuple[str, Any]]


class Run:
    def __init__(self, gate: Gate, admission: Admission) -> None:
        self.gate = gate
        self.admission = admission
        self.thread_id = admission.request.thread_id
        self.journal = Journal(admission)
        self.turns = Turns(gate.store)
        self.announced: dict[str, Step | None] = {}
        """The steps to be stored with the checkpoints that are on their way, by their ids."""
        self.unforeseen_pauses: dict[str, Step] = {}
        self.edited: Graph | None = None
        """The graph whose state this run edits, without a loop."""
        self.with_first_checkpoint: Callable[[str], Sequence[Statement]] | None = None
        self.is_unwatched = False
        """No stream consumer gets a turn between a lone task's end and its step's checkpoint."""
        self._joining_loop: Callable[[], Any] = lambda: None
        """The root loop, if a lone task's output may wait for that checkpoint's commit."""
        self._held: list[Statement] = []
        self._unread = dict(admission.reading.frontier.heads)
        self.ids = IdOrder(head.checkpoint["id"] for head in self._unread.values() if head)
        self._questions: dict[str, tuple[Store, tuple[Any, ...]]] = {}
        self._rejected: dict[str, BaseException] = {}
        self._failure: BaseException | None = None
        self._ending = self._over = self._at_rest = False
        self._order = gate.store.new_lock()

    @property
    def lease(self) -> Lease:
        lease = self.admission.lease
        if lease is None or self._over or lease.released:
            raise LeaseLost(f"this worker no longer holds thread {self.thread_id!r}")
        return lease

    def check_lease(self) -> None:
        """Nothing may begin once a write has failed, or the run is being wound up."""
        if self._failure:
            raise self._failure
        if self.lease and self._ending:
            raise LeaseLost(f"this worker is giving up thread {self.thread_id!r}")

    @cached_property
    def calls(self) -> Calls:
        reading, known = self.admission.reading, self.admission.known_calls()
        calls = Calls(reading, known, self.lease, self.journal.will_return_to)
        return vars(self).setdefault("calls", calls)  # type: ignore[no-any-return]

    def meet_root(self, loop: Any) -> None:
        if self.is_unwatched and self.gate.store.is_stock() and not self.gate.around_write:
            self._joining_loop = weakref.ref(loop)

    async def read(self, store: Store, config: RunnableConfig) -> CheckpointTuple | None:
        """LangGraph gets the checkpoints that admission was decided on, without a second read."""
        ns = config["configurable"].get("checkpoint_ns", "")
        shared = ns in self._unread and store is self.gate.store
        if shared and not config["configurable"].get("checkpoint_id"):
            saved = self._unread.pop(ns)
        else:
            saved = await store.read(config)
        if self.admission.lease:
            await self.lease.assure()
        return saved and self.loaded(saved)

    def loaded(self, saved: CheckpointTuple) -> CheckpointTuple:
        self.ids.note(saved.checkpoint["id"])
        if self.with_first_checkpoint:
            # From an edit, 1.2.9 would replay in place instead of branching.
            saved = saved._replace(metadata={**saved.metadata, "source": "loop"})
        if self.admission.reading.frontier.keeps_bare_answer:
            return saved
        # A bare answer stored without the gate would be given to the next question as well.
        writes = [w for w in saved.pending_writes or () if w[:2] != (NULL_TASK_ID, RESUME)]
        return saved._replace(pending_writes=writes)

    async def put(
        self,
        store: Store,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        versions: Any,
    ) -> Any:
        ns = config["configurable"].get("checkpoint_ns", "")
        self._unread.pop(ns, None)
        step = self.announced.pop(checkpoint["id"], None)
        if self.edited:
            checkpoint["id"] = self.ids.next_for(checkpoint["id"])
            step = edited_step(self, self.edited, ns, checkpoint, metadata)
        if step is None:
            raise Unsupported("a checkpoint came from outside the run loops that the gate knows")
        validator = self.gate.validator
        if validator and not ns and metadata.get("source") != "input":
            # Each node's output was checked alone. Parallel ones can still clash.
            validator.check(checkpoint["channel_values"])
        finishes = not (ns or step.tasks or self.edited)

        def change() -> Change:
            also, columns = self.journal.record(ns, step, edit=bool(self.edited))
            if self.with_first_checkpoint and not ns:
                also += self.with_first_checkpoint(checkpoint["id"])
                self.with_first_checkpoint = None
            return also, columns | ({"watch": False, **index_columns([])} if finishes else {})

        args = (config, checkpoint, metadata, versions)
        stored = await store.on_loop(self._write(store, "put", args, change, finishes or None))
        if finishes:
            self._tell_end("finished")
        else:
            await self.lease.assure()
        return stored

    async def put_writes(
        self, store: Store, config: RunnableConfig, writes: Writes, task_id: str, task_path: str
    ) -> None:
        channels = {channel for channel, _ in writes}
        if INTERRUPT in channels:
            # Stored last, with the release. LangGraph writes in the background, and a question
            # that overtook the result of a `@task` would have that task run again, unnoticed.
            own_ids = self.journal.with_own_ids
            writes = [(key, own_ids(value) if key == INTERRUPT else value) for key, value in writes]
            self._questions[task_id] = store, (config, writes, task_id, task_path)
            return
        self._questions.pop(task_id, None)
        if ERROR in channels:
            # Beside its error, a task's answer would look like a next question, and its partial
            # output like success. The log has the answer.
            writes = [write for write in writes if write[0] in (ERROR, ERROR_SOURCE_NODE)]
            if ERROR_SOURCE_NODE not in channels:  # No handler needs its text.
                writes = [(ERROR, describe(error)) for _, error in writes]
        elif channels == {RESUME} and task_id != NULL_TASK_ID:
            writes = [*writes, (NO_WRITES, None)]  # Or a node that returns nothing looks parked.
        loop, attempt = self._joining_loop(), self.journal.attempts.get(task_id)
        args = config, writes, task_id, task_path
        try:
            if loop and ERROR not in channels and list(getattr(loop, "tasks", ())) == [task_id]:
                # Its checkpoint follows at once. One commit for both pays for the admission's.
                await store.on_loop(self._hold(store, args))
            else:
                await store.on_loop(self._write(store, "put_writes", args))
        except LeaseLost:
            # Overtaken by the run's last checkpoint, which holds the same.
            if not (self.admission.lease and self.admission.lease.released):
                raise
        if attempt and (ERROR not in channels or ERROR_SOURCE_NODE in channels):
            attempt.stored = True

    async def amend(self, ns: str, step: Step, change: Callable[[], None]) -> None:
        """Store a change of the current step, before the task that needs it begins."""

        def changed() -> Change:
            change()
            return self.journal.record(ns, step)

        async def store() -> None:
            # The task may be cancelled meanwhile, and a write that is cut short ends the run.
            write = self._in_turn(None, changed, None)
            await (asyncio.shield(write) if self.gate.store.loop else write)

        await self.gate.store.on_loop(store())

    def reject(self, attempt: Attempt, error: BaseException) -> bool:
        """Reopen the question that could not take its answer and raised `error`, if it is known."""
        if error not in self._rejected.values():
            ticket = attempt.answered.ticket if attempt.answered else ""
            if ticket not in self.journal.earlier or ticket not in self.admission.log:
                return False
            self._rejected[ticket] = error
        return True

    async def _hold(self, store: Store, args: Sequence[Any]) -> None:
        async with self._order:
            self._held += await store.statements_of(args)

    async def _write(
        self,
        store: Store,
        method: str,
        args: Sequence[Any],
        change: Callable[[], Change] = lambda: ([], {}),
        settled: bool | None = None,
    ) -> Any:
        def write(guard: Statement, also: Sequence[Statement]) -> Any:
            return store.write(method, args, guard, also)

        if not self.gate.around_write:
            return await self._in_turn(write, change, settled)
        async with AsyncExitStack() as stack:
            around = self.gate.around_write(self.thread_id, method, args)
            if isinstance(around, AbstractAsyncContextManager):
                await stack.enter_async_context(around)
            else:
                stack.enter_context(around)
            return await self._in_turn(write, change, settled)

    async def _in_turn(
        self, write: Callable[..., Any] | None, change: Callable[[], Change], settled: bool | None
    ) -> Any:
        async with self._order:
            if self._failure:
                raise self._failure
            lease = self.lease
            try:
                also, columns = change()
                also, self._held = [*self._held, *also], []
                if write is None:
                    name = "begin" if settled is None else "release"
                    return await lease.commit(name, also, settled=settled, **columns)
                return await lease.write(lambda guard: write(guard, also), settled, **columns)
            except BaseException as error:
                self._failure = error
                raise

    async def finish(self, error: BaseException | None = None) -> None:
        """Store the questions and end the lease. After `error`, a failure here is only logged."""
        lease = self.admission.lease
        if lease is None or self._ending:
            return
        self._ending = True
        try:
            if not lease.released:
                await self.gate.store.on_loop(self._end(lease, error))
        except Exception as failure:
            if error is None:
                raise
            if not isinstance(failure, LeaseLost):
                logger.warning("could not release thread %r: %s", self.thread_id, describe(failure))
        finally:
            self._over = True
            lease.stop_renewing()

    def finish_blocking(self, error: BaseException | None = None) -> None:
        if self._over:
            return
        try:
            self.gate.store.block(self.finish(error))
        finally:
            if self.admission.lease:
                self.admission.lease.stop_renewing()

    async def _end(self, lease: Lease, error: BaseException | None) -> None:
        # After a cancellation, writes that the questions must not overtake may be unaccounted for.
        parks = error is None or isinstance(error, (Exception, GeneratorExit))
        clean = error is None and self.admission.may_run
        if self.edited:
            settled = error is None or self.admission.reading.state != "interrupted"
        else:
            settled = self.admission.may_run and self.journal.is_settled(clean, parks)
        questions = list(self._questions.values()) if parks else []

        def last() -> Change:
            return self._last_change(error, clean, parks)

        try:
            if not self._failure:
                for store, args in questions[:-1]:
                    await self._write(store, "put_writes", args)
                if questions:
                    await self._write(
                        questions[-1][0], "put_writes", questions[-1][1], last, settled
                    )
                else:
                    await self._in_turn(None, last, settled)
        finally:
            if not lease.released:
                # A write may or may not have landed, so the record stays as the store has it.
                await lease.commit("release", settled=False)
            at_rest = self._at_rest and not self._failure
            self._tell_end("parked" if at_rest else "stopped")

    def _tell_end(self, outcome: str) -> None:
        self.gate.tell("ended", self.thread_id, outcome, self.admission.reading.read_at)

    def _last_change(self, error: BaseException | None, clean: bool, parks: bool) -> Change:
        journal, also = self.journal, []
        for ns, step in self.unforeseen_pauses.items():
            step.paused = True
            also += journal.record(ns, step)[0]
        for ticket in self._rejected:
            logged, actor = self.admission.log.pop(ticket), self.admission.request.actor
            also += self.gate.tables.sql.withdraw_answer(self.thread_id, logged, actor)
        progress = journal.progress
        progress.questions = journal.questions(parks)
        settled = clean and journal.is_settled(clean, parks)
        self._at_rest = settled and journal.is_at_rest(progress.questions)
        if error is not None:
            cut_short = isinstance(error, GeneratorExit) or not isinstance(error, Exception)
            text = "its caller went away" if cut_short else describe(error)
            progress.error = as_text(self.gate.values.pack(text))
            unsure = any(attempt.may_have_acted for attempt in journal.unfinished())
            progress.raised = isinstance(error, MISREADINGS) and not unsure
            progress.failures += not cut_short
            progress.blocked = sorted(self.calls.blocked) if "calls" in vars(self) else []
        unanswered = [q for q in progress.questions if not journal.is_closed(q.ticket)]
        columns = {"progress": progress.dumps(), "watch": not self._at_rest}
        return also, columns | index_columns(unanswered)
