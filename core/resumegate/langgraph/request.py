"""What a caller asks of the gate, read from LangGraph's own arguments."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from langgraph.types import Command

from resumegate.engine.errors import UnknownTicket
from resumegate.engine.options import actor
from resumegate.langgraph.stored.tickets import as_ticket

MOST_ANSWERS = 10_000


@dataclass
class Request:
    kind: str
    """One of the core's requests, in lower case."""
    thread_id: str
    actor: str
    pinned: str | None = None
    """The checkpoint that the caller's config names."""
    answers: dict[str, Any] = field(default_factory=dict)
    """By ticket. A bare answer has the ticket ""."""
    update: list[tuple[str, Any]] = field(default_factory=list)
    goto: list[Any] = field(default_factory=list)
    breakpoints: tuple[Any, Any] = (None, None)
    fork: str = ""
    value: Any = None
    """For `resolve`, with the `node` or `key` that it is meant for."""
    node: str | None = None
    key: str | None = None
    """A call's key, a task's id, or the ticket to withdraw."""
    has_context: bool = False
    abandoned: bool = False
    """Its caller has gone, so it need not wait for its turn any more."""
    run_id: Any = None
    acting_as: frozenset[str | None] = frozenset()
    """The nodes in whose place an edit is made."""
    goes_on: bool = True
    """Whether a verdict on a call also sets its run going."""
    token: int | None = None
    """For a lookup's verdict, which is stale if anybody has been admitted since this token."""

    @classmethod
    def of(cls, kind: str, config: Mapping[str, Any]) -> Request:
        configurable = config.get("configurable") or {}
        thread_id = configurable.get("thread_id")
        if thread_id is None:
            raise ValueError('a gated graph needs config={"configurable": {"thread_id": ...}}')
        by = actor((config.get("metadata") or {}).get("answered_by"))
        return cls(kind, str(thread_id), by, configurable.get("checkpoint_id"))

    @classmethod
    def from_input(cls, input: Any, config: Mapping[str, Any]) -> Request:
        request = cls.of("continue" if input is None else "start", config)
        request.run_id = (config.get("metadata") or {}).get("run_id")
        if isinstance(input, Command):
            if input.graph == Command.PARENT:
                raise ValueError("a gated graph has no parent graph")
            request.update = list(input._update_as_tuples())
            goto = input.goto
            request.goto = list(goto) if isinstance(goto, (list, tuple)) else [goto]
            if input.resume is not None:
                request.answers = answers_in(input.resume)
                request.kind = "bare" if "" in request.answers else "answer"
            elif request.update or request.goto:
                request.kind = "continue"
            else:
                raise ValueError("the Command is empty. To answer None, use resume={ticket: None}")
        return request


def answers_in(resume: Any) -> dict[str, Any]:
    tickets = [as_ticket(key) for key in resume] if isinstance(resume, Mapping) else []
    if not any(tickets):
        return {"": resume}
    if len(tickets) > MOST_ANSWERS:
        raise ValueError(f"one call may answer at most {MOST_ANSWERS} questions")
    answers = {}
    for ticket, (key, value) in zip(tickets, resume.items(), strict=True):
        # LangGraph would hand such a map to the node as the answer itself, and it is truthy.
        if ticket is None or ticket in answers:
            raise UnknownTicket(
                f"the answers are keyed by ticket, but {key!r} is no ticket, or a repeated one"
            )
        answers[ticket] = value
    return answers
