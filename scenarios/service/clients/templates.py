"""Any HTTP API, from the [requests] of a service file."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import replace
from typing import Any

import httpx
import jmespath

from resumebench.scenarios.service.clients.protocol import MISSING, Run, Seen, open_questions
from resumebench.scenarios.service.curl import shown_reply
from resumebench.scenarios.service.description import Request, Requests
from resumebench.scenarios.service.placeholders import as_text, fill_json, fill_path, fill_text
from resumebench.scenarios.service.web import ServiceError, Unreadable, as_headers, documents

_DEEPEST = 20


class Templates:
    def __init__(self, requests: Requests) -> None:
        self._requests, status = requests, requests.status
        read = [status.question, status.finished, status.in_doubt, *status.keep.values()]
        trees = (jmespath.compile(expression).parsed for expression in read if expression)
        self._steering = {name for tree in trees for name in _fields_read(tree)}

    def start(self, http: httpx.Client, run: Run) -> Seen:
        return _exchange(http, self._requests.start, run, must_keep=True)

    def answer(self, http: httpx.Client, run: Run, question: Any, answer: Any) -> Seen:
        request = self._requests.answer
        if answer is MISSING:
            request, answer = request.without_answer(), None
        return _exchange(http, request, run, {"question": question, "answer": answer})

    def status(self, http: httpx.Client, run: Run) -> Seen:
        if lacking := _lacking(self._requests.status, run.values()):
            # The reply to the start was lost, and with it the name that the service chose.
            return Seen(unknown=True, why=lambda: lacking)
        seen = _exchange(http, self._requests.status, run, shows=True)
        return replace(seen, shown=_without(seen.shown, self._steering))

    def recover(self, http: httpx.Client, run: Run) -> Seen | None:
        request = self._requests.recover
        if request is None or _lacking(request, run.values()):
            return None
        return _exchange(http, request, run)

    def message(self, http: httpx.Client, run: Run) -> Seen:
        assert self._requests.message
        return _exchange(http, self._requests.message, run)


def _fields_read(tree: Any) -> Iterator[str]:
    if isinstance(tree, dict):  # a slice's children are numbers
        if tree["type"] == "field":
            yield tree["value"]
        for child in tree["children"]:
            yield from _fields_read(child)


def _without(reply: Any, names: Collection[str], name: str = "", depth: int = 0) -> Any:
    """Blanks the plain values of these names. A table that has one may hold what is shown."""
    if depth > _DEEPEST:
        return None
    if isinstance(reply, dict):
        return {key: _without(part, names, key, depth + 1) for key, part in reply.items()}
    if isinstance(reply, list):
        return [_without(part, names, name, depth + 1) for part in reply]
    return None if name in names else reply


def _lacking(request: Request, values: Mapping[str, Any]) -> str:
    name = next((name for name in request.placeholders if name not in values), None)
    return f'"{request.send}" needs {{{name}}}, which no reply has had yet.' if name else ""


def _exchange(
    http: httpx.Client,
    request: Request,
    run: Run,
    more: Mapping[str, Any] | None = None,
    must_keep: bool = False,
    shows: bool = False,
) -> Seen:
    values = {**run.values(), **(more or {})}
    if lacking := _lacking(request, values):
        raise ServiceError(lacking)
    method, path = request.send.split(" ")
    form, body = fill_json(request.form, values), fill_json(request.body, values)
    headers = {name: fill_text(text, values) for name, text in request.headers.items()}
    # httpx takes json=None for no body at all.
    if is_null := body is None and request.body is not None:
        headers = {"Content-Type": "application/json"} | headers
    response = http.request(
        method,
        fill_path(path, values),
        headers=as_headers(headers),
        content=b"null" if is_null else None,
        json=body,
        data=form and {name: as_text(value) for name, value in form.items()},
    )
    if not (request.question or request.finished or request.in_doubt or request.keep):
        return Seen(why=lambda: shown_reply(response))
    replies = documents(response)
    for name, expression in request.keep.items():
        found = [_search(expression, reply, response) for reply in replies]
        if found := [value for value in found if value is not None]:
            run.kept[name] = found[-1]
        elif must_keep:
            raise Unreadable(f'"{expression}", for {name}, finds nothing. {shown_reply(response)}')
    return _read(request, replies, response, shows)


def _read(request: Request, replies: list[Any], response: httpx.Response, shows: bool) -> Seen:
    """Of a stream, the last event that says anything counts."""
    for reply in reversed(replies):
        finished = _holds("finished", request.finished, reply, response)
        in_doubt = _holds("in_doubt", request.in_doubt, reply, response)
        questions = open_questions(_search(request.question, reply, response))
        if finished or in_doubt or questions:
            shown = reply if shows and questions else None
            return Seen(questions, finished, in_doubt=in_doubt, shown=shown)
    tried = f'question = "{request.question}" and finished = "{request.finished}"'
    return Seen(why=lambda: f"{tried} find nothing here: {shown_reply(response)}")


def _holds(key: str, expression: str | None, reply: Any, response: httpx.Response) -> bool:
    if not isinstance(found := _search(expression, reply, response), bool | None):
        raise Unreadable(
            f'{key} = "{expression}" must give true or false, as '
            f"\"state == 'done'\" does. {shown_reply(response)}"
        )
    return bool(found)


def _search(expression: str | None, reply: Any, response: httpx.Response) -> Any:
    try:
        return jmespath.search(expression, reply) if expression else None
    except (jmespath.exceptions.JMESPathError, TypeError) as error:
        raise Unreadable(
            f'"{expression}" fails with {type(error).__name__}. {shown_reply(response)}'
        ) from None
