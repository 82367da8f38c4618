"""What a node calls: `once` for a side effect, and `ask` for a question bound to what it shows."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Any, TypeVar, cast

from langgraph.config import get_config
from langgraph.errors import GraphInterrupt
from langgraph.types import interrupt

from resumegate.engine.calls import Call, awaited, refuse_async
from resumegate.engine.errors import Expired, Refused, Unsupported
from resumegate.engine.failures import revived
from resumegate.engine.fingerprints import fingerprint, identity_key, key_of
from resumegate.engine.receipts import Receipt
from resumegate.engine.tables import EXPIRED
from resumegate.engine.terms import NoEffect, Terms, error_classes
from resumegate.langgraph.internals import ATTEMPT
from resumegate.langgraph.running.attempt import Attempt
from resumegate.langgraph.running.edits import inherited_key
from resumegate.langgraph.stored.tickets import digest, numbered
from resumegate.testing import unrecorded_call

T = TypeVar("T")


def once(
    name: str,
    call: Callable[[str], T],
    *,
    idempotent: bool = False,
    identity: Any = None,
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
        details: Shown to the operator if the call is in doubt.
        no_effect: The errors that mean that nothing happened. Any other then leaves a doubt.
    """
    return call_once(name, call, Terms(idempotent, identity, details, error_classes(no_effect)))


async def aonce(
    name: str,
    call: Callable[[str], Awaitable[T] | T],
    *,
    idempotent: bool = False,
    identity: Any = None,
    details: Any = None,
    no_effect: NoEffect = None,
) -> T:
    """`once` for async nodes. What `call(key)` returns is awaited if it can be."""
    terms = Terms(idempotent, identity, details, error_classes(no_effect))
    return await acall_once(name, call, terms)


def call_once(name: str, call: Callable[[str], T], terms: Terms) -> T:
    refuse_async(name, call)
    if (attempt := current_attempt()) is None:
        with unrecorded_call(name) as key:
            return call(key)
    with _Effect(attempt, name, terms).numbered() as effect:
        if stored := attempt.run.gate.store.block(effect.begin()):
            return cast(T, attempt.run.gate.tables.unpack(stored.type, stored.value))
        return attempt.run.calls.make(effect.call, call)


async def acall_once(name: str, call: Callable[[str], Awaitable[T] | T], terms: Terms) -> T:
    if (attempt := current_attempt()) is None:
        with unrecorded_call(name) as key:
            return await awaited(call(key))
    with _Effect(attempt, name, terms).numbered() as effect:
        if stored := await effect.begin():
            return cast(T, attempt.run.gate.tables.unpack(stored.type, stored.value))
        return await attempt.run.calls.amake(effect.call, call)


def current_attempt() -> Attempt | None:
    try:
        attempt: Attempt | None = get_config().get("configurable", {}).get(ATTEMPT)
    except RuntimeError:
        return None
    return attempt


class _Effect:
    """One call, as the attempt that makes it knows it."""

    call: Call

    def __init__(self, attempt: Attempt, name: str, terms: Terms) -> None:
        if not isinstance(name, str) or not name:
            raise TypeError('once needs a name first, as in once("charge", call)')
        if terms.identity is None and not attempt.stable:
            raise Unsupported(
                "once needs an identity in a subgraph compiled with checkpointer=False: "
                "its tasks get new ids on every attempt, so the key would not be stable"
            )
        self._attempt, self._name, self._terms = attempt, name, terms
        self._number = 0

    @contextmanager
    def numbered(self) -> Iterator[_Effect]:
        """Without an identity, a call is known by how many of its name the attempt has ended."""
        attempt, name, counts = self._attempt, self._name, self._terms.identity is None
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
            ended = isinstance(error, self._terms.no_effect or ())
            raise
        finally:
            if counts:
                attempt.completed[name] = self._number + ended
                attempt.under_way.discard(name)

    async def begin(self) -> Receipt | None:
        """Return the stored result, or store the intent."""
        attempt, terms, run = self._attempt, self._terms, self._attempt.run
        run.check_lease()
        key, slot = await self._keys(self._number)
        step = run.journal.steps[""]
        intent = Receipt(
            key, self._name, attempt.ns, step.checkpoint_id, terms.idempotent
        )._replace(
            slot=slot,
            tasks=" ".join(each.task_id for each in attempt.lineage()),
            place=attempt.place(self._number) if terms.identity is None else None,
            token=run.lease.token,
            lasting=terms.identity is not None and terms.lasting,
        )
        self.call = Call(intent, terms)
        run.journal.returning.add(key)
        return None if await run.calls.begin(self.call, self._stored) else self.call.before

    async def _keys(self, number: int) -> tuple[str, str | None]:
        attempt, thread_id = self._attempt, self._attempt.run.thread_id
        if self._terms.identity is not None:
            return identity_key(thread_id, self._name, self._terms.identity), None
        own = key_of(thread_id, attempt.ns, self._name, number)
        inherited = await inherited_key(attempt, self._name, number, own)
        return (inherited, own) if inherited else (own, None)

    async def _read(self, key: str) -> Receipt | None:
        run = self._attempt.run
        return next(iter(await run.gate.tables.receipts(run.thread_id, "key = ?", key)), None)

    async def _stored(self) -> Receipt | None:
        stored = await self._read(self.call.intent.key)
        declined = stored and stored.state == "void" and self._terms.identity is None
        # If the node went on to another call after this error, it must take that way again.
        if stored and declined and await self._read((await self._keys(self._number + 1))[0]):
            outline = self._attempt.run.gate.tables.unpack(stored.type, stored.value)
            raise revived(outline, self._terms.no_effect or ())
        return stored


def ask(question: Any, *, expires_s: float | None = None) -> Any:
    """`interrupt`, bound to what it shows: an answer reaches only a question equal to this one.

    If the node comes back with another question, that is asked anew under a new ticket. After
    `expires_s` it takes no answer, and once a sweep has resumed the run this raises `Expired`.
    """
    if expires_s is not None and not 0 < expires_s < 1e12:
        raise ValueError("expires_s must be more than 0")
    if (attempt := current_attempt()) is None:
        raise RuntimeError(
            "ask() was called outside a gated run, so nothing could bind its answer. "
            "Call it from a node of a graph that gated() returned"
        )
    ordinal = attempt.questions_reached
    bound = f"{numbered(attempt.ns, ordinal)}:{fingerprint(question)}"
    earlier = attempt.bound_answers(ordinal)
    logged = earlier[-1] if earlier and earlier[-1].bound == bound else None
    if logged and len(attempt.answers) >= ordinal:
        answer = attempt.run.admission.answer(attempt.run.gate, logged.ticket)
        attempt.answers[ordinal : ordinal + 1] = [answer]
        attempt.add_logged_answers()
    else:
        del attempt.answers[ordinal:]
    try:
        answer = interrupt(question)
    except GraphInterrupt as stop:
        ticket = digest(json.dumps([bound, len(earlier)]))
        attempt.note_question(stop.args[0][0], ticket, bound, expires_s)
        raise
    if logged is None:
        raise Unsupported("ask() was handed an answer that is not in the gate's log")
    if logged.place == EXPIRED:
        raise Expired(f"thread {attempt.run.thread_id!r}: nobody answered {logged.ticket} in time")
    return answer
