"""`once`, by which a node makes a call that has an effect."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from resumegate.engine.calls.current import awaited, refuse_async
from resumegate.engine.calls.making import Call
from resumegate.engine.calls.options import CallOptions, NoEffect, predicate_of
from resumegate.engine.calls.permits import Offer
from resumegate.engine.errors import Refused, Unsupported, WrongState
from resumegate.engine.failures import revived
from resumegate.engine.fingerprints import identity_key, key_of
from resumegate.engine.store.records import FORK, Receipt
from resumegate.langgraph.running.attempt import Attempt, current_attempt
from resumegate.langgraph.running.edits import inherited
from resumegate.testing import unrecorded_call

T = TypeVar("T")


def once(
    name: str,
    call: Callable[[str], T],
    *,
    idempotent: bool = False,
    identity: Any = None,
    across_runs: bool = False,
    details: Any = None,
    no_effect: NoEffect = None,
) -> T:
    """Run `call(key)` unless this node already has, and return its result.

    The key is the same on every attempt of this node, and differs between branches and loop
    turns. If an earlier attempt began the call and stored no result, this raises `InDoubt`.

    Args:
        idempotent: The receiver drops repeats of a key, so the call may be made again.
        identity: Calls of this name with an equal identity are one effect on this thread,
            whatever their task or run.
        across_runs: They are one effect on all threads of the graph.
        details: The call's arguments. An operator sees them, and a stored result is not given to
            a call with other details.
        no_effect: The classes of the errors that mean that nothing happened, or a function that
            says so of an error. Any other error leaves the call in doubt.
    """
    options = CallOptions(idempotent, identity, details, predicate_of(no_effect), across_runs)
    return call_once(name, call, options)


async def aonce(
    name: str,
    call: Callable[[str], Awaitable[T] | T],
    *,
    idempotent: bool = False,
    identity: Any = None,
    across_runs: bool = False,
    details: Any = None,
    no_effect: NoEffect = None,
) -> T:
    """`once` for async nodes. What `call(key)` returns is awaited if it can be."""
    options = CallOptions(idempotent, identity, details, predicate_of(no_effect), across_runs)
    return await acall_once(name, call, options)


def call_once(
    name: str, call: Callable[[str], T], options: CallOptions, offers: Sequence[Offer] | None = None
) -> T:
    """With `offers`, the call begins only if one of those permits it."""
    refuse_async(name, call)
    if (attempt := current_attempt()) is None:
        with unrecorded_call(name) as key:
            return call(key)
    with _Effect(attempt, name, options).numbered() as effect:
        if attempt.run.gate.store.block(effect.begin(offers)):
            return attempt.run.calls.make(effect.call, call)
        return cast(T, effect.call.result)


async def acall_once(
    name: str,
    call: Callable[[str], Awaitable[T] | T],
    options: CallOptions,
    offers: Sequence[Offer] | None = None,
) -> T:
    if (attempt := current_attempt()) is None:
        with unrecorded_call(name) as key:
            return await awaited(call(key))
    with _Effect(attempt, name, options).numbered() as effect:
        if await effect.begin(offers):
            return await attempt.run.calls.amake(effect.call, call)
        return cast(T, effect.call.result)


class _Effect:
    """One call, as the attempt that makes it knows it."""

    call: Call
    _revived: BaseException | None = None

    def __init__(self, attempt: Attempt, name: str, options: CallOptions) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError('once needs a name first, as in once("charge", call)')
        if options.identity is None and not attempt.stable:
            raise Unsupported(
                "once needs an identity in a subgraph compiled with checkpointer=False: "
                "its tasks get new ids on every attempt, so the key would not be stable"
            )
        self._attempt, self._name, self._options = attempt, name, options
        self._number = 0

    @contextmanager
    def numbered(self) -> Iterator[_Effect]:
        """Without an identity, a call is known by how many of its name the attempt has ended."""
        attempt, name, counts = self._attempt, self._name, self._options.identity is None
        with attempt.lock:
            if counts and name in attempt.under_way:
                raise RuntimeError(
                    f"two once({name!r}) calls of one node are under way together, and a retry "
                    "could not tell them apart. Give each its own identity, or its own name"
                )
            attempt.under_way |= {name} if counts else set()
            self._number = attempt.completed.get(name, 0)
        ended = False
        try:
            yield self
            ended = True
        except Refused as refusal:
            attempt.refusal = refusal
            raise
        except Exception as error:
            # After any other error it keeps its number, and so its key.
            ended = error is self._revived or self._options.no_effect(error)
            raise
        finally:
            if counts:
                attempt.completed[name] = self._number + ended
                attempt.under_way.discard(name)

    async def begin(self, offers: Sequence[Offer] | None) -> bool:
        """Whether the call is to be made. If not, it has its stored result."""
        attempt, options, run = self._attempt, self._options, self._attempt.run
        run.check_lease()
        key, slot, may_repeat = await self._keys(self._number)
        intent = Receipt(
            key,
            self._name,
            options.idempotent,
            attempt.ns,
            run.journal.steps[""].checkpoint_id,
            slot=slot,
            tasks=" ".join(each.task_id for each in attempt.lineage()),
            place=attempt.place(self._number) if options.identity is None else None,
            token=run.lease.token,
            lasting=options.identity is not None and options.lasting,
            ticket=self._answer_followed() if offers is None else None,
        )
        self.call = Call(intent, options, offers, may_repeat=may_repeat)
        run.journal.returning.add(key)
        await run.calls.learn_of({offer.ticket for offer in offers or ()})
        try:
            return await run.calls.begin(self.call, self._stored)
        except WrongState as refusal:
            # The call may have been made, and a node that catches this would report it as not made.
            attempt.halt = refusal
            raise

    def _answer_followed(self) -> str | None:
        """For the log: the task's own last answer, or else the one that set the run going."""
        admission = self._attempt.run.admission
        if own := [each.answered for each in self._attempt.lineage() if each.answered]:
            return own[-1].ticket
        since = admission.grant.thread.since if admission.grant else 0
        rows = (row for row in reversed(admission.log.values()) if row.place != FORK)
        return next((row.ticket for row in rows if row.token >= since), None)

    async def _keys(self, number: int) -> tuple[str, str | None, bool]:
        attempt, thread_id = self._attempt, self._attempt.run.thread_id
        if self._options.identity is not None:
            return identity_key(thread_id, self._name, self._options.identity), None, False
        own = key_of(thread_id, attempt.ns, self._name, number)
        key, may_repeat = await inherited(attempt, self._name, number, own)
        return (key, own, False) if key else (own, None, may_repeat)

    async def _stored(self, key: str) -> Receipt | None:
        run = self._attempt.run
        stored = await run.calls.stored(key)
        declined = stored and stored.state == "void" and self._options.identity is None
        # If the node went on to another call after this error, it must take that way again.
        if stored and declined and await run.calls.stored((await self._keys(self._number + 1))[0]):
            outline = run.gate.values.unpack(stored.type, stored.value)
            self._revived = revived(outline, self._options.no_effect)
            raise self._revived
        return stored
