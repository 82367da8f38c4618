"""The `once` calls of one lease: an intent is stored before each, and its result after."""

from __future__ import annotations

import inspect
import logging
import sys
import threading
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar, cast

from resumegate import _core
from resumegate.engine import receipts
from resumegate.engine.database import Statement
from resumegate.engine.errors import Busy, InDoubt, LeaseLost
from resumegate.engine.failures import describe, outline
from resumegate.engine.receipts import Receipt
from resumegate.engine.status import Doubt, Event, Status
from resumegate.engine.tables import Tables
from resumegate.engine.terms import Terms

logger = logging.getLogger("resumegate")

T = TypeVar("T")

_TWIN = "an earlier call of this name did happen, unknown to the workflow, and this may repeat it"
_POLL_S = 0.002


@dataclass(frozen=True)
class CallInProgress:
    name: str
    key: str


_in_progress: ContextVar[CallInProgress | None] = ContextVar("resumegate_call", default=None)


def current_call() -> CallInProgress | None:
    """The `once` call that this code runs in. A tool gets its idempotency key from here."""
    return _in_progress.get()


@contextmanager
def in_progress(name: str, key: str) -> Iterator[None]:
    reset = _in_progress.set(CallInProgress(name, key))
    try:
        yield
    finally:
        _in_progress.reset(reset)


def refuse_async(name: str, call: object) -> None:
    if inspect.iscoroutinefunction(call):
        raise TypeError(f"once({name!r}) was given an async function: use `await aonce(...)`")


async def awaited(result: Awaitable[T] | T) -> T:
    return cast(T, await result if inspect.isawaitable(result) else result)


class Fence(Protocol):
    """What calls need of a `Lease`."""

    async def commit(self, name: str, also: Sequence[Statement], *, called: bool) -> None: ...
    async def assure(self) -> None: ...


@dataclass
class Call:
    intent: Receipt
    terms: Terms
    before: Receipt | None = None
    """What was stored under its key when it began."""


def doubt_of(tables: Tables, receipt: Receipt, node: str | None = None) -> Doubt:
    parts = [part.partition(":")[0] for part in receipt.task_ns.split("|") if not part.isdigit()]
    note = tables.unpack(receipt.note_type, receipt.note) if receipt.note_type else (None, None)
    return Doubt(node or "/".join(parts), receipt.key, receipt.name, *note)


def are_alike(tables: Tables, one: Receipt, other: Receipt) -> bool:
    """Whether nothing tells two calls apart."""
    ours, theirs = doubt_of(tables, one).details, doubt_of(tables, other).details
    return one.name == other.name and (ours is None or theirs is None or (ours == theirs) is True)


def compared_with(
    tables: Tables, settled: Iterable[Receipt], known: Sequence[Receipt]
) -> list[Receipt]:
    """The unseen calls that an operator has seen, by settling a held call that is like them."""
    twins = [receipt for receipt in settled if receipt.state == "twin"]
    return [
        receipt._replace(state="done")
        for receipt in known
        if receipt.state == "unseen" and any(are_alike(tables, receipt, twin) for twin in twins)
    ]


class Calls:
    """Holding the lease, it alone changes the thread's receipts, so it keeps the open ones here."""

    def __init__(
        self,
        tables: Tables,
        lease: Fence,
        thread_id: str,
        known: Iterable[Receipt],
        will_return_to: Callable[[Receipt], bool],
        tell: Callable[[Event], None],
        wait_s: float,
    ) -> None:
        self.blocked: set[str] = set()
        """The names under which a call was refused because another is open."""
        self._tables = tables
        self._lease = lease
        self._thread_id = thread_id
        self._will_return_to = will_return_to
        self._tell = tell
        self._wait_s = wait_s
        self._lock = threading.Lock()
        self._unsettled = {r.key: r for r in known if r.state in ("open", "unseen")}
        self._under_way: set[str] = set()

    async def begin(self, call: Call, stored: Callable[[], Awaitable[Receipt | None]]) -> bool:
        """Store the intent and say True, or say False because `call.before` has the result."""
        await self._claim(call.intent)
        try:
            before = await stored()
            call.before = None if before and before.state == "void" else before
            if await self._decide(call):
                return True
        except BaseException:
            self._under_way.discard(call.intent.key)
            raise
        self._under_way.discard(call.intent.key)
        return False

    async def _claim(self, intent: Receipt) -> None:
        deadline = time.monotonic() + self._wait_s
        while True:
            with self._lock:
                if intent.key not in self._under_way:
                    return self._under_way.add(intent.key)
            if time.monotonic() >= deadline:
                raise Busy(f"once({intent.name!r}) is already under way with key {intent.key}")
            await self._tables.database.sleep(_POLL_S)

    async def _decide(self, call: Call) -> bool:
        intent, before = call.intent, call.before
        if call.terms.details is not None:
            intent = call.intent = self._noted(call, None)
        open_calls, unseen = self._others(call)
        known = before and (before.state, before.idempotent)
        decision = _core.effect(known, intent.idempotent, bool(open_calls), unseen)
        if decision == "call":
            await self._store("intent", intent)
            await self._lease.assure()
            return True
        self._report("replayed" if decision == "replay" else "held", intent)
        if decision == "block":
            self.blocked.add(intent.name)
            raise self._refusal(open_calls, "is open, so no other call of its name may begin")
        if before is None:
            after = self._noted(call, _TWIN)._replace(state="twin")
        else:
            # It now belongs to this task, which is the one that an operator must get going.
            home = "task_ns", "checkpoint_id", "slot", "tasks", "place"
            after = before._replace(**{name: getattr(intent, name) for name in home})
        if decision == "replay":
            assert before
            if before.state == "unseen" or before.slot != intent.slot:
                await self._store("receipt", after._replace(state="done"))
            return False
        after = after._replace(idempotent=False)  # Whatever it was, it now needs an operator.
        if after != before:
            await self._store("receipt", after)
        what = f"is held: {_TWIN}" if after.state == "twin" else "was begun and has no result"
        raise self._refusal([after], what)

    def _others(self, call: Call) -> tuple[list[Receipt], bool]:
        with self._lock:
            rivals = [
                other
                for key, other in self._unsettled.items()
                if other.name == call.intent.name and key not in self._under_way
                if other.needs_operator or not self._will_return_to(other)
            ]
        unseen = not call.intent.lasting and any(
            other.state == "unseen" and are_alike(self._tables, other, call.intent)
            for other in rivals
        )
        return [other for other in rivals if other.state == "open"], unseen

    def make(self, call: Call, function: Callable[[str], T]) -> T:
        """Make a call that has begun, and store how it ended."""
        block, handling, intent = self._tables.database.block, sys.exc_info()[1], call.intent
        try:
            with in_progress(intent.name, intent.key):
                result = function(intent.key)
            if inspect.iscoroutine(result):
                result.close()
                raise TypeError(f"once({intent.name!r}) got a coroutine: use `await aonce(...)`")
        except BaseException as error:
            block(self._fail(call, error, handling))
            raise
        block(self._end(call, result))
        return result

    async def amake(self, call: Call, function: Callable[[str], Awaitable[T] | T]) -> T:
        handling, intent = sys.exc_info()[1], call.intent
        try:
            with in_progress(intent.name, intent.key):
                result = await awaited(function(intent.key))
        except BaseException as error:
            await self._fail(call, error, handling)
            raise
        await self._end(call, result)
        return result

    async def _end(self, call: Call, result: Any) -> None:
        try:
            kind, value = self._tables.pack(result)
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
        self._report("made", done)

    async def _fail(
        self, call: Call, error: BaseException, unrelated: BaseException | None
    ) -> None:
        """If this cannot be stored the intent stays, which is the careful reading."""
        intent, before = call.intent, call.before
        known = before and (before.state, before.idempotent)
        state = _core.after_error(known, call.terms.failure(error, unrelated), intent.idempotent)
        try:
            if state is None:
                kind, value = self._tables.pack(outline(error))
                await self._store("failure", intent._replace(state="void", type=kind, value=value))
            elif isinstance(error, Exception):
                noted = self._noted(call, describe(error))
                await self._store("failure", noted._replace(state=state))
        except Exception as failure:
            logger.warning("could not record the error of once(%r): %s", intent.name, failure)
        finally:
            self._under_way.discard(intent.key)
        self._report("in_doubt" if state == "open" else "failed", intent)

    def open_calls(self) -> list[Receipt]:
        with self._lock:
            return [receipt for receipt in self._unsettled.values() if receipt.state == "open"]

    def doubt(self, key: str) -> Status | None:
        """None unless this call is open."""
        found = self._unsettled.get(key)
        is_open = found and found.state == "open"
        return (
            Status("in_doubt", doubts=(doubt_of(self._tables, found),))
            if found and is_open
            else None
        )

    async def _store(self, name: str, receipt: Receipt) -> None:
        await self._lease.commit(name, [receipts.store(self._thread_id, receipt)], called=True)
        with self._lock:
            if receipt.state == "open":
                self._unsettled[receipt.key] = receipt
            else:
                self._unsettled.pop(receipt.key, None)

    def _noted(self, call: Call, reason: str | None) -> Receipt:
        kind, note = self._tables.pack([call.terms.details, reason])
        return call.intent._replace(note_type=kind, note=note)

    def _report(self, outcome: str, receipt: Receipt) -> None:
        self._tell(Event("call", self._thread_id, outcome, receipt.name))

    def _refusal(self, held: list[Receipt], what: str) -> InDoubt:
        doubts = tuple(doubt_of(self._tables, receipt) for receipt in held)
        return InDoubt(
            f"thread {self._thread_id!r}: {doubts[0].in_words()} {what}. Find out whether it had "
            "its effect, then call retry, resolve or cancel",
            Status("in_doubt", doubts=doubts),
        )
