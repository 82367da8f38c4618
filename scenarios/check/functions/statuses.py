"""Reads what the user's `status` returns."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from resumebench.scenarios.check.project import WorkflowError

_FORM = '{"questions": {"call-1": {"cents": 250}}, "finished": False}'
_NUMBER = "(number) "  # begins the id of a question that the program knows by a whole number


@dataclass(frozen=True)
class Status:
    questions: Mapping[str, Any] = field(default_factory=dict)  # what each shows, by id
    finished: bool = False
    in_doubt: bool = False


def status_of(returned: Any) -> Status | None:
    """None is a run that the program does not have."""
    if returned is None or (isinstance(returned, Mapping) and not returned):
        return None
    if not isinstance(returned, Mapping):
        raise _misformed(f"a {type(returned).__name__}")
    if "finished" not in returned:
        raise _misformed('a dict without "finished"')
    asked = returned.get("questions") or {}
    if isinstance(asked, list | tuple) and all(isinstance(one, str | int) for one in asked):
        asked = dict.fromkeys(asked)
    if not isinstance(asked, Mapping):
        raise _misformed(f'"questions" as a {type(asked).__name__} that is not of ids')
    if not all(isinstance(one, str | int) for one in asked):
        raise _misformed("a question whose id is neither text nor a whole number")
    questions = {q if isinstance(q, str) else f"{_NUMBER}{q:d}": asked[q] for q in asked}
    return Status(questions, bool(returned["finished"]), bool(returned.get("in_doubt")))


def own_id(question: str) -> str | int:
    """The id as `status` gave it."""
    return int(question.removeprefix(_NUMBER)) if question.startswith(_NUMBER) else question


def _misformed(what: str) -> WorkflowError:
    return WorkflowError(f"status(run) returned {what}. It should be like {_FORM}.")
