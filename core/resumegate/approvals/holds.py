"""A worker's hold on a run: the calls that it makes there, and the permits that they may take."""

from __future__ import annotations

from collections.abc import Sequence
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

from resumegate.approvals.reading import Reading
from resumegate.engine.calls import permits
from resumegate.engine.calls.making import Call, Calls, Fence
from resumegate.engine.calls.notes import doubt_of
from resumegate.engine.calls.options import CallOptions
from resumegate.engine.calls.permits import Offer, offers_in, offers_of
from resumegate.engine.errors import NotPermitted, Refused
from resumegate.engine.fingerprints import identity_key, key_of
from resumegate.engine.refusals import refusal
from resumegate.engine.status import Status
from resumegate.engine.store.database import Statement
from resumegate.engine.store.records import Logged, Receipt
from resumegate.engine.store.tables import NO_TOKEN

if TYPE_CHECKING:
    from resumegate.approvals.gate import Gate

enclosing: ContextVar[tuple[Hold, ...]] = ContextVar("resumegate_holds", default=())
"""The holds that the running code is within, innermost first. A task keeps those that end."""


def enclosing_hold(gate: Gate, run_id: str | None = None) -> Hold | None:
    """A task that has outlived its block is in none, even if another lay around that."""
    ours = (hold for hold in enclosing.get() if hold.gate.address == gate.address)
    hold = next((each for each in ours if run_id in (None, each.run_id)), None)
    return hold if hold and not hold.has_ended else None


def live_holds() -> list[Hold]:
    """Those of the enclosing blocks, whatever their gate."""
    return [hold for hold in enclosing.get() if hold.place and not hold.has_ended]


@dataclass(frozen=True)
class Wanted:
    """A call that the application or an adapter wants to make."""

    id: str
    name: str
    options: CallOptions
    needs_approval: bool | None = None
    """None: it does within the block of an answer, and if a question of its run has named it."""
    framework_id: str | None = None
    after: str | None = None
    """The question whose answer it follows, where an adapter can tell. No other permits it."""
    keeps_id: bool = False
    """Whether its id is its identity even under a permit, as that of a workflow's effect is."""
    proposal: str | None = None
    """Names the model's turn, if that has only just proposed it. Some models use an id again."""


class Hold:
    """`answers` are those whose block this is. `place` names the block, if there is one."""

    def __init__(
        self,
        gate: Gate,
        reading: Reading,
        fence: Fence,
        token: int,
        place: str | None = None,
        answers: Sequence[Logged] = (),
    ) -> None:
        self.gate, self.run_id, self.place = gate, reading.thread_id, place
        self.has_ended = False
        self.may_have_saved = False
        """Whether an adapter has let its framework store the run, which no fence can stop."""
        self.answers = answers
        self.offers = offers_in(gate.values, answers, live=True)
        self.calls = Calls(reading, reading.receipts, self)
        self._reading, self._fence, self._token = reading, fence, token
        self._troubles: dict[str, Exception] = {}
        """By key: why the gate did not let a call begin. A framework may well swallow that."""

    async def commit(self, name: str, also: Sequence[Statement], *, called: bool) -> None:
        if self.has_ended and name == "intent":
            raise NotPermitted(f"run {self.run_id!r}: the block of this call has ended")
        await self._fence.commit(name, also, called=called)

    async def assure(self) -> None:
        await self._fence.assure()

    async def before_a_save(self) -> None:
        await self.assure()
        self.may_have_saved = True

    def note_failure(self, what: str, error: Exception | None) -> None:
        """The block is to raise an error that the framework has hidden. None takes it back."""
        self._troubles.pop(what, None)
        self._troubles |= {what: error} if error else {}

    async def begin(self, wanted: Wanted) -> tuple[Call, bool]:
        """The call, and whether to make it. If not, it has its result."""
        options, name = wanted.options, wanted.name
        key, lasting = key_of(self.run_id, name, "call", wanted.id), options.identity is not None

        async def stored(found_by: str) -> Receipt | None:
            """A framework may come back to a call that it made under an earlier answer."""
            found = await self.calls.stored(found_by)
            if found or found_by != key or call.offers is None or not self._reading.row.called:
                return found
            earlier = await self.gate.tables.receipts(self.run_id, "slot = ?", key)
            return next((receipt for receipt in earlier if receipt.has_result), None)

        try:
            key = identity_key(self.run_id, name, options.identity) if lasting else key
            intent = Receipt(key, name, options.idempotent, place=self.place, lasting=lasting)
            # A declined call gets a new key under a new answer, and that has a new token.
            tasks = str(self.answers[0].token) if self.answers else None
            call = Call(intent._replace(token=self._token, tasks=tasks), options)
            call.offers = await self._offers_for(wanted)
            if wanted.proposal and call.offers is None and not lasting:
                call.intent = await self._as_proposed(call.intent, wanted.proposal)
            from_schema_2 = any(not row.question for row in self.answers)
            call.keyed_by_permit = not (lasting or wanted.keeps_id or from_schema_2)
            is_new = await self.calls.begin(call, stored)
        except Exception as error:
            if not (isinstance(error, NotPermitted) and error.rejected):
                self._troubles[key] = error
            raise
        self._troubles.pop(key, None)
        return call, is_new

    async def _as_proposed(self, intent: Receipt, proposal: str) -> Receipt:
        """A new proposal is no replay of a call whose result the framework has had."""
        first = await self.calls.stored(intent.key)
        is_another = first and first.state == "done" and first.checkpoint_id != proposal
        key = key_of(intent.key, proposal) if is_another else intent.key
        return intent._replace(key=key, checkpoint_id=proposal)

    async def _offers_for(self, wanted: Wanted) -> list[Offer] | None:
        """None if the call needs no approval."""
        reading, values = self._reading, self.gate.values

        def naming_it(offers: Sequence[Offer]) -> list[Offer]:
            named = wanted.name, wanted.framework_id
            return [o for o in offers if named[1] and (o.permit.name, o.permit.call_id) == named]

        if wanted.needs_approval is False:
            return naming_it(self.offers) or None
        if wanted.after is not None and not self.place:
            rows = await self.gate.tables.log(self.run_id, NO_TOKEN, (), [wanted.after])
            await self.calls.learn_of(set(rows))
            return offers_in(values, list(rows.values()), live=True)
        if self.answers:
            own = [replace(o, live=wanted.after in (None, o.ticket)) for o in self.offers]
            # Some frameworks make a turn's calls only when its last question is answered.
            return own if naming_it(own) else naming_it(self._waiting_offers()) + own
        rows = await self.gate.tables.log(self.run_id, 0, (), ()) if reading.row.logged else {}
        offers = offers_in(values, list(rows.values()), live=False)
        offers += [o for q in reading.asked for o in offers_of(q.id, q.ticket, q.permits)]
        is_named = any(offer.permit.name == wanted.name for offer in offers)
        return offers if wanted.needs_approval or is_named else None

    def _waiting_offers(self) -> list[Offer]:
        """Those of the run's other unfinished answers."""
        reading = self._reading
        others = (ticket for ticket in reading.progress.unfinished if ticket != self.place)
        rows = [row for ticket in others for row in reading.answers_with(ticket)]
        return offers_in(self.gate.values, rows, live=True)

    def has_acted(self) -> bool:
        if self.calls.are_under_way():  # First, or a thread's call could end between the two looks.
            return True
        own = (r for r in list(self.calls.receipts.values()) if r.token == self._token)
        # An intent whose commit raised may have landed all the same, under an earlier token.
        has_open_call = any(receipt.ticket == self.place for receipt in self.calls.open_calls())
        return has_open_call or any(receipt.may_have_happened for receipt in own)

    def unused(self, offers: Sequence[Offer]) -> list[str]:
        """The names of the approved calls that have not come to an end."""
        due = (o for o in offers if o.approved and o.permit.name != permits.EACH_CALL)
        return [offer.permit.name for offer in due if not self.calls.permits.is_used(offer)]

    def completed_others(self) -> list[str]:
        """The other unfinished answers whose last calls were made in this block."""
        made_here = {r.ticket for r in list(self.calls.receipts.values()) if r.token == self._token}
        found: list[str] = []
        for ticket in self._reading.progress.unfinished:
            rows = self._reading.answers_with(ticket)
            if ticket != self.place and made_here & {row.ticket for row in rows}:
                found += (
                    [] if self.unused(offers_in(self.gate.values, rows, live=True)) else [ticket]
                )
        return found

    def refusal(self) -> Refused | None:
        return next((each for each in self._troubles.values() if isinstance(each, Refused)), None)

    def trouble(self) -> Any:
        """Why the work under this hold is not done, whatever its code made of that."""
        lost = [r for r in self.calls.open_calls() if r.place == self.place and r.needs_operator]
        if self._troubles or not lost:
            return next(iter(self._troubles.values()), None)
        doubts = tuple(doubt_of(self.gate.values, receipt) for receipt in lost)
        return refusal("in_doubt", "answer", self.run_id, Status("in_doubt", doubts=doubts))
