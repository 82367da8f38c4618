"""Admission: read the thread, ask the core, and store its decision."""

from __future__ import annotations

import logging
import time
from typing import Any

from resumegate import _core
from resumegate.engine.backoff import Backoff
from resumegate.engine.errors import Refused
from resumegate.engine.failures import describe
from resumegate.engine.gate import E, Entry, Gate, Grant, R
from resumegate.engine.operating.verdicts import Verdict, verdict_on
from resumegate.engine.reading import Reading
from resumegate.engine.request import Request
from resumegate.engine.store.database import Conflict
from resumegate.engine.store.records import Logged, Thread
from resumegate.engine.values import FORGOTTEN, Values, is_same

logger = logging.getLogger("resumegate")


async def admit(gate: Gate[R, E], request: Request) -> E:
    """Return with the lease, or with nothing to run; or raise the refusal."""
    began_at, waiting = time.monotonic(), False
    backoff = Backoff(gate.store, gate.settings.wait_s)
    while True:
        reading = await gate.read_for(request, waited=waiting)
        try:
            verdict = verdict_on(request, reading)
            decision, ticket, grant = _decide(gate, request, reading, verdict)
            waiting = decision == "wait" or (decision == "busy" and request.queues)
            if grant:
                if await _store(entry := gate.enter(request, reading, grant, verdict)):
                    gate.tell("admitted", request.thread_id, request.kind, began_at)
                    return entry
            elif not waiting and await gate.still_holds(reading):
                if decision == "observe":
                    return gate.enter(request, reading, None, None)
                raise gate.refusal(decision, ticket, request, reading)
            gone = waiting and request.abandoned
            if gone or not await backoff.allows_another(waiting=waiting):
                raise gate.refusal("busy", "", request, reading)
        except Refused as refusal:
            refusal.status = refusal.status or reading.status()
            await _log_refusal(request, reading, refusal)
            gate.tell("refused", request.thread_id, type(refusal).__name__, began_at)
            raise


def _decide(
    gate: Gate[R, Any], request: Request, reading: R, verdict: Verdict | None
) -> tuple[str, str, Grant | None]:
    kind, detail = (verdict.kind, verdict.detail) if verdict else gate.detail_of(request, reading)
    differing = {
        ticket
        for ticket, logged in reading.log.items()
        for named in (ticket, "")
        if named in request.answers and not is_logged(gate.values, request.answers[named], logged)
    }
    view = reading.view(differing, forks=kind == "fork")
    policy = gate.lease_ms, gate.settings.allow_bare
    decision, number, granted = _core.admit(view, kind, detail, *policy)
    if granted is None:
        return decision, "" if number is None else reading.tickets([number])[0], None
    thread, accept, deliver, may_run = granted
    accepted = reading.tickets([number for number, _ in accept])
    return decision, "", Grant(Thread(*thread), accepted, reading.tickets(deliver), may_run)


def is_logged(values: Values, answer: Any, logged: Logged) -> bool:
    """Whether this is the answer that the log has."""
    stored = values.unpack(logged.type, logged.value)
    # Schemas 1 and 2 kept an answer without its types, and with no record of what was shown.
    return is_same(answer, stored) or (
        not logged.shown and is_same(values.as_stored(answer), stored)
    )


async def _store(entry: Entry) -> bool:
    """Store the grant, unless somebody has written since the reading."""
    assert entry.grant
    reading, thread, verdict = entry.reading, entry.grant.thread, entry.verdict
    gate, sql = reading.gate, reading.gate.tables.sql
    if verdict:
        entry.receipts |= verdict.receipts
        entry.also += verdict.statements
    entry.also += [sql.store_receipt(reading.thread_id, each) for each in entry.receipts.values()]
    guard = sql.swap(reading.thread_id, reading.row.thread, thread, **entry.columns)
    try:
        if not await gate.tables.commit("admit", guard, entry.also):
            return False
    except Conflict:
        return False
    if thread.phase == "running":
        entry.lease = gate.lease(reading, thread.token)
    return True


async def _log_refusal(request: Request, reading: Reading, refusal: Refused) -> None:
    """The refusal matters more than its record, so this does not raise."""
    gate, thread_id = reading.gate, request.thread_id
    if not request.answers or (reading.position is None and not reading.leased):
        return
    try:
        # No later prune would come back for it, and the person may have asked to be forgotten.
        blank = reading.row.pruned and reading.row.logged
        first, *others = (
            gate.tables.sql.log_event(
                thread_id,
                type(refusal).__name__,
                ticket or None,
                (FORGOTTEN, b"") if blank else gate.values.keep(answer),
                "" if blank else request.actor,
            )
            for ticket, answer in request.answers.items()
        )
        await gate.tables.commit("refusal", first, others)
    except Exception as failure:
        logger.warning("could not log a refusal on %r: %s", thread_id, describe(failure))
