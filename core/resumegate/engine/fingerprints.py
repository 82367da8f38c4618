"""Digests that are equal for equal values, in any process and any release."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Callable, Collection, Mapping
from functools import cache
from typing import Any


def key_of(*parts: Any) -> str:
    """32 hex digits. Stored calls are found by these keys, so the formula can never change."""
    return hashlib.sha256(json.dumps(list(parts)).encode()).hexdigest()[:32]


def fingerprint(value: Any) -> str:
    """Raises TypeError for an object that has no value but its address."""
    return key_of(canonical(value))


def identity_key(thread_id: str, name: str, identity: Any) -> str:
    return key_of(thread_id, name, fingerprint(identity))


def _refuse(value: Any) -> Any:
    raise TypeError(
        f"the gate cannot compare a {type(value).__name__} across processes: use text, "
        "numbers, lists, dicts, dataclasses or pydantic models"
    ) from None


def canonical(
    value: Any, without: Collection[str] = (), fallback: Callable[[Any], Any] = _refuse
) -> Any:
    """JSON that is the same for equal values, leaving out the fields named in `without`."""

    def of(part: Any) -> Any:
        if part is None or isinstance(part, (str, int, float)):
            return part
        if isinstance(part, Mapping):
            pairs = [[of(key), of(item)] for key, item in part.items() if key not in without]
            return {"map": sorted(pairs, key=json.dumps)}
        if isinstance(part, (set, frozenset)):
            return {"set": sorted(map(of, part), key=json.dumps)}
        if isinstance(part, (list, tuple)):
            return [of(item) for item in part]

        from pydantic_core import PydanticSerializationError, to_jsonable_python

        # To Python first, which keeps a model's sets as sets.
        plain = _any_adapter().dump_python(part)
        try:
            if not isinstance(plain, Mapping):
                plain = to_jsonable_python(plain, bytes_mode="hex")
        except PydanticSerializationError:
            return fallback(part)
        return of(plain)

    return of(value)


@cache
def _any_adapter() -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(Any)
