"""Reads KEY=VALUE as users type it, and says what is wrong with a value."""

import json
import re
from collections.abc import Sequence
from typing import Any

import tomllib
from pydantic import ValidationError

from resumebench.errors import BadInput

_VALUE = re.compile(r'\s*"[^"]*"\s*(?=,|$)|[^,]+')  # in quotes, it may have a comma


class WrongKey(ValueError):
    """Raised where several keys are validated together, to say which is at fault."""

    def __init__(self, key: str, problem: object) -> None:
        super().__init__(str(problem))
        self.key = key


def settings_of(texts: Sequence[str]) -> dict[str, Any]:
    return dict(map(_setting, texts))


def _setting(text: str) -> tuple[str, Any]:
    key, equals, values = text.partition("=")
    if not equals or not key.strip():
        raise BadInput(f'--set "{text}": write KEY=VALUE, or KEY=V1,V2 for several.')
    listed = values.strip().removeprefix("[").removesuffix("]") if "==" not in values else values
    parsed = [_scalar(value.strip()) for value in _VALUE.findall(listed) if value.strip()]
    return key.strip().lower(), parsed[0] if len(parsed) == 1 else parsed


def _scalar(text: str) -> Any:
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return text


def explain(error: ValidationError) -> tuple[str, str]:
    first = error.errors()[0]
    key = str(first["loc"][0]) if first["loc"] else ""
    if first["type"] == "value_error":
        key = key or getattr(first["ctx"]["error"], "key", "")
        return key, (f'key "{key}": ' if key else "") + str(first["ctx"]["error"])
    if first["type"] == "missing":
        return key, f'"{key}" is missing.'
    rule = first["msg"].replace("Input should", "must").replace("a valid ", "of type ")
    return key, f'"{key}" {rule}, not {json.dumps(first["input"], default=str)[:60]}.'
