"""A verdict on a graph's run, which may be about a node, and may set the run going."""

from __future__ import annotations

from resumegate.engine.errors import WrongState
from resumegate.engine.operating.verdicts import Verdict, one_of, settled
from resumegate.engine.reading import Doubted
from resumegate.engine.request import Request
from resumegate.engine.status import Doubt
from resumegate.langgraph.stored.reading import Reading
from resumegate.langgraph.validation import check_output


def retry(request: Request, reading: Reading) -> Verdict:
    doubts = reading.doubts()
    meant = [one_of(doubts, request)] if request.key else doubts
    cleared = {d.receipt.key: settled(request, reading, d.receipt) for d in meant if d.receipt}
    goes_on = reading.stopped_short and len(meant) == len(doubts)
    # A lookup speaks for one call, never for the rest of a node that is not replay-safe.
    if (goes_on and request.goes_on) or not doubts:
        return Verdict("retry", None, request.key, cleared)
    if not cleared:
        raise WrongState(
            f"thread {request.thread_id!r}: a node can only be retried together with all that is "
            "in doubt. Resolve the other doubts first, or leave out the key"
        )
    return Verdict("settle", None, request.key, cleared)


def resolve(request: Request, reading: Reading) -> Verdict:
    tasks, options = reading.frontier.tasks, reading.doubts()
    if (request.node or request.key) and reading.state == "interrupted":
        named = ((at, task) for at, task in enumerate(tasks) if task.path)
        options += [Doubted(Doubt(task.node, task.task_id), at, None) for at, task in named]
    if not options:
        return Verdict("resolve", (len(tasks), False))
    doubt, at, receipt = one_of(options, request)
    if receipt:
        kind = "settle" if at is None or not request.goes_on else "resolve"
        result = settled(request, reading, receipt)
        return Verdict(kind, (at, True), doubt.key, {receipt.key: result})
    assert at is not None
    check_output(tasks[at].graph, tasks[at].node, request.value)
    return Verdict("resolve", (at, False), supplied=tasks[at])
