"""What the gate tells clients and operators about a run."""

from __future__ import annotations

from dataclasses import dataclass, field
from datetime import datetime, timezone
from typing import Any, Literal

State = Literal["unknown", "running", "parked", "interrupted", "in_doubt", "finished", "cancelled"]
EventKind = Literal["asked", "admitted", "refused", "ended", "call"]


@dataclass(frozen=True)
class Question:
    """A question that nobody has answered yet."""

    ticket: str
    value: Any
    node: str
    breakpoint: bool = False
    """A pause between steps. It takes no value: `{ticket: True}` passes it."""
    expires_at: datetime | None = field(default=None, compare=False)
    changed: tuple[str, ...] = field(default=(), compare=False)
    """If it was asked anew because it no longer showed the same: the fields that differ."""


@dataclass(frozen=True)
class Pending:
    """An open question, as `pending` lists it."""

    thread_id: str
    ticket: str
    value: Any
    node: str
    breakpoint: bool
    asked_at: datetime
    age_s: float
    expires_at: datetime | None
    cursor: str
    """Pass it as `after` to get the questions that follow this one."""


@dataclass(frozen=True)
class Doubt:
    """A node, or one `once` call in it, that may or may not have had its effect."""

    node: str
    key: str
    """The key that the `once` call was given, or else the id of the node's task."""
    once: str | None = None
    details: Any = field(default=None, compare=False)
    """What the `once` call was given as `details`."""
    reason: str | None = field(default=None, compare=False)
    """The error that left the call in doubt, if the gate saw one."""

    def in_words(self) -> str:
        if not self.once:
            return f"node {self.node!r}"
        where = f" in node {self.node!r}" if self.node else ""
        return f"once({self.once!r}){where} (key {self.key})"


@dataclass(frozen=True)
class Status:
    state: State
    questions: tuple[Question, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    next: tuple[str, ...] = ()
    """The unfinished nodes. Not read while the run is running."""
    lease_left_s: float | None = None
    """While running: how long until others may take over, unless the owner renews."""
    error: str | None = field(default=None, compare=False)
    """What stopped the run short, or why this graph cannot continue it."""


@dataclass(frozen=True)
class LoggedCall:
    name: str
    key: str
    details: Any
    outcome: Literal["made", "no_effect", "in_doubt"]


@dataclass(frozen=True)
class LogEntry:
    """One line of a thread's log."""

    at: datetime
    by: str
    verdict: str
    """`accepted`, `expired`, `withdrawn`, a refusal's class name, or an operator's call."""
    ticket: str | None
    answer: Any
    thread_id: str = ""
    shown: Any = None
    """What the question showed."""
    approved: bool | None = None
    """Whether an accepted answer is a yes or a no, if the gate can tell."""
    calls: tuple[LoggedCall, ...] = ()
    """The calls that were begun for an accepted answer."""


@dataclass(frozen=True)
class Event:
    """Something that the gate did, for metrics. It holds no answer, result or details."""

    kind: EventKind
    thread_id: str
    outcome: str
    """The kind of request, the refusal's class name, how the run ended, or how the call did."""
    name: str | None = None
    """The name of the `once` call."""
    duration_s: float = 0.0
    """Of the admission, of the call with its records, or of the lease that has ended."""


def moment(at_ms: int) -> datetime:
    return datetime.fromtimestamp(at_ms / 1000, timezone.utc)
