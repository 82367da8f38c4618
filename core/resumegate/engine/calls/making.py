"""The `once` calls of one lease: an intent is stored before each, and its result after."""

from __future__ import annotations

import inspect
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeVar

from resumegate import _core
from resumegate.engine.backoff import Backoff
from resumegate.engine.calls.current import awaited, in_progress
from resumegate.engine.calls.notes import are_alike, changed_details, doubt_of, noted
from resumegate.engine.calls.options import CallOptions
from resumegate.engine.calls.permits import Offer, Permits
from resumegate.engine.errors import (
    AlreadyAnswered,
    Busy,
    InDoubt,
    LeaseLost,
    NotPermitted,
    WrongState,
    upgrade_step,
)
from resumegate.engine.failures import describe, outline
from resumegate.engine.fingerprints import fingerprint, key_of
from resumegate.engine.reading import Reading, in_words
from resumegate.engine.status import Status
from resumegate.engine.store.database import Conflict, Statement
from resumegate.engine.store.records import Receipt
from resumegate.engine.values import FORGOTTEN, PRUNED

logger = logging.getLogger("resumegate")

T = TypeVar("T")

TWIN = "an earlier call like it did happen, perhaps unknown to the workflow, and this may repeat it"
_MADE_LONG_AGO = "This call was made earlier, and was not made again. Its result is no longer kept."
_UNRESTORABLE = "it was made, but its result cannot be given back as it was: resolve it with that"


class Fence(Protocol):
    """What calls need of a `Lease`."""

    async def commit(self, name: str, also: Sequence[Statement], *, called: bool) -> None: ...
    async def assure(self) -> None: ...


@dataclass
class Call:
    intent: Receipt
    options: CallOptions
    offers: Sequence[Offer] | None = None
    """The permits that it may take. None if it needs no approval."""
    keyed_by_permit: bool = False
    may_repeat: bool = False
    """Its caller knows of a call that was made under another key, and may be the same."""
    before: Receipt | None = None
    """What may have happened under its key when it began."""
    result: Any = None
    """The stored result, if it is a replay."""
    began_at: float = field(default_factory=time.monotonic)


Stored = Callable[[str], Awaitable[Receipt | None]]


class Calls:
    """Holding the lease, it alone changes the thread's receipts, so it keeps track of them here.

    `will_return_to` says whether a task that is still to end will reach a call again by itself.
    """

    def __init__(
        self,
        reading: Reading,
        known: Sequence[Receipt],
        lease: Fence,
        will_return_to: Callable[[Receipt], bool] = lambda _: False,
    ) -> None:
        self._gate, self._thread_id = reading.gate, reading.thread_id
        self._values = self._gate.values
        self._lease = lease
        self._will_return_to = will_return_to
        self._knows_all = not reading.row.called
        self._written: set[str] = set()
        self._learnt: set[str] = set()
        self._lock = threading.Lock()
        self._under_way: set[str] = set()
        self.receipts = {receipt.key: receipt for receipt in known}
        self._unsettled = {r.key: r for r in known if r.state in ("open", "unseen")}
        self._inherited = {receipt.key for receipt in known if receipt.state == "open"}
        self._unreached = {r.key: r for r in known if r.has_result and not r.lasting}
        self.permits = Permits(self._values, self.receipts)
        self.blocked: set[str] = set()
        """The names and the keys of the open calls that have kept another from beginning."""

    async def stored(self, key: str) -> Receipt | None:
        if self._knows_all and key not in self._written:
            return None
        found = await self._gate.tables.receipts(self._thread_id, "key = ?", key)
        return found[0] if found else None

    async def learn_of(self, tickets: set[str]) -> None:
        """Read the calls that were made for these answers, which may have used their permits."""
        for ticket in () if self._knows_all else tickets - self._learnt:
            found = await self._gate.tables.receipts(self._thread_id, "ticket = ?", ticket)
            with self._lock:
                self.receipts.update({r.key: r for r in found if r.key not in self.receipts})
            self.permits.learn(found)
            self._learnt.add(ticket)

    async def begin(self, call: Call, stored: Stored | None = None) -> bool:
        """Store the intent and say True, or say False because `call.result` has the result."""
        options, denial = call.options, None
        if options.details is not None:
            call.intent = noted(self._values, call.intent, options.details, None)
        if options.across_runs:
            parts = self._gate.settings.name, call.intent.name, fingerprint(options.identity)
            call.intent = call.intent._replace(shared=key_of(*parts))
        if call.offers is not None:
            details, rekey = self._values.as_stored(options.details), call.keyed_by_permit
            call.intent, denial = self.permits.take(call.offers, call.intent, details, rekey=rekey)
        wanted, is_new = call.intent, None
        self._unreached.pop(wanted.key, None)
        backoff = Backoff(self._gate.store, self._gate.settings.wait_s)
        while not self._claim(wanted.key):
            if not await backoff.allows_another(waiting=True):
                raise Busy(f"once({wanted.name!r}) is already under way in this worker")
        try:
            found = await (stored or self.stored)(wanted.key)
            while True:
                try:
                    is_new = await self._decide(call, found, denial, backoff)
                    return is_new
                except Conflict:  # Another run has just begun the call that they share.
                    if not await backoff.allows_another(waiting=False):
                        raise Busy(f"other runs keep beginning once({wanted.name!r})") from None
        finally:
            if not is_new:
                self.permits.give_up(wanted, replayed=is_new is not None)
                self._under_way.discard(wanted.key)

    def _claim(self, key: str) -> bool:
        with self._lock:
            is_free = key not in self._under_way
            self._under_way.add(key)
        return is_free

    async def _decide(
        self, call: Call, found: Receipt | None, denial: NotPermitted | None, backoff: Backoff
    ) -> bool:
        intent = call.intent = call.intent._replace(sent=self._key_to_send(call.intent, found))
        before = call.before = None if found is None or found.had_no_effect else found
        elsewhere = None if before or not intent.shared else await self._elsewhere(intent, backoff)
        before = before or elsewhere
        changed = changed_details(self._values, before, intent) if before else ()
        known = before and (self._state_of(call, before, changed), before.idempotent)
        rivals, inherited, unseen = ([], [], False) if before else self._others(intent)
        has_twin = (unseen or call.may_repeat) and not self._was_compared(found)
        others = bool(rivals), bool(inherited), has_twin
        decision = _core.effect(known, (intent.idempotent, not changed), others)
        if decision == "replay" and before:
            await self._replay(intent, before, is_own=not elsewhere)
            self._report("replayed", call)
            return False
        if decision == "call" and not denial:
            await self._store("intent", intent)
            await self._lease.assure()
            return True
        self._report("denied" if denial else "held", call)
        if denial:
            raise denial
        if decision == "differs":
            raise WrongState(
                f"thread {self._thread_id!r}: once({intent.name!r}) was made before with other "
                f"details, and is not made again. What differs: {in_words(changed)}. For a field "
                f"that does not matter, give the gate not_binding{upgrade_step('Details')}"
            )
        if decision == "block":
            self.blocked |= {intent.name, *(other.key for other in inherited)}
            raise self._refusal(rivals or inherited, "is open, so no further call may begin")
        raise await self._hold(call, before)

    def _was_compared(self, found: Receipt | None) -> bool:
        """Whether an operator has said that it is no repeat, and not just that it had no effect."""
        if found is None or found.state != "cleared":
            return False
        return doubt_of(self._values, found).reason == TWIN

    def _key_to_send(self, intent: Receipt, found: Receipt | None) -> str:
        """A receiver repeats its refusal of a key, so another attempt after one gets a new key."""
        tables = self._gate.tables
        if found is None:
            return key_of(tables.store_id, tables.sql.stored_id(self._thread_id), intent.key)
        moved = (found.tasks, found.place) != (intent.tasks, intent.place)
        if found.state == "void" and (moved or changed_details(self._values, found, intent)):
            return key_of(found.receiver_key)
        return found.receiver_key

    async def _elsewhere(self, intent: Receipt, backoff: Backoff) -> Receipt | None:
        """The call that another run has made under the same identity, once that has ended."""
        tables, leased = self._gate.tables, True
        while found := await tables.shared_receipt(intent.shared or ""):
            thread_id, receipt = found
            if receipt.has_result:
                return receipt
            if not leased:
                raise self._refusal([receipt], "is in doubt, and is the same call", thread_id)
            row = await tables.thread(thread_id)
            leased = _core.is_leased(row.thread, row.now_ms)
            if leased and not await backoff.allows_another(waiting=True):
                raise Busy(f"thread {thread_id!r} is making the same once({intent.name!r})")
        return None

    def _state_of(self, call: Call, before: Receipt, changed: Sequence[str]) -> str:
        """For the core, a call whose result cannot be had is as good as open."""
        if not before.has_result or changed:
            return "open" if before.state == "failed" else before.state
        if before.type in (PRUNED, FORGOTTEN) and not call.options.exact:
            call.result = _MADE_LONG_AGO
            return before.state
        if before.type in (PRUNED, FORGOTTEN):
            raise AlreadyAnswered(
                f"thread {self._thread_id!r}: once({before.name!r}) was made before, and is not "
                f"made again. Its result has been {before.type}{upgrade_step('Pruning')}"
            )
        try:
            call.result = self._values.restore(before.type, before.value)
        except LookupError:
            if call.before is None:
                raise WrongState(
                    f"thread {self._thread_id!r}: another run has made once({before.name!r}), and "
                    "its result cannot be given back as it was. Return plain values from that call"
                ) from None
            return "open"
        return before.state

    def _others(self, intent: Receipt) -> tuple[list[Receipt], list[Receipt], bool]:
        """The core's `Others`: the open calls of its name, the inherited ones, and any twin."""
        with self._lock:
            at_rest = [r for key, r in self._unsettled.items() if key not in self._under_way]
        left = [r for r in at_rest if r.needs_operator or not self._will_return_to(r)]
        # A task that begins a new call ahead of those that it has made may have renamed one.
        passed = [r for r in at_rest if r.tasks == intent.tasks and r.name != intent.name]
        # One answer may well permit two equal calls.
        unseen = not intent.lasting and any(
            other.state == "unseen" and are_alike(self._values, other, intent)
            for other in left
            if not (intent.permit and other.permit and other.ticket == intent.ticket)
        )
        unseen = unseen or any(
            (other.tasks, bool(other.place)) == (intent.tasks, bool(intent.place))
            and other.name != intent.name
            and not changed_details(self._values, other, intent)
            for other in (list(self._unreached.values()) if self._gate.fences_saves else ())
        )
        return (
            [other for other in left if other.state == "open" and other.name == intent.name],
            [other for other in dict.fromkeys([*left, *passed]) if other.key in self._inherited],
            unseen,
        )

    async def _replay(self, intent: Receipt, before: Receipt, *, is_own: bool) -> None:
        self.receipts[intent.key] = before
        # Unless the gate guards the framework's store, a result may yet be lost there.
        stays_unseen = before.permit and not self._gate.fences_saves
        if is_own and not stays_unseen and (before.state == "unseen" or before.slot != intent.slot):
            await self._store("receipt", _moved(before, intent)._replace(state="done"))

    async def _hold(self, call: Call, before: Receipt | None) -> InDoubt:
        intent, details = call.intent, call.options.details
        if before is None:
            after = noted(self._values, intent, details, TWIN)._replace(state="twin")
        elif before.has_result:
            after = noted(self._values, intent, details, _UNRESTORABLE)
        else:
            after = _moved(before, intent)
        state = "twin" if after.state == "twin" else "open"
        after = after._replace(state=state, idempotent=False)  # It now needs an operator.
        if after != before:
            await self._store("receipt", after)
        reason = doubt_of(self._values, after).reason or "it was begun, and has no result"
        return self._refusal([after], f"is in doubt ({reason})")

    def make(self, call: Call, function: Callable[[str], T]) -> T:
        """Make a call that has begun, and store how it ended."""
        block, name, key = self._gate.store.block, call.intent.name, call.intent.receiver_key
        try:
            with in_progress(name, key):
                result = function(key)
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError(f"once({name!r}) got a coroutine: use `await aonce(...)`")
        except BaseException as error:
            block(self._fail(call, error))
            raise
        block(self._end(call, result))
        return result

    async def amake(self, call: Call, function: Callable[[str], Awaitable[T] | T]) -> T:
        name, key = call.intent.name, call.intent.receiver_key
        try:
            with in_progress(name, key):
                result = await awaited(function(key))
        except BaseException as error:
            await self._fail(call, error)
            raise
        await self._end(call, result)
        return result

    async def _end(self, call: Call, result: Any) -> None:
        try:
            kind, value = (self._values.keep if call.options.exact else self._values.pack)(result)
            done = call.intent._replace(state="done", type=kind, value=value)
            try:
                await self._store("receipt", done)
            except LeaseLost:
                raise
            except Exception:
                # A lost result costs an operator's time, and a pool has another connection to try.
                await self._store("receipt", done)
        finally:
            self._under_way.discard(call.intent.key)
        self._report("made", call)

    async def _fail(self, call: Call, error: BaseException) -> None:
        """If this cannot be stored the intent stays, which is the careful reading."""
        intent, before = call.intent, call.before and ("open", call.before.idempotent)
        stays_open = _core.stays_open(before, call.options.no_effect(error))
        try:
            if not stays_open:
                kind, value = self._values.pack(outline(error))
                await self._store("failure", intent._replace(state="void", type=kind, value=value))
            elif isinstance(error, Exception):
                doubted = noted(self._values, intent, call.options.details, describe(error))
                await self._store("failure", doubted)
        except Exception as failure:
            logger.warning("could not record how %r failed: %s", intent.name, describe(failure))
        finally:
            self._under_way.discard(intent.key)
        self._report("in_doubt" if stays_open else "failed", call)

    def are_under_way(self) -> bool:
        return bool(self._under_way)

    def open_calls(self) -> list[Receipt]:
        with self._lock:
            return [receipt for receipt in self._unsettled.values() if receipt.state == "open"]

    def doubt(self, key: str) -> Status | None:
        """None unless this call is open."""
        found = self._unsettled.get(key)
        if found is None or found.state != "open":
            return None
        return Status("in_doubt", doubts=(doubt_of(self._values, found),))

    async def _store(self, name: str, receipt: Receipt) -> None:
        statement = self._gate.tables.sql.store_receipt(self._thread_id, receipt)
        self._written.add(receipt.key)  # Even if the commit raises, it may have landed.
        await self._lease.commit(name, [statement], called=True)
        with self._lock:
            self.receipts[receipt.key] = receipt
            if name == "intent" or receipt.state != "open":
                self._inherited.discard(receipt.key)
            if receipt.state == "open":
                self._unsettled[receipt.key] = receipt
            else:
                self._unsettled.pop(receipt.key, None)

    def _report(self, outcome: str, call: Call) -> None:
        self._gate.tell("call", self._thread_id, outcome, call.began_at, call.intent.name)

    def _refusal(self, held: list[Receipt], what: str, thread_id: str | None = None) -> InDoubt:
        doubts = tuple(doubt_of(self._values, receipt) for receipt in held)
        return InDoubt(
            f"thread {thread_id or self._thread_id!r}: {doubts[0].in_words()} {what}. Find out "
            f"whether it had its effect, then call retry or resolve{upgrade_step('Errors')}",
            Status("in_doubt", doubts=doubts),
        )


def _moved(receipt: Receipt, intent: Receipt) -> Receipt:
    """It now belongs to the task that has reached it, which an operator may have to get going."""
    home = "task_ns", "checkpoint_id", "slot", "tasks", "place"
    return receipt._replace(**{name: getattr(intent, name) for name in home})
