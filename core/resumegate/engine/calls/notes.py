"""What a receipt notes about its call: the details, and why it is in doubt."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from resumegate.engine.status import Doubt
from resumegate.engine.store.records import Receipt
from resumegate.engine.values import Pruned, Values


def noted(values: Values, receipt: Receipt, details: Any, reason: str | None) -> Receipt:
    kind, note = values.pack([details, reason])
    return receipt._replace(note_type=kind, note=note)


def doubt_of(values: Values, receipt: Receipt, node: str | None = None) -> Doubt:
    parts = [part.partition(":")[0] for part in receipt.task_ns.split("|") if not part.isdigit()]
    note = values.unpack(receipt.note_type, receipt.note) if receipt.note_type else (None, None)
    details, reason = (note, None) if isinstance(note, Pruned) else note
    return Doubt(node or "/".join(parts), receipt.receiver_key, receipt.name, details, reason)


def details_of(values: Values, receipt: Receipt) -> Any:
    return doubt_of(values, receipt).details


def changed_details(values: Values, before: Receipt, now: Receipt) -> tuple[str, ...]:
    """The fields that tell two calls apart. Nothing does if one has no details."""
    if not (before.note_type and now.note_type) or before.note == now.note:
        return ()
    ours, theirs = details_of(values, before), details_of(values, now)
    return () if ours is None or theirs is None else values.changes(ours, theirs)


def are_alike(values: Values, before: Receipt, now: Receipt) -> bool:
    return before.name == now.name and not changed_details(values, before, now)


def compared_with(
    values: Values, settled: Iterable[Receipt], known: Sequence[Receipt]
) -> list[Receipt]:
    """The unseen calls that an operator has seen, by settling a held call that is like them."""
    twins = [receipt for receipt in settled if receipt.state == "twin"]
    return [
        receipt._replace(state="done")
        for receipt in known
        if receipt.state == "unseen" and any(are_alike(values, receipt, twin) for twin in twins)
    ]
