"""The rows of the gate's tables."""

from __future__ import annotations

from typing import NamedTuple

FORK = "fork"
"""The `place` of a fork's row in the log. Its `checkpoint_id` is the first of the new branch."""
BREAKPOINT = "breakpoint"
"""The `place` of a passed breakpoint."""
EXPIRED, CANCELLED = "expired", "cancelled"
"""The `place` of a question that was closed unanswered."""


class Thread(NamedTuple):
    """The core's `Thread`. The defaults stand for a thread without a row."""

    revision: int = 0
    token: int = 0
    phase: str = "ungated"
    expires_ms: int = 0
    since: int = 0
    answered: bool = False
    cancelled_at: int | None = None


class ThreadRow(NamedTuple):
    now_ms: int
    thread: Thread
    progress: str | None = None
    """JSON: where the run stands, in the terms of its gate."""
    logged: bool = False
    """Whether the log may hold anything. A thread's first answer is spared that read."""
    called: bool = False
    """The same, for receipts."""
    owner: str | None = None
    """The name of the graph or application that the thread belongs to, if that has one."""
    watch: bool = True
    """False once it has ended, or has parked with nothing to do but its stored questions."""
    pruned: bool = False


class Logged(NamedTuple):
    """An accepted answer, a closed question, a passed breakpoint or a fork."""

    ticket: str
    token: int
    type: str
    value: bytes
    checkpoint_id: str = ""
    """Where it was asked. In `Approvals`, the ticket of the answer that it was sent with."""
    place: str = ""
    ordinal: int = 0
    extra_type: str | None = None
    extra: bytes | None = None
    """The `update` and `goto` that came with the answer."""
    bound: str | None = None
    """Which question of which task, then ":", and in schema 2 a digest of what `ask` showed."""
    shown: str | None = None
    """What the question showed. None in rows of schemas 1 and 2."""
    approved: bool | None = None
    """Whether it is a yes or a no, if the gate can tell."""
    permits: str | None = None
    """JSON: the calls that a yes permits."""
    question: str | None = None
    """The id of the question's own row. A unique index lets only one run answer it."""


class Receipt(NamedTuple):
    """The record of a `once` call."""

    key: str
    name: str
    idempotent: bool
    """When it is read, False too if the receiver may have dropped its key."""
    task_ns: str = ""
    checkpoint_id: str = ""
    """The root graph's checkpoint when the call was last reached."""
    type: str | None = None
    value: bytes | None = None
    state: str = "open"
    """The core's `Receipt`: open, twin, unseen or done. Or it had no effect, by its error (void)
    or by an operator's word (cleared). Schemas 1 and 2 also have failed: it raised, and is in
    doubt only while its task is unfinished."""
    slot: str | None = None
    """The key that the call would have had, but for an edit or a permit."""
    tasks: str | None = None
    """The ids of the tasks that it was made in, outermost first. None in rows of schema 1."""
    place: str | None = None
    """Where in those tasks it was made, in terms that outlast an edit. Or its block."""
    token: int | None = None
    lasting: bool | None = None
    """It has an identity."""
    note_type: str | None = None
    note: bytes | None = None
    """The call's details, and why it is in doubt."""
    sent: str | None = None
    """The key that the receiver sees. In rows of schemas 1 and 2, that is `key`."""
    ticket: str | None = None
    """The answer that it was made for."""
    permit: str | None = None
    shared: str | None = None
    """Its identity across runs. A unique index lets only one run make the call."""

    @property
    def receiver_key(self) -> str:
        return self.sent or self.key

    @property
    def has_result(self) -> bool:
        return self.state in ("done", "unseen")

    @property
    def had_no_effect(self) -> bool:
        return self.state in ("void", "cleared")

    @property
    def may_have_happened(self) -> bool:
        return not self.had_no_effect and self.state != "twin"

    @property
    def needs_operator(self) -> bool:
        """Whether its own task may not simply reach it again."""
        return self.state == "twin" or (self.state in ("open", "failed") and not self.idempotent)
