"""One admitted run: what may be stored, in which order, and how the lease ends."""

from __future__ import annotations

import logging
import time
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import Checkpoint, CheckpointMetadata, CheckpointTuple
from langgraph.errors import GraphDrained, GraphInterrupt, GraphRecursionError

from resumegate import tables
from resumegate.errors import LeaseLost, Unsupported
from resumegate.gate import Admission, Gate
from resumegate.internals import (
    ERROR,
    ERROR_SOURCE_NODE,
    IDS_ARE_UNIQUE,
    INTERRUPT,
    NO_WRITES,
    NULL_TASK_ID,
    RESUME,
    is_invalid_answer,
    is_last,
)
from resumegate.lease import Lease
from resumegate.stores.base import Statement, Store

logger = logging.getLogger("resumegate")

Writes = Sequence[tuple[str, Any]]

_CHECKPOINT_PATIENCE_S = 60


class Run:
    def __init__(self, gate: Gate, admission: Admission) -> None:
        self.gate = gate
        self.admission = admission
        self.thread_id = admission.request.thread_id
        self.tickets: dict[str, str] = {}
        """Once finished: the ticket for each interrupt id that is not its own."""
        self.calls: dict[tuple[str, str], Any] = {}
        """The `once` calls so far, by task and name."""
        self.with_first_checkpoint: Callable[[str], Sequence[Statement]] | None = None
        self.is_unwatched = False
        """No stream consumer gets a turn between a lone task's end and its step's checkpoint."""
        self.joining_loop: Callable[[], Any] = lambda: None
        """The root loop, if a lone task's output may wait for that checkpoint's commit."""
        self._held: list[Statement] = []
        self._unread = dict(admission.reading.frontier.heads)
        self._opened: set[str] = set()
        self._stored: set[str] = set()
        self._questions: dict[tuple[str, str], tuple[Store, tuple[Any, ...]]] = {}
        self._errors: dict[str, BaseException] = {}
        self._failure: BaseException | None = None
        self._over = False
        self._stepped = admission.reading.row.thread.phase == "settled"
        """Whether no predecessor's half-done task is left at the newest checkpoint."""
        self._order = gate.store.new_lock()

    @property
    def lease(self) -> Lease:
        if self.admission.lease is None or self._over:
            raise LeaseLost(f"this worker no longer holds thread {self.thread_id!r}")
        return self.admission.lease

    async def read(self, store: Store, config: RunnableConfig) -> CheckpointTuple | None:
        """LangGraph gets the checkpoints that admission was decided on, without a second read."""
        ns = config["configurable"].get("checkpoint_ns", "")
        self.opened(ns)
        if config["configurable"].get("checkpoint_id"):
            saved = await store.read(config)
        else:
            self._hold_at_breakpoint(ns)
            shared = ns in self._unread and store is self.gate.store
            saved = self._unread.pop(ns) if shared else await store.read(config)
        if self.admission.lease:
            await self.lease.assure()
        return saved and self.loaded(saved)

    def opened(self, ns: str) -> None:
        self._opened.add(ns)

    def loaded(self, saved: CheckpointTuple) -> CheckpointTuple:
        self._stored.add(saved.checkpoint["id"])
        if self.with_first_checkpoint:
            # From an edit, 1.2.9 would replay in place instead of branching.
            saved = saved._replace(metadata={**saved.metadata, "source": "loop"})
        if self.admission.reading.frontier.keeps_bare_answer:
            return saved
        # A bare answer stored without the gate would be given to the next question as well.
        writes = [w for w in saved.pending_writes or () if w[:2] != (NULL_TASK_ID, RESUME)]
        return saved._replace(pending_writes=writes)

    def _hold_at_breakpoint(self, ns: str) -> None:
        """LangGraph passes a subgraph's breakpoint on any resume, even one for another branch."""
        if ns and self.admission.request.kind not in ("start", "update", "fork"):
            for ticket, (asked, _) in self.admission.reading.frontier.questions().items():
                closed = asked.interrupt is None and ticket not in self.admission.answers
                if closed and asked.graph_ns == ns:
                    raise GraphInterrupt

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
        also: Sequence[Statement] = ()
        settled = None
        if not ns:
            validator = self.gate.settings.validator
            if validator and metadata.get("source") != "input":
                # Each node's output was checked alone. Parallel ones can still clash.
                validator.check(checkpoint["channel_values"])
            if self.with_first_checkpoint:
                also = self.with_first_checkpoint(checkpoint["id"])
                self.with_first_checkpoint = None
            triggers = self.gate.graph.trigger_to_nodes
            if metadata.get("source") == "loop" and is_last(checkpoint, triggers):
                settled = True
        args = (config, checkpoint, metadata, versions)
        stored = await store.on_loop(self._write(store, "put", args, also, settled))
        self._stored.add(checkpoint["id"])
        self._stepped |= not ns
        await self.lease.assure()
        return stored

    async def put_writes(
        self, store: Store, config: RunnableConfig, writes: Writes, task_id: str, task_path: str
    ) -> None:
        channels = {channel for channel, _ in writes}
        task = config["configurable"]["checkpoint_id"], task_id
        if INTERRUPT in channels:
            # Stored last, with the release. LangGraph writes in the background, and a question
            # that overtook the result of a `@task` would have that task run again, unnoticed.
            self._questions[task] = store, (config, writes, task_id, task_path)
            return
        self._questions.pop(task, None)
        if ERROR in channels:
            # Beside its error, a task's answer would look like a next question, and its partial
            # output like success. The log has the answer.
            self._errors[task_id] = next(value for channel, value in writes if channel == ERROR)
            writes = [write for write in writes if write[0] in (ERROR, ERROR_SOURCE_NODE)]
        elif channels == {RESUME} and task_id != NULL_TASK_ID:
            writes = [*writes, (NO_WRITES, None)]  # Or a node that returns nothing looks parked.
        loop = self.joining_loop()
        if loop and ERROR not in channels and list(getattr(loop, "tasks", ())) == [task_id]:
            # Its checkpoint follows at once. One commit for both pays for the admission's.
            await store.on_loop(self._hold(store, (config, writes, task_id, task_path)))
            return
        try:
            await store.on_loop(
                self._write(store, "put_writes", (config, writes, task_id, task_path))
            )
        except LeaseLost:
            # Overtaken by the run's last checkpoint, which holds the same.
            if not (self.admission.lease and self.admission.lease.released):
                raise

    async def _hold(self, store: Store, args: Sequence[Any]) -> None:
        async with self._order:
            self._held += await store.statements_of(args)

    async def _write(
        self,
        store: Store,
        method: str,
        args: Sequence[Any],
        also: Sequence[Statement] = (),
        settled: bool | None = None,
    ) -> Any:
        async with self._order:
            if self._failure:
                raise self._failure
            try:
                held, self._held = self._held, []
                return await self.lease.write(store, method, args, [*held, *also], settled)
            except BaseException as error:
                self._failure = error
                raise

    async def await_checkpoints(self, checkpoints: Mapping[str, str]) -> None:
        """Wait until the checkpoints that a task's identity rests on are stored."""
        kept = {checkpoint for ns, checkpoint in checkpoints.items() if ns in self._opened}
        if not kept.issuperset(checkpoints.values()):
            raise Unsupported(
                "once cannot be used in a subgraph compiled with checkpointer=False: "
                "its tasks get new ids on every attempt, so the key would not be stable"
            )
        deadline = time.monotonic() + _CHECKPOINT_PATIENCE_S
        while not kept <= self._stored:
            if self._failure:
                raise self._failure
            if time.monotonic() > deadline:
                raise TimeoutError(f"no checkpoint stored within {_CHECKPOINT_PATIENCE_S} s")
            await self.gate.store.sleep(0.0005)

    async def finish(self, error: BaseException | None = None) -> None:
        """Store the questions and end the lease. After `error`, a failure here is only logged."""
        lease = self.admission.lease
        if lease is None or self._over:
            return
        try:
            if not lease.released:
                await self.gate.store.on_loop(self._end(lease, error))
        except Exception as failure:
            if error is None:
                raise
            if not isinstance(failure, LeaseLost):
                logger.warning("could not release thread %r: %s", self.thread_id, failure)
        finally:
            self._over = True
            lease.stop_renewing()

    def finish_blocking(self, error: BaseException | None = None) -> None:
        try:
            self.gate.store.block(self.finish(error))
        finally:
            if self.admission.lease:
                self.admission.lease.stop_renewing()

    async def _end(self, lease: Lease, error: BaseException | None) -> None:
        withdrawals = self._withdrawals()
        settled = self._is_settled(error, bool(withdrawals))
        # After a cancellation, writes that the questions must not overtake may be unaccounted for.
        orderly = error is None or isinstance(error, (Exception, GeneratorExit))
        questions = list(self._questions.values()) if orderly and not self._failure else []
        renumbered = not IDS_ARE_UNIQUE and any(
            channel == RESUME for _, args in questions for channel, _ in args[1]
        )
        try:
            for at, (store, args) in enumerate(questions, 1):
                releases = at == len(questions) and not renumbered and not withdrawals
                await self._write(store, "put_writes", args, (), settled if releases else None)
            if renumbered:
                reading = await self.gate.read(self.thread_id, despite_lease=True)
                for ticket, (asked, _) in reading.frontier.questions().items():
                    if asked.interrupt and asked.interrupt.id != ticket:
                        self.tickets[asked.interrupt.id] = ticket
        except Exception:
            settled, withdrawals = False, []
            raise
        finally:
            if not lease.released:
                await lease.commit("release", [*self._held, *withdrawals], settled=settled)

    def _is_settled(self, error: BaseException | None, withdrawn: bool) -> bool:
        """Whether it is certain that no task was left half done."""
        if self.admission.request.kind == "update":
            was_at_rest = self.admission.reading.status().state in ("parked", "finished", "unknown")
            return error is None or was_at_rest
        if self._failure or not self.admission.may_run:
            return False
        if withdrawn:
            return all(map(is_invalid_answer, self._errors.values()))
        between_steps = isinstance(error, (GraphDrained, GraphRecursionError))
        return error is None or (between_steps and self._stepped and not self._errors)

    def _withdrawals(self) -> list[Statement]:
        """Reopen the questions whose `response_schema` rejected the accepted answer."""
        rejecting = {task for task, error in self._errors.items() if is_invalid_answer(error)}
        if not rejecting:
            return []
        statements = []
        actor = self.admission.request.actor
        for ticket, (asked, _) in self.admission.reading.frontier.questions().items():
            if ticket in self.admission.answers and rejecting & {t.task_id for t in asked.askers}:
                answer = self.gate.pack(self.admission.answers[ticket])
                statements.append(tables.withdraw_answer(self.thread_id, ticket))
                statements.append(
                    tables.log_event(self.thread_id, "withdrawn", ticket, answer, actor)
                )
        return statements
