"""What the gate tells clients and operators about a run."""

from __future__ import annotations

from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal

State = Literal["unknown", "running", "parked", "interrupted", "in_doubt", "finished", "cancelled"]


@dataclass(frozen=True)
class Question:
    """A question that nobody has answered yet."""

    ticket: str
    value: Any
    node: str
    breakpoint: bool = False
    """A pause between steps. It takes no value: `invoke(None)` or `{ticket: True}` passes it."""


@dataclass(frozen=True)
class Doubt:
    """A node, or one `once` call in it, that may or may not have had its effect."""

    node: str
    key: str
    """The key that the `once` call was given, or else the id of the node's task."""
    once: str | None = None


@dataclass(frozen=True)
class Status:
    state: State
    questions: tuple[Question, ...] = ()
    doubts: tuple[Doubt, ...] = ()
    next: tuple[str, ...] = ()
    """The unfinished nodes. Not read while the run is running."""
    lease_left_s: float | None = None
    """While running: how long until others may take over, unless the owner renews."""


@dataclass(frozen=True)
class LogEntry:
    """One line of a thread's answer log."""

    at: datetime
    by: str
    verdict: str
    """`accepted`, `withdrawn`, a refusal's class name, or `fork`, `retry`, `resolve`, `cancel`."""
    ticket: str | None
    answer: Any
