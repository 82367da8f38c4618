"""How answers, results and questions are stored, given back and compared."""

from __future__ import annotations

import base64
import functools
import sys
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Protocol

from resumegate.engine.fingerprints import canonical, key_of

Packed = tuple[str, bytes]
"""A value as a serializer stores it."""

PRUNED, FORGOTTEN = "pruned", "forgotten"
"""The type of a value of which only a digest is left, and of one of which nothing is."""

_TYPED, _LOSSY = "typed:", "lossy:"
_SCALARS = (type(None), bool, int, float, str)
_COLLECTIONS: dict[str, Any] = {kind.__name__: kind for kind in (list, tuple, set, frozenset)}


class Serializer(Protocol):
    def dumps_typed(self, obj: Any) -> Packed: ...
    def loads_typed(self, data: Any) -> Any: ...


@dataclass(frozen=True)
class Pruned:
    """Stands for a value that `prune` or `forget` has dropped. It is false."""

    digest: str

    def __bool__(self) -> bool:
        return False


class Values:
    """`not_binding` names the fields that are left out when two values are compared."""

    def __init__(self, serializer: Serializer, not_binding: Collection[str]) -> None:
        self.pack = serializer.dumps_typed
        """For a value that is only shown or compared, whose types may change."""
        self._serializer = serializer
        self._not_binding = not_binding

    def keep(self, value: Any) -> Packed:
        """For a value that goes back to the user's code. One that cannot is marked as such."""
        if type(value) in (type(None), bool):
            return self.pack(value)
        for mark in ("", _TYPED):
            with suppress(Exception):
                kind, data = self.pack(_with_types(value) if mark else value)
                if is_same(self.restore(mark + kind, data), value):
                    return mark + kind, data
        kind, data = self.pack(f"<{type(value).__name__}>")
        return _LOSSY + kind, data

    def keep_or_refuse(self, what: str, value: Any) -> Packed:
        if (packed := self.keep(value))[0].startswith(_LOSSY):
            raise TypeError(
                f"the gate could not give {what} back as the {type(value).__name__} that it is. "
                "Use JSON's types, or an Enum, dataclass or pydantic model that a module defines"
            )
        return packed

    def restore(self, kind: str | None, data: bytes | None) -> Any:
        """The value as it went in. Raises LookupError if that cannot be had."""
        if kind in (PRUNED, FORGOTTEN) or (kind or "").startswith(_LOSSY):
            raise LookupError("the value was not stored as it is")
        if kind and kind.startswith(_TYPED):
            return _from_types(self._serializer.loads_typed((kind.removeprefix(_TYPED), data)))
        return self._serializer.loads_typed((kind, data))

    def unpack(self, kind: str | None, data: bytes | None) -> Any:
        """The value, or else what there is to show of it."""
        if kind in (PRUNED, FORGOTTEN):
            return Pruned((data or b"").decode())
        try:
            return self.restore(kind, data)
        except LookupError:
            return self._serializer.loads_typed(((kind or "").partition(":")[2], data))

    def from_text(self, text: str | None) -> Any:
        if text is None:
            return None
        kind, _, value = text.rpartition(" ")
        return self.unpack(kind, base64.b64decode(value))

    def as_stored(self, value: Any) -> Any:
        return self.unpack(*self.pack(value))

    def digest(self, value: Any) -> str:
        if isinstance(value, Pruned):
            return value.digest
        return key_of(canonical(value, self._not_binding, self._bytes_of))

    def changes(self, before: Any, now: Any) -> tuple[str, ...]:
        """The binding fields that differ, as paths. The value itself has the empty path."""
        if isinstance(before, Pruned):
            return () if before.digest in ("", self.digest(now)) else ("",)
        forms = (canonical(value, self._not_binding, self._bytes_of) for value in (before, now))
        return tuple(_differences(next(forms), next(forms), ()))

    def _bytes_of(self, value: Any) -> str:
        return self.pack(value)[1].hex()


def as_text(packed: Packed) -> str:
    return f"{packed[0]} {base64.b64encode(packed[1]).decode()}"


def is_same(one: Any, other: Any) -> bool:
    """Unlike `==`, this tells True from 1 and a tuple from a list, at any depth."""
    if type(one) is not type(other):
        return False
    if isinstance(one, Mapping):
        return one.keys() == other.keys() and all(is_same(one[key], other[key]) for key in one)
    if isinstance(one, (list, tuple)):
        return len(one) == len(other) and all(map(is_same, one, other))
    return (one == other) is True or (isinstance(one, float) and repr(one) == repr(other))


def _differences(one: Any, other: Any, path: tuple[str, ...]) -> Iterator[str]:
    if key_of(one) == key_of(other):
        return
    if type(one) is type(other) is dict and "map" in one and "map" in other:
        ours, theirs = ({str(key): item for key, item in each["map"]} for each in (one, other))
        fields = [(key, ours.get(key, {}), theirs.get(key, {})) for key in {**ours, **theirs}]
    elif type(one) is type(other) is list and len(one) == len(other):
        fields = [(str(at), *pair) for at, pair in enumerate(zip(one, other, strict=True))]
    else:
        fields = []
    within = [found for key, a, b in fields for found in _differences(a, b, (*path, key))]
    yield from within or [".".join(path)]


def _with_types(value: Any) -> Any:
    """JSON, in which all but a scalar is a pair of its type's name and its content."""
    kind: Any = type(value)
    if kind in _SCALARS:
        return value
    if kind is dict:
        return ["dict", [_with_types(pair) for pair in value.items()]]
    if kind is bytes:
        return ["bytes", value.hex()]
    if kind in _COLLECTIONS.values():
        return [kind.__name__, [_with_types(item) for item in value]]
    name = f"{kind.__module__}:{kind.__qualname__}"
    return [name, adapter_for(kind).dump_python(value, mode="json", by_alias=True)]


def _from_types(stored: Any) -> Any:
    if not isinstance(stored, list):
        return stored
    name, content = stored
    if name == "bytes":
        return bytes.fromhex(content)
    if name == "dict" or name in _COLLECTIONS:
        return _COLLECTIONS.get(name, dict)(map(_from_types, content))
    module, _, qualname = name.partition(":")
    try:
        # Only among the loaded modules, so that stored data cannot have one imported.
        kind = functools.reduce(getattr, qualname.split("."), sys.modules[module])
        return adapter_for(kind).validate_python(content)
    except (AttributeError, ValueError) as error:
        raise LookupError(f"{name} is gone, or has changed") from error


@functools.lru_cache(maxsize=256)
def adapter_for(kind: Any) -> Any:
    from pydantic import TypeAdapter

    return TypeAdapter(kind)
