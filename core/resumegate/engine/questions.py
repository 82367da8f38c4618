"""A stored question, and which answers it takes."""

from __future__ import annotations

import json
from dataclasses import dataclass, field
from typing import Any

from resumegate.engine.errors import InvalidAnswer, upgrade_step
from resumegate.engine.status import Question, moment
from resumegate.engine.values import Values, adapter_for

YES_OR_NO = '{"type": "boolean"}'


@dataclass(kw_only=True)
class Asked:
    ticket: str
    asked_ms: int
    node: str = ""
    value: str | None = None
    """What it shows, packed as text."""
    due_ms: int | None = None
    takes: str | None = None
    """The JSON Schema of its answers, if it has one."""
    changed: list[str] = field(default_factory=list)
    """The fields in which it differs from the question that it has replaced."""
    opaque: bool = False
    """While its task waits for it, other work of that task's may be under way."""

    @property
    def is_breakpoint(self) -> bool:
        return False

    def as_question(self, values: Values) -> Question:
        due = moment(self.due_ms) if self.due_ms else None
        shown = values.from_text(self.value)
        return Question(self.ticket, shown, self.node, self.is_breakpoint, due, tuple(self.changed))


def expiry_ms(expires_s: float | None) -> int | None:
    if expires_s is not None and not 0 < expires_s < 1e12:
        raise ValueError("expires_s must be more than 0")
    return None if expires_s is None else round(expires_s * 1000)


def schema_of(answer_type: Any) -> str | None:
    """It is stored with the question, so that any worker can refuse an answer before taking it."""
    if answer_type is bool:
        return YES_OR_NO
    return None if answer_type is Any else json.dumps(adapter_for(answer_type).json_schema())


def check_answer(ticket: str, takes: str | None, answer: Any) -> None:
    """The message leaves the answer out, since it ends up in logs. A schema of the gate's own says
    in its `$comment` what it takes."""
    if takes is None or (takes == YES_OR_NO and isinstance(answer, bool)):
        return
    wanted, advice = "True or False", ". For other answers, give ask an answer_type"
    if takes != YES_OR_NO:
        from jsonschema import Draft202012Validator
        from pydantic_core import to_jsonable_python

        given = to_jsonable_python(answer, serialize_unknown=True)
        if Draft202012Validator(schema := json.loads(takes)).is_valid(given):
            return
        wanted = schema.get("$comment", f"what fits the schema {takes}")
        advice = "" if "$comment" in schema else advice
    raise InvalidAnswer(
        f"the question {ticket} takes {wanted}, and this {type(answer).__name__} is not that. It "
        f"is still open{advice}{upgrade_step('Answer types')}"
    )
