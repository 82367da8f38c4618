"""Values that may be secret, and their removal from any text that is shown or stored."""

import functools
import json
import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any
from urllib.parse import quote, quote_plus, unquote

HIDDEN = "***"

_SECRET_WORDS = (
    r"auth(?!or)|authorization|token(?!s|iz)|secret|passw|passphrase|pwd|cookie|credential|jwt|csrf"
    r"|signature|webhook|(?:api|access|private|signing|subscription|functions).?key"
)
_SECRET_NAME = re.compile(
    rf"{_SECRET_WORDS}|(?<!idempotency)(?:^|[_.-])key$|(?:^|[_.-])(?:pass|pin|cvv|dsn|sig)$", re.I
)
_OF_THE_SYSTEM = re.compile(
    r"_|(OLD)?PWD|HOME|USER|LOGNAME|SHELL|LANG(UAGE)?|TZ|EDITOR|PAGER|PS\d|LS_COLORS|NO_PROXY"
    r"|\w*(PATH|HOST|HOSTNAME|PORT|DIR|TIMEOUT|TTL|VERSION)"
    r"|(TERM|COLORTERM|PYTHON|PYTEST_|LC_|XDG_|SSH_AUTH_|VIRTUAL_ENV)\w*",
    re.I,
)
# Striking these would garble every message, and protect nothing.
_COMMON = re.compile(
    r"true|false|none|null|yes|no|on|off|ok|dummy|test|admin|user|root|local|localhost|postgres"
    r"|password|secret|token|bearer|basic|value|default|(en|dis)abled|approved?|reject(ed)?"
    r"|accept(ed)?|den(y|ied)|edit|\W*",
    re.I,
)
# Under a name that suggests no secret: a number, a few words, a host, or a server's address.
_ORDINARY = re.compile(
    r"\d{1,7}|[\d.]+\.\d+|[a-z\d.-]+:\d{2,5}|[A-Z]{1,12}"
    r"|[A-Z]?[a-z]{1,12}([-_/ ]([a-z]{1,12}|\d\d?[a-z]?)){0,2}"
    r"|([a-z\d-]+\.)+[a-z]{2,12}(:\w+)?|[a-z\d+]+://[\w.-]+(:\d+)?/?"
)
_PLACEHOLDER = re.compile(r"\{[\w.]+\}")
# Generated text, as opposed to words: a long run that has both letters and digits.
_OPAQUE = re.compile(r"(?<![^\W_])(?=[^\W_]*\d)(?=[^\W_]*[^\W\d_])[^\W_]{12,}")
_SHORTEST, _SHORTEST_IF_NAMED = 6, 4

# Each finds a secret by what stands around it. The first group is kept.
_IN_CONTEXT = [
    re.compile(pattern)
    for pattern in (
        r"(\b[a-z][a-z0-9+]{0,30}://[^\s:/@]*:)\S{1,2048}(?=@)",
        r"(?i)(password\s*=\s*)('(?:\\.|[^'\\])*'|[^\s&]+)",
        r"(\bBearer )(?=[\w.~+/=-]*\d)[\w.~+/=-]{8,}",
        r"()\b(?:[sr]k[-_]|gh[opsu]_|github_pat_|xox[a-z]-|whsec_|AKIA)(?=[\w-]{0,99}\d)[\w-]{16,}",
    )
]
_QUOTED = re.compile(
    rf"""((?:(?:{_SECRET_WORDS})\w{{0,20}}|\bpin|\bcvv)["']?\s?[=:]\s?[bf]?(["']))"""
    r"""((?:\\.|(?!\2)[^\\\n]){1,4096})(?=\2)""",
    re.I,
)
_IN_QUERY = re.compile(r"""([?&]([\w.-]{1,60})=)([^\s&"'#]+)""")
_REQUEST = re.compile(r"""\b(?:GET|HEAD|POST|PUT|PATCH|DELETE) /[^\s?"',]*""")

_known: set[str] = set()


def is_secret_name(name: str) -> bool:
    return bool(_SECRET_NAME.search(name)) and name not in ("PWD", "OLDPWD")


def is_common(text: str) -> bool:
    return bool(_COMMON.fullmatch(text))


def is_opaque(text: str) -> bool:
    return bool(_OPAQUE.search(text))


def remember(secret: str) -> None:
    """Also as URLs, JSON and Python write it, and line by line, since logs are read that way."""
    lines = [line.strip() for line in secret.splitlines() if len(line.strip()) >= _SHORTEST]
    for text in {secret, *lines} - {""}:
        raw = text.encode(errors="replace")
        escaped = [json.dumps(text, ensure_ascii=only)[1:-1] for only in (True, False)]
        escaped += [json.dumps(escaped[0])[1:-1], escaped[0].replace("/", "\\/")]
        quoted = [quote(raw), quote(raw, safe=""), quote_plus(raw)]
        # Whether Python escapes a quote depends on the text around it.
        for shown in (repr(text)[1:-1], ascii(text)[1:-1], repr(raw)[2:-1]):
            escaped += [bare := shown.replace("\\'", "'"), bare.replace("'", "\\'"), shown]
        _known.update({text, *escaped, *quoted})


def remember_variables(variables: Mapping[str, str]) -> None:
    """Every value, unless it is plainly a path, an address, a number or an ordinary word."""
    for name, value in variables.items():
        value = value.strip()
        if _is_secret(name, value):
            remember(value)
            remember_parts(value)
            if is_secret_name(name) and re.fullmatch(r"[A-Za-z]+ \S{6,}", value):
                remember(value.partition(" ")[2])  # what follows "Bearer"
        elif _PLACEHOLDER.search(value):
            remember_parts(value)


def remember_fields(value: Any, name: str = "") -> None:
    """Of data such as an input: what has a secret's name, or looks generated. The rest is what
    messages are about."""
    if isinstance(value, dict):
        for key, part in value.items():
            remember_fields(part, str(key))
    elif isinstance(value, list):
        for part in value:
            remember_fields(part, name)
    elif is_secret_name(name) and isinstance(value, str | int):
        remember_variables({name: str(value)})
    elif isinstance(value, str):
        remember_parts(value)


def remember_parts(text: str) -> None:
    """A URL's password or a token in it may be printed alone."""
    parts = re.findall(r"://[^\s:/@]*:(\S+)@", text)
    parts += [found[3] for found in _IN_QUERY.finditer(text) if is_secret_name(found[2])]
    # Its host stays, since the user may have to allow it.
    hostless = re.sub(r"(://|@)[\w.-]+(?=(:\d+)?([/?]|$))", " ", text)
    parts += filter(is_opaque, re.findall(r"[\w%-]+", hostless))
    for part in parts:
        if len(part) >= _SHORTEST_IF_NAMED and not (is_common(part) or _PLACEHOLDER.search(part)):
            remember(part)
            remember(unquote(part))


def _is_secret(name: str, value: str) -> bool:
    if is_common(value) or _PLACEHOLDER.search(value) or _is_a_path(value):
        return False
    if _OF_THE_SYSTEM.fullmatch(name):
        return False
    if is_secret_name(name):
        is_a_setting = value.isdigit() and len(value) < 6 and not re.search("(?i)pin|pass", name)
        return len(value) >= _SHORTEST_IF_NAMED and not is_a_setting
    ordinary = _ORDINARY.fullmatch(value) and not is_secret_name(value)
    return len(value) >= _SHORTEST and not ordinary


def _is_a_path(value: str) -> bool:
    """A key in Base64 may begin with a slash too."""
    top = re.match(r"/[\w.-]{1,40}(?![^/:])", value)
    return value.startswith(("./", "../", "~/")) or bool(top and Path(top[0]).exists())


@functools.cache
def _remember_the_environment() -> None:
    remember_variables(os.environ)


@functools.lru_cache(1)
def _longest_first(count: int) -> list[str]:
    """`count` tells when more have become known."""
    return sorted(_known, key=len, reverse=True)


def without_known(text: str) -> str:
    _remember_the_environment()
    for secret in _longest_first(len(_known)):
        # A short word or number may be part of another by chance.
        if secret in text and len(secret) < 8 and (secret.isalpha() or secret.isdigit()):
            text = re.sub(rf"(?<![^\W_]){re.escape(secret)}(?![^\W_])", HIDDEN, text)
        else:
            text = text.replace(secret, HIDDEN)
    return text


def redact(text: str) -> str:
    """Without the values that are known, and without what reads as a secret where it stands."""
    text = without_known(text)
    for pattern in _IN_CONTEXT:
        text = pattern.sub(rf"\1{HIDDEN}", text)
    text = _QUOTED.sub(lambda found: found[0] if _is_blank(found[3]) else found[1] + HIDDEN, text)
    text = _IN_QUERY.sub(_parameter, text)
    return _REQUEST.sub(_path, text)


def _is_blank(value: str) -> bool:
    """Whether it only shows where a secret would go."""
    return is_common(_PLACEHOLDER.sub("", value).replace(HIDDEN, "").strip())


def _parameter(found: re.Match[str]) -> str:
    return found[1] + HIDDEN if is_secret_name(found[2]) and not _is_blank(found[3]) else found[0]


def _path(found: re.Match[str]) -> str:
    return "/".join(HIDDEN if is_opaque(part) else part for part in found[0].split("/"))
