"""What a caller asks of a gate."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Request:
    kind: str
    """One of the core's requests, in lower case."""
    thread_id: str
    actor: str
    answers: dict[str, Any] = field(default_factory=dict)
    """By ticket. A bare answer has the ticket ""."""
    key: str | None = None
    """What an operator means: a call's key, a task's id, or the ticket to withdraw."""
    node: str | None = None
    value: Any = None
    """What `resolve` supplies."""
    goes_on: bool = False
    """Whether a verdict on a call also sets its run going."""
    token: int | None = None
    """For a lookup's verdict, which is stale if anybody has been admitted since this token."""
    queues: bool = False
    """Whether it waits for a worker that has the run, where the core would refuse it as busy."""
    abandoned: bool = False
    """Its caller has gone, so it need not wait for its turn any more."""
