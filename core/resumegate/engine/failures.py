"""What an error says about the call that raised it, and how it is shown."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from typing import Any

# By the name of any base class, so that no HTTP client has to be imported. This covers the standard
# library, httpx, requests, urllib3, aiohttp, botocore and the SDKs that wrap them.
_LOST_REPLY = re.compile(
    "Timeout|TimedOut|DeadlineExceeded|Connect(ion)?(Error|Closed)|Disconnected|TransportError"
    "|NetworkError|ProtocolError|SSLError|IncompleteRead|BadStatusLine|ChunkedEncodingError"
    "|ClientPayloadError"
)
_GATEWAY_LOST_IT = (502, 504)
_PASSWORD = re.compile(r"(://[^:/@\s]*:)[^@\s]*(?=@)|(password\s*=\s*)('[^']*'|\S+)", re.IGNORECASE)
_LONGEST_TEXT = 500


def is_lost_reply(error: BaseException, unrelated: BaseException | None = None) -> bool:
    """`unrelated` was being handled before the call began, and so is no cause of its error."""
    return any(
        any(_LOST_REPLY.search(base.__name__) for base in type(cause).__mro__)
        or _http_status(cause) in _GATEWAY_LOST_IT
        for cause in _causes(error, {id(unrelated)} - {id(error)})
    )


def _causes(error: BaseException | None, seen: set[int]) -> Iterator[BaseException]:
    if not isinstance(error, BaseException) or id(error) in seen:
        return
    seen.add(id(error))
    yield error
    grouped = getattr(error, "exceptions", ())
    for cause in (error.__cause__, error.__context__, *(grouped if type(grouped) is tuple else ())):
        yield from _causes(cause, seen)


def _http_status(error: BaseException) -> object:
    holders = error, getattr(error, "response", None)
    names = "status_code", "http_status", "status"
    found = (getattr(holder, name, None) for holder in holders for name in names)
    return next((status for status in found if isinstance(status, int)), None)


def without_passwords(text: str) -> str:
    return _PASSWORD.sub(lambda found: f"{found[1] or found[2]}***", text)


def describe(error: BaseException) -> str:
    text = f"{type(error).__name__}: {error}".removesuffix(": ")
    return without_passwords(text)[:_LONGEST_TEXT].encode(errors="replace").decode()


def outline(error: BaseException) -> list[Any]:
    """Enough of an error to raise it again: its class, its message and its plain attributes."""
    plain = {k: v for k, v in vars(error).items() if isinstance(v, (str, int, float, type(None)))}
    return [type(error).__qualname__, str(error), plain]


def revived(stored: Sequence[Any], classes: Sequence[type[BaseException]]) -> BaseException:
    name, message, attributes = stored
    family = list(classes)
    for kind in family:
        if kind.__qualname__ == name:
            error = kind.__new__(kind)
            error.args = (message,)
            vars(error).update(attributes)
            return error
        family += kind.__subclasses__()
    return RuntimeError(f"this call raised {name} before, which no_effect no longer names")
