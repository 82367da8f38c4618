"""What differs from one kind of API to the next: its requests, and how its replies are read."""

import functools
import json
import uuid
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import httpx

from resumebench.scenarios.service.placeholders import fill_json, names

MISSING: Any = object()  # as an answer: the request leaves its field out
# Kept for a run by its sender, as no reply tells of them: how many questions a plain run asks,
# and the question and the answer of a request that has had no reply.
QUESTIONS_DUE, UNREPLIED = "questions due", "unreplied answer"
ASKED_ANEW = "AskedAnew"  # the refusal of a server that wants a new confirmation


@functools.lru_cache(4096)
def uuid_of(run: str) -> str:
    """Many services take only a UUID for a name. This one has the form of a random one."""
    return str(uuid.UUID(bytes=uuid.uuid5(uuid.NAMESPACE_URL, run).bytes, version=4))


@dataclass(frozen=True)
class Run:
    id: str
    kept: dict[str, Any]  # JSON that later calls need. They may be made by another process.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)

    @property
    def uuid(self) -> str:
        return uuid_of(self.id)

    def values(self) -> dict[str, Any]:
        """For the placeholders of one request."""
        own = {"run": self.id, "uuid": self.uuid, "request": str(uuid.uuid4())}
        return {**self.secrets, **self.kept, **own}

    def fill_answer(self, answer: Any) -> Any:
        """For a question that has the approver type an id. Other braces stay as they are."""
        left = {name: f"{{{name}}}" for name in names(answer)}
        return fill_json(answer, left | {"run": self.id, "uuid": self.uuid})


@dataclass(frozen=True)
class Seen:
    """What a reply says of a run. With no question and no end, it is still at work."""

    questions: Sequence[Any] = ()
    finished: bool = False
    unknown: bool = False
    # Whether the request is known to be over. If not, it may still wait in a queue.
    settled: bool = False
    why: Callable[[], str] = str  # shows the reply
    in_doubt: bool = False  # it waits for an operator, as nobody knows whether an effect happened
    shown: Any = None  # what the open questions show to the approver, as JSON
    ending: Any = None  # the result with which it has finished, as JSON, if the protocol has one


class Api(Protocol):
    def start(self, http: httpx.Client, run: Run) -> Seen: ...

    def answer(self, http: httpx.Client, run: Run, question: Any, answer: Any) -> Seen: ...

    def status(self, http: httpx.Client, run: Run) -> Seen: ...

    def recover(self, http: httpx.Client, run: Run) -> Seen | None:
        """None if there is no such request."""

    def message(self, http: httpx.Client, run: Run) -> Seen:
        """Send one more ordinary message of the user, which answers no question."""


def open_questions(found: Any) -> list[Any]:
    """0 can be a question's id. A list is several."""
    listed = found if isinstance(found, list) else [found]
    return [one for one in listed if not (one is None or one is False or one in ("", {}, []))]


def question_name(question: Any) -> str:
    """A question's id may be any JSON value, and goes back to the service as it came."""
    if isinstance(question, str) and question_value(question) is question:
        return question
    return json.dumps(question, sort_keys=True)


def question_value(name: str) -> Any:
    try:
        return json.loads(name)
    except (ValueError, RecursionError):
        return name
