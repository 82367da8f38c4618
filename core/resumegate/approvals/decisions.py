"""What a question permits, and whether an answer to it is a yes, a no or an edit."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from resumegate.approvals.questions import Question
from resumegate.approvals.values import as_id
from resumegate.engine.calls import permits
from resumegate.engine.calls.permits import Permit
from resumegate.engine.values import Values

OnePermit = str | tuple[str, Any]
Permitted = OnePermit | Sequence[OnePermit]
"""A call's name and its details, or its name alone, or a list of those."""

Decision = bool | Mapping[str, Any] | None
"""A yes, a no, a yes with these arguments in place of the call's own, or none of the three."""

READERS: dict[str, Callable[[Any], Decision]] = {}
"""By framework: what an answer other than True or False means. Each adapter adds its own."""


def as_pairs(given: Permitted) -> list[tuple[str, ...] | tuple[str, Any]]:
    """Each is a name with its details, or a name alone."""
    is_one = isinstance(given, str) or (
        isinstance(given, tuple) and given and isinstance(given[0], str)
    )
    pairs = [(each,) if isinstance(each, str) else each for each in ([given] if is_one else given)]
    if not all(isinstance(pair, tuple) and len(pair) in (1, 2) for pair in pairs):
        raise TypeError(
            'permits takes a call\'s name and details, such as ("refund", {"cents": 250}), or a '
            "list of such pairs"
        )
    return pairs  # type: ignore[return-value]


def permits_of(values: Values, given: Permitted, call_id: str | None = None) -> list[Permit]:
    return [
        Permit(
            as_id("a permit's name", name), _digest(values, *details) if details else None, call_id
        )
        for name, *details in as_pairs(given)
    ]


def _digest(values: Values, details: Any) -> str:
    return values.digest(values.as_stored(details))


def decide(
    values: Values, question: Question, answer: Any, said: Permitted | bool | None
) -> tuple[bool | None, str]:
    """Whether it is a yes, and the permits. `said` is what the application has said of that."""
    if isinstance(said, bool):
        return said, question.permits
    if said is not None:
        return True, permits.dumps(permits_of(values, said))
    read = READERS.get(question.framework or "")
    decision = answer if isinstance(answer, bool) else read(answer) if read else None
    if not isinstance(decision, Mapping):
        return decision, question.permits
    digest = _digest(values, decision)
    return True, permits.dumps(
        each._replace(digest=digest) for each in permits.loads(question.permits)
    )
