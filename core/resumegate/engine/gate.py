"""What the engine needs of a gate. `gated` and `Approvals` each have a subclass."""

from __future__ import annotations

import time
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar, Generic, NamedTuple, TypeVar

from resumegate import _core
from resumegate.engine import events
from resumegate.engine.backoff import Backoff
from resumegate.engine.errors import Refused
from resumegate.engine.heartbeat import Heartbeat
from resumegate.engine.lease import Lease
from resumegate.engine.operating.verdicts import Verdict, settle
from resumegate.engine.questions import Asked, check_answer
from resumegate.engine.reading import Reading
from resumegate.engine.refusals import refusal
from resumegate.engine.request import Request
from resumegate.engine.settings import Settings
from resumegate.engine.status import Event, EventKind
from resumegate.engine.store.database import Statement
from resumegate.engine.store.records import CANCELLED, EXPIRED, Logged, Receipt, Thread
from resumegate.engine.store.tables import Tables
from resumegate.engine.values import Serializer, Values

R = TypeVar("R", bound=Reading)
E = TypeVar("E", bound="Entry")


class Grant(NamedTuple):
    """The core's `Grant`, with tickets."""

    thread: Thread
    accept: list[str]
    deliver: list[str]
    may_run: bool


class Waiting(NamedTuple):
    """An open question, and where it stands among all that wait."""

    position: tuple[int, str, str]
    """When its wait began, its thread and its ticket."""
    asked: Asked
    now_ms: int


@dataclass
class Entry:
    """An admitted request, and what is stored with its admission."""

    request: Request
    reading: Reading
    grant: Grant | None
    """None if there is nothing to do."""
    verdict: Verdict | None
    log: dict[str, Logged] = field(init=False)
    """The logged answers, with those that are being accepted."""
    receipts: dict[str, Receipt] = field(default_factory=dict)
    """Those that the admission changes."""
    also: list[Statement] = field(default_factory=list)
    columns: dict[str, Any] = field(default_factory=dict)
    lease: Lease | None = None

    def __post_init__(self) -> None:
        self.log = dict(self.reading.log)

    def accept(self, asked: Asked, sent: Any, answer: Any, **fields: Any) -> None:
        """Log what was sent, unless that could not be given back, or the question does not take
        the answer that it holds."""
        assert self.grant
        gate, request = self.reading.gate, self.request
        if fields.get("place") not in (EXPIRED, CANCELLED):
            check_answer(asked.ticket, asked.takes, answer)
            fields.setdefault("approved", answer if isinstance(answer, bool) else None)
        packed = gate.values.keep_or_refuse("this answer", sent)
        logged = Logged(asked.ticket, self.grant.thread.token, *packed, shown=asked.value, **fields)
        self.log[asked.ticket] = logged
        self.also.append(gate.tables.sql.log_answer(request.thread_id, logged, request.actor))
        self.columns["logged"] = True

    def known_calls(self) -> list[Receipt]:
        return [self.receipts.get(receipt.key, receipt) for receipt in self.reading.receipts]


class Gate(ABC, Generic[R, E]):
    request_class: ClassVar[type[Request]] = Request
    fences_saves: ClassVar[bool]
    """Whether the framework's own writes are behind the fence."""

    def __init__(self, settings: Settings, tables: Tables, serializer: Serializer) -> None:
        self.settings, self.tables, self.store = settings, tables, tables.database
        self.values = Values(serializer, settings.not_binding)
        self.lease_ms = round(settings.lease_s * 1000)
        self.heartbeat = Heartbeat(settings.lease_s)

    @abstractmethod
    async def read(self, thread_id: str, tickets: Sequence[str] = ()) -> R:
        """Look at a thread, and at what its log has for these tickets."""

    @abstractmethod
    async def read_for(self, request: Any, *, waited: bool) -> R:
        """The same, for an admission."""

    @abstractmethod
    def enter(self, request: Any, reading: R, grant: Grant | None, verdict: Verdict | None) -> E:
        """Say what is to be stored with a grant, or raise a refusal of this gate's own."""

    @abstractmethod
    async def waiting(self, after: tuple[int, str, str], limit: int) -> list[Waiting]:
        """The open questions of all threads that follow this position."""

    @abstractmethod
    async def overdue(self) -> list[str]:
        """The threads with a question whose time has run out."""

    @abstractmethod
    def progress_to_keep(self, reading: R) -> str | None:
        """What the row's `progress` becomes when the thread is pruned."""

    def detail_of(self, request: Any, reading: R) -> tuple[str, Any]:
        """The request in the core's terms."""
        return request.kind, [(reading.number(ticket), 0) for ticket in request.answers]

    def judge(self, request: Request, reading: R) -> Verdict:
        """What a `retry` or a `resolve` is about."""
        return settle(request, reading)

    def refusal(self, reason: str, ticket: str, request: Request, reading: R) -> Refused:
        logged = reading.log.get(ticket)
        if reason == "already_answered" and logged and logged.place in (EXPIRED, CANCELLED):
            reason = logged.place
        accepted = self.values.unpack(logged.type, logged.value) if logged else None
        return refusal(reason, request.kind, request.thread_id, reading.status(), ticket, accepted)

    async def suspects(self) -> list[str]:
        """Called before stalled runs are listed. Returns any that the usual indexes may lack."""
        return []

    def tell(
        self, kind: EventKind, thread_id: str, outcome: str, since: float, name: str | None = None
    ) -> None:
        event = Event(kind, thread_id, outcome, name, time.monotonic() - since)
        events.tell(self.settings.on_event, event)

    def lease(self, reading: Reading, token: int) -> Lease:
        held = reading.thread_id, token, self.lease_ms, reading.read_at
        return Lease(self.tables, self.heartbeat, *held)

    async def still_holds(self, reading: Reading) -> bool:
        if reading.leased:
            return True  # What is decided under a lease rests on the row and on logged answers.
        current = await self.tables.thread(reading.thread_id)
        return _core.unchanged(reading.row.thread, current.thread)

    async def steady_reading(self, thread_id: str) -> R:
        backoff = Backoff(self.store, self.settings.wait_s)
        while not await self.still_holds(reading := await self.read(thread_id)):
            if not await backoff.allows_another(waiting=False):
                raise refusal("busy", "status", thread_id, reading.status())
        if reading.leased and reading.row.called:
            hung = "state = 'open' AND at_ms <= {now} - ?", round(self.settings.hung_after_s * 1000)
            reading.hung = await self.tables.receipts(thread_id, *hung)
        return reading
