"""Runs, questions and logs as an operator reads them."""

from __future__ import annotations

import dataclasses
import json
import shlex
from collections.abc import Mapping, Sequence
from typing import Any

from resumegate import LogEntry, Pending, Question, Status
from resumegate.engine.store.schema import VERSION

_UNITS = (("d", 86400), ("h", 3600), ("min", 60))


def stalled(statuses: Mapping[str, Status], swept: bool) -> tuple[Any, str]:
    text = "\n".join(run(thread, status) for thread, status in statuses.items())
    none = "swept, and no run needs a person" if swept else "no run is interrupted or in doubt"
    return statuses, text or none


def pruned(count: int) -> tuple[Any, str]:
    return {"pruned": count}, f"pruned {count} run{'' if count == 1 else 's'}"


def set_up() -> tuple[Any, str]:
    return {"version": VERSION}, f"the gate's tables are at version {VERSION}"


def run(thread: str, status: Status, log: Sequence[LogEntry] = ()) -> str:
    lines = [f"{thread!r}: {status.state.replace('_', ' ')}"]
    if status.lease_left_s is not None:
        lines[0] += f", lease ends in {status.lease_left_s:.1f} s unless renewed"
    if status.error:
        lines.append(_field("error", status.error))
    for doubt in status.doubts:
        where = f" in {doubt.node}" if doubt.node else ""
        what = f"once({doubt.once!r}){where}" if doubt.once else f"node {doubt.node}"
        lines.append(_field("in doubt", f"{what}, key {doubt.key}"))
        if doubt.details is not None:
            lines.append(_field("  details", repr(doubt.details)))
        if doubt.reason:
            lines.append(_field("  reason", doubt.reason))
    for question in status.questions:
        lines += _question(question)
    if status.state == "interrupted" and status.next:
        lines.append(_field("next", ", ".join(status.next)))
    lines += [
        f"  {entry.at:%Y-%m-%d %H:%M:%S}Z  {entry.verdict:<15}  {entry.ticket or '-':<32}  "
        f"{entry.answer!r}  by {entry.by!r}"
        for entry in log
    ]
    return "\n".join(lines)


def pending(page: Sequence[Pending], cursor: str | None) -> str:
    lines = []
    for question in page:
        lines.append(f"{question.thread_id!r}: waiting for {_age(question.age_s)}")
        lines += _question(question)
    if cursor:
        lines.append(f"there are more: --after {shlex.quote(cursor)}")
    return "\n".join(lines) or "no question is open"


def _question(question: Question | Pending) -> list[str]:
    what = "breakpoint" if question.breakpoint else _gist(question.value)
    where = f" at {question.node}" if question.node else ""
    lines = [_field("question", f"{question.ticket}{where}: {what}")]
    if question.expires_at:
        lines.append(_field("  expires", f"{question.expires_at:%Y-%m-%d %H:%M:%S}Z"))
    return lines


def _gist(value: Any) -> str:
    """LangChain's approval middleware says each action three times over."""
    try:
        return "".join(f"\n{each['name']} {each['args']!r}" for each in value["action_requests"])
    except (TypeError, LookupError):
        return repr(value)


def _field(label: str, text: str) -> str:
    return ("\n" + " " * 12).join(map(str.rstrip, f"  {label:<9} {text}".split("\n")))


def _age(seconds: float) -> str:
    unit, size = next((each for each in _UNITS if seconds >= 2 * each[1]), ("s", 1))
    return f"{seconds // size:.0f} {unit}"


def printable(text: str) -> str:
    """An error may quote a customer, whose text must not steer the terminal."""
    return "".join(c if c == "\n" or c.isprintable() else repr(c)[1:-1] for c in text)


def as_json(data: Any) -> str:
    def plain(value: Any) -> Any:
        is_record = dataclasses.is_dataclass(value) and hasattr(value, "__dict__")
        return vars(value) if is_record else str(value)

    return json.dumps(data, default=plain, skipkeys=True)
