"""The record of a `once` call, and the statements that write it."""

from __future__ import annotations

from typing import Any, NamedTuple

from resumegate.engine.database import Statement


class Receipt(NamedTuple):
    key: str
    """What the receiver sees."""
    name: str
    task_ns: str
    checkpoint_id: str
    """The root graph's checkpoint when the call was last reached."""
    idempotent: bool
    type: str | None = None
    value: bytes | None = None
    state: str = "open"
    """The core's `Receipt`: open, failed, twin, unseen or done. Or void: it had no effect."""
    slot: str | None = None
    """The key that the call would have had, where it inherited another across an edit."""
    tasks: str | None = None
    """The ids of the tasks that it was made in, outermost first. None in rows of schema 1."""
    place: str | None = None
    """Where in those tasks it was made, in terms that outlast an edit."""
    token: int | None = None
    lasting: bool | None = None
    """It has an identity, and is not pruned."""
    note_type: str | None = None
    note: bytes | None = None
    """The call's details, and the error that it raised."""

    @classmethod
    def of(cls, row: tuple[Any, ...]) -> Receipt:
        receipt = cls(*row)
        # Schema 1 did not tell a lost reply from any other error.
        state = receipt.state or ("failed" if receipt.type is None else "done")
        return receipt._replace(state=state, idempotent=bool(receipt.idempotent))

    @property
    def has_result(self) -> bool:
        return self.state in ("done", "unseen")

    @property
    def may_have_happened(self) -> bool:
        return self.state not in ("void", "twin")

    @property
    def needs_operator(self) -> bool:
        """Whether its own task may not simply reach it again."""
        return self.state == "twin" or (self.state in ("open", "failed") and not self.idempotent)


COLUMNS = ", ".join(Receipt._fields)
_STORE = (
    f"INSERT INTO resumegate_receipts (thread_id, {COLUMNS}, at_ms) "
    f"VALUES (?, {'?, ' * len(Receipt._fields)}{{now}}) ON CONFLICT (thread_id, key) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in (*Receipt._fields[1:], "at_ms"))
)


def store(thread_id: str, receipt: Receipt) -> Statement:
    return Statement(_STORE, (thread_id, *receipt))


def drop(thread_id: str, key: str) -> Statement:
    sql = "DELETE FROM resumegate_receipts WHERE thread_id = ? AND key = ?"
    return Statement(sql, (thread_id, key))
