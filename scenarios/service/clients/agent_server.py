"""The LangGraph Agent Server API, which Aegra also serves."""

from typing import Any

import httpx

from resumebench.scenarios.service.clients.protocol import Run, Seen
from resumebench.scenarios.service.curl import shown_reply
from resumebench.scenarios.service.description import Service
from resumebench.scenarios.service.placeholders import fill_json
from resumebench.scenarios.service.web import ServiceError, Unreadable, documents


class AgentServer:
    def __init__(self, service: Service) -> None:
        self._service = service

    def start(self, http: httpx.Client, run: Run) -> Seen:
        http.post("/threads", json={"thread_id": run.uuid, "if_exists": "do_nothing"})
        return self._run(http, run, input=fill_json(self._service.input, run.values()))

    def answer(self, http: httpx.Client, run: Run, question: Any, answer: Any) -> Seen:
        # LangGraph takes neither None nor {} for an answer, unless it names the question.
        bare = self._service.answer_by == "thread" and answer not in (None, {})
        return self._run(http, run, command={"resume": answer if bare else {question: answer}})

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
        settled = stored.finished or bool(stored.questions)
        return Seen(stored.questions, stored.finished, settled=settled, why=stored.why)


def _read(http: httpx.Client, run: Run, part: str = "") -> httpx.Response:
    return http.get(f"/threads/{run.uuid}{part}", extensions={"poll": True})


def _stored(http: httpx.Client, run: Run) -> Seen:
    state = _read(http, run, "/state")
    try:
        tasks = _field(state, "tasks")
        questions = [asked["id"] for task in tasks for asked in task.get("interrupts") or ()]
        begun = bool((_field(state, "checkpoint") or {}).get("checkpoint_id"))
    except (KeyError, TypeError, AttributeError):
        raise Unreadable(f"this is not a thread's state. {shown_reply(state)}") from None
    finished = begun and not tasks and not _field(state, "next")
    return Seen(questions, finished, unknown=not begun, why=lambda: shown_reply(state))


def _field(response: httpx.Response, name: str) -> Any:
    match documents(response):
        case [dict() as reply] if name in reply:
            return reply[name]
    raise Unreadable(f'an Agent Server\'s reply would have "{name}". {shown_reply(response)}')
