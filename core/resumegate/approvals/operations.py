"""What operators and sweeps do to the runs of `Approvals`. None of it runs the framework."""

from __future__ import annotations

from typing import Any

from resumegate import _core
from resumegate.approvals.reading import Progress, Reading, ticket_of
from resumegate.approvals.runs import Request, Runs
from resumegate.approvals.values import PRUNED
from resumegate.engine import receipts, tables
from resumegate.engine.calls import compared_with
from resumegate.engine.database import Statement
from resumegate.engine.errors import Refused, WrongState
from resumegate.engine.refusals import refusal
from resumegate.engine.status import LogEntry, Status
from resumegate.engine.tables import Thread


async def status(runs: Runs, run_id: str) -> Status:
    return (await runs.steady_reading(run_id)).status()


async def stalled(runs: Runs) -> dict[str, Status]:
    found = {run_id: await status(runs, run_id) for run_id in await runs.tables.watched(None)}
    return {run_id: each for run_id, each in found.items() if is_stalled(each)}


def is_stalled(run: Status) -> bool:
    return run.state in ("interrupted", "in_doubt") or bool(run.doubts)


async def unfinished(runs: Runs, run_id: str) -> list[LogEntry]:
    questions = (await runs.read(run_id)).progress.unfinished
    log = await runs.tables.whole_log(run_id) if questions else []
    return [entry for entry in log if entry.verdict == "accepted" and entry.ticket in questions]


async def settle(
    runs: Runs, kind: str, run_id: str, key: str, result: Any, actor: str, token: int | None = None
) -> None:
    """`kind` is "resolve" or "retry". With a `token`, it is void if anybody was admitted since."""
    value = runs.tables.pack(result)

    def request(reading: Reading) -> Request:
        meant = [doubt for doubt in reading.doubts() if doubt.key == key]
        if token not in (None, reading.row.thread.token):
            raise WrongState(f"run {run_id!r} has moved on since the lookup", reading.status())
        if not meant and not reading.leased:
            keys = [doubt.key for doubt in reading.doubts()]
            problem = f"{key!r} is not in doubt. The keys that are: {keys}"
            raise WrongState(f"run {run_id!r}: {problem}", reading.status())
        kept = compared_with(runs.tables, meant, reading.receipts)
        if kind == "resolve":
            kept += [each._replace(state="unseen", type=value[0], value=value[1]) for each in meant]
        also = [receipts.drop(run_id, key)] if kind == "retry" else []
        also += [receipts.store(run_id, receipt) for receipt in kept]
        also.append(tables.log_event(run_id, kind, key, value, actor))
        held = tuple(each for each in reading.progress.held if each != key)
        progress = reading.progress._replace(held=held, failures=0).without(None)
        return Request("settle", None, reading.view(), progress, lambda _: also)

    await _note(runs, kind, run_id, None, request)


async def withdraw(runs: Runs, run_id: str, question_id: str, actor: str) -> None:
    def request(reading: Reading) -> Request:
        def also(_: int) -> list[Statement]:
            return tables.withdraw_answer(run_id, reading.log[question_id], actor)

        progress = reading.progress.without(question_id)
        return Request("withdraw", ticket_of(question_id), reading.view(), progress, also)

    await _note(runs, "withdraw", run_id, question_id, request)


async def cancel(runs: Runs, run_id: str, actor: str) -> None:
    event = tables.log_event(run_id, "cancel", None, runs.tables.pack(None), actor)

    def request(reading: Reading) -> Request:
        return Request("cancel", None, reading.view(), Progress(), lambda _: [event])

    await _note(runs, "cancel", run_id, None, request)


async def _note(runs: Runs, kind: str, run_id: str, question_id: str | None, request: Any) -> None:
    def refused(reason: str, reading: Reading) -> Refused:
        return refusal(reason, kind, run_id, reading.status(), question_id or "")

    await runs.admit(run_id, question_id, request, refused)


async def prune(runs: Runs, older_than_s: float, batch: int) -> int:
    """The ids stay, because the framework may still hold a parked copy of the run."""
    pruned = 0
    async for run_id, _ in runs.tables.idle(older_than_s, batch):
        reading = await runs.read(run_id)
        kept = _core.prune(reading.view(), round(older_than_s * 1000))
        if kept and not reading.doubts():
            guard = tables.swap(run_id, reading.row.thread, Thread(*kept), pruned=True)
            pruned += await runs.tables.commit("prune", guard, _blanking(run_id))
    return pruned


def _blanking(run_id: str) -> list[Statement]:
    blank = "SET type = ?, value = ?{} WHERE thread_id = ?"
    notes = blank.format(", note_type = NULL, note = NULL")
    return [
        Statement("DELETE FROM resumegate_events WHERE thread_id = ?", (run_id,)),
        Statement(f"UPDATE resumegate_answers {blank.format('')}", (PRUNED, b"", run_id)),
        Statement(
            f"UPDATE resumegate_receipts {notes} AND state <> 'unseen' AND NOT lasting",
            (PRUNED, b"", run_id),
        ),
    ]
