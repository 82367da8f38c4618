"""A value as digests of its words, so that two values can be compared and neither is kept."""

import contextlib
import hashlib
import itertools
import json
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_ESCAPE = re.compile(r"\\[nrt]")
_WORD = re.compile(r"\w+(?:[.,:-]\w+)*")  # an amount, a time or an id is one word
_NUMBER = re.compile(r"[\d.,]+")
_MOST_WORDS = 1000
_AMOUNT = re.compile(r"[^\w-]?\s*(-?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?)(?: ?[^\d\s]{1,5})?")
_IN_UNITS = re.compile(r"(\d+(?:[.,]\d+)*) (cents|pence|dollars|euros|pounds)\b")
_DEEPEST = 6


def text_of(value: Any) -> str:
    try:
        return _ADDRESS.sub("", repr(value))
    except Exception:
        return ""


def words_of(value: Any, salt: str) -> str:
    """Each word as "EXACT/LOOSE". The loose digests of 12.50 and 1250 agree, and those of Acme and
    ACME. `salt` is never stored, so a digest cannot be turned back by guessing."""
    words = _WORD.findall(_ESCAPE.sub(" ", text_of(value)))
    if rest := words[_MOST_WORDS:]:
        words[_MOST_WORDS:] = [" ".join(rest)]
    return " ".join(f"{_digest(word, salt)}/{_digest(_loosely(word), salt)}" for word in words)


def fields_of(value: Any, salt: str) -> dict[str, list[str]]:
    """The named numbers and texts in a value, at any depth: for each name, their digests. 900,
    900.0 and "$900" have one digest, and so have Acme and ACME. 900 and 90000 have not. A text
    with "900 cents" in it has the field `cents` too."""
    found: dict[str, list[str]] = {}
    for name, text in itertools.islice(_named(value, "", 0), _MOST_WORDS):
        if amount := _AMOUNT.fullmatch(text):
            digest = "#" + _digest(f"{Decimal(amount[1].replace(',', '')).normalize():f}", salt)
        found.setdefault(name, []).append(digest if amount else _digest(text, salt))
    return found


def _named(value: Any, name: str, depth: int) -> Iterator[tuple[str, str]]:
    if depth > _DEEPEST or value is None or isinstance(value, bool):
        return
    if isinstance(value, str) and value.startswith("{"):  # a tool call's arguments
        with contextlib.suppress(ValueError, RecursionError):
            value = json.loads(value)
    if isinstance(value, str | int | float | Decimal):
        text = str(value).strip().casefold()
        if text and name.isidentifier():  # any other key may itself be data, such as an address
            yield name, text
        yield from ((unit, number) for number, unit in _IN_UNITS.findall(text) if unit != name)
    elif isinstance(value, list | tuple):
        for part in value:
            yield from _named(part, name, depth + 1)
    elif isinstance(value, Mapping) or _is_a_record(value):
        for key, part in (value if isinstance(value, Mapping) else vars(value)).items():
            yield from _named(part, str(key).casefold(), depth + 1)


def _is_a_record(value: Any) -> bool:
    marks = ("__dataclass_fields__", "__pydantic_fields__")
    return hasattr(value, "__dict__") and any(hasattr(type(value), mark) for mark in marks)


def _digest(word: str, salt: str) -> str:
    return hashlib.sha256(f"{salt} {word}".encode(errors="replace")).hexdigest()[:7]


def _loosely(word: str) -> str:
    return re.sub("[.,]", "", word).strip("0") if _NUMBER.fullmatch(word) else word.casefold()
