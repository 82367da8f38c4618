"""Any HTTP API, from the [requests] of a service file."""

from collections.abc import Mapping
from typing import Any

import httpx
import jmespath

from resumebench.scenarios.service.clients.protocol import Run, Seen, open_questions
from resumebench.scenarios.service.curl import shown_reply
from resumebench.scenarios.service.description import Request, Requests
from resumebench.scenarios.service.placeholders import as_text, fill_json, fill_path, fill_text
from resumebench.scenarios.service.web import ServiceError, Unreadable, as_headers, documents


class Templates:
    def __init__(self, requests: Requests) -> None:
        self._requests = requests

    def start(self, http: httpx.Client, run: Run) -> Seen:
        return _exchange(http, self._requests.start, run, must_keep=True)

    def answer(self, http: httpx.Client, run: Run, question: Any, answer: Any) -> Seen:
        return _exchange(http, self._requests.answer, run, {"question": question, "answer": answer})

    def status(self, http: httpx.Client, run: Run) -> Seen:
        if lacking := _lacking(self._requests.status, run.values()):
            # The reply to the start was lost, and with it the name that the service chose.
            return Seen(unknown=True, why=lambda: lacking)
        return _exchange(http, self._requests.status, run)

    def recover(self, http: httpx.Client, run: Run) -> Seen | None:
        request = self._requests.recover
        if request is None or _lacking(request, run.values()):
            return None
        return _exchange(http, request, run)


def _lacking(request: Request, values: Mapping[str, Any]) -> str:
    name = next((name for name in request.placeholders if name not in values), None)
    return f'"{request.send}" needs {{{name}}}, which no reply has had yet.' if name else ""


def _exchange(
    http: httpx.Client,
    request: Request,
    run: Run,
    more: Mapping[str, Any] | None = None,
    must_keep: bool = False,
) -> Seen:
    values = {**run.values(), **(more or {})}
    if lacking := _lacking(request, values):
        raise ServiceError(lacking)
    method, path = request.send.split(" ")
    form = fill_json(request.form, values)
    response = http.request(
        method,
        fill_path(path, values),
        headers=as_headers({name: fill_text(v, values) for name, v in request.headers.items()}),
        json=fill_json(request.body, values),
        data=form and {name: as_text(value) for name, value in form.items()},
    )
    if not (request.question or request.finished or request.keep):
        return Seen(why=lambda: shown_reply(response))
    replies = documents(response)
    for name, expression in request.keep.items():
        found = [_search(expression, reply, response) for reply in replies]
        if found := [value for value in found if value is not None]:
            run.kept[name] = found[-1]
        elif must_keep:
            raise Unreadable(f'"{expression}", for {name}, finds nothing. {shown_reply(response)}')
    return _read(request, replies, response)


def _read(request: Request, replies: list[Any], response: httpx.Response) -> Seen:
    """Of a stream, the last event that says anything counts."""
    for reply in reversed(replies):
        finished = _search(request.finished, reply, response)
        if not isinstance(finished, bool | None):
            raise Unreadable(
                f'finished = "{request.finished}" must give true or false, as '
                f"\"state == 'done'\" does. {shown_reply(response)}"
            )
        questions = open_questions(_search(request.question, reply, response))
        if finished or questions:
            return Seen(questions, bool(finished))
    tried = f'question = "{request.question}" and finished = "{request.finished}"'
    return Seen(why=lambda: f"{tried} find nothing here: {shown_reply(response)}")


def _search(expression: str | None, reply: Any, response: httpx.Response) -> Any:
    try:
        return jmespath.search(expression, reply) if expression else None
    except (jmespath.exceptions.JMESPathError, TypeError) as error:
        raise Unreadable(
            f'"{expression}" fails with {type(error).__name__}. {shown_reply(response)}'
        ) from None
