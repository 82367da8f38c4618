"""What a caller asks of the gate, read from LangGraph's own arguments."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from langgraph.types import Command

from resumegate.engine import request as engine
from resumegate.engine.errors import UnknownTicket
from resumegate.engine.settings import actor
from resumegate.langgraph.stored.tickets import as_ticket

MOST_ANSWERS = 10_000
COORDINATES = ("checkpoint_id", "checkpoint_ns", "checkpoint_map")


@dataclass
class Request(engine.Request):
    pinned: str | None = None
    """The checkpoint that the caller's config names."""
    update: list[tuple[str, Any]] = field(default_factory=list)
    goto: list[Any] = field(default_factory=list)
    breakpoints: tuple[Any, Any] = (None, None)
    fork: str = ""
    has_context: bool = False
    configured: Mapping[str, Any] = field(default_factory=dict)
    """The user's own values of `config["configurable"]`."""
    run_id: Any = None
    acting_as: frozenset[str | None] = frozenset()
    """The nodes in whose place an edit is made."""

    def is_bare_mapping(self) -> bool:
        return isinstance(self.answers.get(""), Mapping)

    @classmethod
    def of(cls, kind: str, config: Mapping[str, Any]) -> Request:
        configurable = config.get("configurable") or {}
        thread_id = configurable.get("thread_id")
        if thread_id is None:
            raise ValueError('a gated graph needs config={"configurable": {"thread_id": ...}}')
        by = actor((config.get("metadata") or {}).get("answered_by"))
        own = {
            name: value
            for name, value in configurable.items()
            if name not in ("thread_id", *COORDINATES) and not name.startswith("__")
        }
        pinned = configurable.get("checkpoint_id")
        return cls(kind, str(thread_id), by, goes_on=True, pinned=pinned, configured=own)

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
