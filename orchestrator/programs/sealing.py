"""What a run folder keeps in place of the user's values, any of which may be secret.

A digest only has to tell `replay` whether a value is the same. So it is slow to make, and so short
that many guesses fit it: the shorter the value, the shorter its digest.
"""

import functools
import hashlib
import json
import re
import secrets
from collections.abc import Iterator, Mapping
from typing import Any

from resumebench.secrets import HIDDEN, is_common, is_opaque, is_secret_name, redact, without_known

# The keys of a description that hold values. Some have several, which are sealed one by one.
WHOLE = ("input", "config", "context", "model")
IN_PARTS = ("more_inputs", "answers", "rejects", "env", "returns")

_SEALED = re.compile(r"\*\*\* scrypt:([0-9a-f]{16}):([0-9a-f]{2,8})")
_SALT = secrets.token_hex(8)
_GUESSABLE = 16  # characters
_MOST_HARMLESS = 3  # characters, which any digest would give away
_OURS = re.compile(
    r"(sqlite:///?)?\{(receiver|folder|postgres|mongodb|thread_id)\}(/[a-z]{1,11}\d?)*(\.[a-z\d]+|/)?"
)
# The fields of a history that have the program's own words.
_PROSE = {"error", "void", "unsupported", "code", "call", "why", "evidence", "requests"}
_PROSE |= {"notes", "doubt", "untested", "unjudged", "value"}


def is_harmless(value: Any, name: str = "") -> bool:
    """Such as `{}`, `true`, "yes", 250 or "{receiver}/v1"."""
    if isinstance(value, dict):
        return all(
            not is_opaque(key) and re.fullmatch(r"\w{0,30}", key) and is_harmless(part, key)
            for key, part in value.items()
        )
    if isinstance(value, list):
        return all(is_harmless(part, name) for part in value)
    if value is None or isinstance(value, bool) or _OURS.fullmatch(text := str(value)):
        return True
    if len(text) <= _MOST_HARMLESS:
        return not (text and is_secret_name(name))
    return text == "dummy" or (text.isalpha() and is_common(text) and not is_secret_name(name))


def is_sealed(value: Any) -> bool:
    return isinstance(value, str) and bool(_SEALED.fullmatch(value))


def stands_for(kept: Any, value: Any) -> bool:
    if not (found := isinstance(kept, str) and _SEALED.fullmatch(kept)):
        return _text(kept) == _text(value)
    return _digest(_text(value), found[1]).startswith(found[2])


def parts_of(value: Any) -> dict[Any, Any]:
    """Of a key in IN_PARTS."""
    return dict(enumerate(value)) if isinstance(value, list) else dict(value)


def salt_from(*texts: str) -> str:
    return hashlib.sha256(_text(texts).encode()).hexdigest()[: len(_SALT)]


def sealed_key(key: str, text: Any, salt: str | None = None) -> Any:
    """One key of a cell, as a run folder keeps it."""
    seal = functools.partial(_sealed, salt or _SALT)
    if key in WHOLE:
        return json.dumps(seal(json.loads(text)))
    if key not in IN_PARTS:
        return text
    if isinstance(value := json.loads(text), list):
        return json.dumps([seal(part) for part in value])
    return json.dumps({name: seal(part, name * (key == "env")) for name, part in value.items()})


def sealed_keys(keys: Mapping[str, Any], salt: str | None = None) -> dict[str, Any]:
    """A bundled subject has no description, and may have keys of the same names."""
    return {k: sealed_key(k, v, salt) for k, v in keys.items()} if "effects" in keys else dict(keys)


def key_stands_for(key: str, kept: Any, text: Any) -> bool:
    """Whether a run folder's key was sealed from that text."""
    if kept == text or key not in (*WHOLE, *IN_PARTS) or HIDDEN not in str(kept):
        return bool(kept == text)
    if key in WHOLE:
        return stands_for(json.loads(kept), json.loads(text))
    old, new = (parts_of(json.loads(one)) for one in (kept, text))
    return old.keys() == new.keys() and all(stands_for(old[name], new[name]) for name in old)


def sealed_history(trial: dict[str, Any]) -> dict[str, Any]:
    """The rules only ask whether two answers are the same, which numbers show without fail."""
    numbers: dict[str, int] = {}

    def answer(value: Any) -> Any:
        if is_harmless(value):
            return value
        return f"(answer {numbers.setdefault(_text(value), len(numbers) + 1)})"

    def walk(value: Any, prose: bool = False) -> Any:
        if isinstance(value, dict):
            return {name: field(name, part, prose) for name, part in value.items()}
        if isinstance(value, list):
            return [walk(part, prose) for part in value]
        return redact(value) if prose and isinstance(value, str) else value

    def field(name: str, value: Any, prose: bool) -> Any:
        if name == "args" and isinstance(value, dict) and "answer" in value:
            return {**value, "answer": answer(value["answer"])}
        if name == "answers" and isinstance(value, dict):
            return {step: answer(one) for step, one in value.items()}
        if name == "answers" and isinstance(value, list):
            return list(map(answer, value))
        return walk(value, prose or name in _PROSE)

    return dict(walk(trial))


def _sealed(salt: str, value: Any, name: str = "") -> Any:
    text = _text(value)
    if is_sealed(value) or (is_harmless(value, name) and without_known(text) == text):
        return value
    digits = 2 if sum(map(len, _leaves(value))) < _GUESSABLE else 4
    return f"{HIDDEN} scrypt:{salt}:{_digest(text, salt)[:digits]}"


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        yield from (leaf for part in parts_of(value).values() for leaf in _leaves(part))
    else:
        yield str(value)


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True)


@functools.lru_cache(1000)
def _digest(text: str, salt: str) -> str:
    return hashlib.scrypt(text.encode(), salt=salt.encode(), n=2**14, r=8, p=1, dklen=4).hex()
