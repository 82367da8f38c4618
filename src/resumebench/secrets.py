"""Passwords that the run knows, and their removal from any text that is shown or stored."""

import re
from urllib.parse import quote

_known: set[str] = set()
_IN_URL = re.compile(r"(\b[a-z][a-z0-9+]{0,30}://[^\s:/@]*:)\S+(?=@)")
_IN_CONNINFO = re.compile(r"(password\s*=\s*)('(?:\\.|[^'\\])*'|[^\s&]+)", re.IGNORECASE)


def remember(secret: str) -> None:
    if secret:
        _known.update({secret, quote(secret, safe="")})


def redact(text: str) -> str:
    text = _IN_CONNINFO.sub(r"\1***", _IN_URL.sub(r"\1***", text))
    for secret in sorted(_known, key=len, reverse=True):
        text = text.replace(secret, "***")
    return text
