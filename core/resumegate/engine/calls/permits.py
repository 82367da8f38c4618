"""A yes permits one call: which permit a call takes, or why it has none."""

from __future__ import annotations

import json
import threading
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

from resumegate import _core
from resumegate.engine.errors import NotPermitted, upgrade_step
from resumegate.engine.fingerprints import key_of
from resumegate.engine.store.records import Logged, Receipt
from resumegate.engine.values import Values

EACH_CALL = "*"
"""As a permit's name: one call of each name. It is for a question that cannot know its calls."""

_DENIALS = {
    "not_asked": (
        "no answer permits it. Name the call in its question's permits=, or if it needs no "
        f"approval, say so with needs_approval=False{upgrade_step('Permits')}"
    ),
    "other_details": "its arguments are not those that were approved",
    "outside_block": (
        "it is not made within `with approvals.answer(...)` for the question that asked about "
        f"it{upgrade_step('Permits')}"
    ),
    "no_yes": (
        "its question was not answered with a yes. If that answer does mean yes, pass "
        f"permits=True to approvals.answer{upgrade_step('Permits')}"
    ),
    "spent": "its yes has been used by another call, and a yes permits one",
}


class Permit(NamedTuple):
    """A call that a question names. It holds no value, and so outlives pruning."""

    name: str
    digest: str | None = None
    """Of the call's details. None allows any that agree with what the question showed."""
    call_id: str | None = None
    """The framework's id of the call, where the question knows it."""
    rejected: bool = False
    """The answer said no to this call, whatever it said to the question's others."""


def dumps(permits: Iterable[Permit]) -> str:
    return json.dumps(list(permits))


def loads(text: str) -> list[Permit]:
    return [Permit(*fields) for fields in json.loads(text)]


@dataclass(frozen=True)
class Offer:
    """A permit, and what became of its question."""

    permit: Permit
    id: str
    ticket: str
    approved: bool | None
    live: bool
    """Whether the call that is looking for a permit is made for this answer."""
    shown: Any = None

    def id_for(self, name: str) -> str:
        return f"{self.id}/{name}"

    def key_for(self, name: str) -> str:
        """The key of a call that has no identity but its permit."""
        return key_of("permit", self.id_for(name))


def offers_of(question_id: str, ticket: str, text: str) -> list[Offer]:
    """The permits of a question that has no answer."""
    return [
        Offer(permit, f"{question_id}/{at}", ticket, None, False)
        for at, permit in enumerate(loads(text))
    ]


def offers_in(values: Values, rows: Iterable[Logged], *, live: bool) -> list[Offer]:
    return [
        replace(offer, approved=_decision(row, offer.permit), live=live, shown=shown)
        for row in rows
        for shown in [values.from_text(row.shown)]
        for offer in offers_of(row.question or row.ticket, row.ticket, row.permits or "[]")
    ]


def _decision(row: Logged, permit: Permit) -> bool | None:
    return None if row.approved is None else bool(row.approved) and not permit.rejected


class Permits:
    """Which call has taken each permit. `receipts` has the calls by key, and is kept up to date."""

    def __init__(self, values: Values, receipts: Mapping[str, Receipt]) -> None:
        self._values, self._receipts = values, receipts
        self._lock = threading.Lock()
        self._takers = _takers_among(receipts.values())

    def learn(self, receipts: Iterable[Receipt]) -> None:
        with self._lock:
            self._takers = _takers_among(receipts) | self._takers

    def take(
        self, offers: Sequence[Offer], intent: Receipt, details: Any, *, rekey: bool
    ) -> tuple[Receipt, NotPermitted | None]:
        """The intent with its permit, or else with the refusal that it gets unless it is a replay.

        With `rekey`, the permit is the call's identity, and the call's own key becomes its `slot`.
        """
        name = intent.name
        named = [offer for offer in offers if offer.permit.name in (name, EACH_CALL)]
        digest = self._values.digest(details)

        def under(offer: Offer) -> Receipt:
            keyed = intent._replace(key=offer.key_for(name), slot=intent.key) if rekey else intent
            return keyed._replace(ticket=offer.ticket, permit=offer.id_for(name))

        def fits(offer: Offer) -> bool:
            wanted = offer.permit.digest
            return wanted == digest if wanted else _agree(offer.shown, details)

        with self._lock:
            named.sort(key=lambda offer: self._distance(under(offer)))
            facts = [(bool(o.approved), o.live, fits(o), self._is_spent(under(o))) for o in named]
            verdict, at = _core.consent(facts)
            if at is not None:
                self._free_permit_of((taken := under(named[at])).key)
                self._takers[named[at].id_for(name)] = taken
                return taken, None
        meant = next((offer for offer in named if offer.live and fits(offer)), None)
        rejected = verdict == "no_yes" and meant is not None and meant.approved is False
        why = "its question was answered with a no" if rejected else _DENIALS[verdict]
        denial = NotPermitted(f"the call {name!r} was not made: {why}", rejected=rejected)
        return under(meant) if meant else intent, denial

    def _free_permit_of(self, key: str) -> None:
        """A call that had no effect is about to lose its record to one with the same identity."""
        stored = self._receipts.get(key)
        if (
            stored
            and stored.had_no_effect
            and self._takers.get(stored.permit or "", stored).key == key
        ):
            self._takers.pop(stored.permit or "", None)

    def give_up(self, intent: Receipt, *, replayed: bool) -> None:
        """The call did not begin. Unless it was replayed, another yes's record does not count."""
        with self._lock:
            stored = self._receipts.get(intent.key)
            keeps_it = stored and (replayed or stored.permit == intent.permit)
            if self._takers.get(intent.permit or "") == intent and not keeps_it:
                del self._takers[intent.permit or ""]

    def is_used(self, offer: Offer) -> bool:
        """Whether its call has come to an end: with a result, or with an error of no effect."""
        taker = self._takers.get(offer.id_for(offer.permit.name))
        receipt = taker and self._receipts.get(taker.key)
        return bool(receipt and (receipt.has_result or receipt.state == "void"))

    def _distance(self, intent: Receipt) -> int:
        """Among equal permits, a call keeps the one that it had, or else takes a free one."""
        taker = self._takers.get(intent.permit or "")
        if taker is None:
            return 1
        return 0 if (taker.key, taker.slot) == (intent.key, intent.slot) else 2

    def _is_spent(self, intent: Receipt) -> bool:
        taker = self._takers.get(intent.permit or "")
        if taker is None or taker.key == intent.key:
            return False
        return not self._receipts.get(taker.key, taker).had_no_effect


def _takers_among(receipts: Iterable[Receipt]) -> dict[str, Receipt]:
    """A call that had no effect has left its permit to another, which must not be overlooked."""
    return {r.permit: r for r in sorted(receipts, key=lambda r: not r.had_no_effect) if r.permit}


def _agree(shown: Any, details: Any) -> bool:
    """Whether no argument has the name of a field that was shown, and another value of its sort."""
    if not (isinstance(shown, Mapping) and isinstance(details, Mapping)):
        return True
    return not any(
        shown[field] != details[field]
        for field in shown.keys() & details.keys()
        for sort in (str, (int, float))
        if isinstance(shown[field], sort) and isinstance(details[field], sort)
    )
