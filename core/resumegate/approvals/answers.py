"""The block of an answer: one worker is let in, and the answer is done when the block ends well."""

from __future__ import annotations

from types import TracebackType
from typing import Any

from resumegate.approvals.halts import halted_by
from resumegate.approvals.holds import Hold, enclosing
from resumegate.approvals.reading import Reading, ticket_of
from resumegate.approvals.runs import Request, Runs
from resumegate.approvals.values import are_equal
from resumegate.engine import receipts, tables
from resumegate.engine.database import Statement
from resumegate.engine.errors import Refused
from resumegate.engine.receipts import Receipt
from resumegate.engine.refusals import refusal
from resumegate.engine.status import Event
from resumegate.engine.tables import Logged


class Answering:
    """What `Approvals.answer` returns, for `with` or `async with`."""

    def __init__(
        self,
        runs: Runs,
        holds: dict[str, Hold],
        run_id: str,
        question_id: str,
        answer: Any,
        actor: str,
    ) -> None:
        self._runs, self._holds = runs, holds
        self._run_id, self._question_id = run_id, question_id
        self._answer, self._actor = answer, actor

    def __enter__(self) -> None:
        self._runs.database.block(self._enter())

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._runs.database.block(self._exit(error))

    async def __aenter__(self) -> None:
        await self._enter()

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        await self._exit(error)

    async def _enter(self) -> None:
        runs, run_id, question_id = self._runs, self._run_id, self._question_id
        self._outer = enclosing.get()
        try:
            reading, request, granted = await runs.admit(
                run_id, question_id, self._request, self._refusal
            )
        except Refused as error:
            await runs.tables.log_refusal(run_id, error, {question_id: self._answer}, self._actor)
            runs.tell(Event("refused", run_id, type(error).__name__))
            raise
        self._lease = runs.lease(reading, granted)
        self._hold = self._holds[run_id] = Hold(
            runs, reading, self._lease, request.progress, question_id, _unseen(reading)
        )
        enclosing.set((self._hold, *self._outer))

    def _request(self, reading: Reading) -> Request:
        question_id, progress = self._question_id, reading.progress
        logged = reading.log.get(question_id)
        differs = bool(logged) and not are_equal(self._accepted(reading), self._answer)

        def also(token: int) -> list[Statement]:
            row = Logged(question_id, token, "", "", 0, *self._runs.tables.pack(self._answer))
            accepted = [] if logged else [tables.log_answer(self._run_id, row, self._actor)]
            return accepted + [receipts.store(self._run_id, each) for each in _unseen(reading)]

        if not logged:
            progress = progress._replace(unfinished=(*progress.unfinished, question_id))
        view, answers = reading.view(question_id, differs), [(ticket_of(question_id), 0)]
        return Request("answer", answers, view, progress, also, {"logged": True})

    def _accepted(self, reading: Reading) -> Any:
        logged = reading.log.get(self._question_id)
        return self._runs.tables.unpack(logged.type, logged.value) if logged else None

    def _refusal(self, reason: str, reading: Reading) -> Refused:
        status, accepted = reading.status(), self._accepted(reading)
        return refusal(reason, "answer", self._run_id, status, self._question_id, accepted)

    async def _exit(self, error: BaseException | None) -> None:
        # Not `reset`: a block around a stream may end in another context than it began in.
        enclosing.set(self._outer)
        if self._holds.get(self._run_id) is self._hold:
            del self._holds[self._run_id]
        trouble, halt = self._hold.trouble(), halted_by(error)
        await self._hold.release(self._lease, halt or error or trouble)
        if halt:
            if trouble is None or trouble is halt:
                raise halt from halt.__cause__
            raise trouble from halt
        if trouble and error is None:
            raise trouble
        # A framework wraps a tool's error in its own, and the caller wants the gate's.
        if isinstance(error, Exception) and (refused := self._hold.refusal() or error) is not error:
            raise refused


def _unseen(reading: Reading) -> list[Receipt]:
    """The calls that an unfinished block made. The framework may not have saved their results."""
    return [
        receipt._replace(state="unseen")
        for receipt in reading.receipts
        if receipt.state == "done" and receipt.place in reading.progress.unfinished
    ]
