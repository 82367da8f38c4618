"""Ids and values as `Approvals` stores them. Values are JSON."""

from __future__ import annotations

import json
from typing import Any
from uuid import UUID

from resumegate.engine.values import Packed

Id = str | int | UUID

_LONGEST_ID = 512


def as_id(what: str, given: object) -> str:
    if isinstance(given, bool) or not isinstance(given, (str, int, UUID)):
        raise TypeError(f"{what} must be text, a number or a UUID, not {type(given).__name__}")
    text = str(given)
    # The second of these ends an application's name in a stored id.
    if not 0 < len(text) <= _LONGEST_ID or "\0" in text or "\x1f" in text:
        raise ValueError(f"{what} must have 1 to {_LONGEST_ID} characters, and no NUL or U+001F")
    return text


def as_json(value: Any, *, strict: bool = False) -> Any:
    """Unless `strict`, what JSON cannot hold becomes text."""
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    try:
        return to_jsonable_python(value, bytes_mode="base64", fallback=None if strict else str)
    except PydanticSerializationError as error:
        raise TypeError(f"the gate stores values as JSON: {error}") from None


class JsonSerializer:
    def dumps_typed(self, obj: Any) -> Packed:
        return "json", json.dumps(as_json(obj)).encode()

    def loads_typed(self, data: Any) -> Any:
        return json.loads(data[1])
