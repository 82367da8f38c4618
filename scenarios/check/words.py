"""A value as digests of its words, so that two values can be compared and neither is kept."""

import hashlib
import re
from typing import Any

_ADDRESS = re.compile(r" at 0x[0-9a-f]+")
_ESCAPE = re.compile(r"\\[nrt]")
_WORD = re.compile(r"\w+(?:[.,:-]\w+)*")  # an amount, a time or an id is one word
_NUMBER = re.compile(r"[\d.,]+")
_MOST_WORDS = 1000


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

    def digest(word: str) -> str:
        return hashlib.sha256(f"{salt} {word}".encode(errors="replace")).hexdigest()[:7]

    return " ".join(f"{digest(word)}/{digest(_loosely(word))}" for word in words)


def _loosely(word: str) -> str:
    return re.sub("[.,]", "", word).strip("0") if _NUMBER.fullmatch(word) else word.casefold()
