"""The LangGraph Agent Server API, which Aegra also serves."""

import hashlib
import json
from dataclasses import replace
from typing import Any

import httpx

from resumebench.scenarios.service.clients.ag_ui import LATER_MESSAGE
from resumebench.scenarios.service.clients.protocol import MISSING, Run, Seen
from resumebench.scenarios.service.curl import shown_reply
from resumebench.scenarios.service.description import Service
from resumebench.scenarios.service.placeholders import fill_json
from resumebench.scenarios.service.web import ServiceError, Unreadable, documents
from resumebench.scenarios.subjects.interface import Unsupported


class AgentServer:
    def __init__(self, service: Service) -> None:
        self._service = service

    def start(self, http: httpx.Client, run: Run) -> Seen:
        http.post("/threads", json={"thread_id": run.uuid, "if_exists": "do_nothing"})
        return self._run(http, run, input=fill_json(self._service.input, run.values()))

    def answer(self, http: httpx.Client, run: Run, question: Any, answer: Any) -> Seen:
        if answer is MISSING:
            raise Unsupported("a resume without a value is no answer to an Agent Server")
        asked = run.kept.get(f"asks {question}", {})
        run.kept[f"answered {question}"] = asked.get("digest")
        # An answer must name its question if it is None or {}, or if several are open.
        bare = self._service.answer_by == "thread" and answer not in (None, {})
        resume = answer if bare and not asked.get("beside_others") else {question: answer}
        return self._run(http, run, command={"resume": resume})

    def status(self, http: httpx.Client, run: Run) -> Seen:
        thread = _read(http, run)
        if _field(thread, "status") == "busy":
            return Seen(why=lambda: shown_reply(thread))
        return _stored(http, run)

    def recover(self, http: httpx.Client, run: Run) -> Seen | None:
        """A run without input goes on from the last checkpoint. A busy thread is the server's."""
        if _field(_read(http, run), "status") == "busy":
            return None
        stored = _stored(http, run)
        if stored.finished or stored.questions or stored.unknown:
            return None
        return self._run(http, run, input=None)

    def message(self, http: httpx.Client, run: Run) -> Seen:
        said = {"role": "user", "content": LATER_MESSAGE}
        return self._run(http, run, input={"messages": [said]})

    def _run(self, http: httpx.Client, run: Run, **request: Any) -> Seen:
        extra = fill_json(self._service.extra, run.values())
        body = {"assistant_id": self._service.assistant, **extra, **request}
        response = http.post(f"/threads/{run.uuid}/runs/wait", json=body)
        # The status line is sent before the run ends, so an error comes inside a 200.
        if any(isinstance(reply, dict) and "__error__" in reply for reply in documents(response)):
            raise ServiceError(shown_reply(response))
        thread = _read(http, run)
        status = _field(thread, "status")
        if status == "error":
            raise ServiceError(f"the run failed. {shown_reply(thread)}")
        if status == "busy":  # with another request's run
            return Seen(why=lambda: shown_reply(thread))
        stored = _stored(http, run)
        return replace(stored, unknown=False, settled=stored.finished or bool(stored.questions))


def _read(http: httpx.Client, run: Run, part: str = "") -> httpx.Response:
    return http.get(f"/threads/{run.uuid}{part}", extensions={"poll": True})


def _stored(http: httpx.Client, run: Run) -> Seen:
    state = _read(http, run, "/state")
    try:
        tasks = _field(state, "tasks")
        asked = _open_interrupts(tasks, run)
        begun = bool((_field(state, "checkpoint") or {}).get("checkpoint_id"))
    except (KeyError, TypeError, AttributeError):
        raise Unreadable(f"this is not a thread's state. {shown_reply(state)}") from None
    finished = begun and not tasks and not _field(state, "next")
    for question, value in asked.items():
        run.kept[f"asks {question}"] = {"digest": _digest(value), "beside_others": len(asked) > 1}
    shown = list(asked.values())
    return Seen(list(asked), finished, not begun, why=lambda: shown_reply(state), shown=shown)


def _open_interrupts(tasks: list[Any], run: Run) -> dict[Any, Any]:
    """Their values, by id. Until all the tasks of a step are done, the state still lists the last
    interrupt of one that is. Its `result` tells, unless that is {}: such a task has either written
    nothing, or asked its next question under the same id."""
    listed = [(task.get("result"), one) for task in tasks for one in task.get("interrupts") or ()]
    perhaps = [(result, one) for result, one in listed if result in (None, {})]
    unanswered = [
        (result, one)
        for result, one in perhaps
        if result is None or run.kept.get(f"answered {one['id']}") != _digest(one.get("value"))
    ]
    return {one["id"]: one.get("value") for _, one in unanswered or perhaps}


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:12]


def _field(response: httpx.Response, name: str) -> Any:
    match documents(response):
        case [dict() as reply] if name in reply:
            return reply[name]
    raise Unreadable(f'an Agent Server\'s reply would have "{name}". {shown_reply(response)}')
