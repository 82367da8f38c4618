"""Shows requests and replies to a person, with the secrets left out."""

import itertools
import json
import re
import shlex
from collections.abc import Mapping
from typing import Any
from urllib.parse import parse_qsl, urlencode

import httpx

from resumebench.scenarios.service.description import Service
from resumebench.secrets import (
    HIDDEN,
    is_secret_name,
    redact,
    remember,
    remember_fields,
    remember_variables,
)

SHOWN_CHARACTERS = 1500

# curl or httpx adds these by itself.
IMPLIED = {"host", "content-length", "connection", "user-agent", "accept-encoding"}
_SHORTEST_SECRET = 6  # hiding "1" or "true" everywhere would garble every message


def remember_secrets(service: Service, variables: Mapping[str, str]) -> None:
    """From now on they are also hidden where a service repeats them."""
    requests = [request for _, request in service.requests or () if request]
    remember_variables(service.env)
    for value in variables.values():  # the file has kept these out of itself for a reason
        if len(value) >= _SHORTEST_SECRET and not value.isdigit():
            remember(value)
    remember_variables(variables)
    remember_fields([service.headers, service.input, service.extra, *service.returns.values()])
    for request in requests:
        remember_fields(request.templates())
    for before, word in itertools.pairwise(["", *service.command]):
        name, equals, value = word.partition("=")
        remember_fields(value if equals else word, name if equals else before * (before[:1] == "-"))


def as_curl(request: httpx.Request) -> str:
    words = ["curl", "-g", "-X", request.method, shown_url(request.url)]
    for raw_name, raw_value in request.headers.raw:
        name, value = raw_name.decode(), raw_value.decode(errors="replace")
        if name.lower() not in IMPLIED and (name.lower(), value) != ("accept", "*/*"):
            words += ["-H", f"{name}: {HIDDEN if is_secret_name(name) else redact(value)}"]
    if body := request.read().decode(errors="replace"):
        kind = request.headers.get("content-type", "")
        if kind.startswith("multipart/"):
            body = HIDDEN
        words += ["--data-raw", _query(body) if "urlencoded" in kind else _without_secrets(body)]
    return shlex.join(words)


def shown_url(url: httpx.URL) -> str:
    bare = redact(str(url.copy_with(query=None, fragment=None, userinfo=b"")))
    return f"{bare}?{_query(url.query.decode())}" if url.query else bare


def shown_reply(response: httpx.Response) -> str:
    """The request's line, the status, and the body or both of its ends."""
    body = "\n".join(map(_shown_line, response.text.splitlines()))
    if not response.headers.get("content-type", "").startswith("text/event-stream"):
        body = _without_secrets(response.text)
    if len(body := body.strip()) > SHOWN_CHARACTERS:
        body = f"{body[: SHOWN_CHARACTERS // 2]} ... {body[-SHOWN_CHARACTERS // 2 :]}"
    body = re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", " ", body)  # a terminal would obey these
    asked = f"{response.request.method} {shown_url(response.request.url)}"
    return f"{asked} gave {response.status_code}: {body or '(no body)'}"


def _shown_line(line: str) -> str:
    head, data, rest = line.partition("data:")
    return head + data + _without_secrets(rest) if data and not head else redact(line)


def _query(text: str) -> str:
    pairs = parse_qsl(text, keep_blank_values=True)
    hidden = [(k, HIDDEN if is_secret_name(k) else _without_secrets(v)) for k, v in pairs]
    return redact(text if hidden == pairs else urlencode(hidden, safe="*"))


def _without_secrets(text: str) -> str:
    try:
        value = json.loads(text)
        hidden = _hidden(value)
    except (ValueError, RecursionError):
        return redact(text)
    return redact(text if hidden == value else json.dumps(hidden, ensure_ascii=False))


def _hidden(value: Any) -> Any:
    if isinstance(value, dict):
        return {
            key: HIDDEN if type(part) in (str, int) and is_secret_name(key) else _hidden(part)
            for key, part in value.items()
        }
    return [_hidden(part) for part in value] if isinstance(value, list) else value
