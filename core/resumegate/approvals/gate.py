"""The engine's gate for `Approvals`: how it reads a run, and what an admission stores."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from resumegate.approvals import questions
from resumegate.approvals.decisions import Permitted, decide
from resumegate.approvals.questions import Question
from resumegate.approvals.reading import Progress, Reading
from resumegate.approvals.stores import open_store
from resumegate.approvals.values import JsonSerializer
from resumegate.engine import gate as engine
from resumegate.engine.errors import Refused, UnknownTicket, upgrade_step
from resumegate.engine.operating.verdicts import Verdict
from resumegate.engine.questions import YES_OR_NO
from resumegate.engine.request import Request as BaseRequest
from resumegate.engine.settings import Settings
from resumegate.engine.store.database import Statement
from resumegate.engine.store.records import CANCELLED, EXPIRED
from resumegate.engine.store.schema import OWN
from resumegate.engine.store.statements import Statements, marks
from resumegate.engine.store.tables import NO_TOKEN, Tables

if TYPE_CHECKING:
    from resumegate.approvals.holds import Hold

UNNAMED = "unnamed-"
"""Begins the id that stands for a run whose own id an adapter could not learn."""

_MOST_GUESSES = 1000
_OVERWRITTEN = "a worker that had been replaced may have stored an older state of the run"


@dataclass
class Request(BaseRequest):
    """The first of `answers` names the block. Any others were sent together with it."""

    permits: Permitted | bool | None = None


class Entry(engine.Entry):
    request: Request
    reading: Reading

    def __post_init__(self) -> None:
        super().__post_init__()
        assert self.grant
        request, reading, kind = self.request, self.reading, self.request.kind
        self.receipts = {receipt.key: receipt for receipt in reading.unsaved}
        self.progress = reading.progress._replace(turns=())
        self.place = next(iter(request.answers), f"turn {self.grant.thread.token}")
        """Names the block in the receipts of its calls."""
        self.is_fresh = self.place in self.grant.accept
        if kind in ("answer", "resend"):
            self._accept_answers(self.grant.accept)
        elif kind == "start":
            self.progress = self.progress._replace(turns=[self.place])
            self.columns["cancelled_at"] = None
        elif kind == "expire":
            self._expire(self.grant)
        elif kind == "cancel":
            closed = self._close(
                [asked.ticket for asked in reading.questions().values()], CANCELLED
            )
            self._drop_questions([*closed, *(row.question for row in reading.log.values())])
            self.progress = Progress()
            # A worker that still has the run may never save the results that it has got.
            made = (receipt for receipt in reading.receipts if receipt.state == "done")
            self.receipts |= {receipt.key: receipt._replace(state="unseen") for receipt in made}
        elif kind == "withdraw":
            self.progress = self.progress.without(request.key or "")
        elif kind == "reopen":
            self._reopen(self.grant)
        elif kind in ("retry", "resolve"):
            self.progress = self.progress._replace(failures=0)
        self.columns |= self.progress.columns() | {"owner": reading.gate.settings.name}

    def _open(self, tickets: Sequence[str]) -> list[Question]:
        waiting = (each for each in self.reading.asked if each.ticket not in self.log)
        return [each for each in waiting if each.ticket in tickets and not each.answered]

    def _accept_answers(self, tickets: Sequence[str]) -> None:
        request, values = self.request, self.reading.gate.values
        if tickets and not self.is_fresh:
            raise UnknownTicket(f"run {request.thread_id!r}: {self.place} is already answered")
        for question in self._open(tickets):
            sent = answer = request.answers[question.ticket]
            is_first = question.ticket == self.place
            if is_first and is_for_several(question.ticket, sent):
                answer = sent[question.ticket]
            approved, permits = decide(values, question, answer, request.permits)
            fields = {"approved": approved, "permits": permits, "question": question.id}
            self.accept(
                question, sent, answer, checkpoint_id="" if is_first else self.place, **fields
            )
        if self.is_fresh:
            self.progress = self.progress._replace(
                unfinished=[*self.progress.unfinished, self.place]
            )

    def _close(self, tickets: Sequence[str], how: str) -> list[str]:
        """Log the open ones as a no. Returns their ids."""
        closed = self._open(tickets)
        for question in closed:
            fields = {"permits": question.permits, "question": question.id}
            self.accept(question, False, False, place=how, approved=False, **fields)
        return [question.id for question in closed]

    def _expire(self, grant: engine.Grant) -> None:
        """Nothing runs under this admission. A sweep then sends the application its no."""
        goes_on = self.request.goes_on and not self.request.thread_id.startswith(UNNAMED)
        takes_no = (q for q in self._open(grant.accept) if q.takes in (None, YES_OR_NO))
        # These keep their rows until their blocks end, or withdrawing the no would free their ids.
        to_send = {question.id: question.ticket for question in takes_no if goes_on}
        self._drop_questions(
            [id_ for id_ in self._close(grant.accept, EXPIRED) if id_ not in to_send]
        )
        unfinished = [*self.progress.unfinished, *to_send.values()]
        self.progress = self.progress._replace(unfinished=unfinished)
        thread = grant.thread._replace(phase="settled", expires_ms=self.reading.row.now_ms)
        self.grant = grant._replace(thread=thread)

    def _reopen(self, grant: engine.Grant) -> None:
        """A replaced worker's framework may have stored an older state over its successor's.

        So the answers since are unfinished again, and a sweep sends them. One whose call was
        never made is left as it is: if it is not unfinished, it was cancelled.
        """
        reading, gate, unfinished = self.reading, self.reading.gate, list(self.progress.unfinished)
        made = {receipt.ticket for receipt in reading.receipts if receipt.has_result}
        for ticket, row in () if grant.thread.cancelled_at else reading.log.items():
            rows = reading.answers_with(ticket)
            due = {r.ticket for r in rows if r.approved and r.permits not in (None, "[]")}
            if not (row.checkpoint_id or row.place or ticket in unfinished) and due <= made:
                unfinished.append(ticket)
                self.also += [
                    questions.restore(gate.tables.sql, reading.thread_id, each, gate.settings.name)
                    for each in rows
                    if each.question
                ]
        if unfinished != list(self.progress.unfinished):
            self.progress = self.progress._replace(unfinished=unfinished, error=_OVERWRITTEN)
            self.grant = grant._replace(thread=grant.thread._replace(phase="broken"))

    def _drop_questions(self, ids: Sequence[str | None]) -> None:
        self.also += questions.delete(self.reading.gate.tables.sql, ids)


def is_for_several(ticket: str, answer: Any) -> bool:
    """Whether the answer is a dict of answers by question, which has this question among them."""
    return isinstance(answer, dict) and ticket in answer


class Gate(engine.Gate[Reading, Entry]):
    request_class = Request
    fences_saves = False

    def __init__(self, store: Any, settings: Settings) -> None:
        name = settings.name
        ours = Statement("owner = ?", (name,)) if name else Statement("owner IS NULL")
        sql, database = Statements(OWN, name), open_store(store)
        tables = Tables(database, sql, ours, settings.key_ttl_s, settings.around_store)
        super().__init__(settings, tables, JsonSerializer())
        self.address = store, name
        """Equal for two gates that guard the same runs."""
        self.holds: dict[str, Hold] = {}
        """For a tool that its framework runs in a thread without the block's context."""

    async def read(
        self, thread_id: str, tickets: Sequence[str] = (), *, despite_lease: bool = False
    ) -> Reading:
        tables, read_at = self.tables, time.monotonic()
        reading = Reading(self, thread_id, row := await tables.thread(thread_id), read_at)
        reading.progress = progress = Progress.loads(row.progress)
        reading.asked, looks = [], despite_lease or not reading.leased
        if looks:
            own = "thread_id = ? ORDER BY asked_ms, ticket", tables.sql.stored_id(thread_id)
            reading.asked = await questions.select(tables, *own)
        if row.logged and (tickets or progress.unfinished):
            named = [*progress.unfinished, *tickets]
            reading.log = await tables.log(thread_id, NO_TOKEN, progress.unfinished, named)
        if row.called and looks:
            blocks = reading.open_blocks()
            among = f"IN ({marks(blocks)})"
            where = f"state IN ('open', 'twin', 'unseen') OR place {among} OR ticket {among}"
            reading.take_calls(await tables.receipts(thread_id, where, *blocks, *blocks))
        reading.lay_out()
        return reading

    async def read_for(self, request: Request, *, waited: bool) -> Reading:
        tickets = list(request.answers)
        reading = await self.read(
            request.thread_id, tickets, despite_lease=request.kind == "cancel"
        )
        if request.kind == "reopen" and not reading.leased:
            since = request.token or 0, (), [request.key or ""]
            reading.log |= await self.tables.log(request.thread_id, *since)
            reading.take_calls(await self.tables.receipts(request.thread_id))
        known = {*reading.log, *reading.questions()}
        for ticket in () if reading.leased or request.kind != "answer" else tickets:
            if ticket not in known and (found := await self._asked_otherwise(reading, ticket)):
                others = [each for each in reading.asked if each.id != found.id]
                reading.asked = [*others, replace(found, ticket=ticket)]
                reading.lay_out()
        return reading

    async def _asked_otherwise(self, reading: Reading, ticket: str) -> Question | None:
        """An adapter knows neither a prefix that the application gives a ticket, nor outside a
        block the application's id of the run. Questions that nothing tells apart are as one."""
        ids, sql = [ticket, ticket.partition(":")[2]], self.tables.sql
        found = [q for q in reading.asked if q.framework_id == ids[1] and not q.answered]
        found = found or await questions.select(
            self.tables,
            f"guessed AND framework_id IN (?, ?) AND {questions.is_open(sql)} AND NOT EXISTS "
            f"(SELECT 1 FROM {sql.threads} WHERE thread_id = asked.thread_id AND logged) "
            "ORDER BY asked_ms LIMIT ?",
            *(*ids, _MOST_GUESSES),
        )
        if len({(question.value, question.permits) for question in found}) > 1:
            raise UnknownTicket(
                f"run {reading.thread_id!r}: several questions wait under the id {ticket!r}, and "
                "the gate cannot tell which is meant. Start each run within "
                f"`approvals.turn(run_id)`, and answer as pending() says{upgrade_step('Questions')}"
            )
        return found[0] if found else None

    def detail_of(self, request: Request, reading: Reading) -> tuple[str, Any]:
        if request.kind == "reopen":
            return "settle", None
        kind, answers = super().detail_of(request, reading)
        return kind, answers[:1] if kind == "resend" else answers

    def enter(
        self,
        request: Request,
        reading: Reading,
        grant: engine.Grant | None,
        verdict: Verdict | None,
    ) -> Entry:
        return Entry(request, reading, grant, verdict)

    def refusal(self, reason: str, ticket: str, request: BaseRequest, reading: Reading) -> Refused:
        refused = super().refusal(reason, ticket, request, reading)
        if reason == "unknown_ticket":
            advice = f"approvals.ask(...) makes a question known{upgrade_step('Questions')}"
            return UnknownTicket(f"{refused}. {advice}", refused.status)
        return refused

    async def suspects(self) -> list[str]:
        return await self._threads_asking("ticket <> framework_id")

    async def overdue(self) -> list[str]:
        return await self._threads_asking("due_ms <= {now}")

    async def _threads_asking(self, where: str) -> list[str]:
        found = await questions.select(
            self.tables, f"{where} AND {questions.is_open(self.tables.sql)}"
        )
        return [question.thread_id for question in found]

    async def waiting(self, after: tuple[int, str, str], limit: int) -> list[engine.Waiting]:
        sql, order = self.tables.sql, "asked_ms, thread_id, ticket"
        where = f"({order}) > (?, ?, ?) AND {questions.is_open(sql)} ORDER BY {order} LIMIT ?"
        start = after[0], sql.stored_id(after[1]), after[2]
        return [
            engine.Waiting((each.asked_ms, each.thread_id, each.ticket), each, each.read_ms)
            for each in await questions.select(self.tables, where, *start, limit)
        ]

    def progress_to_keep(self, reading: Reading) -> str | None:
        return Progress(turns=reading.progress.turns).columns()["progress"]  # type: ignore[no-any-return]
