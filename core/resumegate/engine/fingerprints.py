"""Digests that are equal for equal values, in any process and any release."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Mapping
from typing import Any


def key_of(*parts: Any) -> str:
    """32 hex digits. Receivers have seen these keys, so the formula can never change."""
    return hashlib.sha256(json.dumps(list(parts)).encode()).hexdigest()[:32]


def fingerprint(value: Any) -> str:
    """Raises TypeError for an object that has no value but its address."""
    return key_of(_canonical(value))


def identity_key(thread_id: str, name: str, identity: Any) -> str:
    return key_of(thread_id, name, fingerprint(identity))


def _canonical(value: Any) -> Any:
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Mapping):
        pairs = [[_canonical(key), _canonical(item)] for key, item in value.items()]
        return {"map": sorted(pairs, key=json.dumps)}
    if isinstance(value, (set, frozenset)):
        return {"set": sorted(map(_canonical, value), key=json.dumps)}
    if isinstance(value, (list, tuple)):
        return [_canonical(item) for item in value]

    from pydantic import TypeAdapter
    from pydantic_core import PydanticSerializationError, to_jsonable_python

    # To Python first, which keeps a model's sets as sets.
    plain = TypeAdapter(Any).dump_python(value)
    try:
        if not isinstance(plain, Mapping):
            plain = to_jsonable_python(plain, bytes_mode="hex")
    except PydanticSerializationError:
        raise TypeError(
            f"the gate cannot compare a {type(value).__name__} across processes: use text, "
            "numbers, lists, dicts, dataclasses or pydantic models"
        ) from None
    return _canonical(plain)
