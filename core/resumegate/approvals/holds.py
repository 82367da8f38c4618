"""A worker's hold on a run: the calls that it makes there, and how it lets go."""

from __future__ import annotations

import logging
from collections.abc import Sequence
from contextvars import ContextVar

from resumegate.approvals.reading import Progress, Reading
from resumegate.approvals.runs import Runs
from resumegate.approvals.values import PRUNED, are_equal
from resumegate.engine.calls import Call, Calls, Fence, doubt_of
from resumegate.engine.errors import AlreadyAnswered, InDoubt, LeaseLost, Refused, WrongState
from resumegate.engine.failures import describe
from resumegate.engine.fingerprints import identity_key, key_of
from resumegate.engine.lease import Lease
from resumegate.engine.receipts import Receipt
from resumegate.engine.refusals import refusal
from resumegate.engine.status import Event, Status
from resumegate.engine.terms import Terms

logger = logging.getLogger("resumegate")

enclosing: ContextVar[tuple[Hold, ...]] = ContextVar("resumegate_holds", default=())
"""The holds that the running code is within, innermost first."""


class Hold:
    def __init__(
        self,
        runs: Runs,
        reading: Reading,
        fence: Fence,
        progress: Progress,
        question_id: str | None = None,
        unseen: Sequence[Receipt] = (),
    ) -> None:
        self.runs = runs
        self.run_id = reading.run_id
        self.question_id = question_id
        self.ended_well: bool | None = None
        self._progress = progress
        self._troubles: dict[str, Exception] = {}
        """By key: why the gate did not let a call begin. A framework may well swallow that."""
        known = [*reading.receipts, *unseen]
        # A model gives a call a new id each time, so no task is sure to come back to one.
        self.calls = Calls(
            runs.tables, fence, self.run_id, known, lambda _: False, runs.tell, runs.wait_s
        )

    async def begin(self, call_id: str, name: str, terms: Terms) -> tuple[Call, bool]:
        """The call, and whether to make it. If not, `before` has its result."""
        if self.ended_well is False:
            raise LeaseLost(f"run {self.run_id!r}: the block that this call was made in has failed")
        lasting = terms.identity is not None
        key = key_of(self.run_id, name, "call", call_id)
        try:
            key = identity_key(self.run_id, name, terms.identity) if lasting else key
            intent = Receipt(
                key, name, "", "", terms.idempotent, place=self.question_id, lasting=lasting
            )
            call = Call(intent, terms)
            is_new = await self.calls.begin(call, lambda: self._stored(call, call_id))
        except Exception as error:
            self._troubles[key] = error
            raise
        self._troubles.pop(key, None)
        return call, is_new

    async def _stored(self, call: Call, call_id: str) -> Receipt | None:
        tables, intent = self.runs.tables, call.intent
        for stored in await tables.receipts(self.run_id, "key = ?", intent.key):
            which = f"run {self.run_id!r}: once({intent.name!r}) with the id {call_id!r}"
            if stored.type == PRUNED:
                raise AlreadyAnswered(f"{which} was made long ago, and its result is pruned")
            before, now = doubt_of(tables, stored).details, call.terms.details
            comparable = stored.may_have_happened and before is not None and now is not None
            if comparable and not intent.lasting and not are_equal(before, now):
                raise WrongState(
                    f"{which} was made before with other details. Give each call an id of its "
                    "own, and keep what changes between attempts out of details"
                )
            return stored
        return None

    def refusal(self) -> Refused | None:
        return next((each for each in self._troubles.values() if isinstance(each, Refused)), None)

    def trouble(self) -> Exception | None:
        """Why the work under this hold is not done, whatever its code made of that."""
        lost = [r for r in self.calls.open_calls() if r.place == self.question_id]
        doubts = tuple(doubt_of(self.runs.tables, r) for r in lost if r.needs_operator)
        if self._troubles or not doubts:
            return next(iter(self._troubles.values()), None)
        return refusal("in_doubt", "answer", self.run_id, Status("in_doubt", doubts=doubts))

    async def release(self, lease: Lease, error: BaseException | None) -> None:
        """With an error, its answer stays unfinished."""
        self.ended_well, progress = error is None, self.progress_after(error)
        try:
            await lease.commit("release", settled=not progress.unfinished, **progress.columns())
        except Exception as failure:
            self.ended_well = False
            if error is None or isinstance(failure, LeaseLost):
                raise
            logger.warning("could not release run %r: %s", self.run_id, describe(failure))
        finally:
            lease.stop_renewing()
            self.runs.tell(
                Event("ended", self.run_id, "finished" if self.ended_well else "interrupted")
            )

    def progress_after(self, error: BaseException | None) -> Progress:
        before = self._progress
        if error is None:
            return before.without(self.question_id)
        troubles = self._troubles.values()
        held = [
            doubt.key for each in troubles if isinstance(each, InDoubt) for doubt in each.doubts
        ]
        return before._replace(
            held=tuple(dict.fromkeys([*before.held, *held])),
            error=describe(error),
            failures=before.failures + 1,
        )
