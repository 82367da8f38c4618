"""The block of an answer or of a new message: one worker is let in, and its end is recorded."""

from __future__ import annotations

import logging
from types import TracebackType

from resumegate import _core
from resumegate.approvals import questions
from resumegate.approvals.decisions import permits_of
from resumegate.approvals.gate import Entry, Gate, Request
from resumegate.approvals.halts import halted_by
from resumegate.approvals.holds import Hold, enclosing
from resumegate.approvals.reading import Progress
from resumegate.engine.admission import admit
from resumegate.engine.calls import permits
from resumegate.engine.calls.notes import details_of
from resumegate.engine.errors import LeaseLost
from resumegate.engine.failures import describe
from resumegate.engine.heartbeat import in_collector
from resumegate.engine.store.database import Statement
from resumegate.engine.store.records import Logged

logger = logging.getLogger("resumegate")

_UNUSED = (
    "the block of {} ended, and the approved call {!r} has no result. The framework may have "
    "dropped the answer: send it again, or withdraw it"
)


class Block:
    """What `Approvals.answer` and `Approvals.turn` return, for `with` or `async with`."""

    def __init__(self, gate: Gate, request: Request) -> None:
        self._gate, self._request = gate, request

    def __enter__(self) -> None:
        self._gate.store.block(self.__aenter__())

    def __exit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        if in_collector():  # It has found a dropped generator, perhaps under the store's lock.
            self._hold.has_ended = True
            self._gate.heartbeat.defer(self._end_quietly)
        else:
            self._gate.store.block(self.__aexit__(kind, error, traceback))

    async def __aenter__(self) -> None:
        gate, run_id = self._gate, self._request.thread_id
        self._entry = entry = await admit(gate, self._request)
        assert entry.lease
        self._lease = lease = entry.lease
        self._hold = Hold(gate, entry.reading, lease, lease.token, entry.place, _answers(entry))
        gate.holds[run_id] = self._hold
        enclosing.set((self._hold, *(hold for hold in enclosing.get() if not hold.has_ended)))

    async def __aexit__(
        self, kind: object, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        hold = self._hold
        # Not `reset`: a block around a stream may end in another context than it began in.
        enclosing.set(tuple(each for each in enclosing.get() if each is not hold))
        hold.has_ended = True
        trouble, halt = hold.trouble(), halted_by(error)
        await self._release(halt or error or trouble)
        if halt:
            if trouble is None or trouble is halt:
                raise halt from halt.__cause__
            raise trouble from halt
        if trouble and error is None:
            raise trouble
        # A framework wraps a tool's error in its own, and the caller wants the gate's.
        if isinstance(error, Exception) and (refused := hold.refusal() or error) is not error:
            raise refused

    def keep_answer(self) -> None:
        """Within the block: no error gives the answer back, since its sender may never see one."""
        self._entry.is_fresh = False

    def _end_quietly(self) -> None:
        try:
            self._gate.store.block(self._release(GeneratorExit()))
        except LeaseLost:
            return

    async def _release(self, error: BaseException | None) -> None:
        gate, run_id = self._gate, self._request.thread_id
        if gate.holds.get(run_id) is self._hold:
            del gate.holds[run_id]
        outcome = "interrupted"
        try:
            ending, progress, also = self._ending(error)
            settled = not progress.unfinished
            await self._lease.commit("release", also, settled=settled, **progress.columns())
            outcome = "interrupted" if ending == "unfinished" else ending
        except Exception as failure:
            if isinstance(failure, LeaseLost) and self._hold.may_have_saved:
                await self._reopen()
            if error is None or isinstance(failure, LeaseLost):
                raise
            logger.warning("could not release run %r: %s", run_id, describe(failure))
        finally:
            self._lease.stop_renewing()
            gate.tell("ended", run_id, outcome, self._lease.granted_at)

    async def _reopen(self) -> None:
        run_id, since = self._request.thread_id, self._lease.token
        request = Request("reopen", run_id, "", key=self._entry.place, token=since, queues=True)
        try:
            await admit(self._gate, request)
        except Exception as failure:
            logger.warning("could not list run %r again: %s", run_id, describe(failure))

    def _ending(self, error: BaseException | None) -> tuple[str, Progress, list[Statement]]:
        entry, hold, sql = self._entry, self._hold, self._gate.tables.sql
        progress, unused = entry.progress, hold.unused(hold.offers)
        told = entry.is_fresh and isinstance(error, Exception)
        ending = _core.after_block(error is not None, told, hold.has_acted(), bool(unused))
        if ending == "given_back":
            answer, actor = entry.log[entry.place], self._request.actor
            also = sql.withdraw_answer(hold.run_id, answer, actor, "given_back")
            return ending, progress.without(entry.place), also
        if ending == "unfinished":
            why = describe(error) if error else _UNUSED.format(entry.place, unused[0])
            return ending, progress._replace(error=why, failures=progress.failures + 1), []
        done = [entry.place, *hold.completed_others()]
        ids = [
            row.question for row in entry.log.values() if {row.ticket, row.checkpoint_id} & {*done}
        ]
        return ending, progress.without(*done)._replace(turns=()), questions.delete(sql, ids)


def _answers(entry: Entry) -> list[Logged]:
    rows = [row for row in entry.log.values() if entry.place in (row.ticket, row.checkpoint_id)]
    return [row if row.permits else _with_permits(entry, row) for row in rows]


def _with_permits(entry: Entry, row: Logged) -> Logged:
    """An answer of schema 2 permits the calls that it has begun, or else as True one of each."""
    values, said = entry.reading.gate.values, entry.request.permits
    begun = [
        (r.name, details_of(values, r)) for r in entry.reading.receipts if r.place == row.ticket
    ]
    named = permits_of(
        values, (begun or permits.EACH_CALL) if said is None or isinstance(said, bool) else said
    )
    is_yes = bool(said or begun or (said is None and values.unpack(row.type, row.value) is True))
    return row._replace(approved=is_yes or None, permits=permits.dumps(named))
