"""Puts a recorded description together again, from the run folder, the project and what is typed.

The folder may be someone else's, so what the code may reach and write never comes from it.
"""

import json
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

from resumebench.orchestrator.programs.description import Description
from resumebench.orchestrator.programs.options import Options
from resumebench.orchestrator.programs.sealing import (
    IN_PARTS,
    WHOLE,
    is_sealed,
    parts_of,
    sealed_key,
    stands_for,
)
from resumebench.secrets import HIDDEN

# By option: the keys of a description that it gives.
_KEYS = {
    "input": ("input", "more_inputs"),
    "answer": ("answers",),
    "reject": ("rejects",),
    "config": ("config",),
    "context": ("context",),
    "model": ("model",),
    "env": ("env",),
    "returns": ("returns", "factories", "statuses"),
    "effect": ("effects",),
    "stub": ("stubs",),
}
_OPTION = {key: option for option, keys in _KEYS.items() for key in keys}
_LEAVE = {"unconfined": "unconfined", "allow_hosts": "allow_host", "allow_writes": "allow_write"}


@dataclass
class Restored:
    keys: dict[str, Any] = field(default_factory=dict)
    # Each is an option, such as "--input" or "--env API_KEY".
    missing: list[str] = field(default_factory=list)
    differing: list[str] = field(default_factory=list)
    withheld: list[str] = field(default_factory=list)  # the run was allowed more than this one is


def restore(keys: Mapping[str, Any], now: Description, typed: Options) -> Restored:
    """`now` is what the project and the typed options say today."""
    found, fresh = Restored(dict(keys)), now.model_dump()
    for key, option in _OPTION.items():
        usual = Description.model_fields[key].default
        kept = json.loads(keys[key]) if key in keys else usual
        is_typed, value = bool(getattr(typed, option)), fresh[key]
        if key not in WHOLE and isinstance(usual, dict):
            value = _by_name(key, kept, value, is_typed, found)
        elif not (is_typed or any(map(is_sealed, _parts(key, kept)))):
            value = kept
        elif not is_typed and value == usual:
            found.missing.append(f"--{option}")
        elif not _agree(_parts(key, kept), _parts(key, value)):
            found.differing.append(f"--{option}")
        found.keys[key] = json.dumps(value)
    for key, option in _LEAVE.items():
        if _exceeds(keys.get(key), fresh[key]):
            found.withheld.append(_flag(option))
        found.keys[key] = now.as_keys()[key]
    found.missing, found.differing = (
        list(dict.fromkeys(x)) for x in (found.missing, found.differing)
    )
    return found


def to_type_again(typed: Options, described: Description) -> Iterator[str]:
    """The options of a check that its replay finds neither in the run folder nor in the project."""
    keys = described.as_keys()
    for key in (key for key in (*WHOLE, *IN_PARTS) if getattr(typed, _OPTION[key])):
        kept = json.loads(sealed_key(key, keys[key]))
        if key == "env":
            names = (setting.partition("=")[0] for setting in typed.env)
            yield from (f"--env {name}" for name in names if is_sealed(kept.get(name)))
        elif any(map(is_sealed, _parts(key, kept))):
            yield f"--{_OPTION[key]}"
    yield from (_flag(option) for option in ("allow_host", "allow_write") if getattr(typed, option))
    if described.unconfined:
        yield "--unconfined"


def _by_name(
    key: str, kept: Mapping[str, Any], fresh: Mapping[str, Any], is_typed: bool, found: Restored
) -> dict[str, Any]:
    values = {**fresh, **kept} if is_typed else dict(kept)
    for name, old in kept.items():
        label = f"--{_OPTION[key]} {name}".strip()
        if key == "env" and old is None:  # an earlier release kept no digest
            values[name] = fresh.get(name, HIDDEN)
            found.differing += [] if name in fresh else [label]
        elif name in fresh and (is_typed or is_sealed(old)):
            values[name] = fresh[name]
            found.differing += [] if stands_for(old, fresh[name]) else [label]
        elif is_sealed(old):
            found.missing.append(label)
    return values


def _parts(key: str, value: Any) -> list[Any]:
    return [value] if key in WHOLE else list(parts_of(value).values())


def _agree(kept: Collection[Any], values: Collection[Any]) -> bool:
    return len(kept) == len(values) and all(map(stands_for, kept, values))


def _exceeds(kept: Any, now: Any) -> bool:
    return (
        bool(set(json.loads(kept)) - set(now)) if isinstance(kept, str) else bool(kept) > bool(now)
    )


def _flag(option: str) -> str:
    return f"--{option.replace('_', '-')}"
