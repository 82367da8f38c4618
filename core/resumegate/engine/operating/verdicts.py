"""What an operator or a lookup says about a run, as a request to the core and as writes."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

from resumegate.engine.calls.notes import compared_with
from resumegate.engine.errors import WrongState
from resumegate.engine.reading import Doubted, Reading, Task
from resumegate.engine.request import Request
from resumegate.engine.store.database import Statement
from resumegate.engine.store.records import Receipt


@dataclass
class Verdict:
    kind: str
    detail: Any = None
    """The core's request."""
    subject: str | None = None
    """The key to name in the log."""
    receipts: dict[str, Receipt] = field(default_factory=dict)
    supplied: Task | None = None
    """The task whose output the operator supplies."""
    statements: list[Statement] = field(default_factory=list)


def verdict_on(request: Request, reading: Reading) -> Verdict | None:
    """None for a request that is not an operator's."""
    gate, thread_id, actor = reading.gate, request.thread_id, request.actor
    sql = gate.tables.sql
    if request.kind == "withdraw":
        logged = reading.log.get(request.key or "")
        statements = sql.withdraw_answer(thread_id, logged, actor) if logged else []
        return Verdict("withdraw", reading.number(request.key or ""), statements=statements)
    if request.kind not in ("retry", "resolve", "cancel"):
        return None
    if request.token not in (None, reading.row.thread.token):
        raise WrongState(f"thread {thread_id!r} has moved on since the lookup")

    if request.kind == "cancel":
        # A call that was held and never made ends with its run.
        verdict = Verdict(
            "cancel", statements=[sql.delete(sql.receipts, thread_id, "state = 'twin'")]
        )
    else:
        verdict = Verdict("settle") if reading.leased else gate.judge(request, reading)
    settled = [receipt for receipt in reading.receipts if receipt.key in verdict.receipts]
    for seen in compared_with(gate.values, settled, reading.receipts):
        verdict.receipts[seen.key] = seen
    value = gate.values.keep(request.value)
    verdict.statements.append(sql.log_event(thread_id, request.kind, verdict.subject, value, actor))
    return verdict


def settle(request: Request, reading: Reading) -> Verdict:
    """A verdict on one call, which runs nothing."""
    calls = [doubted for doubted in reading.doubts() if doubted.receipt]
    doubt, _, receipt = one_of(calls, request)
    assert receipt
    return Verdict("settle", None, doubt.key, {receipt.key: settled(request, reading, receipt)})


def settled(request: Request, reading: Reading, receipt: Receipt) -> Receipt:
    """A call that is to be made again keeps its row, and with it the key that the receiver has."""
    if request.kind == "retry":
        return receipt._replace(state="cleared")
    kind, value = reading.gate.values.keep_or_refuse("this result", request.value)
    return receipt._replace(state="unseen", type=kind, value=value)


def one_of(options: Sequence[Doubted], request: Request) -> Doubted:
    meant = [
        option
        for option in options
        if request.node in (None, option.doubt.node) and request.key in (None, option.doubt.key)
    ]
    if len(meant) == 1:
        return meant[0]
    listing = ", ".join(option.doubt.in_words() for option in options)
    need = f"must name exactly one of: {listing}" if options else "names a doubt, and there is none"
    raise WrongState(f"thread {request.thread_id!r}: {request.kind} {need}")
