"""Ids and values as `Approvals` stores them. Values are JSON, so reading one runs no code."""

from __future__ import annotations

import json
from typing import Any
from uuid import UUID

from resumegate.engine.tables import Packed

Id = str | int | UUID

PRUNED = "pruned"
"""The type of a value that is no longer kept."""

_LONGEST_ID = 512


def as_id(what: str, given: object) -> str:
    if isinstance(given, bool) or not isinstance(given, (str, int, UUID)):
        raise TypeError(f"{what} must be text, a number or a UUID, not {type(given).__name__}")
    text = str(given)
    if not 0 < len(text) <= _LONGEST_ID or "\0" in text:
        raise ValueError(f"{what} must have 1 to {_LONGEST_ID} characters, and no NUL")
    return text


def as_json(value: Any, *, strict: bool = False) -> Any:
    """What JSON cannot hold becomes text, because by then a call may have had its effect."""
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    try:
        return to_jsonable_python(value, bytes_mode="base64", fallback=None if strict else str)
    except PydanticSerializationError as error:
        raise TypeError(f"the gate stores values as JSON: {error}") from None


def are_equal(one: Any, other: Any) -> bool:
    """Unlike `==`, this tells True from 1."""
    return json.dumps(as_json(one), sort_keys=True) == json.dumps(as_json(other), sort_keys=True)


class JsonSerializer:
    def dumps_typed(self, obj: Any) -> Packed:
        return "json", json.dumps(as_json(obj)).encode()

    def loads_typed(self, data: Any) -> Any:
        return None if data[0] == PRUNED else json.loads(data[1])
