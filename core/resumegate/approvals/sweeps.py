"""`sweep`: all that can be done for stopped runs without a person. Several may run at once."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any

from resumegate.approvals import operations
from resumegate.approvals.runs import Runs
from resumegate.engine.database import call_users
from resumegate.engine.errors import WrongState
from resumegate.engine.lookups import Lookup
from resumegate.engine.status import Status
from resumegate.engine.sweeping import is_resting, noting

Resume = Callable[[str, str, Any], object]
"""Given a run's id, a question's id and its answer, it opens the block of that answer."""


async def sweep(
    runs: Runs, lookups: Mapping[str, Lookup], resume: Resume | None
) -> dict[str, Status]:
    left = {}
    for run_id in await operations.stalled(runs):
        errors: list[str] = []
        with noting(errors, run_id):
            await _look_up(runs, lookups, run_id, errors)
            if resume:
                await _resend(runs, resume, run_id, errors)
        if operations.is_stalled(status := await operations.status(runs, run_id)):
            left[run_id] = replace(status, error=errors[-1] if errors else status.error)
    return left


async def _look_up(
    runs: Runs, lookups: Mapping[str, Lookup], run_id: str, errors: list[str]
) -> None:
    reading = await runs.steady_reading(run_id)
    token = reading.row.thread.token
    for doubt in reading.doubts():
        if doubt.name in lookups and doubt.may_have_happened:
            with noting(errors, run_id):
                kind, result = await lookups[doubt.name].verdict(doubt.key, reading.row)
                if kind:
                    await operations.settle(runs, kind, run_id, doubt.key, result, "lookup", token)
                    token += 1


async def _resend(runs: Runs, resume: Resume, run_id: str, errors: list[str]) -> None:
    reading = await runs.steady_reading(run_id)
    if reading.status().state != "interrupted" or is_resting(
        reading.row, reading.progress.failures
    ):
        return
    for entry in await operations.unfinished(runs, run_id):
        with noting(errors, run_id):
            await call_users(resume, run_id, entry.ticket, entry.answer)
            if (await runs.tables.thread(run_id)).thread.token == reading.row.thread.token:
                raise WrongState(f"run {run_id!r}: resume did not enter `approvals.answer(...)`")
