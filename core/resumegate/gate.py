"""Admission: read the thread, ask the core, and store its decision."""

from __future__ import annotations

import json
import logging
import time
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from langgraph.types import Command
from xxhash import xxh3_128_hexdigest

from resumegate import _core, tables
from resumegate.errors import Refused, WrongState
from resumegate.frontier import Frontier, Task
from resumegate.heartbeat import Heartbeat
from resumegate.internals import Graph, command_writes
from resumegate.lease import Lease
from resumegate.questions import Asked
from resumegate.reading import Reading, ReplaySafe
from resumegate.refusals import refusal
from resumegate.request import Request
from resumegate.stores import store_for
from resumegate.stores.base import Statement
from resumegate.tables import AroundStore, Logged, Tables, Thread, ThreadRow
from resumegate.validation import Validator

if TYPE_CHECKING:
    from resumegate._core import _Grant

logger = logging.getLogger("resumegate")

_MOST_CONFLICTS = 100
_FIRST_PAUSE_S, _LONGEST_PAUSE_S = 0.002, 0.1


@dataclass(frozen=True)
class Settings:
    lease_s: float
    wait_s: float
    replay_safe: ReplaySafe
    allow_bare: bool
    around_store: AroundStore | None
    validator: Validator | None


@dataclass
class Admission:
    request: Request
    reading: Reading
    lease: Lease | None = None
    """None if there is nothing to run."""
    may_run: bool = True
    answers: dict[str, Any] = field(default_factory=dict)
    """The logged answers that the tasks get, by ticket."""
    command: Command[Any] | None = None
    """Those answers as LangGraph takes them."""
    supplied: Task | None = None
    """The task whose output the operator supplies."""


class Gate:
    def __init__(self, graph: Graph, settings: Settings) -> None:
        self.graph = graph
        self.settings = settings
        self.store = store_for(graph.checkpointer)
        self.tables = Tables(self.store, settings.around_store)
        self._lease_ms = round(settings.lease_s * 1000)
        self._heartbeat = Heartbeat(settings.lease_s)

    def pack(self, value: Any) -> tables.Packed:
        packed: tables.Packed = self.store.saver.serde.dumps_typed(value)
        return packed

    def unpack(self, kind: str | None, value: bytes | None) -> Any:
        return self.store.saver.serde.loads_typed((kind, value))

    async def read(
        self, thread_id: str, tickets: Sequence[str] = (), *, despite_lease: bool = False
    ) -> Reading:
        """The row comes first, so that if it is still unchanged later, so is all the rest."""
        read_at = time.monotonic()
        row = await self.tables.thread(thread_id)
        leased = _core.is_leased(row.thread, row.now_ms)
        head = None
        if despite_lease or not leased:
            config = {"configurable": {"thread_id": thread_id, "checkpoint_ns": ""}}
            head = await self.store.read(config)
        if head and not row.thread.revision and await self.tables.answered_ungated(thread_id):
            row = row._replace(thread=Thread(answered=True))
        log = {}
        if row.logged:
            head_id = head.checkpoint["id"] if head else ""
            log = await self.tables.log(thread_id, row.thread.since, head_id, tickets)
        frontier = Frontier(self.tables, thread_id, row, log)
        await frontier.survey(self.graph, head)
        return Reading(row, read_at, leased, log, frontier, self.settings.replay_safe)

    async def _still_holds(self, thread_id: str, reading: Reading) -> bool:
        if reading.leased:
            return True  # What is decided under a lease rests on the row and on logged answers.
        return _core.unchanged(reading.row.thread, (await self.tables.thread(thread_id)).thread)

    async def steady_reading(self, thread_id: str) -> Reading:
        for _ in range(_MOST_CONFLICTS):
            reading = await self.read(thread_id)
            if await self._still_holds(thread_id, reading):
                return reading
        raise refusal("busy", Request("status", thread_id, ""), reading.status())

    async def admit(self, request: Request) -> Admission:
        """Return with the lease, or with nothing to run; or raise the refusal."""
        tickets = [ticket for ticket in (*request.answers, request.fork) if ticket]
        deadline = time.monotonic() + self.settings.wait_s
        pause_s, conflicts = _FIRST_PAUSE_S, 0
        while True:
            cancels = request.kind == "cancel"
            reading = await self.read(request.thread_id, tickets, despite_lease=cancels)
            verdict, ticket, grant = self._decide(request, reading)
            if grant:
                if admission := await self._enter(request, reading, grant):
                    return admission
            elif verdict == "wait":
                if time.monotonic() >= deadline:
                    raise await self._refuse("busy", None, request, reading)
                await self.store.sleep(pause_s)
                pause_s = min(2 * pause_s, _LONGEST_PAUSE_S)
                continue
            elif await self._still_holds(request.thread_id, reading):
                if verdict == "observe":
                    return Admission(request, reading)
                raise await self._refuse(verdict, ticket, request, reading)
            conflicts += 1
            if conflicts >= _MOST_CONFLICTS and time.monotonic() >= deadline:
                raise await self._refuse("busy", None, request, reading)

    def _decide(self, request: Request, reading: Reading) -> tuple[str, int | None, _Grant | None]:
        heads = reading.frontier.heads.values()
        superseded = bool(request.pinned) and not any(
            head and head.checkpoint["id"] == request.pinned for head in heads
        )
        detail: object = superseded
        if request.kind == "answer":
            detail = [(int(ticket, 16), 0) for ticket in request.answers]
        elif request.kind == "bare":
            detail = (0, superseded)
        elif request.kind == "fork":
            detail = int(request.fork, 16)
        elif request.kind == "resolve":
            task, key = _resolved(request, reading)
            detail = (task, key is not None)
        differing = {
            ticket
            for ticket, logged in reading.log.items()
            for named in (ticket, "")
            if named in request.answers and not self._is_same(request.answers[named], logged)
        }
        view = reading.view(differing, forks=request.kind == "fork")
        policy = self._lease_ms, self.settings.allow_bare
        decision = _core.admit(view, request.kind, detail, *policy)
        if decision[0] == "observe" and (request.update or request.goto):
            return _core.admit(view, "start", None, *policy)  # It gives an ended run more to do.
        return decision

    def _is_same(self, answer: Any, logged: Logged) -> bool:
        packed = self.pack(answer)
        if packed == (logged.type, logged.value):
            return True
        # Equal maps may differ in order, and an encrypting serializer never repeats itself.
        ours, theirs = self.unpack(*packed), self.unpack(logged.type, logged.value)
        return type(ours) is type(theirs) and (ours == theirs) is True

    async def _enter(self, request: Request, reading: Reading, grant: _Grant) -> Admission | None:
        """Store the grant, unless somebody has written since the reading."""
        thread, accept, deliver, may_run = Thread(*grant[0]), *grant[1:]
        admission = Admission(request, reading, may_run=may_run)
        accepted = [f"{ticket:032x}" for ticket, _ in accept]
        also = self._accept(admission, accepted, thread.token)
        self._deliver(admission, accepted, [f"{ticket:032x}" for ticket in deliver])
        also += self._operate(admission)
        logged = reading.row.logged or bool(accepted or request.fork)
        row = ThreadRow(0, thread, _breakpoints(request, reading), logged)
        guard = tables.swap(request.thread_id, reading.row.thread, row)
        if not await self.tables.commit("admit", guard, also):
            return None
        if thread.phase == "running":
            terms = request.thread_id, thread.token, self._lease_ms, reading.read_at
            admission.lease = Lease(self.tables, self._heartbeat, *terms)
        return admission

    def _accept(self, admission: Admission, tickets: list[str], token: int) -> list[Statement]:
        request, reading = admission.request, admission.reading
        questions = reading.frontier.questions()
        extra: tuple[str | None, bytes | None] = None, None
        if reading.head and (request.update or request.goto):
            if self.settings.validator:
                self.settings.validator.check(
                    reading.head.checkpoint["channel_values"], request.update
                )
            extra = self.pack([len(command_writes(reading.head)), request.update, request.goto])
        statements = []
        for ticket in tickets:
            asked, task = questions[ticket]
            answer = request.answers.get(ticket, request.answers.get("", True))
            if asked.interrupt is None and answer is not True:
                raise ValueError(
                    f"{ticket} is a breakpoint, which hands no value to its node: answer True to "
                    "pass it, or cancel the run"
                )
            admission.answers[ticket] = answer
            place = self.place(asked, task)
            row = (ticket, token, reading.head_id, place, asked.ordinal, *self.pack(answer), *extra)
            statements.append(tables.log_answer(request.thread_id, Logged(*row), request.actor))
            extra = None, None
        return statements

    def place(self, asked: Asked, task: Task) -> str:
        """Where a question is asked, in terms that hold on another branch too."""
        if asked.interrupt is None:
            return tables.BREAKPOINT
        if not task.opaque:
            return json.dumps([task.seat])
        return json.dumps([task.seat, xxh3_128_hexdigest(repr(asked.value).encode())])

    def _deliver(self, admission: Admission, accepted: list[str], tickets: list[str]) -> None:
        request, reading = admission.request, admission.reading
        resent = request.answers and not accepted
        update, goto = ([], []) if resent else (list(request.update), list(request.goto))
        for ticket, logged in reading.log.items():
            if ticket in tickets:
                admission.answers[ticket] = self.unpack(logged.type, logged.value)
            if logged.extra and reading.head and logged.checkpoint_id == reading.head_id:
                stored_before, their_update, their_goto = self.unpack(
                    logged.extra_type, logged.extra
                )
                if len(command_writes(reading.head)) == stored_before:
                    update, goto = [*map(tuple, their_update), *update], [*their_goto, *goto]
        # Always by id: LangGraph stores a bare value, and then gives it to the next question too.
        resume = {
            asked.interrupt.id: admission.answers[ticket]
            for ticket, (asked, _) in reading.frontier.questions().items()
            if asked.interrupt and ticket in admission.answers
        }
        if resume or update or goto:
            admission.command = Command(resume=resume or None, update=update or None, goto=goto)

    def _operate(self, admission: Admission) -> list[Statement]:
        """What an operator's call stores with its admission."""
        request, reading = admission.request, admission.reading
        if request.kind not in ("retry", "resolve", "cancel"):
            return []
        thread_id, value, key, statements = request.thread_id, self.pack(request.value), None, []
        if request.kind == "retry":
            statements.append(tables.drop_open_intents(thread_id, reading.head_id))
        elif request.kind == "resolve":
            at, key = _resolved(request, reading)
            task = reading.frontier.tasks[at]
            admission.supplied = None if key else task
            for intent in task.open_intents:
                if intent.key == key:
                    receipt = intent._replace(type=value[0], value=value[1])
                    statements.append(tables.store_receipt(thread_id, receipt))
        return [*statements, tables.log_event(thread_id, request.kind, key, value, request.actor)]

    async def _refuse(
        self, reason: str, number: int | None, request: Request, reading: Reading
    ) -> Refused:
        ticket = "" if number is None else f"{number:032x}"
        logged = reading.log.get(ticket)
        accepted = self.unpack(logged.type, logged.value) if logged else None
        error = refusal(reason, request, reading.status(), ticket, accepted)
        verdict = type(error).__name__
        events = [
            tables.log_event(
                request.thread_id, verdict, named or None, self.pack(answer), request.actor
            )
            for named, answer in request.answers.items()
        ]
        if events and (reading.head or reading.row.thread.revision):
            try:
                await self.tables.commit("refusal", events[0], events[1:])
            except Exception as failure:
                logger.warning("could not log a refusal on %r: %s", request.thread_id, failure)
        return error


def _breakpoints(request: Request, reading: Reading) -> str | None:
    """Breakpoints given with a call are in no checkpoint, yet a successor must honour them."""
    if request.kind in ("update", "cancel"):
        return reading.row.breakpoints
    if not any(request.breakpoints) and not reading.row.breakpoints:
        return None
    resumed_at = None if request.kind in ("start", "fork") else reading.head_id
    return json.dumps([resumed_at, *request.breakpoints], default=list)


def _resolved(request: Request, reading: Reading) -> tuple[int, str | None]:
    """The position of the task that a `resolve` means, and the key if it means a `once` call."""
    tasks = reading.frontier.tasks
    options = [(d.node, d.key, at, d.once is not None) for d, at in reading.doubts()]
    if not options and (request.node or request.key):
        options = [(task.node, task.task_id, at, False) for at, task in enumerate(tasks)]
    if not options:
        return len(tasks), None
    meant = [o for o in options if request.node in (None, o[0]) and request.key in (None, o[1])]
    if len(meant) != 1:
        listing = ", ".join(f"node={node!r} key={key!r}" for node, key, _, _ in options)
        raise WrongState(
            f"thread {request.thread_id!r}: resolve must name exactly one of: {listing}",
            reading.status(),
        )
    _, key, at, is_call = meant[0]
    return at, key if is_call else None
