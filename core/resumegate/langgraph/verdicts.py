"""What an operator or a lookup says about a run, as a request to the core and as writes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any

from resumegate.engine import receipts, tables
from resumegate.engine.calls import compared_with
from resumegate.engine.database import Statement
from resumegate.engine.errors import WrongState
from resumegate.engine.receipts import Receipt
from resumegate.engine.status import Doubt
from resumegate.langgraph.gate import Gate
from resumegate.langgraph.request import Request
from resumegate.langgraph.stored.frontier import Task
from resumegate.langgraph.stored.reading import Doubted, Reading
from resumegate.langgraph.validation import check_output


@dataclass
class Verdict:
    kind: str
    detail: Any = None
    """The core's request."""
    subject: str | None = None
    """The key or ticket to name in the log."""
    receipts: dict[str, Receipt | None] = field(default_factory=dict)
    supplied: Task | None = None
    statements: list[Statement] = field(default_factory=list)


def verdict_on(gate: Gate, request: Request, reading: Reading) -> Verdict | None:
    """None for a request that is not an operator's."""
    thread_id, actor = request.thread_id, request.actor
    if request.kind == "withdraw":
        verdict = Verdict("withdraw", int(request.key or "", 16))
        if logged := reading.log.get(request.key or ""):
            verdict.statements = tables.withdraw_answer(thread_id, logged, actor)
        return verdict
    if request.kind not in ("retry", "resolve", "cancel"):
        return None
    if request.token not in (None, reading.row.thread.token):
        raise WrongState(f"thread {thread_id!r} has moved on since the lookup", reading.status())

    value = gate.tables.pack(request.value)
    if request.kind == "cancel" or reading.leased:
        verdict = Verdict(request.kind, (0, False))
    else:
        verdict = (
            _retry(request, reading)
            if request.kind == "retry"
            else _resolve(request, reading, value)
        )
    _clear_twins(verdict, reading)
    verdict.statements = [
        receipts.store(thread_id, receipt) if receipt else receipts.drop(thread_id, key)
        for key, receipt in verdict.receipts.items()
    ]
    verdict.statements.append(
        tables.log_event(thread_id, request.kind, verdict.subject, value, actor)
    )
    return verdict


def _retry(request: Request, reading: Reading) -> Verdict:
    doubts = reading.doubts()
    meant = [_one_of(doubts, request, reading)] if request.key else doubts
    dropped: dict[str, Receipt | None] = {d.receipt.key: None for d in meant if d.receipt}
    goes_on = reading.state in ("interrupted", "in_doubt") and len(meant) == len(doubts)
    # A lookup speaks for one call, never for the rest of a node that is not replay-safe.
    if (goes_on and request.goes_on) or not doubts:
        return Verdict("retry", None, request.key, dropped)
    if not dropped:
        raise WrongState(
            f"thread {request.thread_id!r}: a node can only be retried together with all that is "
            "in doubt. Resolve the other doubts first, or leave out the key",
            reading.status(),
        )
    return Verdict("settle", None, request.key, dropped)


def _resolve(request: Request, reading: Reading, value: tables.Packed) -> Verdict:
    tasks, options = reading.frontier.tasks, reading.doubts()
    if (request.node or request.key) and reading.state == "interrupted":
        named = ((at, task) for at, task in enumerate(tasks) if task.path)
        options += [Doubted(Doubt(task.node, task.task_id), at, None) for at, task in named]
    if not options:
        return Verdict("resolve", (len(tasks), False))
    _, at, receipt = _one_of(options, request, reading)
    if receipt:
        result = receipt._replace(state="unseen", type=value[0], value=value[1])
        kind = "settle" if at is None or not request.goes_on else "resolve"
        return Verdict(kind, (at, True), receipt.key, {receipt.key: result})
    assert at is not None
    check_output(tasks[at].graph, tasks[at].node, request.value)
    return Verdict("resolve", (at, False), supplied=tasks[at])


def _one_of(options: list[Doubted], request: Request, reading: Reading) -> Doubted:
    meant = [
        option
        for option in options
        if request.node in (None, option.doubt.node) and request.key in (None, option.doubt.key)
    ]
    if len(meant) == 1:
        return meant[0]
    listing = ", ".join(f"node={o.doubt.node!r} key={o.doubt.key!r}" for o in options)
    need = f"must name exactly one of: {listing}" if options else "names a doubt, and there is none"
    raise WrongState(f"thread {request.thread_id!r}: {request.kind} {need}", reading.status())


def _clear_twins(verdict: Verdict, reading: Reading) -> None:
    known = reading.frontier.receipts
    settled = [receipt for receipt in known if receipt.key in verdict.receipts]
    for seen in compared_with(reading.frontier.gate.tables, settled, known):
        verdict.receipts[seen.key] = seen
