"""Making a question known, for an application or for an adapter. It takes one commit."""

from __future__ import annotations

import itertools
import time
import uuid
from collections.abc import Sequence
from typing import Any

from resumegate.approvals import questions
from resumegate.approvals.decisions import Permitted, as_pairs, permits_of
from resumegate.approvals.gate import UNNAMED, Gate, Request
from resumegate.approvals.holds import enclosing_hold
from resumegate.approvals.questions import Question
from resumegate.approvals.reading import Reading
from resumegate.engine.calls import permits
from resumegate.engine.calls.making import TWIN
from resumegate.engine.calls.notes import are_alike, noted
from resumegate.engine.errors import WrongState
from resumegate.engine.fingerprints import key_of
from resumegate.engine.store.records import CANCELLED, EXPIRED, Receipt
from resumegate.engine.values import as_text


async def ask(
    gate: Gate,
    run_id: str,
    ticket: str,
    shown: Any,
    permitted: Permitted,
    takes: str | None,
    expiry_ms: int | None,
) -> None:
    """Asking the same again does nothing, so a handler may ask before each answer."""
    question = _question(gate, run_id, ticket, shown, permitted)
    question.takes = takes
    for _ in range(2):  # The second time, it finds the row of a rival.
        reading = await gate.read(run_id, [ticket], despite_lease=True)
        logged = reading.log.get(ticket)
        if logged and logged.place in (EXPIRED, CANCELLED):
            raise gate.refusal(logged.place, ticket, Request("ask", run_id, ""), reading)
        before = next((each for each in reading.asked if each.ticket == ticket), None)
        if before and _is_same(gate, before, question):
            return
        if logged and not before and _shows(gate, logged.shown, question):
            return
        if logged or before:
            break
        question.id = key_of(gate.tables.store_id, gate.tables.sql.stored_id(run_id), ticket)
        if await _store(reading, question, permitted, expiry_ms, _unseen(reading)):
            return
    raise WrongState(
        f"run {run_id!r} has already asked something else under the id {ticket!r}, and an answer "
        "to that must not count for this. Give each question of a run an id of its own"
    )


async def note_parked(
    gate: Gate,
    framework: str,
    run_id: str | None,
    framework_id: str,
    shown: Any,
    permitted: Permitted,
    expiry_ms: int | None,
    call_id: str | None = None,
) -> str:
    """An adapter's question. Outside a block, `run_id` is its guess. Returns the ticket.

    It refuses nothing, because the framework parks whatever the gate says.
    """
    hold = enclosing_hold(gate)
    run_id = hold.run_id if hold else run_id or f"{UNNAMED}{uuid.uuid4().hex}"
    question = _question(gate, run_id, framework_id, shown, permitted, call_id)
    question.id, question.guessed = uuid.uuid4().hex, hold is None
    question.framework, question.framework_id = framework, framework_id
    numbers = itertools.count(2)
    while True:
        ticket = question.ticket
        reading = await gate.read(run_id, [ticket], despite_lease=True)
        before = next((each for each in reading.asked if each.ticket == ticket), None)
        if before and not before.answered and _is_same(gate, before, question):
            return ticket
        if _has_dropped_its_yes(gate, reading, before, question):
            return ticket
        if before or ticket in reading.log:
            question.ticket = f"again-{next(numbers)}:{framework_id}"
            continue
        # A framework that asks again under an old id may well have failed to save a result.
        made = _unseen(reading)
        if ticket != framework_id:
            made += await gate.tables.receipts(run_id, "state = 'done'")
        if await _store(reading, question, permitted, expiry_ms, made):
            return ticket


def _question(
    gate: Gate,
    run_id: str,
    ticket: str,
    shown: Any,
    permitted: Permitted,
    call_id: str | None = None,
) -> Question:
    return Question(
        id="",
        thread_id=run_id,
        ticket=ticket,
        asked_ms=0,
        value=as_text(gate.values.pack(shown)),
        permits=permits.dumps(permits_of(gate.values, permitted, call_id)),
    )


def _shows(gate: Gate, shown: str | None, question: Question) -> bool:
    """An answer of schema 2 has no record of what was shown."""
    values = gate.values
    return not (shown and values.changes(values.from_text(shown), values.from_text(question.value)))


def _is_same(gate: Gate, before: Question, question: Question) -> bool:
    return before.permits == question.permits and _shows(gate, before.value, question)


def _unseen(reading: Reading) -> list[Receipt]:
    return [receipt for receipt in reading.receipts if receipt.state == "unseen"]


def _has_dropped_its_yes(
    gate: Gate, reading: Reading, before: Question | None, question: Question
) -> bool:
    """The question is then listed as its unfinished answer. After any other answer it is new."""
    rows = [row for ticket in reading.progress.unfinished for row in reading.answers_with(ticket)]
    used = {r.ticket for r in reading.receipts if r.has_result or r.state == "void"}
    return any(
        row.approved and row.permits != "[]" and _shows(gate, row.shown, question)
        for row in rows
        if row.ticket not in used
        if row.ticket == question.ticket or (before and row.question == before.id)
    )


async def _store(
    reading: Reading,
    question: Question,
    permitted: Permitted,
    expiry_ms: int | None,
    made: Sequence[Receipt],
) -> bool:
    """A question about a call like one of those `made` is held for an operator, as its twin."""
    gate, began_at = reading.gate, time.monotonic()
    values, sql, twins = gate.values, gate.tables.sql, []
    offers = permits.offers_of(question.id, question.ticket, question.permits)
    for offer, (name, *details) in zip(offers, as_pairs(permitted), strict=True):
        twin = Receipt(offer.key_for(name), name, False, state="twin", place=question.ticket)
        twin = twin._replace(ticket=question.ticket, permit=offer.id_for(name))
        if details and made:
            twin = noted(values, twin, details[0], TWIN)
            if any(not each.lasting and are_alike(values, each, twin) for each in made):
                twins.append(sql.store_receipt(question.thread_id, twin))
    if twins:
        twins.append(sql.outdate(question.thread_id))
    guard = questions.insert(sql, question, gate.settings.name, expiry_ms)
    if stored := await gate.tables.commit("ask", guard, twins):
        gate.tell("asked", question.thread_id, "held" if twins else "open", began_at)
    return stored
