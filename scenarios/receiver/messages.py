"""The receiver's requests and replies, and the routes that name them, such as "POST /refunds"."""

import json
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote

METHODS = ("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE")
ROUTE = re.compile(rf"({'|'.join(METHODS)}) /[^\s?#=]*")
_WILDCARD = re.compile(r"\*|\{\w*\}")


@dataclass(frozen=True)
class Request:
    method: str
    path: str
    query: str = ""
    headers: Mapping[str, str] = field(default_factory=dict)  # by lower-case name
    body: bytes = b""
    port: int = 0  # the sender's, which tells its connection from others

    def __str__(self) -> str:
        return f"{self.method} {self.path}"

    def fields(self) -> dict[str, Any]:
        """By name at every depth, so that a retry in another order has the same parameters."""
        return dict(json.loads(json.dumps(self.fields_as_sent(), sort_keys=True)))

    def fields_as_sent(self) -> dict[str, Any]:
        """Those of the query, and of a form or a JSON object. Any other body is "body"."""
        text = self.body.decode(errors="replace")
        kind = self.headers.get("content-type", "")
        try:
            content = json.loads(text or "{}")
        except (ValueError, RecursionError):
            # A multipart body's boundary is new in each request.
            boundary = kind.partition("boundary=")[2].strip('"')
            is_form = "x-www-form-urlencoded" in kind
            content = dict(parse_qsl(text)) if is_form else text.replace(boundary, "")
        named = content if isinstance(content, dict) else {"body": content}
        return {**dict(parse_qsl(self.query)), **named}

    def key(self, name: str) -> Any:
        """The header of that name, or else the field, which may be one object deep."""
        header, fields = self.headers.get(name.lower().replace("_", "-")), self.fields()
        places = [fields, *(value for value in fields.values() if isinstance(value, dict))]
        found = header or next((place[name] for place in places if name in place), None)
        return None if found == "" else found

    def route_among(self, routes: Iterable[str]) -> str | None:
        """In a route, * or {name} stands for one part of the path. An exact route comes first."""
        asked = unquote(str(self)).rstrip("/")
        for route in sorted(routes, key=lambda route: len(_WILDCARD.findall(route))):
            pattern = "[^/]+".join(map(re.escape, _WILDCARD.split(unquote(route).rstrip("/"))))
            if re.fullmatch(pattern, asked):
                return route
        return None


@dataclass(frozen=True)
class Reply:
    body: bytes
    status: int = 200
    content_type: str = "application/json"

    @classmethod
    def of(cls, value: Any, status: int = 200) -> "Reply":
        return cls(json.dumps(value).encode(), status)

    @classmethod
    def error(cls, message: str, status: int, kind: str = "api_error") -> "Reply":
        """In the shape that the usual SDKs show to their callers."""
        return cls.of({"type": "error", "error": {"type": kind, "message": message}}, status)
